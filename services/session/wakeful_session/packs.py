"""Blobs in an object store. The statements are in `sql/packs.sql`.

The new blobs of one write share one object, a pack, so that thousands of small files cost one request. A pack is
uploaded before any row names it, and deleted only long after the last one did. Its name is never used again, so
no delete can hit content that was written anew. A crash can leave an orphan, which a daily listing finds.
"""

import asyncio
import itertools
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import timedelta

from asyncpg import Record

from wakeful.contracts.hands import Blob
from wakeful.database import Connection, Database
from wakeful.errors import ObjectMissing, SetupError, Unavailable
from wakeful.ids import new_id
from wakeful.settings import Settings
from wakeful_session.object_store import ObjectStore
from wakeful_session.queries import SQL

logger = logging.getLogger(__name__)

_PACKS_PER_ROUND = 100
_READS_AT_ONCE = 16


class Packs:
    def __init__(self, url: str, grace_days: float) -> None:
        self._objects = ObjectStore(url)
        self._grace = timedelta(days=grace_days)

    async def add(self, source: Database | Connection, workspace: int, blobs: list[Blob]) -> None:
        async with self._uploaded(source, blobs) as (connection, places):
            await connection.execute(SQL["add_packed_blobs"], workspace, *places)

    async def read(self, rows: Sequence[Record]) -> dict[bytes, bytes]:
        """By hash, the data of these rows of `blobs`."""
        by_pack: dict[str, list[Record]] = defaultdict(list)
        for row in rows:
            by_pack[row["pack"]].append(row)
        found: dict[bytes, bytes] = {}
        unread = iter(by_pack.items())

        async def read_some() -> None:
            for name, wanted in unread:
                data = await self._objects.read(name, [row["start"] for row in wanted], [row["size"] for row in wanted])
                found.update(zip((row["hash"] for row in wanted), data, strict=True))

        await asyncio.gather(*(read_some() for _ in range(min(len(by_pack), _READS_AT_ONCE))))
        return found

    async def check_holds(self, names: list[str]) -> None:
        """Tells a wrong address from a store that has lost something."""
        for name in names:
            with suppress(ObjectMissing):
                await self._objects.read(name, [0], [1])
                return
        if names:
            raise SetupError(
                f"The store at WAKEFUL_BLOB_URL lacks this database's content, such as {names[0]}. "
                "Set it to where that was written, or copy the objects over."
            )

    async def try_out(self) -> None:
        """Does each thing that the store must allow."""
        folder = f"{new_id('trial')}/"
        await self._objects.put(name := f"{folder}object", b"trial")
        try:
            listed = [page async for page in self._objects.sizes_in(folder)]
            if listed != [{name: 5}] or await self._objects.read(name, [1], [3]) != [b"ria"]:
                raise SetupError("It does not give back what was written to it.")
        finally:
            await self._objects.delete(name)

    async def collect(self, database: Database) -> None:
        folder = await database.fetchval(SQL["pack_folder"])
        while await self._settle_due(database, folder):
            pass
        while expired := [row[0] for row in await database.fetch(SQL["expired_packs"], _PACKS_PER_ROUND)]:
            await asyncio.gather(*(self._objects.delete(name) for name in expired if name.startswith(folder)))
            await database.fetch(SQL["forget_packs"], expired)
        if await database.fetchval(SQL["begin_listing_packs"]):
            async for sizes in self._objects.sizes_in(folder):
                await database.fetch(SQL["note_listed_packs"], list(sizes), list(sizes.values()), self._grace)

    async def _settle_due(self, database: Database, folder: str) -> bool:
        async with database.transaction() as connection:
            due = [row[0] for row in await connection.fetch(SQL["lock_due_packs"], _PACKS_PER_ROUND)]
            settled = await connection.fetch(SQL["settle_due_packs"], due, self._grace, folder) if due else []
        for name in (row["name"] for row in settled if row["needs_rewrite"]):
            try:
                await self._rewrite(database, name)
            except ObjectMissing as loss:
                logger.error("%s", loss)
        return bool(due)

    async def _rewrite(self, database: Database, name: str) -> None:
        """Deleted content must not live on beside content that is in use."""
        if rows := await database.fetch(SQL["blobs_of_pack"], name):
            kept = list(itertools.starmap(Blob, (await self.read(rows)).items()))
            async with self._uploaded(database, kept) as (connection, places):
                await connection.execute(SQL["move_packed_blobs"], rows[0]["workspace"], *places, name)

    @asynccontextmanager
    async def _uploaded(
        self, source: Database | Connection, blobs: list[Blob]
    ) -> AsyncIterator[tuple[Connection, tuple[object, ...]]]:
        """The transaction that records a new pack, and its name with its blobs' hashes, starts and sizes."""
        ((folder, began),) = await source.fetch(SQL["pack_folder"])
        name, sizes = folder + new_id("pack"), [len(blob.data) for blob in blobs]
        *starts, total = itertools.accumulate(sizes, initial=0)
        await self._objects.put(name, b"".join(blob.data for blob in blobs))
        async with _transaction_of(source) as connection:
            if not await connection.fetchval(SQL["add_pack"], name, total, began):
                raise Unavailable("The object store took too long.")
            yield connection, (name, [blob.hash for blob in blobs], starts, sizes)


def packs_of(settings: Settings) -> Packs | None:
    return Packs(settings.blob_url, settings.blob_grace_days) if settings.blob_url else None


@asynccontextmanager
async def _transaction_of(source: Database | Connection) -> AsyncIterator[Connection]:
    if isinstance(source, Database):
        async with source.transaction() as connection:
            yield connection
    else:
        yield source
