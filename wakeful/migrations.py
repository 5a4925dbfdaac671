"""Brings a schema up to date while other versions of Wakeful use it. docs/development.md has the rules for authors."""

import asyncio
import itertools
import logging
from importlib.resources.abc import Traversable

import asyncpg

from wakeful.errors import SetupError

logger = logging.getLogger(__name__)

_MIGRATION_LOCK = 0x77616B65
_BREAKING = ".breaking.sql"  # In the name, which is all that an older version knows of a migration.
# Whoever waits for a lock holds up all who come after, so we give way soon and ask again.
_LOCK_TIMEOUT = "200ms"
_PAUSE_SECONDS = 0.8
_WARN_AT_ATTEMPT = 3


def history_of(schema: str) -> str:
    return f"{schema}.wakeful_migrations"


async def migrate(connection: "asyncpg.Connection[asyncpg.Record]", schema: str, folder: Traversable) -> None:
    migrations = {file.name: file for file in folder.iterdir()}
    for attempt in itertools.count(1):
        try:
            while await _apply_next(connection, schema, migrations):
                pass
            return
        except (asyncpg.LockNotAvailableError, asyncpg.DeadlockDetectedError):
            if attempt == _WARN_AT_ATTEMPT:
                logger.warning("A migration is waiting for a long transaction to end, such as a backup or an import.")
        await asyncio.sleep(_PAUSE_SECONDS)


async def _apply_next(
    connection: "asyncpg.Connection[asyncpg.Record]", schema: str, migrations: dict[str, Traversable]
) -> bool:
    history = history_of(schema)
    async with connection.transaction():
        await connection.execute(
            # A replica that freezes here must not keep its locks.
            "SET LOCAL idle_in_transaction_session_timeout = '10s';"
            f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK}); SET LOCAL lock_timeout = '{_LOCK_TIMEOUT}'"
        )
        # IF NOT EXISTS would need the right to create schemas, even when there is nothing to create.
        if not await connection.fetchval("SELECT to_regnamespace($1) IS NOT NULL", schema):
            await connection.execute(f"CREATE SCHEMA {schema}")
        await connection.execute(f"CREATE TABLE IF NOT EXISTS {history} (name text PRIMARY KEY)")
        applied = {row["name"] for row in await connection.fetch(f"SELECT name FROM {history}")}
        if breaking := [name for name in applied - migrations.keys() if name.endswith(_BREAKING)]:
            raise SetupError(
                f"A newer Wakeful has changed the database in a way that this one cannot use ({max(breaking)}). "
                "Upgrade Wakeful, or restore a backup from before that."
            )
        if name := min(migrations.keys() - applied, default=None):
            await connection.execute(f"LOCK TABLE {history}")  # See `Database.transaction`.
            await connection.execute(migrations[name].read_text())
            await connection.execute(f"INSERT INTO {history} VALUES ($1)", name)
    return bool(name)
