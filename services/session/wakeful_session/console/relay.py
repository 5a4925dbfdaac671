"""Carries one request or WebSocket from a preview's origin to the app in the sandbox, which is not trusted.

The app is addressed as `localhost:PORT`, since development servers refuse any other name.
"""

import asyncio
import re
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from typing import Any

import h11
from fastapi import Request, WebSocket, WebSocketDisconnect
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.types import Send
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import WebSocketException

from wakeful.errors import WakefulError
from wakeful.tasks import cancel_all
from wakeful_session.console import browsers

PREVIEW_COOKIE = "wakeful_preview"

Headers = list[tuple[bytes, bytes]]

_READ_BYTES = 2**16
_OUR_COOKIES = (PREVIEW_COOKIE.encode(), browsers.COOKIE_PREFIX.encode())
_HOP_BY_HOP = {b"connection", b"keep-alive", b"te", b"trailer", b"upgrade", b"expect", b"proxy-authorization"}
_NOT_SENT = _HOP_BY_HOP | {b"host", b"x-forwarded-host", browsers.PROOF_HEADER.encode()}
# Some of these would reach beyond the preview's origin, or into a proxy in front of us.
_NOT_RETURNED = _HOP_BY_HOP | {b"transfer-encoding", b"date", b"clear-site-data", b"alt-svc"}
_FOR_PROXIES = re.compile(rb"x-accel-(?!buffering).*|surrogate-control|.+-cache-control")
_COOKIE_DOMAIN = re.compile(rb";\s*domain\s*=[^;]*", re.IGNORECASE)


class NoAnswer(WakefulError):
    status = 502


class _Connect(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        """The sandbox must not have us dial anything."""
        return exc


def _target(request: HTTPConnection) -> bytes:
    query: bytes = request.scope["query_string"]
    return b"/" + bytes(request.scope["raw_path"]).removeprefix(b"/") + (query and b"?" + query)


def _inward(request: HTTPConnection, port: int) -> Headers:
    headers: Headers = []
    for name, value in request.scope["headers"]:
        if name == b"cookie":
            value = b"; ".join(
                each for each in map(bytes.strip, value.split(b";")) if not each.startswith(_OUR_COOKIES)
            )
        elif name == b"origin":
            value = b"http://localhost:%d" % port
        if value and name not in _NOT_SENT:
            headers.append((name, value))
    return headers


def _outward(request: Request, headers: Iterable[tuple[bytes, bytes]], port: int) -> Headers:
    origin = f"{browsers.scheme_of(request)}://{request.headers['host']}".encode()
    # A shared cache in front of us would serve it to those who have no cookie.
    returned: Headers = [(b"cache-control", b"private")]
    for name, value in headers:
        if name == b"set-cookie":
            value = b"" if value.startswith(_OUR_COOKIES) else _COOKIE_DOMAIN.sub(b"", value)
        elif name == b"location":
            value = re.sub(rb"^http://(localhost|127\.0\.0\.1):%d\b" % port, lambda _: origin, value)
        if value and name not in _NOT_RETURNED and not _FOR_PROXIES.fullmatch(name):
            returned.append((name, value))
    return returned


async def _until_one_ends(*directions: Coroutine[Any, Any, None]) -> None:
    tasks = [asyncio.create_task(each) for each in directions]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        await cancel_all(tasks)


async def relay_request(
    request: Request, send: Send, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    wire = h11.Connection(h11.CLIENT)
    has_begun = False

    async def write(event: h11.Event) -> None:
        writer.write(wire.send(event) or b"")
        await writer.drain()

    async def ask() -> None:
        headers = [(b"host", b"localhost:%d" % port), (b"connection", b"close"), *_inward(request, port)]
        with suppress(ConnectionError):  # An app may answer, and close, without reading all of the body.
            await write(h11.Request(method=request.method, target=_target(request), headers=headers))
            async for chunk in request.stream():
                if chunk:
                    await write(h11.Data(chunk))
            await write(h11.EndOfMessage())
        while (await request.receive())["type"] != "http.disconnect":
            pass

    async def answer() -> None:
        nonlocal has_begun
        while not isinstance(event := wire.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                wire.receive_data(await reader.read(_READ_BYTES))
            elif isinstance(event, h11.Response) and event.status_code < 600:
                headers = _outward(request, event.headers, port)
                if any(name == b"transfer-encoding" for name, _ in event.headers):
                    headers = [each for each in headers if each[0] != b"content-length"]
                await send({"type": "http.response.start", "status": event.status_code, "headers": headers})
                has_begun = True
            elif isinstance(event, h11.Data):
                await send({"type": "http.response.body", "body": bytes(event.data), "more_body": True})
            elif not isinstance(event, h11.InformationalResponse):
                raise ConnectionError
        await send({"type": "http.response.body"})

    try:
        await _until_one_ends(ask(), answer())
    except (h11.ProtocolError, OSError, ClientDisconnect):
        if not has_begun:
            raise NoAnswer(f"What listens on port {port} in the sandbox did not answer in HTTP.") from None


async def relay_socket(socket: WebSocket, port: int, writer: asyncio.StreamWriter) -> None:
    async def inward(app: ClientConnection) -> None:
        while (message := await socket.receive())["type"] == "websocket.receive":
            await app.send(message["bytes"] if message.get("text") is None else message["text"])

    async def outward(app: ClientConnection) -> None:
        async for data in app:
            await (socket.send_text(data) if isinstance(data, str) else socket.send_bytes(data))

    headers = [(name.decode(), value.decode("latin-1")) for name, value in _inward(socket, port)]
    with writer.get_extra_info("socket").dup() as connection:
        writer.transport.abort()  # Closes only its own descriptor.
        try:
            app = await _Connect(
                f"ws://localhost:{port}{_target(socket).decode('latin-1')}",
                sock=connection,
                additional_headers=[each for each in headers if not each[0].startswith("sec-websocket-")],
                subprotocols=socket.scope["subprotocols"] or None,
                user_agent_header=None,
                compression=None,
                proxy=None,
                max_size=2**24,
            )
        except (WebSocketException, OSError, ValueError):
            raise NoAnswer(f"What listens on port {port} in the sandbox did not accept the WebSocket.") from None
        async with app:
            await socket.accept(app.subprotocol)
            with suppress(WebSocketException, WebSocketDisconnect, RuntimeError):  # Either end may have left.
                await _until_one_ends(inward(app), outward(app))
                await socket.close()
