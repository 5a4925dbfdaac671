"""This installation's secrets, in whichever store, with one writer at a time across replicas."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Literal

from wakeful.contracts.session import SessionService
from wakeful.database import Database
from wakeful.errors import Unavailable
from wakeful_vault_proxy.stores import Secret, Store

ROOT = "root"  # The proxy's own keys. It belongs to no credential, so the sweep must leave it.

# Each lock holds a connection, and the store needs the rest of the pool. Refreshes wait on other people's
# servers, so they have slots of their own.
_SLOTS = {"write": 3, "refresh": 6}
_WRITE_WAIT_SECONDS = 5


class Secrets:
    def __init__(self, store: Store, database: Database, installation_id: str) -> None:
        self._store = store
        self._database = database
        self._folder = installation_id
        self._lock_slots = {purpose: asyncio.Semaphore(count) for purpose, count in _SLOTS.items()}
        self._unwanted: set[str] = set()

    async def get(self, secret_id: str) -> Secret:
        """Empty if it has been wiped."""
        return await self._store.get(f"{self._folder}/{secret_id}") or {}

    async def put(self, secret_id: str, secret: Mapping[str, str | None]) -> None:
        """Only while it is `locked`."""
        fields = {name: value for name, value in secret.items() if value is not None}
        await self._store.put(f"{self._folder}/{secret_id}", fields)

    async def discard(self, secret_id: str) -> None:
        async with self.locked(secret_id):
            await self._store.delete(f"{self._folder}/{secret_id}")

    @asynccontextmanager
    async def locked(self, secret_id: str, purpose: Literal["write", "refresh"] = "write") -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            try:
                async with asyncio.timeout(_WRITE_WAIT_SECONDS if purpose == "write" else None):
                    await stack.enter_async_context(self._lock_slots[purpose])
                    connection = await stack.enter_async_context(self._database.transaction())
                    await connection.execute("SET LOCAL idle_in_transaction_session_timeout = '50s'")
                    await connection.execute("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))", secret_id)
            except TimeoutError:
                raise Unavailable("The secret is being refreshed, and was not changed.") from None
            yield

    async def sweep(self, sessions: SessionService) -> None:
        """A secret is saved just before its credential commits, so it must be unwanted twice in a row."""
        stored = [name for name in await self._store.names(self._folder) if name != ROOT]
        unwanted = set(stored) - set(await sessions.still_wanted(stored))
        for secret_id in unwanted & self._unwanted:
            await self.discard(secret_id)
        self._unwanted = unwanted
