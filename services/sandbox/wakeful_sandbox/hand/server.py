"""Answers the sandbox service. This much is common to all hands, whatever their tools.

Each request is a stream that begins with a message of JSON, whose `op` names a method here.
"""

from __future__ import annotations

import asyncio
import json
import os
import socket
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import NoReturn

from .calls import Calls
from .checkpoints import Checkpoints
from .live import Live
from .results import Json, with_problem, within_limit
from .snapshot import Quota
from .tools import Tool
from .tree import Tree
from .uplink import Uplink
from .wire import Stream, StreamClosed, Wire

MAX_REQUEST_BYTES = 256 * 2**20

_OUTPUT_POLL_SECONDS = 0.02


class Hand:
    """Make it inside the event loop."""

    def __init__(self, tools: dict[str, Tool], tree: Tree) -> None:
        self._tools = tools
        self._uplink = Uplink()
        self._checkpoints = Checkpoints(tree, self._uplink, self._mapped_files)
        self._calls = Calls(tools, self._conclude)
        self._boot_id = os.urandom(12).hex()
        self._fence = self._incarnation = 0
        self._hand_id: str | None = None
        self._is_restored = False
        self._setting_up = asyncio.Lock()
        self._used_at: float | None = time.monotonic()  # None while it has not been used since it rested
        self._has_had_a_call = False
        self._visitors = 0
        self._resting: asyncio.Future[Json] | None = None
        self._tasks: set[asyncio.Future[None]] = set()
        self._operations: dict[str, Callable[[Json, Stream], Awaitable[Json | None]]] = {
            "hello": self._hello,
            "setup": self._set_up,
            "execute": self._call,
            "cancel": self._call,
            "output": self._output,
            "status": self._status,
            "rest": self._rest,
        }

    async def serve(self, listener: socket.socket, key: bytes = b"") -> NoReturn:
        """If others can reach the listener, give a `key`: each connection must begin with it."""
        loop = asyncio.get_running_loop()
        listener.setblocking(False)

        async def admit(connection: socket.socket) -> None:
            with suppress(OSError, asyncio.TimeoutError):
                if not key or await asyncio.wait_for(loop.sock_recv(connection, len(key)), 5) == key:
                    await loop.connect_accepted_socket(lambda: Wire(self._accept, dialled=False), connection)
                    return
            connection.close()

        while True:
            try:
                self._start(admit((await loop.sock_accept(listener))[0]))
            except OSError:  # We are out of descriptors, for now.
                await asyncio.sleep(0.1)

    def _configure(self, request: Json) -> None:
        """Takes in the variables and limits of a `setup`."""

    async def _furnish(self, request: Json) -> list[Json | None]:
        """Adds the session's resources, once the files are restored. Returns how each failed, if it did."""
        return []

    def _commands(self) -> list[str]:
        """What is running, besides the hand."""
        return []

    async def _end_processes(self) -> None:
        """Before the last checkpoint of a box."""

    async def _trouble(self) -> str:
        """What the result of a call that has just run must report."""
        return ""

    def _mapped_files(self) -> Collection[bytes]:
        return ()

    def _live(self, call_id: str) -> Live | None:
        return self._calls.output(call_id)

    def _note_use(self) -> None:
        self._used_at = time.monotonic()

    def _start(self, job: Awaitable[None]) -> None:
        task = asyncio.ensure_future(job)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _accept(self, stream: Stream) -> None:
        async def answer() -> None:
            with stream, suppress(StreamClosed):
                request = json.loads(await stream.read_message(MAX_REQUEST_BYTES))
                try:
                    reply = await self._operations[request["op"]](request, stream)
                except StreamClosed:
                    raise
                except Exception as error:  # Without an answer, the service would ask again for good.
                    reply = {"fault": repr(error)}
                if reply is not None:
                    await stream.write(json.dumps(reply).encode(), end=True)

        self._start(answer())

    async def _hello(self, _: Json, __: Stream) -> Json:
        return {"boot_id": self._boot_id}

    async def _set_up(self, request: Json, stream: Stream) -> Json:
        """Every new wire asks, perhaps in the middle of an earlier one's restore or clone."""
        self._fence = max(self._fence, request["fence"])
        if self._hand_id not in (None, request["hand_id"]):
            if request["incarnation"] <= self._incarnation:
                return {"fenced": True}
            # Another session has it now, with positions of its own.
            self._calls = Calls(self._tools, self._conclude)
            self._uplink.keep_only(stream.wire)
        self._hand_id, self._incarnation = request["hand_id"], max(self._incarnation, request["incarnation"])
        self._uplink.prefer(stream.wire)
        self._checkpoints.quota = Quota(**request["quota"])
        async with self._setting_up:
            self._configure(request)
            is_new, unrestored = not self._is_restored, []
            if is_new and request["checkpoint"]:
                unrestored = await self._checkpoints.restore(request["checkpoint"])
            self._is_restored = True
            failures = await self._furnish(request)
            if is_new:  # A restored box then has the recipe's files and the clones as this one had them.
                await self._checkpoints.save()
                self._note_use()
        return {
            "failures": failures,
            "unrestored": unrestored[:5],
            "unrestored_count": len(unrestored),
            "checkpoint": self._checkpoints.latest,
        }

    async def _call(self, request: Json, stream: Stream) -> Json:
        self._fence = max(self._fence, request["fence"])
        if request["fence"] < self._fence or request["hand_id"] != self._hand_id:
            return {"fenced": True}
        if self._resting:
            return {"resting": True}
        self._uplink.prefer(stream.wire)
        self._has_had_a_call = True
        self._note_use()
        return await self._calls.handle(request)

    async def _conclude(self, result: Json, may_have_written: bool) -> Json:
        if may_have_written:
            for problem in (await self._trouble(), await self._checkpoints.save()):
                result = with_problem(problem, result) if problem else result
        self._note_use()
        return {**within_limit(result), "checkpoint": self._checkpoints.latest}

    async def _output(self, request: Json, _: Stream) -> Json:
        deadline = time.monotonic() + request["wait"]
        while not (live := self._live(request["id"])) and time.monotonic() < deadline:
            await asyncio.sleep(_OUTPUT_POLL_SECONDS)  # The call is on its way.
        if not live:
            return {"text": "", "offset": request["offset"], "skipped": 0}
        return await live.read(request["offset"], max(deadline - time.monotonic(), 0))

    async def _status(self, _: Json, __: Stream) -> Json:
        is_busy = self._calls.are_running or self._visitors or self._setting_up.locked()
        idle = None if is_busy or self._used_at is None else time.monotonic() - self._used_at
        return {
            "idle_seconds": idle,
            "is_busy": bool(is_busy),
            "held": self._calls.held(),
            "resting": bool(self._resting),
        }

    async def _rest(self, request: Json, stream: Stream) -> Json:
        """Ends all processes and saves what they left. From then on no call starts here, unless files are unsaved."""
        if not self._resting:
            status = await self._status(request, stream)
            if not self._is_restored or (
                not request["force"] and (status["is_busy"] or status["held"] != request["held"])
            ):
                return {"declined": True}
            self._resting = asyncio.ensure_future(self._wind_down(request["force"]))
        self._uplink.prefer(stream.wire)
        outcome = await asyncio.shield(self._resting)
        if outcome["unsaved"]:
            self._resting = self._used_at = None
            self._uplink.keep_only(stream.wire)
        return outcome

    async def _wind_down(self, was_forced: bool) -> Json:
        ended = self._commands()
        self._calls.cancel_all()
        await self._end_processes()
        unsaved = await self._checkpoints.save(rescan=True)
        return {
            "ended": ended[:20],
            "ended_count": len(ended),
            "unsaved": unsaved,
            "was_forced": was_forced,
            "was_used": self._has_had_a_call,
        }
