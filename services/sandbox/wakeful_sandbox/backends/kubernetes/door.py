"""The service's side of a pod's porter. Its methods raise `ConnectionError` when that is not there."""

import asyncio
import socket
import ssl
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from wakeful.jsontext import Json, dumps, loads
from wakeful_sandbox.backends import BoxFailed
from wakeful_sandbox.backends.kubernetes import porter

_CONNECT_SECONDS = 5
_SILENCE_SECONDS = 120

Sink = Callable[[bytes], Awaitable[None]]


@dataclass
class Door:
    box_id: str
    host: str
    tls: ssl.SSLContext

    async def join(self, wire: asyncio.Protocol) -> None:
        with _as_connection_errors():
            async with asyncio.timeout(_CONNECT_SECONDS):
                transport, _ = await asyncio.get_running_loop().create_connection(
                    lambda: wire, self.host, porter.WIRE_PORT, ssl=self.tls, server_hostname=self.box_id
                )
            if sys.platform == "linux":  # A node that vanishes closes nothing, and Linux would wait 15 minutes.
                connection = transport.get_extra_info("socket")
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _SILENCE_SECONDS * 1000)

    async def our_address(self) -> str:
        """The one from which we reach the pod."""
        async with self._connection() as (_, writer):
            return str(writer.get_extra_info("sockname")[0])

    async def ask(self, request: Json) -> Json:
        async with self._connection() as (reader, writer):
            await porter.send(writer, dumps(request))
            await porter.receive(reader)
            return dict(loads(await porter.receive(reader)))

    async def run(self, command: list[str], feed: AsyncIterator[bytes] | None = None, sink: Sink | None = None) -> None:
        """Raises `BoxFailed` if the command fails."""
        async with self._connection() as (reader, writer):
            await porter.send(writer, dumps({"op": "run", "command": command}))
            while feed and (data := await anext(feed, b"")):
                for start in range(0, len(data), porter.CHUNK_BYTES):
                    await asyncio.wait_for(porter.send(writer, data[start:][: porter.CHUNK_BYTES]), _SILENCE_SECONDS)
            await porter.send(writer, b"")
            while frame := await asyncio.wait_for(porter.receive(reader), _SILENCE_SECONDS):
                if sink:
                    await sink(frame)
            ended = loads(await porter.receive(reader))
        if ended["status"]:
            raise BoxFailed(f"its files could not be copied: {ended['errors'].strip()}")

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[tuple[porter.Reader, porter.Writer]]:
        with _as_connection_errors():
            async with asyncio.timeout(_CONNECT_SECONDS):
                reader, writer = await asyncio.open_connection(
                    self.host, porter.ERRAND_PORT, ssl=self.tls, server_hostname=self.box_id
                )
            try:
                yield reader, writer
            finally:
                writer.transport.abort()


@contextmanager
def _as_connection_errors() -> Iterator[None]:
    """No route, no answer and another pod's certificate all mean the same to us."""
    try:
        yield
    except (OSError, EOFError) as error:
        raise ConnectionError(str(error) or type(error).__name__) from None
