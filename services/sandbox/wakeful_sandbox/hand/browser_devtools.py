"""The DevTools protocol over Chromium's pipe: JSON messages, each ended by a NUL."""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import Callable
from typing import Any, cast

from .results import Json, ToolError

# A page decides how much it logs or returns, and must not fill the hand's memory.
_MAX_MESSAGE_BYTES = 64 * 2**20


class Refused(ToolError):
    """Chromium answered with an error, most often because the page has moved on."""


class Disconnected(ToolError):
    def __init__(self) -> None:
        super().__init__("The browser crashed or was killed. `open` starts a new one.")


class DevTools(asyncio.Protocol):
    """`on_event` gets the session, the method and the parameters."""

    def __init__(self, on_event: Callable[[str, str, Json], None]) -> None:
        self.closed = asyncio.Event()
        self._on_event = on_event
        self._transport: asyncio.Transport | None = None
        self._last_id = 0
        self._waiting: dict[int, tuple[str, asyncio.Future[Json]]] = {}
        self._unfinished = bytearray()

    async def call(self, method: str, session: str = "", /, **parameters: Any) -> Json:
        if self.closed.is_set():
            raise Disconnected
        id = self.send(method, session, **parameters)
        answered: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._waiting[id] = session, answered
        try:
            reply = await answered
        finally:
            del self._waiting[id]
        if self.closed.is_set():
            raise Disconnected
        if "error" in reply:
            raise Refused(f"The browser could not do that: {reply['error']['message']}")
        return cast(Json, reply["result"])

    def send(self, method: str, session: str = "", /, **parameters: Any) -> int:
        """For a command whose answer does not matter."""
        self._last_id += 1
        command = {"id": self._last_id, "method": method, "params": parameters}
        if self._transport and not self._transport.is_closing():
            self._transport.write(
                json.dumps({**command, "sessionId": session} if session else command).encode() + b"\0"
            )
        return self._last_id

    def abandon(self, session: str) -> None:
        """Chromium does not answer for a tab that has closed."""
        for id, (asked, _) in self._waiting.items():
            if asked == session:
                self._answer({"id": id, "error": {"message": "the tab has closed."}})

    def close(self) -> None:
        self.closed.set()
        if self._transport:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, _: Exception | None) -> None:
        self.closed.set()
        for id in self._waiting:
            self._answer({"id": id})

    def data_received(self, data: bytes) -> None:
        *ends, rest = data.split(b"\0")
        for end in ends:
            message, self._unfinished = self._unfinished + end, bytearray()
            self._receive(message)
        if len(self._unfinished) <= _MAX_MESSAGE_BYTES:
            self._unfinished += rest

    def _receive(self, data: bytearray) -> None:
        if len(data) > _MAX_MESSAGE_BYTES:
            if start := re.match(rb'\{"id":(\d+)', data):
                self._answer({"id": int(start[1]), "error": {"message": "its answer is too large."}})
            return
        message = json.loads(data.decode(errors="replace"))
        if "id" in message:
            self._answer(message)
        else:
            self._on_event(message.get("sessionId", ""), message["method"], message.get("params", {}))

    def _answer(self, reply: Json) -> None:
        _, answered = self._waiting.get(reply["id"], ("", None))
        if answered and not answered.done():
            answered.set_result(reply)
