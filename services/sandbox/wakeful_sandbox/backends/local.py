"""The `local` backend: bubblewrap boxes on this machine. Linux only.

A box is a folder: `files/` is what the agent can write, and the rest is out of its sight. We bind the
hand's socket and pass it in, so it can be dialled at once and nothing inside can reach or replace it.
"""

import asyncio
import fcntl
import json
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import as_file, files
from pathlib import Path

from wakeful_sandbox.backends import BoxFailed, bubblewrap


class LocalBackend:
    def __init__(self, data_dir: Path, installation_id: str) -> None:
        self._data_dir = data_dir
        self._root = data_dir / "boxes" / installation_id
        for folder in (data_dir, self._root.parent, self._root):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    async def connect(self, box_id: str) -> socket.socket:
        try:
            return await asyncio.to_thread(self._connect, self._root / box_id)
        except OSError as error:
            raise BoxFailed(str(error)) from None

    async def why_stopped(self, box_id: str) -> str:
        await asyncio.sleep(0.1)  # Its socket closes before it has written why.
        with suppress(OSError):
            return " ".join((self._root / box_id / "log").read_text(errors="replace").splitlines()[-1:])
        return ""

    async def boxes(self) -> list[str]:
        return await asyncio.to_thread(os.listdir, self._root)

    async def is_running(self, box_id: str) -> bool:
        return await asyncio.to_thread(_pid_of, self._root / box_id) is not None

    async def stop(self, box_id: str) -> None:
        await asyncio.to_thread(_stop, self._root / box_id)

    async def destroy(self, box_id: str) -> None:
        await asyncio.to_thread(_destroy, self._root / box_id)

    def _connect(self, box: Path) -> socket.socket:
        box.mkdir(exist_ok=True)
        with _locked(box) as address:
            with suppress(FileNotFoundError, ConnectionRefusedError):
                return _dial(address)
            _stop(box)
            _lay_out(box)
            with suppress(FileNotFoundError):
                os.unlink(address)
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(address)
                listener.listen(128)
                self._launch(box, listener)
                return _dial(address)

    def _launch(self, box: Path, listener: socket.socket) -> None:
        with (box / "info").open("wb") as info, (box / "log").open("wb") as log:
            process = subprocess.Popen(
                bubblewrap.command(box, self._data_dir, listener.fileno(), info.fileno()),
                pass_fds=(listener.fileno(), info.fileno()),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                env={},
                cwd="/",
                umask=0o022,
                start_new_session=True,  # A box outlives the service that made it.
            )
        threading.Thread(target=process.wait, daemon=True).start()
        while not (box / "info").read_bytes().rstrip().endswith(b"}") and process.returncode is None:
            time.sleep(0.001)


@contextmanager
def _locked(box: Path) -> Iterator[str]:
    """Keeps two services from starting one box. Yields its socket's address, short however deep the folder."""
    descriptor = os.open(box, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield f"/proc/self/fd/{descriptor}/hand.sock"
    finally:
        os.close(descriptor)


def _dial(address: str) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(5)
        connection.connect(address)
        return connection.dup()


def _lay_out(box: Path) -> None:
    for name in bubblewrap.SAVED_FOLDERS:
        folder = box / "files" / name
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o755)  # The agent may have locked itself out.
        if os.geteuid() == 0:
            os.chown(folder, bubblewrap.NOBODY, bubblewrap.NOBODY)
    (box / "etc").mkdir(exist_ok=True)
    for name, content in bubblewrap.ETC_FILES.items():
        (box / "etc" / name).write_text(content)
    # A copy, so that upgrading Wakeful does not change a running hand.
    shutil.rmtree(box / "program", ignore_errors=True)
    with as_file(files("wakeful_sandbox") / "hand") as hand:
        shutil.copytree(hand, box / "program" / "hand")
    # Whatever our umask, the box's user must get through these. The folder above keeps others out.
    for path in (box, *box.glob("*/"), *box.glob("etc/*"), *box.glob("program/**/*")):
        path.chmod(0o755)


def _pid_of(box: Path) -> int | None:
    with suppress(FileNotFoundError, ProcessLookupError, ValueError):
        pid = int(json.loads((box / "info").read_bytes())["child-pid"])
        if box.name.encode() in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0"):  # It may be another's by now.
            return pid
    return None


def _stop(box: Path) -> None:
    if pid := _pid_of(box):
        with suppress(FileNotFoundError, ProcessLookupError):
            os.kill(pid, signal.SIGKILL)  # The end of process 1 ends all others in the box.
            while Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z":
                time.sleep(0.002)


def _destroy(box: Path) -> None:
    _stop(box)
    # These two cope with folders that are read-only or nested too deep for `shutil.rmtree`.
    subprocess.run(["chmod", "-Rf", "u+rwx", box], check=False)
    subprocess.run(["rm", "-rf", box], check=True)
