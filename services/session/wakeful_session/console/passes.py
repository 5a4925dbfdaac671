"""What a browser holds in place of an API key. Only hashes are stored, and a pass is worth what its key is now."""

import secrets
from dataclasses import astuple, dataclass
from datetime import timedelta
from typing import Literal

from wakeful.database import Database
from wakeful_session.keys import sha256

Kind = Literal["link", "sign_in", "preview_link", "preview"]

LIFETIMES: dict[Kind, timedelta] = {
    "link": timedelta(minutes=10),
    "sign_in": timedelta(days=14),
    "preview_link": timedelta(minutes=2),
    "preview": timedelta(hours=12),
}

_GRANT = "key_sha256, workspace_id, sign_in, subject"
_IS_VALID = "sha256 = $1 AND kind = $2 AND expires_at > now()"


@dataclass(frozen=True)
class Grant:
    key_sha256: bytes
    workspace_id: str
    sign_in: bytes | None = None  # The hash of the sign-in that it ends with.
    subject: str = ""


async def issue(database: Database, kind: Kind, grant: Grant) -> str:
    secret = secrets.token_hex(32)
    await database.fetch(
        f"""
        WITH swept AS (DELETE FROM console_passes WHERE sha256 IN (
            SELECT sha256 FROM console_passes WHERE expires_at < now() - interval '1 hour' FOR UPDATE SKIP LOCKED
        ))
        INSERT INTO console_passes (sha256, kind, expires_at, {_GRANT})
        VALUES ($1, $2, now() + $3::interval, $4, $5, $6, $7)
        """,
        sha256(secret),
        kind,
        LIFETIMES[kind],
        *astuple(grant),
    )
    return secret


async def find(database: Database, kind: Kind, secret: str) -> Grant | None:
    row = await database.fetchrow(f"SELECT {_GRANT} FROM console_passes WHERE {_IS_VALID}", sha256(secret), kind)
    return Grant(*row) if row else None


async def spend(database: Database, kind: Kind, secret: str) -> Grant | None:
    """Of all who offer the same pass, one gets its grant."""
    query = f"DELETE FROM console_passes WHERE {_IS_VALID} RETURNING {_GRANT}"
    row = await database.fetchrow(query, sha256(secret), kind)
    return Grant(*row) if row else None
