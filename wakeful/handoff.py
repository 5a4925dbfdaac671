"""Hands a connection to another service: a sandbox's to the vault proxy, or a client's to a sandbox.

Between processes each gets a TCP connection of its own, and with it flow control. After an HTTP upgrade on
the internal port, both ends use the bare socket.
"""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from typing import TypeVar
from urllib.parse import quote, urlsplit

import msgspec
from aiohttp import web

from wakeful.errors import Unavailable
from wakeful.jsontext import dumps
from wakeful.rpc import check_token
from wakeful.telemetry import tracing

T = TypeVar("T")

# The argument says whom the connection is for.
Accept = Callable[[T, socket.socket], None]
Connect = Callable[[T], Awaitable[tuple[asyncio.StreamReader, asyncio.StreamWriter]]]

_ACCEPTED = b"HTTP/1.1 101 Switching Protocols\r\n\r\n"
_BUFFER_BYTES = 2**18


def handler(subject_type: type[T], accept: Accept[T], token: str) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def take_over(request: web.Request) -> web.Response:
        check_token(request, token)
        subject = msgspec.json.decode(request.query["for"], type=subject_type)
        tracing.adopt(request.headers.get("traceparent", ""))
        if request.transport:
            connection: socket.socket = request.transport.get_extra_info("socket").dup()
            request.transport.abort()  # Closes only the server's own descriptor.
            connection.sendall(_ACCEPTED)
            accept(subject, connection)
        return web.Response()

    return take_over


def in_process(accept: Accept[T]) -> Connect[T]:
    async def connect(subject: T) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        ours, theirs = socket.socketpair()
        accept(subject, theirs)
        return await asyncio.open_connection(sock=ours, limit=_BUFFER_BYTES)

    return connect


def remote(url: str, token: str) -> Connect[object]:
    address = urlsplit(url)

    async def connect(subject: object) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        writer = None
        try:
            async with asyncio.timeout(10):
                reader, writer = await asyncio.open_connection(
                    address.hostname, address.port or 80, limit=_BUFFER_BYTES
                )
                request = f"GET {address.path}?for={quote(dumps(subject))} HTTP/1.1\r\nhost: {address.netloc}\r\n"
                if traceparent := tracing.current.get():
                    request += f"traceparent: {traceparent}\r\n"
                writer.write(f"{request}authorization: Bearer {token}\r\n\r\n".encode())
                if await reader.readexactly(len(_ACCEPTED)) != _ACCEPTED:
                    raise ConnectionRefusedError
                return reader, writer
        except (OSError, EOFError):
            if writer:
                writer.close()
            raise Unavailable(f"{url} cannot be reached.") from None

    return connect
