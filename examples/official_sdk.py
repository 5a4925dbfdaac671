"""Gets a task done with nothing but the official SDK.

WAKEFUL_API_KEY=... python examples/official_sdk.py "Write the first 20 primes to primes.txt"
"""

import os
import sys

import anthropic

client = anthropic.Anthropic(
    base_url=os.environ.get("WAKEFUL_URL", "http://127.0.0.1:8420"),
    api_key=os.environ["WAKEFUL_API_KEY"],
    _strict_response_validation=True,
)

agent = client.beta.agents.create(name="Helper", model="claude-opus-5-6", tools=[{"type": "agent_toolset_20260401"}])
environment = client.beta.environments.create(name="Default")
session = client.beta.sessions.create(agent=agent.id, environment_id=environment.id)

# A stream has only what happens after it opens, so open it first.
with client.beta.sessions.events.stream(session.id) as stream:
    message = {"type": "user.message", "content": [{"type": "text", "text": sys.argv[1]}]}
    client.beta.sessions.events.send(session.id, events=[message])
    for event in stream:
        match event.type:
            case "agent.message":
                print(event.content[0].text)
            case "agent.tool_use":
                print(f"[{event.name}] {event.input}")
            case "session.error":
                print(event.error.message, file=sys.stderr)
            case "session.status_idle":
                sys.exit(event.stop_reason.type != "end_turn")
