"""`wakeful forward`."""

import asyncio

from wakeful import AsyncWakeful
from wakeful_cli.lifetime import run_until_signalled


def forward(session_id: str, port: int, hand: str, local_port: int) -> None:
    async def serve() -> None:
        async with (
            AsyncWakeful() as client,
            client.forward(session_id, port, hand=hand, local_port=local_port) as bound,
        ):
            print(f"Port {port} of the sandbox is at http://127.0.0.1:{bound} until Ctrl-C.", flush=True)
            await asyncio.Future()

    run_until_signalled(serve())
