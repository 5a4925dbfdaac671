"""The hand of a Linux box: a shell and the file tools, a way out, and the box's processes to look after."""

from __future__ import annotations

import asyncio
import json
import signal
import socket
from collections.abc import Collection
from contextlib import suppress
from typing import NoReturn

from . import egress, mounts, processes, repositories
from .disk import DiskLimit
from .environment import Environment, configure_mirrors
from .live import Live
from .memory import Memory
from .results import HOME, SAVED_FOLDERS, Json
from .server import Hand
from .shell import Shell
from .splice import splice
from .tools import SHELL_TOOLS
from .tree import Tree
from .wire import Stream, message

# Package managers fill these again by themselves.
CACHES = (
    *(f"{HOME}/.cache/{name}" for name in ("pip", "uv", "yarn", "pnpm", "go-build")),
    *(f"{HOME}/.npm/_cacache", f"{HOME}/.npm/_logs", f"{HOME}/.cargo/registry"),
)

_GRACE_SECONDS = 3


class ShellHand(Hand):
    def __init__(self) -> None:
        super().__init__(SHELL_TOOLS, Tree(SAVED_FOLDERS, CACHES))
        self._environment = Environment()
        self._disk: DiskLimit | None = None
        self._preparation = Live()
        self._memory = Memory()
        self._operations.update(prepare=self._prepare, forward=self._forward, mount=self._mount, memory=self._remember)

    async def serve(self, listener: socket.socket, key: bytes = b"") -> NoReturn:
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, processes.reap)
        self._way_out = await egress.listen(self._uplink)
        await super().serve(listener, key)

    def _configure(self, request: Json) -> None:
        self._environment.configure(request["certificates"], request["mirrors"], request["variables"])

    async def _furnish(self, request: Json) -> list[Json | None]:
        if not self._disk:  # Only now, so that it cannot cut a restore short.
            self._disk = DiskLimit(request["disk_bytes"], self._checkpoints.in_worker)
            self._start(self._disk.watch())
            configure_mirrors(request["mirrors"])
        return await asyncio.gather(*map(repositories.clone, request["repositories"]))

    def _commands(self) -> list[str]:
        return processes.commands()

    async def _end_processes(self) -> None:
        await processes.end_all(_GRACE_SECONDS)

    async def _trouble(self) -> str:
        return await self._disk.problem() if self._disk else ""

    def _mapped_files(self) -> Collection[bytes]:
        return processes.mapped_for_writing()

    def _live(self, call_id: str) -> Live | None:
        return super()._live(call_id) if call_id else self._preparation

    async def _prepare(self, request: Json, stream: Stream) -> Json:
        """Runs a recipe's script, in a box that serves no session. Its output is that of the call with no id."""
        self._uplink.prefer(stream.wire)
        self._configure(request)
        await self._furnish({**request, "repositories": []})
        result = await Shell("setup", saves_long_output=False).run(
            request["script"], "setup", request["timeout"], asyncio.Event(), self._preparation
        )
        await processes.end_all(_GRACE_SECONDS)
        return {**result, "text": f"{result['text']}\n{await self._trouble()}".strip()}

    async def _mount(self, request: Json, _: Stream) -> Json:
        def mount() -> Json:
            self._memory.keep_only(request["memory"])
            return {**mounts.link(request["links"]), "skills": mounts.skills_of(request["repositories"])}

        return await self._checkpoints.in_worker(mount)

    async def _remember(self, request: Json, _: Stream) -> Json:
        return await self._checkpoints.in_worker(self._memory.answer, request)

    async def _forward(self, request: Json, stream: Stream) -> None:
        try:
            reader, writer = await _connect(request["port"])
        except OSError:
            await stream.write(message(json.dumps({"connected": False}).encode()), end=True)
            return
        self._visitors += 1
        try:
            with suppress(OSError):
                await stream.write(message(json.dumps({"connected": True}).encode()))
            await splice(stream, reader, writer)
        finally:
            self._visitors -= 1
            self._note_use()


async def _connect(port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """A server that was told `localhost` may have chosen either."""
    with suppress(OSError):
        return await asyncio.open_connection("127.0.0.1", port)
    return await asyncio.open_connection("::1", port)
