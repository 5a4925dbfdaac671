"""A make-believe phone as a sandbox backend. It has two tools and no shell, so it runs nothing that a model wrote.

    pip install ./examples/phone_backend
    WAKEFUL_SANDBOX=auto,phone wakeful serve

An environment with `wakeful: {"backend": "phone"}` then gives one. Each phone is a process that serves
Wakeful's `Hand`, which runs each call once and saves the phone's folder, so a phone can be forked and restored.
"""

import asyncio
import os
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from wakeful.contracts.hands import Recipe
from wakeful.jsontext import Json
from wakeful_sandbox.backends import Backend, Limits
from wakeful_sandbox.hand.results import ToolError, text_result
from wakeful_sandbox.hand.server import Hand
from wakeful_sandbox.hand.tools import Context, Tool
from wakeful_sandbox.hand.tree import Tree

KEYS = "0123456789*#"
DISPLAY = Path("phone/display")

DEFINITIONS = [
    {"name": "look", "description": "Reads the phone's display.", "input_schema": {"type": "object"}},
    {
        "name": "tap",
        "description": "Taps one key of the phone.",
        "input_schema": {"type": "object", "properties": {"key": {"enum": list(KEYS)}}, "required": ["key"]},
    },
]


async def look(_: Context) -> Json:
    return text_result(f"The display shows: {DISPLAY.read_text() if DISPLAY.exists() else ''}")


async def tap(context: Context, key: str) -> Json:
    if key not in list(KEYS):
        raise ToolError(f"key: must be one of {KEYS}.")
    with DISPLAY.open("a") as display:
        display.write(key)
    return await look(context)


class PhoneBackend(Backend):
    async def start(self) -> None:
        self.home = self.settings.data_dir / "phones" / self.installation_id
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)

    async def check(self, recipe: Recipe) -> list[Json]:
        await super().check(recipe)  # Refuses packages, images and the other options of a Linux box.
        return DEFINITIONS

    async def create(self, box_id: str, template: str, limits: Limits) -> None:
        box = self.home / box_id
        (box / DISPLAY.parent).mkdir(parents=True)
        with socket.socket(socket.AF_UNIX) as listener, self._address(box_id) as address:
            listener.bind(address)
            listener.listen()
            command = [sys.executable, __file__, str(listener.fileno()), box_id]
            phone = await asyncio.create_subprocess_exec(
                *command, cwd=box, env={}, pass_fds=[listener.fileno()], start_new_session=True
            )
        (box / "pid").write_text(str(phone.pid))

    async def connect(self, box_id: str, wire: asyncio.Protocol) -> None:
        try:
            with self._address(box_id) as address:
                await asyncio.get_running_loop().create_unix_connection(lambda: wire, address)
        except FileNotFoundError:
            raise ConnectionRefusedError from None

    async def why_gone(self, box_id: str) -> str | None:
        return None if self._process(box_id) else "the phone was switched off"

    async def boxes(self) -> list[str]:
        return os.listdir(self.home)

    async def destroy(self, box_id: str) -> None:
        while phone := self._process(box_id):
            phone.kill()
            await asyncio.sleep(0.01)
        shutil.rmtree(self.home / box_id, ignore_errors=True)

    def _process(self, box_id: str) -> psutil.Process | None:
        with suppress(FileNotFoundError, psutil.Error):
            phone = psutil.Process(int((self.home / box_id / "pid").read_text()))
            return phone if box_id in phone.cmdline() else None
        return None

    @contextmanager
    def _address(self, box_id: str) -> Iterator[str]:
        """A socket's path must be short, and the data folder's need not be."""
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "box").symlink_to(self.home / box_id)
            yield f"{folder}/box/socket"


async def serve(listener: socket.socket) -> None:
    tools = {"look": Tool(look, {}, reads_only=True), "tap": Tool(tap, {"key": str})}
    await Hand(tools, Tree(["/phone"], root=os.getcwd())).serve(listener)


if __name__ == "__main__":
    asyncio.run(serve(socket.socket(fileno=int(sys.argv[1]))))
