# /// script
# dependencies = ["ag-ui-claude-managed-agents==0.2.2", "ag-ui-protocol==1.0.0", "anthropic==2.25.0"]
# ///
"""An AG-UI endpoint, and a frontend that makes four runs on one thread. Takes an agent's id and an environment's."""

import asyncio
import json
import os
import sys

import anthropic
import httpx2
from ag_ui_claude_managed_agents import BackendTool, ManagedAgentsAgent, add_managed_agents_fastapi_endpoint
from fastapi import FastAPI

PICK = {"name": "pick_colour", "description": "Asks the user for a colour.", "parameters": {"type": "object"}}

app = FastAPI()
agent = ManagedAgentsAgent(
    managed_agent_id=sys.argv[1],
    environment_id=sys.argv[2],
    client=anthropic.AsyncAnthropic(base_url=os.environ["ANTHROPIC_BASE_URL"], max_retries=0),
    backend_tools=[
        BackendTool("stock", "Counts tins.", {"type": "object"}, lambda asked: f"3 tins of {asked['colour']}")
    ],
    turn_timeout_s=30,
)
add_managed_agents_fastapi_endpoint(app=app, agent=agent, path="/agent")


async def main():
    messages, runs = [], []

    async def run(message, **fields):
        if message:
            messages.append({"id": f"m{len(messages)}", **message})
        body = {"threadId": "one", "runId": f"r{len(runs)}", "messages": messages, "tools": [PICK], "context": []}
        response = await frontend.post("/agent", json=body | {"state": {}, "forwardedProps": {}} | fields)
        lines = response.raise_for_status().text.splitlines()
        runs.append([json.loads(line.removeprefix("data:")) for line in lines if line.startswith("data:")])
        return runs[-1]

    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1") as frontend:
        first = await run({"role": "user", "content": "Paint it"})
        picking = [event for event in first if event["type"] == "TOOL_CALL_START"][-1]
        await run({"role": "tool", "toolCallId": picking["toolCallId"], "content": "teal"})
        third = await run({"role": "user", "content": "Note it"}, context=[{"description": "Page", "value": "Cart"}])
        (approval,) = third[-1]["outcome"]["interrupts"]
        resume = [{"interruptId": approval["id"], "status": "resolved", "payload": "allow"}]
        await run(None, resume=resume, context=[{"description": "Page", "value": "Cart"}])
    print(json.dumps(runs))


asyncio.run(main())
