"""The connection pool and migrations, for the two services that keep data in Postgres."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from importlib.resources.abc import Traversable
from typing import TYPE_CHECKING, Any, TypeAlias

import asyncpg
from asyncpg import Record
from asyncpg.pool import PoolConnectionProxy

from wakeful.errors import SetupError, Unavailable
from wakeful.ids import new_id
from wakeful.tasks import until_available

logger = logging.getLogger(__name__)

if TYPE_CHECKING:
    Connection: TypeAlias = PoolConnectionProxy[Record]
else:
    Connection = PoolConnectionProxy

_MIGRATION_LOCK = 0x77616B65
_POOL_SIZE = 12
_WAIT_FOR_CONNECTION_SECONDS = 5

_OUTAGES = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.TransactionRollbackError,
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.ReadOnlySQLTransactionError,  # a standby, during failover
)


class Database:
    """Every method raises `Unavailable` when Postgres is away."""

    def __init__(self, url: str, pool: "asyncpg.Pool[Record]") -> None:
        self.url = url
        self._pool = pool

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        with outages_as_unavailable():
            # Waiting a little lets most requests ride out a restart of Postgres.
            async with asyncio.timeout(_WAIT_FOR_CONNECTION_SECONDS):
                connection = await until_available(self._acquire)
            try:
                yield connection
            finally:
                await self._pool.release(connection)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Connection]:
        async with self.connection() as connection:
            # A frozen replica must not keep a session's row locked.
            await connection.execute("BEGIN; SET LOCAL idle_in_transaction_session_timeout = '10s'")
            yield connection
            await connection.execute("COMMIT")

    async def fetch(self, query: str, *args: object) -> list[Record]:
        async with self.connection() as connection:
            return await connection.fetch(query, *args)

    async def fetchrow(self, query: str, *args: object) -> Record | None:
        return next(iter(await self.fetch(query, *args)), None)

    async def fetchval(self, query: str, *args: object) -> Any:
        row = await self.fetchrow(query, *args)
        return row and row[0]

    async def _acquire(self) -> Connection:
        with outages_as_unavailable():
            return await self._pool.acquire()


class _RollsBackQuietly(asyncpg.Connection):
    async def reset(self, *, timeout: float | None = None) -> None:
        """Wakeful leaves no state on a connection, so the pool's usual round trip is not needed."""
        if self.is_in_transaction():
            await self.execute("ROLLBACK", timeout=timeout)


@contextmanager
def outages_as_unavailable() -> Iterator[None]:
    try:
        yield
    except _OUTAGES as error:
        raise Unavailable(f"Postgres is unavailable ({type(error).__name__}).") from error


@asynccontextmanager
async def open_database(url: str, schema: str, migrations: Traversable) -> AsyncIterator[Database]:
    try:
        direct = await _hears_notifications(url)
    except (*_OUTAGES, asyncpg.PostgresError, ValueError) as error:
        # A parser's complaint can quote the URL, password and all.
        cause = "it is not a valid postgresql:// URL" if isinstance(error, ValueError) else error
        raise SetupError(f"Cannot use the database: {cause}. Check WAKEFUL_DATABASE_URL.") from None
    if not direct:
        logger.warning(
            "LISTEN hears nothing on this database, as behind PgBouncer in transaction mode. "
            "Replicas will learn of each other's events by polling, up to a second late."
        )
    pool = await asyncpg.create_pool(
        url,
        min_size=3,
        max_size=_POOL_SIZE,
        command_timeout=60,
        connection_class=_RollsBackQuietly,
        # Such a pooler does not keep prepared statements either.
        statement_cache_size=200 if direct else 0,
    )
    try:
        database = Database(url, pool)
        await _migrate(database, schema, migrations)
        yield database
    finally:
        pool.terminate()


async def _hears_notifications(url: str) -> bool:
    heard = asyncio.Event()
    channel = new_id("probe").lower()
    listener = await asyncpg.connect(url, timeout=10, statement_cache_size=0)
    try:
        await listener.add_listener(channel, lambda *_: heard.set())
        speaker = await asyncpg.connect(url, timeout=10)
        await speaker.execute(f"NOTIFY {channel}")
        await speaker.close()
        try:
            await asyncio.wait_for(heard.wait(), 2)
        except TimeoutError:
            return False
        return True
    finally:
        await listener.close()


async def _migrate(database: Database, schema: str, folder: Traversable) -> None:
    migrations = {file.name: file for file in folder.iterdir()}
    history = f"{schema}.wakeful_migrations"
    async with database.transaction() as connection:
        await connection.execute(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
        # IF NOT EXISTS would need the right to create schemas, even when there is nothing to create.
        if not await connection.fetchval("SELECT to_regnamespace($1) IS NOT NULL", schema):
            await connection.execute(f"CREATE SCHEMA {schema}")
        await connection.execute(f"CREATE TABLE IF NOT EXISTS {history} (name text PRIMARY KEY)")
        applied = {row["name"] for row in await connection.fetch(f"SELECT name FROM {history}")}
        if newer := applied - migrations.keys():
            raise SetupError(f"The database is from a newer Wakeful (migration {max(newer)}). Upgrade Wakeful.")
        for name in sorted(migrations.keys() - applied):
            await connection.execute(migrations[name].read_text())
            await connection.execute(f"INSERT INTO {history} VALUES ($1)", name)
