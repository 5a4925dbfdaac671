"""The latest output of something that is still running, for whoever asks."""

from __future__ import annotations

import asyncio
import codecs
from contextlib import suppress

from .results import Json

KEPT_BYTES = 2**17
CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class Live:
    def __init__(self) -> None:
        self._size = 0
        self._kept = b""
        self._grown = asyncio.Event()

    def add(self, data: bytes) -> None:
        self._size += len(data)
        self._kept = (self._kept + data[-KEPT_BYTES:])[-KEPT_BYTES:]
        self._grown.set()

    async def read(self, offset: int, wait: float) -> Json:
        """A character is never split between two reads."""
        if wait and not self._since(offset)["text"]:
            self._grown.clear()
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._grown.wait(), wait)
        return self._since(offset)

    def _since(self, offset: int) -> Json:
        unread = max(self._size - offset, 0)
        data = (
            self._kept[len(self._kept) - unread :]
            if unread <= len(self._kept)
            else self._kept.lstrip(CONTINUATION_BYTES)
        )
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        text = decoder.decode(data)
        return {"text": text, "offset": self._size - len(decoder.getstate()[0]), "skipped": unread - len(data)}
