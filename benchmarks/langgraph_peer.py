"""The agent loop on LangGraph: `create_agent` with the Postgres checkpointer, which commits before each next step.

It runs in an environment of its own.
"""

import sys
import uuid

import uvloop
from langchain.agents import create_agent
from langchain.tools import tool
from langchain_anthropic import ChatAnthropic
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver

from benchmarks.peer import take_orders

database_url, model_url, file_content = sys.argv[1:]
model = ChatAnthropic(model="mock", base_url=model_url, api_key="not-a-real-key", max_tokens=1024, streaming=True)


@tool
async def read(file_path: str) -> str:
    """Reads a file."""
    return file_content


async def main() -> None:
    async with AsyncPostgresSaver.from_conn_string(database_url) as checkpointer:
        await checkpointer.setup()
        graph = create_agent(model, tools=[read], checkpointer=checkpointer)

        async def agent(task: str) -> int:
            config = {"configurable": {"thread_id": str(uuid.uuid4())}, "recursion_limit": 10_000}
            state = await graph.ainvoke({"messages": [{"role": "user", "content": task}]}, config, durability="sync")
            return sum(message.content == file_content for message in state["messages"])

        await take_orders(agent)


uvloop.run(main())
