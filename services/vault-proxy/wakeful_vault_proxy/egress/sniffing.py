"""What a client says first inside a tunnel."""

import asyncio
import re
import socket
import ssl
from contextlib import suppress
from typing import Literal

from wakeful_vault_proxy.egress.pipes import Socket

Protocol = Literal["tls", "http", "other"]

_MAX_HELLO_BYTES = 2**16


def protocol_of(first_bytes: bytes) -> Protocol:
    if first_bytes[:1] in (b"\x16", b"\x80"):
        return "tls"
    return "http" if re.match(rb"\s*[A-Za-z-]+ +(/|\*|https?:)", first_bytes) else "other"


async def peek(client: Socket, timeout: float) -> bytes:
    """Reading must be paused, and is left so: what the stream had read would be lost to TLS."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    with client.writer.get_extra_info("socket").dup() as raw:
        loop.add_reader(raw.fileno(), readable.set)
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(readable.wait(), timeout)
        finally:
            loop.remove_reader(raw.fileno())
        return bytes(raw.recv(64, socket.MSG_PEEK)) if readable.is_set() else b""


async def read_hello(client: Socket) -> tuple[bytes, list[str | None]]:
    """A TLS client's first message and the server name in it, as OpenSSL reads it. No name if it is not valid."""
    names: list[str | None] = []
    context, incoming, hello = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO(), b""
    context.sni_callback = lambda _connection, name, _context: names.append(name)
    parser = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    while not names and len(hello) < _MAX_HELLO_BYTES and (data := await client.reader.read(_MAX_HELLO_BYTES)):
        hello += data
        incoming.write(data)
        try:
            parser.do_handshake()
        except ssl.SSLWantReadError:
            continue
        except ssl.SSLError:  # Expected once it has the name, since we give it no certificate.
            break
    return hello, names
