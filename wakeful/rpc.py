"""Carries a contract's calls between processes, over one authenticated WebSocket per peer.

Messages are arrays of (kind, call number, method, payload), in JSON so that whatever the log can hold
can cross. In a trace, the method is followed by a space and the caller's `traceparent`.
The contract's annotations say how to decode each payload, so a new method needs nothing here.
"""

import asyncio
import functools
import hmac
import inspect
import itertools
import logging
import typing
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal

import aiohttp
from aiohttp import web
from msgspec import Raw, json

from wakeful import errors
from wakeful.tasks import cancel_all, start_in
from wakeful.telemetry import tracing

logger = logging.getLogger(__name__)

_Kind = Literal["call", "cancel", "item", "return", "raise"]
_encode = json.Encoder().encode
_decode = json.Decoder(tuple[_Kind, int, str, Raw]).decode

_PING_SECONDS = 6


@dataclass
class _Method:
    signature: inspect.Signature
    decode_arguments: Callable[[Raw], Any]
    decode_result: Callable[[Raw], Any]
    streams: bool


def _methods(contract: type) -> dict[str, _Method]:
    methods = {}
    for name, function in inspect.getmembers(contract, inspect.isfunction):
        if name.startswith("_"):
            continue
        hints = typing.get_type_hints(function)
        result = hints.pop("return")
        streams = typing.get_origin(result) is AsyncIterator
        methods[name] = _Method(
            inspect.signature(function),
            json.Decoder(tuple.__class_getitem__(tuple(hints.values()))).decode,
            json.Decoder(typing.get_args(result)[0] if streams else result).decode,
            streams,
        )
    return methods


def check_token(request: web.Request, token: str) -> None:
    offered = request.headers.get("authorization", "").encode(errors="replace")
    if not hmac.compare_digest(offered, f"Bearer {token}".encode()):
        raise web.HTTPUnauthorized


def handler(contract: type, service: object, token: str) -> Callable[[web.Request], Awaitable[web.WebSocketResponse]]:
    """The route that serves `contract`. A call is cancelled when its connection drops."""
    methods = _methods(contract)

    async def answer(socket: web.WebSocketResponse, number: int, method: str, payload: Raw) -> None:
        name, _, traceparent = method.partition(" ")
        if traceparent:
            tracing.adopt(traceparent)
        try:
            pending = getattr(service, name)(*methods[name].decode_arguments(payload))
            if methods[name].streams:
                async with aclosing(pending):
                    async for item in pending:
                        with suppress(ConnectionError):  # We are about to be cancelled.
                            await socket.send_bytes(_encode(("item", number, "", item)))
                reply = _encode(("return", number, "", None))
            else:
                reply = _encode(("return", number, "", await pending))
        except errors.WakefulError as error:
            shared = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
            reply = _encode(("raise", number, shared.__name__, error.message))
        except Exception as error:
            logger.exception("%s failed", name)
            reply = _encode(("raise", number, "WakefulError", f"{name} failed with {type(error).__name__}."))
        with suppress(ConnectionError):
            await socket.send_bytes(reply)

    async def serve(request: web.Request) -> web.WebSocketResponse:
        check_token(request, token)
        socket = web.WebSocketResponse(max_msg_size=0, compress=False)
        try:
            await socket.prepare(request)
        except ConnectionError:  # The caller tired of waiting while we started.
            raise web.HTTPRequestTimeout from None
        calls: dict[int, asyncio.Task[None]] = {}
        try:
            async for message in socket:
                if message.type is not aiohttp.WSMsgType.BINARY:
                    break
                kind, number, name, payload = _decode(message.data)
                if kind == "call":
                    calls[number] = asyncio.create_task(answer(socket, number, name, payload))
                    calls[number].add_done_callback(functools.partial(calls.pop, number))
                elif number in calls:
                    calls[number].cancel()
        finally:
            await cancel_all(calls.values())
        return socket

    return serve


@asynccontextmanager
async def connect(contract: type, url: str, token: str) -> AsyncIterator[Any]:
    """An object with the methods of `contract`. It dials on first use, and again after a drop."""
    async with aiohttp.ClientSession(headers={"authorization": f"Bearer {token}"}) as http:
        peer = _Peer(http, url)
        calls = {
            name: staticmethod(functools.partial(peer.stream if method.streams else peer.call, name, method))
            for name, method in _methods(contract).items()
        }
        try:
            yield type(f"Remote{contract.__name__}", (), calls)()
        finally:
            await cancel_all(peer.tasks)


_Replies = asyncio.Queue[tuple[_Kind, str, Raw]]


class _Peer:
    def __init__(self, http: aiohttp.ClientSession, url: str) -> None:
        self._http = http
        self._url = url
        self._socket: aiohttp.ClientWebSocketResponse | None = None
        self._dialling = asyncio.Lock()
        self._numbers = itertools.count()
        self._waiting: dict[int, _Replies] = {}
        self.tasks: set[asyncio.Task[None]] = set()

    async def call(self, name: str, method: _Method, /, *args: object, **kwargs: object) -> Any:
        socket = await self._connected()
        with self._expecting(socket) as number:
            await self._send_call(socket, number, name, method, args, kwargs)
            _, payload = await self._next_reply(number)
            return method.decode_result(payload)

    async def stream(self, name: str, method: _Method, /, *args: object, **kwargs: object) -> Any:
        socket = await self._connected()
        with self._expecting(socket) as number:
            await self._send_call(socket, number, name, method, args, kwargs)
            while (reply := await self._next_reply(number))[0] == "item":
                yield method.decode_result(reply[1])

    @contextmanager
    def _expecting(self, socket: aiohttp.ClientWebSocketResponse) -> Iterator[int]:
        number = next(self._numbers)
        self._waiting[number] = asyncio.Queue()
        try:
            yield number
        except (asyncio.CancelledError, GeneratorExit):
            start_in(self.tasks, self._send_cancel(socket, number))
            raise
        finally:
            del self._waiting[number]

    async def _send_call(
        self,
        socket: aiohttp.ClientWebSocketResponse,
        number: int,
        name: str,
        method: _Method,
        args: tuple[object, ...],
        kwargs: dict[str, object],
    ) -> None:
        if kwargs:
            args = method.signature.bind(None, *args, **kwargs).args[1:]
        if traceparent := tracing.current.get():
            name = f"{name} {traceparent}"
        try:
            await socket.send_bytes(_encode(("call", number, name, args)))
        except ConnectionError:
            raise errors.Unavailable(f"The connection to {self._url} dropped.") from None

    async def _send_cancel(self, socket: aiohttp.ClientWebSocketResponse, number: int) -> None:
        with suppress(ConnectionError):
            await socket.send_bytes(_encode(("cancel", number, "", None)))

    async def _next_reply(self, number: int) -> tuple[_Kind, Raw]:
        kind, error_name, payload = await self._waiting[number].get()
        if kind == "raise":
            raise getattr(errors, error_name)(json.decode(payload))
        return kind, payload

    async def _connected(self) -> aiohttp.ClientWebSocketResponse:
        async with self._dialling:
            if self._socket is None:
                try:
                    async with asyncio.timeout(_PING_SECONDS):
                        self._socket = await self._http.ws_connect(self._url, max_msg_size=0, heartbeat=_PING_SECONDS)
                except aiohttp.WSServerHandshakeError as refusal:
                    if refusal.status == 503:
                        raise errors.Unavailable(f"{self._url} is not ready.") from None
                    cause = "WAKEFUL_INTERNAL_TOKEN" if refusal.status == 401 else "its address"
                    raise errors.Unavailable(f"{self._url} refused us: check {cause}.") from None
                except (aiohttp.ClientError, OSError):
                    raise errors.Unavailable(f"{self._url} cannot be reached.") from None
                start_in(self.tasks, self._read(self._socket))
            return self._socket

    async def _read(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        try:
            async for message in socket:
                if message.type is not aiohttp.WSMsgType.BINARY:
                    break
                kind, number, name, payload = _decode(message.data)
                if number in self._waiting:
                    self._waiting[number].put_nowait((kind, name, payload))
        finally:
            self._socket = None
            dropped = Raw(_encode(f"The connection to {self._url} dropped."))
            for replies in self._waiting.values():
                replies.put_nowait(("raise", "Unavailable", dropped))
            await socket.close()
