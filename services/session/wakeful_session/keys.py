"""API keys, of which only hashes are stored, and each workspace's rate of requests."""

import hashlib
import math
import time
from collections.abc import Callable, Hashable, Iterator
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
        self._streams: dict[Callable[[], object], tuple[bytes, bytes | None]] = {}
        self._allowances: dict[Hashable, tuple[float, float]] = {}  # requests left, and when that was so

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

    def count_request(self, bucket: Hashable, per_minute: int) -> None:
        """A token bucket, on this replica, that holds one minute's requests."""
        now = time.monotonic()
        left, since = self._allowances.get(bucket, (per_minute, now))
        left = min(per_minute, left + (now - since) * per_minute / 60)
        if left < 1:
            wait = math.ceil((1 - left) * 60 / per_minute)
            raise RateLimited(f"This workspace may make {per_minute} requests a minute.", retry_after=wait)
        self._allowances[bucket] = left - 1, now

    @contextmanager
    def watching(
        self, key_sha256: bytes, end_stream: Callable[[], object], pass_sha256: bytes | None = None
    ) -> Iterator[None]:
        """A browser's stream also ends with the pass that it holds in place of the key."""
        self._streams[end_stream] = key_sha256, pass_sha256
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
        keys = {key for key, _ in self._streams.values()}
        passes = {held for _, held in self._streams.values() if held}
        ended = keys and keys - await self.that_may_stream(keys)
        if passes:
            query = "SELECT sha256 FROM console_passes WHERE sha256 = ANY ($1::bytea[]) AND expires_at > now()"
            ended |= passes - {row[0] for row in await self._database.fetch(query, list(passes))}
        for end_stream in [each for each, hashes in self._streams.items() if ended.intersection(hashes)]:
            end_stream()
