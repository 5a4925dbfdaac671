"""The one way in and out for blobs. Each has a row in Postgres, and its data there or in a pack.

A `source` that is a connection must be in a transaction.
"""

from collections.abc import Sequence
from contextlib import suppress

import asyncpg

from wakeful.contracts.hands import Blob
from wakeful.database import Connection, Database
from wakeful.errors import Conflict, SetupError, Unavailable
from wakeful_session.packs import Packs
from wakeful_session.queries import SQL

_BLOBS_PER_COLLECTION = 2000


class BlobStore:
    def __init__(self, packs: Packs | None) -> None:
        self.packs = packs

    async def get(self, source: Database | Connection, workspace: int, hashes: Sequence[bytes]) -> list[Blob]:
        """One for each hash that the workspace has, in their order. Ask for a few MB at a time."""
        rows = await source.fetch(SQL["blobs"], workspace, hashes)
        found = {row["hash"]: row["data"] for row in rows}
        if packed := [row for row in rows if row["pack"]]:
            if not self.packs:  # The setting is being rolled out.
                raise Unavailable("The content is in an object store, and this replica has no WAKEFUL_BLOB_URL.")
            found |= await self.packs.read(packed)
        return [Blob(digest, found[digest]) for digest in hashes if digest in found]

    async def put(self, source: Database | Connection, workspace: int, blobs: list[Blob]) -> None:
        """They are kept for an hour, and for good once a checkpoint or a file names them. No two may be the same."""
        if self.packs:
            await self._pack_missing(self.packs, source, workspace, blobs, SQL["pin_blobs"])
        else:
            await source.fetch(SQL["store_blobs"], workspace, *columns(blobs))

    async def put_and_hold(self, connection: Connection, workspace: int, blobs: list[Blob]) -> None:
        """For a long transaction: other writers of the blobs that exist already need not wait for it."""
        if self.packs:
            await self._pack_missing(self.packs, connection, workspace, blobs, SQL["hold_blobs"])
        else:
            await connection.execute(SQL["import_blobs"], workspace, *columns(blobs))
        await self.hold(connection, workspace, [blob.hash for blob in blobs])

    async def hold(self, connection: Connection, workspace: int, hashes: list[bytes]) -> None:
        """Keeps the collector away until what names them has committed."""
        if len(await connection.fetch(SQL["hold_blobs"], workspace, hashes)) < len(set(hashes)):
            raise Conflict("The file's content was removed before it could be saved. Send it again.")

    async def collect(self, database: Database) -> bool:
        """Removes some that nothing names. Returns whether more may be due."""
        async with database.transaction() as connection:
            if due := [row[0] for row in await connection.fetch(SQL["lock_due_blobs"], _BLOBS_PER_COLLECTION)]:
                await connection.execute(SQL["settle_due_blobs"], due)
        return bool(due)

    async def check_settings(self, source: "Database | asyncpg.Connection[asyncpg.Record]") -> None:
        """Raises `SetupError` if they would hide content. An outage of the store does not keep us from starting."""
        in_use = [row[0] for row in await source.fetch(SQL["some_packs_in_use"])]
        if self.packs:
            with suppress(Unavailable):
                await self.packs.check_holds(in_use)
        elif in_use:
            raise SetupError("This database keeps files in an object store. Set WAKEFUL_BLOB_URL to it again.")

    async def _pack_missing(
        self, packs: Packs, source: Database | Connection, workspace: int, blobs: list[Blob], keep_present: str
    ) -> None:
        present = {row[0] for row in await source.fetch(keep_present, workspace, [blob.hash for blob in blobs])}
        if missing := [blob for blob in blobs if blob.hash not in present]:
            await packs.add(source, workspace, missing)


def columns(blobs: list[Blob]) -> tuple[list[bytes], list[bytes]]:
    return [blob.hash for blob in blobs], [blob.data for blob in blobs]
