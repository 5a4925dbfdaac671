"""Envelope encryption in Postgres: AES-256-GCM, with a key per secret that an encryption key wraps.

Both layers are bound to the secret's path, so a row copied over another opens nothing.
"""

import hashlib
import os
import time
from collections.abc import Callable

from asyncpg import Record
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from wakeful.database import Database
from wakeful.errors import SetupError
from wakeful.jsontext import dumps, loads
from wakeful_vault_proxy.stores import Secret

MIN_KEY_CHARACTERS = 32

_NONCE_BYTES = 12
_REWRAP_SECONDS = 60


class PostgresStore:
    def __init__(self, database: Database, read_keys: Callable[[], str]) -> None:
        """`read_keys` gives the encryption keys, newest first. It is asked anew each time, so they can rotate."""
        self._database = database
        self._read_keys = read_keys
        self._rewrap_at = 0.0

    async def get(self, path: str) -> Secret | None:
        row = await self._database.fetchrow("SELECT * FROM vault.secrets WHERE path = $1", path)
        return None if row is None else dict(loads(_open(self._unwrap(row), row["ciphertext"], path)))

    async def put(self, path: str, secret: Secret) -> None:
        own_key = AESGCM.generate_key(256)
        await self._database.fetch(
            """
            INSERT INTO vault.secrets (path, key_id, wrapped_key, ciphertext) VALUES ($1, $2, $3, $4)
            ON CONFLICT (path) DO UPDATE SET key_id = $2, wrapped_key = $3, ciphertext = $4
            """,
            path,
            *self._wrap(own_key, path),
            _seal(own_key, dumps(secret), path),
        )

    async def delete(self, path: str) -> None:
        await self._database.fetch("DELETE FROM vault.secrets WHERE path = $1", path)

    async def names(self, folder: str) -> list[str]:
        rows = await self._database.fetch("SELECT path FROM vault.secrets WHERE path ^@ $1", f"{folder}/")
        return [row["path"].removeprefix(f"{folder}/") for row in rows]

    async def maintain(self) -> None:
        if time.monotonic() >= self._rewrap_at:
            self._rewrap_at = time.monotonic() + _REWRAP_SECONDS
            await self.rewrap()

    async def rewrap(self) -> int:
        """Moves secrets from older keys to the newest, and counts them. The secrets themselves stay sealed."""
        _, *older = self._keys()
        rows = await self._database.fetch("SELECT * FROM vault.secrets WHERE key_id = ANY ($1::text[])", older)
        for row in rows:
            await self._database.fetch(
                "UPDATE vault.secrets SET key_id = $3, wrapped_key = $4 WHERE path = $1 AND wrapped_key = $2",
                row["path"],
                row["wrapped_key"],
                *self._wrap(self._unwrap(row), row["path"]),
            )
        return len(rows)

    def _keys(self) -> dict[str, bytes]:
        words = [key.strip() for key in self._read_keys().replace(",", "\n").splitlines() if key.strip()]
        if not words or min(map(len, words)) < MIN_KEY_CHARACTERS:
            raise SetupError(
                f"Each key in WAKEFUL_ENCRYPTION_KEY needs {MIN_KEY_CHARACTERS} random characters or more."
            )
        keys = [hashlib.sha256(word.encode()).digest() for word in words]
        return {hashlib.sha256(key).hexdigest()[:16]: key for key in keys}

    def _wrap(self, own_key: bytes, path: str) -> tuple[str, bytes]:
        key_id, key = next(iter(self._keys().items()))
        return key_id, _seal(key, own_key, path)

    def _unwrap(self, row: Record) -> bytes:
        key = self._keys().get(row["key_id"])
        if key is None:
            raise SetupError(
                "The stored secrets need an encryption key that is missing. Add it to WAKEFUL_ENCRYPTION_KEY."
            )
        return _open(key, row["wrapped_key"], row["path"])


def _seal(key: bytes, data: bytes, path: str) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + AESGCM(key).encrypt(nonce, data, path.encode())


def _open(key: bytes, sealed: bytes, path: str) -> bytes:
    return AESGCM(key).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], path.encode())
