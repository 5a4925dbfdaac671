"""Sends checkpoints to the sandbox service, one at a time, and fetches the one that a new box starts from."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable, Collection, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from .restoring import restore
from .results import Json
from .snapshot import CHUNK_BYTES, Quota, Snapshot
from .tree import Tree
from .uplink import Uplink
from .wire import RESTORE, SAVE, Stream, StreamClosed, message

T = TypeVar("T")

_STALL_SECONDS = 120  # Then the service is frozen, and another may take the checkpoint.
_RESTORE_BATCH_BYTES = 2**21
_MAX_PASSES = 3  # A job that never stops moving files must not hold back a result.


class Checkpoints:
    def __init__(self, tree: Tree, uplink: Uplink, mapped: Callable[[], Collection[bytes]] = tuple) -> None:
        self.latest: Json | None = None
        self.quota = Quota(0, 0)
        self._tree = tree
        self._uplink = uplink
        self._mapped = mapped
        self._attempts = 0
        self._stored: set[str] = set()
        self._one_at_a_time = asyncio.Lock()
        self._worker = ThreadPoolExecutor(1)
        self._worker.submit(int)  # Starts its thread now: at the box's limit on processes we could not.

    async def in_worker(self, job: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._worker, job, *arguments)

    async def save(self, rescan: bool = False) -> str:
        """Waits for a service, if need be. Returns what could not be saved, in words, or nothing."""
        async with self._one_at_a_time:
            if rescan:
                self._tree.suspect_all()
            passes = 0
            while True:
                try:
                    problem, is_settled = await self._attempt()
                    passes += 1
                    if is_settled or passes == _MAX_PASSES:
                        return problem
                except (StreamClosed, asyncio.TimeoutError):
                    await asyncio.sleep(0.1)
                except Exception as error:  # The call must get its result all the same.
                    self._tree.suspect_all()
                    return _none_saved(repr(error))

    async def restore(self, checkpoint: Json) -> list[str]:
        """Returns what could not be written. Raises `StreamClosed`, and can then be called again."""
        failures: list[str] = []
        with (await self._uplink.wire()).open() as stream:
            await stream.write(RESTORE, end=True)
            manifest = json.loads(await stream.read_message(2**32))
            writing = restore(self._tree, manifest, failures)
            await self.in_worker(next, writing, None)
            chunks, size = [], 0
            while chunk := await stream.read_message(CHUNK_BYTES):
                chunks.append(chunk)
                size += len(chunk)
                if size >= _RESTORE_BATCH_BYTES:
                    await self.in_worker(_feed, writing, chunks)
                    chunks, size = [], 0
            await self.in_worker(_feed, writing, chunks)
        self._stored = {digest for *_, content in manifest.values() if isinstance(content, list) for digest in content}
        self.latest, self._attempts = checkpoint, checkpoint["number"]
        return failures

    async def _attempt(self) -> tuple[str, bool]:
        """Also whether it is sure to have all that a background job moved meanwhile."""
        snapshot = Snapshot(self._tree, self.quota, self._stored, self._mapped())
        batches = snapshot.batches()
        is_last = True
        try:
            if batch := await self.in_worker(next, batches, None):
                self._attempts += 1
                header = {"parent": self.latest and self.latest["id"], "number": self._attempts}
                is_last = batch[1]
                with (await self._uplink.wire()).open() as stream:
                    await _send(stream, SAVE + message(json.dumps(header).encode()) + batch[0], is_last)
                    while not is_last:
                        data, is_last = await self.in_worker(next, batches)
                        await _send(stream, data, is_last)
                    reply = json.loads(await asyncio.wait_for(stream.read_all(2**16), _STALL_SECONDS))
                if reply["refusal"]:
                    return _none_saved(reply["refusal"]), True
                self.latest = reply["checkpoint"]
                self._stored |= snapshot.sent
        finally:
            if not is_last:
                await self.in_worker(batches.close)
        snapshot.commit()
        return snapshot.problem(), not snapshot.may_have_missed_a_move


async def _send(stream: Stream, data: bytes, is_last: bool) -> None:
    await asyncio.wait_for(stream.write(data, end=is_last), _STALL_SECONDS)


def _feed(writing: Generator[None, bytes, None], chunks: list[bytes]) -> None:
    with suppress(StopIteration):
        for chunk in chunks:
            writing.send(chunk)


def _none_saved(cause: str) -> str:
    return f"NOT SAVED: all changes since the last checkpoint. Cause: {cause}. They would be lost with the sandbox."
