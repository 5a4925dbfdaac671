"""Carries the connections to a local port on to a port in a sandbox, each over a WebSocket of its own."""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing, suppress

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidHandshake, InvalidStatus

from wakeful.errors import SetupError, Unavailable, WakefulError
from wakeful.sdk.operations import error_of
from wakeful.tasks import cancel_all, start_in

logger = logging.getLogger(__name__)

_READ_BYTES = 2**18


@asynccontextmanager
async def forwarding(url: str, headers: Mapping[str, str], use_proxy: bool, local_port: int) -> AsyncIterator[int]:
    """Yields the local port, once one connection has shown that the other end is there."""
    connections: set[asyncio.Task[None]] = set()

    async def dial() -> ClientConnection:
        try:
            return await connect(url, additional_headers=headers, proxy=use_proxy or None, compression=None)
        except InvalidStatus as refusal:
            raise error_of(refusal.response.status_code, bytes(refusal.response.body), url) from None
        except (OSError, InvalidHandshake) as error:
            raise Unavailable(f"Wakeful did not answer at {url}: {error!r}") from None

    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            try:
                async with await dial() as socket:
                    await _join(socket, reader, writer)
            except WakefulError as error:
                logger.warning("%s", error)

    await (await dial()).close()
    try:
        server = await asyncio.start_server(lambda *ends: start_in(connections, carry(*ends)), "127.0.0.1", local_port)
    except OSError as error:
        raise SetupError(f"Cannot listen on port {local_port}: {error.strerror}. Choose another local port.") from None
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
        await cancel_all(connections)


async def _join(socket: ClientConnection, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    async def inward() -> None:
        while data := await reader.read(_READ_BYTES):
            await socket.send(data)
        await socket.send(b"")

    async def outward() -> None:
        while data := await socket.recv(decode=False):
            writer.write(data)
            await writer.drain()
        writer.write_eof()

    directions = [asyncio.create_task(inward()), asyncio.create_task(outward())]
    try:
        with suppress(ConnectionClosed, OSError):
            await asyncio.gather(*directions)
    finally:
        await cancel_all(directions)
