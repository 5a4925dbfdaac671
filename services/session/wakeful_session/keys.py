"""API keys, of which only hashes are stored, and each workspace's rate of requests."""

import hashlib
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from asyncpg import Record

from wakeful.database import Database
from wakeful.errors import RateLimited
from wakeful.ids import new_id

OPERATOR = "operator"  # The role, and the id, of the key that the server is configured with.


def sha256(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


class Keys:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._streams: dict[Callable[[], object], bytes] = {}
        self._allowances: dict[int, tuple[float, float]] = {}  # by workspace: requests left, and when that was so

    async def install_operator_key(self, key: str) -> None:
        """The key that it replaces stops working."""
        await self._database.fetch(
            """
            WITH workspace AS (
                INSERT INTO workspaces (id, name) VALUES ($1, 'default')
                ON CONFLICT (name) DO UPDATE SET name = excluded.name RETURNING key
            )
            INSERT INTO api_keys (id, workspace, name, role, sha256) SELECT $2::text, key, $2, $2, $3 FROM workspace
            ON CONFLICT (id) DO UPDATE SET sha256 = excluded.sha256
            """,
            new_id("wrkspc"),
            OPERATOR,
            sha256(key),
        )

    async def look_up(self, key: str, workspace_id: str | None) -> Record | None:
        return await self.look_up_hash(sha256(key), workspace_id)

    async def look_up_hash(self, key_sha256: bytes, workspace_id: str | None) -> Record | None:
        """The key and the workspace that it acts in: its own or, for the operator's, the one named."""
        return await self._database.fetchrow(
            """
            SELECT role, environment_id, sha256, workspaces.key, workspaces.id, requests_per_minute,
                api_keys.id AS api_key_id, work_id,
                (SELECT session_id FROM work_items WHERE work_items.id = work_id),
                (SELECT state = 'stopped' FROM work_items WHERE work_items.id = work_id) AS has_stopped
            FROM api_keys JOIN workspaces ON workspaces.key = coalesce(
                (SELECT key FROM workspaces WHERE id = $2 AND role = 'operator'), workspace
            )
            WHERE sha256 = $1 AND archived_at IS NULL
            """,
            key_sha256,
            workspace_id,
        )

    def count_request(self, workspace: int, per_minute: int) -> None:
        """A token bucket, on this replica, that holds one minute's requests."""
        now = time.monotonic()
        left, since = self._allowances.get(workspace, (per_minute, now))
        left = min(per_minute, left + (now - since) * per_minute / 60)
        if left < 1:
            wait = math.ceil((1 - left) * 60 / per_minute)
            raise RateLimited(f"This workspace may make {per_minute} requests a minute.", retry_after=wait)
        self._allowances[workspace] = left - 1, now

    @contextmanager
    def watching(self, key_sha256: bytes, end_stream: Callable[[], object]) -> Iterator[None]:
        self._streams[end_stream] = key_sha256
        try:
            yield
        finally:
            del self._streams[end_stream]

    async def that_may_stream(self, hashes: set[bytes]) -> set[bytes]:
        query = """
            SELECT sha256 FROM api_keys WHERE sha256 = ANY ($1::bytea[]) AND archived_at IS NULL
                AND NOT EXISTS (SELECT FROM work_items WHERE work_items.id = work_id AND state = 'stopped')
        """
        return {row[0] for row in await self._database.fetch(query, list(hashes))}

    async def end_revoked_streams(self) -> None:
        if in_use := set(self._streams.values()):
            revoked = in_use - await self.that_may_stream(in_use)
            for end_stream in [each for each, key in self._streams.items() if key in revoked]:
                end_stream()
