"""Joins a stream of the wire to a socket. Both ends of the wire do this for a box's outbound connections."""

from __future__ import annotations

import asyncio

from .wire import WINDOW, Stream


async def splice(stream: Stream, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Returns when both directions have ended or one has failed, with the socket closed."""

    async def to_stream() -> None:
        while data := await reader.read(WINDOW):
            await stream.write(data)
        await stream.write(b"", end=True)

    async def to_socket() -> None:
        while data := await stream.read():
            writer.write(data)
            await writer.drain()
        writer.write_eof()

    outward, inward = asyncio.ensure_future(to_stream()), asyncio.ensure_future(to_socket())
    try:
        await asyncio.wait([outward, inward], return_when=asyncio.FIRST_EXCEPTION)
    finally:
        outward.cancel()
        inward.cancel()
        writer.close()
        await asyncio.gather(outward, inward, return_exceptions=True)
