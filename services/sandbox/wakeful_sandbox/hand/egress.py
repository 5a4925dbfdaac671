"""The box's way out: a port on its own loopback, whose connections the wire carries to the vault proxy."""

from __future__ import annotations

import asyncio

from .splice import splice
from .uplink import Uplink
from .wire import EGRESS, MAX_PEER_STREAMS, StreamClosed

PORT = 3128

_WAIT_FOR_WIRE_SECONDS = 30


async def listen(uplink: Uplink) -> asyncio.AbstractServer:
    slots = asyncio.Semaphore(MAX_PEER_STREAMS // 2)

    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            async with slots:
                with (await asyncio.wait_for(uplink.wire(), _WAIT_FOR_WIRE_SECONDS)).open() as stream:
                    await stream.write(EGRESS)
                    await splice(stream, reader, writer)
        except (asyncio.TimeoutError, StreamClosed):
            writer.close()

    return await asyncio.start_server(carry, "127.0.0.1", PORT, backlog=1024)
