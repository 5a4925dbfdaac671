"""API keys. Only their hashes are stored, and each belongs to one workspace."""

import hashlib

from asyncpg import Record

from wakeful.ids import new_id
from wakeful_session.database import Database


async def install_key(database: Database, key: str, workspace: str = "default", name: str = "operator") -> None:
    """Makes `key` the workspace's key of that name. The one it replaces stops working."""
    await database.fetch(
        """
        WITH workspace AS (
            INSERT INTO workspaces (id, name) VALUES ($1, $2)
            ON CONFLICT (name) DO UPDATE SET name = excluded.name RETURNING key
        )
        INSERT INTO api_keys SELECT key, $3, $4 FROM workspace
        ON CONFLICT (workspace, name) DO UPDATE SET sha256 = excluded.sha256
        """,
        new_id("wrkspc"),
        workspace,
        name,
        _sha256(key),
    )


async def workspace_of(database: Database, key: str) -> Record | None:
    return await database.fetchrow(
        "SELECT key, id FROM workspaces JOIN api_keys ON workspace = key WHERE sha256 = $1", _sha256(key)
    )


def _sha256(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()
