"""A harness of your own. It runs the sessions of agents that have `wakeful: {"harness": "minimal"}`.

    WAKEFUL_URL=... WAKEFUL_API_KEY=... ANTHROPIC_API_KEY=... python examples/own_harness.py

Start as many as you like, and kill any at any moment: another goes on from the log, and no command runs twice.
"""

import asyncio

from anthropic import AsyncAnthropic, omit

from wakeful import AsyncWakeful, Turn

BASH = {
    "name": "bash",
    "description": "Runs a command in a Linux sandbox. Its shell and its files persist.",
    "input_schema": {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
}


async def main() -> None:
    async with AsyncWakeful() as wakeful, AsyncAnthropic() as claude:

        async def work(turn: Turn) -> None:
            while True:
                # First, because a turn that is taken over can begin with open calls.
                for call in turn.calls:
                    await turn.execute(call)
                if not (messages := await turn.conversation()):
                    return
                async with claude.messages.stream(
                    model=turn.agent["model"]["id"],
                    system=turn.agent["system"] or omit,
                    tools=[BASH],
                    messages=messages,
                    max_tokens=16_000,
                ) as stream:
                    reply = await stream.get_final_message()
                if reply.stop_reason not in ("end_turn", "tool_use"):  # Its last call may be cut short.
                    await turn.report_usage(reply.usage)
                    raise RuntimeError(f"The model stopped with {reply.stop_reason}.")
                await turn.reply(reply.content, reply.usage)
                if not reply.content:
                    return

        await wakeful.serve("minimal", work)


if __name__ == "__main__":
    asyncio.run(main())
