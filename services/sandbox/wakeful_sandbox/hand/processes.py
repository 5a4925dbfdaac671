"""Child processes. As process 1 of its box the hand also inherits every orphan, so one place reaps all."""

from __future__ import annotations

import asyncio
import os
import signal
import subprocess
from contextlib import suppress
from typing import Any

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
    return process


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


def _session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except ProcessLookupError:
        return None
