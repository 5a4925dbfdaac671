"""Templates as archives that the session service keeps, for backends whose replicas share no disk."""

import asyncio
import functools
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from wakeful import blobs
from wakeful.contracts.hands import HandRecords
from wakeful.errors import TooLarge
from wakeful.tasks import until_available

_CHUNK_BYTES = 2**18
_PAGE_BYTES = 16 * _CHUNK_BYTES


class Shelf:
    def __init__(self, records: HandRecords) -> None:
        self._records = records

    async def has(self, name: str) -> bool:
        return await until_available(lambda: self._records.has_template(name))

    async def read(self, name: str) -> AsyncIterator[bytes]:
        for page in itertools.count():
            if not (compressed := await until_available(functools.partial(self._records.read_template, name, page))):
                return
            yield await asyncio.to_thread(blobs.content_of, compressed)

    async def prune(self) -> None:
        await self._records.prune_templates()

    @asynccontextmanager
    async def writing(
        self, name: str, hand_id: str, max_bytes: int
    ) -> AsyncIterator[Callable[[bytes], Awaitable[None]]]:
        """It belongs to the hand's recipe, and appears whole or not at all. Raises `TooLarge` or `LeaseLost`."""
        hashes: list[bytes] = []
        unstored = bytearray()

        async def store(size: int) -> None:
            chunks = [bytes(unstored[start : start + _CHUNK_BYTES]) for start in range(0, size, _CHUNK_BYTES)]
            del unstored[:size]
            page = await asyncio.to_thread(blobs.to_blobs, chunks)
            hashes.extend(blob.hash for blob in page)
            await until_available(lambda: self._records.store_blobs(hand_id, blobs.distinct(page)))

        async def write(data: bytes) -> None:
            unstored.extend(data)
            if len(hashes) * _CHUNK_BYTES + len(unstored) > max_bytes:
                raise TooLarge(f"its prepared environment is larger than {max_bytes // 2**20:,} MB")
            if len(unstored) >= _PAGE_BYTES:
                await store(_PAGE_BYTES)

        yield write
        await store(len(unstored))
        await until_available(lambda: self._records.save_template(hand_id, name, hashes))
