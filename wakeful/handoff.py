"""Hands a sandbox's connection to a vault proxy in another process.

Each gets a TCP connection of its own, and with it flow control. After an HTTP upgrade on the internal
port, both ends use the bare socket.
"""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from aiohttp import web

from wakeful.contracts.vault_proxy import Egress
from wakeful.errors import Unavailable
from wakeful.rpc import check_token

ROUTE = "/egress/{session_id}"

_ACCEPTED = b"HTTP/1.1 101 Switching Protocols\r\n\r\n"


def handler(
    accept: Callable[[str, socket.socket], None], token: str
) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def take_over(request: web.Request) -> web.Response:
        check_token(request, token)
        if request.transport:
            connection: socket.socket = request.transport.get_extra_info("socket").dup()
            request.transport.abort()  # Closes only the server's own descriptor.
            connection.sendall(_ACCEPTED)
            accept(request.match_info["session_id"], connection)
        return web.Response()

    return take_over


def remote_egress(url: str, token: str) -> Egress:
    address = urlsplit(url)

    async def connect(session_id: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        writer = None
        try:
            async with asyncio.timeout(10):
                reader, writer = await asyncio.open_connection(address.hostname, address.port or 80, limit=2**18)
                request = f"GET {ROUTE.format(session_id=session_id)} HTTP/1.1\r\nhost: {address.netloc}\r\n"
                writer.write(f"{request}authorization: Bearer {token}\r\n\r\n".encode())
                if await reader.readexactly(len(_ACCEPTED)) != _ACCEPTED:
                    raise ConnectionRefusedError
                return reader, writer
        except (OSError, EOFError):
            if writer:
                writer.close()
            raise Unavailable(f"The vault proxy at {url} cannot be reached.") from None

    return connect
