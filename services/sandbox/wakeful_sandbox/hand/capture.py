"""Collects a process's output in bounded memory and bounded disk, however much it writes."""

from __future__ import annotations

import asyncio
import codecs
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .live import CONTINUATION_BYTES, Live

MAX_SAVED_BYTES = 16 * 2**20

_READ_BYTES = 2**20  # No pipe holds more, so one read takes all that was written before it.
_STRAGGLER_SECONDS = 0.03


class Capture:
    """Keeps the first and the last `keep` bytes. Output beyond the first also goes to `save_as`, up to a cap."""

    def __init__(self, descriptor: int, keep: int, save_as: str | None = None, live: Live | None = None) -> None:
        self._live = live
        self.size = 0
        self.overflowed = asyncio.Event()
        self._descriptor: int | None = descriptor
        self._keep = keep
        self._save_as = save_as
        self._saved = 0
        self._start = self._end = b""
        self._finished = False
        os.set_blocking(descriptor, False)
        asyncio.get_running_loop().add_reader(descriptor, self._read)

    @classmethod
    @contextmanager
    def of_pipe(cls, keep: int) -> Iterator[tuple[Capture, int]]:
        readable, writable = os.pipe()
        capture = cls(readable, keep)
        try:
            yield capture, writable
        finally:
            os.close(writable)
            capture.finish()

    def finish(self) -> None:
        """What a background job writes after this is read and dropped, so that the job neither blocks nor dies."""
        self._read()
        self._finished = True

    async def finish_soon(self) -> None:
        """Gives a writer that the command did not wait for, such as `>(tee log)`, a moment to catch up."""
        self._read()
        self._read()
        if self._descriptor is not None:
            await asyncio.sleep(_STRAGGLER_SECONDS)
        self.finish()

    def start(self) -> str:
        return _decode(self._start, is_whole=self.size <= self._keep)

    def text(self, limit: int) -> str:
        """Up to `limit` bytes of it: everything, or both ends and what became of the rest."""
        if self.size <= limit:
            return self.start()
        self._save(b"")
        start = _decode(self._start[: limit // 2], is_whole=False)
        end = _decode(self._end[-(limit // 2) :].lstrip(CONTINUATION_BYTES), is_whole=True)
        left_out = f"About {self.size - limit:,} of {self.size:,} bytes are left out here."
        if self._save_as and self._saved:
            part = "All of it is" if self._saved == self.size else f"The first {self._saved:,} bytes are"
            left_out += f" {part} in {self._save_as}"
        return f"{start}\n[{left_out}]\n{end}"

    def _read(self) -> None:
        if self._descriptor is None:
            return
        try:
            data = os.read(self._descriptor, _READ_BYTES)
        except BlockingIOError:
            return
        if not data:
            asyncio.get_running_loop().remove_reader(self._descriptor)
            os.close(self._descriptor)
            self._descriptor = None
        elif not self._finished:
            if self.size + len(data) > self._keep:
                self.overflowed.set()
                self._save(data)
            if self._live:
                self._live.add(data)
            self.size += len(data)
            self._start += data[: self._keep - len(self._start)]
            self._end = (self._end + data[-self._keep :])[-self._keep :]

    def _save(self, data: bytes) -> None:
        if not self._saved and self.size <= self._keep:
            data = self._start + data
        elif self._saved < self.size:  # We reached the cap, or the disk is full.
            return
        data = data[: MAX_SAVED_BYTES - self._saved]
        if self._save_as and data:
            with suppress(OSError):
                os.makedirs(os.path.dirname(self._save_as), exist_ok=True)
                with open(self._save_as, "ab") as file:
                    file.write(data)
                self._saved += len(data)


def _decode(data: bytes, is_whole: bool) -> str:
    """A character that the cut has split is dropped, not shown as an error."""
    return codecs.getincrementaldecoder("utf-8")("replace").decode(data, is_whole)
