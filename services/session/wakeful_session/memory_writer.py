"""The one way in which memories change: each edit adds a version and raises its store's revision."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from asyncpg import Record

from wakeful.database import Connection
from wakeful.ids import new_id
from wakeful_session.queries import SQL

Operation = Literal["created", "modified", "deleted"]


class Edit(NamedTuple):
    memory_id: str
    operation: Operation
    path: str
    content: bytes | None
    vacates: str | None


def creation(path: str, content: str) -> Edit:
    return Edit(new_id("mem"), "created", path, content.encode(), None)


def modification(memory: Record, path: str, content: str) -> Edit:
    return Edit(memory["id"], "modified", path, content.encode(), None if path == memory["path"] else memory["path"])


def deletion(memory: Record) -> Edit:
    return Edit(memory["id"], "deleted", memory["path"], None, memory["path"])


async def fetch_by_index(connection: Connection, query: str, *arguments: object) -> list[Record]:
    """A store can fill between two ANALYZEs, and a plan that suited its tiny table would scan it once for each path."""
    await connection.execute("SET LOCAL enable_seqscan = off")
    rows = await connection.fetch(query, *arguments)
    await connection.execute("SET LOCAL enable_seqscan TO DEFAULT")
    return rows


@dataclass
class Writer:
    """Acts for a key or a session, on a store whose row the transaction has locked."""

    connection: Connection
    store_id: str
    api_key_id: str | None = None
    session_id: str | None = None

    async def survey(self, paths: Sequence[str], moving_id: str = "") -> list[Record]:
        """What is at each path, and what overlaps it: a store is mounted, and no file can also be a folder."""
        return await fetch_by_index(self.connection, SQL["survey_memory_paths"], self.store_id, paths, moving_id)

    async def count(self) -> int:
        return int(await self.connection.fetchval("SELECT count(*) FROM memories WHERE store_id = $1", self.store_id))

    async def write(self, *edits: Edit) -> None:
        """No two of the edits may concern one path."""
        if edits:
            version_ids = [new_id("memver") for _ in edits]
            columns = zip(*edits, strict=True)
            await fetch_by_index(
                self.connection,
                SQL["write_memories"],
                self.store_id,
                self.api_key_id,
                self.session_id,
                version_ids,
                *columns,
            )
