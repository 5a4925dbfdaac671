"""Holds a box to its limit on disk use, which few file systems can do for us.

Measuring is slow, so it waits until the file system as a whole has filled by as much as the box has left.
"""

from __future__ import annotations

import asyncio
import os
import resource
import stat
from collections.abc import Awaitable, Callable
from contextlib import suppress

from . import processes
from .results import PACKAGES, SAVED_FOLDERS, WORKSPACE

OUT_OF_DISK = 28  # The exit status of a hand whose commands went on writing past the limit.

_CHECK_SECONDS = 0.25
_SLACK_BYTES = 2**20  # Past the limit, commands that free space must still be able to run.
_BLOCK_BYTES = 4096


class DiskLimit:
    def __init__(self, limit: int, in_worker: Callable[[Callable[[], int]], Awaitable[int]]) -> None:
        self._limit = limit
        self._in_worker = in_worker
        self._used = limit  # Until it has been measured, any growth is a reason to.
        self._free = _free_bytes()
        self._growth = 0
        self._problem = ""
        self._checking = asyncio.Lock()
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            await self._check()

    async def problem(self) -> str:
        """Says once that the limit was passed."""
        await self._check()
        problem, self._problem = self._problem, ""
        return problem

    async def _check(self) -> None:
        async with self._checking:
            free, was_free = _free_bytes(), self._free
            self._free, self._growth = free, self._growth + max(was_free - free, 0)
            if self._growth <= max(self._limit - self._used, _SLACK_BYTES):
                return
            before, self._growth = self._used, 0
            used = self._used = await self._in_worker(_usage)
            was_past = before > self._limit
            if used <= (before + _SLACK_BYTES if was_past else self._limit):
                return
            if was_past and used > 2 * self._limit:
                os._exit(OUT_OF_DISK)
            self._problem = (
                f"The sandbox used {used // 2**20:,} MB of disk, and may use {self._limit // 2**20:,} MB. "
                "All its processes were ended. Delete something before you write more."
            )
            await processes.end_all(grace=0)


def _free_bytes() -> int:
    status = os.statvfs(WORKSPACE)
    return status.f_bfree * status.f_frsize


def _usage() -> int:
    sizes: dict[int, int] = {}
    folders: list[str] = [*SAVED_FOLDERS, *([PACKAGES] if os.access(PACKAGES, os.W_OK) else [])]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                with suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    sizes[status.st_ino] = max(status.st_blocks * 512, _BLOCK_BYTES)
                    if stat.S_ISDIR(status.st_mode):
                        folders.append(entry.path)
    device = os.stat(WORKSPACE).st_dev
    for descriptor in processes.open_files():  # A file that is deleted keeps its space while it is open.
        with suppress(OSError):
            if (status := os.stat(descriptor)).st_dev == device and not status.st_nlink:
                sizes[status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())
