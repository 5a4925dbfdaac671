"""The agent loop on DBOS: an async workflow with a durable step for each model call and each tool call.

It runs in an environment of its own.
"""

import sys

import anthropic
import uvloop
from dbos import DBOS

from benchmarks.peer import take_orders

database_url, model_url, file_content = sys.argv[1:]
client = anthropic.AsyncAnthropic(base_url=model_url, api_key="not-a-real-key")
TOOLS = [{"name": "read", "input_schema": {"type": "object", "properties": {"file_path": {"type": "string"}}}}]


@DBOS.step()
async def call_model(messages: list[dict]) -> list[dict]:
    async with client.messages.stream(model="mock", max_tokens=1024, tools=TOOLS, messages=messages) as stream:
        reply = await stream.get_final_message()
    return [block.to_dict() for block in reply.content]


@DBOS.step()
async def read(file_path: str) -> str:
    return file_content


@DBOS.workflow()
async def agent(task: str) -> int:
    messages = [{"role": "user", "content": task}]
    while calls := [block for block in await call_model(messages) if block["type"] == "tool_use"]:
        results = [
            {"type": "tool_result", "tool_use_id": call["id"], "content": await read(**call["input"])} for call in calls
        ]
        messages += [{"role": "assistant", "content": calls}, {"role": "user", "content": results}]
    return len(messages) // 2


async def main() -> None:
    DBOS(config={"name": "peer", "system_database_url": database_url, "log_level": "ERROR"})
    DBOS.launch()
    await take_orders(agent)
    DBOS.destroy()


uvloop.run(main())
