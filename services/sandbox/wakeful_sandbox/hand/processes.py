"""Child processes. As process 1 of its box the hand also inherits every orphan, so one place reaps all."""

from __future__ import annotations

import asyncio
import os
import re
import signal
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from .results import SCRATCH

BASH = ["bash", "--noprofile", "--norc"]
BROWSER_FOLDERS = f"{SCRATCH}/browser-"

_DYING_SECONDS = 5

_running: dict[int, Process] = {}


class Process:
    def __init__(self, popen: subprocess.Popen[bytes]) -> None:
        self.popen = popen
        self.exited = asyncio.Event()

    def session(self) -> set[int]:
        """It, and all that it started and that did not leave by `setsid`."""
        reused = self.exited.is_set() and os.path.exists(f"/proc/{self.popen.pid}")
        return set() if reused else {pid for pid in _pids() if _session_of(pid) == self.popen.pid}

    def kill_session(self) -> None:
        """By session and not by group, since programs such as `timeout` leave their group."""
        doomed: set[int] = set()
        # Once more each time, for the children that were forked meanwhile.
        while members := self.session() - doomed:
            doomed |= members
            for pid in members:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


def spawn(command: list[str], **options: Any) -> Process:
    process = Process(subprocess.Popen(command, start_new_session=True, **options))
    _running[process.popen.pid] = process
    # At the memory limit, the kernel then kills a command and not the hand.
    with suppress(OSError), open(f"/proc/{process.popen.pid}/oom_score_adj", "w") as score:
        score.write("1000")
    return process


def commands() -> list[str]:
    """The command lines of what the agent has started, which leaves out our own shells and browsers."""
    lines = []
    for pid in _others():
        with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
            if not _is_browser(pid):
                lines.append(file.read(200).replace(b"\0", b" ").decode(errors="replace").strip())
    return [line for line in lines if line and line != " ".join(BASH)]


async def end_all(grace: float) -> None:
    """Everything in the box but us. A database gets `grace` seconds to put its files in order."""
    assert os.getpid() == 1
    clock = asyncio.get_running_loop().time
    for how, seconds in ((signal.SIGTERM, grace), (signal.SIGKILL, _DYING_SECONDS)):
        with suppress(ProcessLookupError, PermissionError):
            os.kill(-1, how)
        deadline = clock() + seconds
        while _others() and clock() < deadline:
            await asyncio.sleep(0.005)


def open_files() -> Iterator[str]:
    for pid in _others():
        with suppress(OSError):
            yield from [f"/proc/{pid}/fd/{name}" for name in os.listdir(f"/proc/{pid}/fd")]


def mapped_for_writing() -> set[bytes]:
    """Files that can change with no event and no new time."""
    paths: set[bytes] = set()
    for pid in _others():
        with suppress(OSError), open(f"/proc/{pid}/maps", "rb", buffering=0) as maps:
            if b"w-s " in (text := maps.readall()):
                paths.update(re.findall(rb" .w.s [^/\n]+(/.*)", text))
    return paths | {path.replace(rb"\012", b"\n") for path in paths}  # The kernel's one escape is ambiguous.


def reap() -> None:
    with suppress(ChildProcessError):
        while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
            if process := _running.pop(reaped[0], None):
                process.popen.returncode = os.waitstatus_to_exitcode(reaped[1])
                process.exited.set()


async def first_of(events: list[asyncio.Event], timeout: float) -> None:
    waits = [asyncio.ensure_future(event.wait()) for event in events]
    await asyncio.wait(waits, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    for wait in waits:
        wait.cancel()


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _others() -> list[int]:
    """Those that we may signal. A backend's own helpers run as another user."""
    ours = []
    for pid in _pids():
        with suppress(OSError):
            os.kill(pid, 0)
            ours.append(pid)
    return [pid for pid in ours if pid != os.getpid()]


def _is_browser(pid: int) -> bool:
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/cwd").startswith(BROWSER_FOLDERS)
    return False


def _session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except ProcessLookupError:
        return None
