"""The connection pool, for the two services that keep data in Postgres."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from importlib.resources.abc import Traversable
from typing import TYPE_CHECKING, Any, TypeAlias

import asyncpg
from asyncpg import Record
from asyncpg.pool import PoolConnectionProxy

from wakeful.errors import SetupError, Unavailable
from wakeful.migrations import history_of, migrate
from wakeful.tasks import until_available

if TYPE_CHECKING:
    Connection: TypeAlias = PoolConnectionProxy[Record]
else:
    Connection = PoolConnectionProxy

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
    asyncpg.InvalidCachedStatementError,  # A table was changed by hand. The cache has been dropped.
)


class Database:
    """Every method raises `Unavailable` when Postgres is away."""

    def __init__(self, url: str, pool: "asyncpg.Pool[Record]", schema: str) -> None:
        self.url = url
        self._history = history_of(schema)
        self._migrations = ""  # their count, as we last saw it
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
    async def transaction(self, is_snapshot: bool = False) -> AsyncIterator[Connection]:
        """A statement that was prepared before its table gained a column fails, and only outside a transaction can
        asyncpg try again. So we begin by reading the list of migrations, which also keeps a new one out until we end.
        """
        mode = "ISOLATION LEVEL REPEATABLE READ, READ ONLY" if is_snapshot else ""
        async with self.connection() as connection:
            migrations = await connection.execute(
                # A frozen replica must not keep a session's row locked.
                f"BEGIN {mode}; SET LOCAL idle_in_transaction_session_timeout = '10s';"
                f"LOCK TABLE {self._history} IN ACCESS SHARE MODE; SELECT FROM {self._history}"
            )
            if migrations != self._migrations:
                await connection.reload_schema_state()  # of the whole pool
                self._migrations = migrations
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
        connection = await asyncpg.connect(url, timeout=10, statement_cache_size=0)
    except (*_OUTAGES, asyncpg.PostgresError, ValueError) as error:
        # A parser's complaint can quote the URL, password and all.
        cause = "it is not a valid postgresql:// URL" if isinstance(error, ValueError) else error
        raise SetupError(f"Cannot use the database: {cause}. Check WAKEFUL_DATABASE_URL.") from None
    try:
        with outages_as_unavailable():
            # A pooler such as PgBouncer makes up the process id that it greets us with.
            is_direct = await connection.fetchval("SELECT pg_backend_pid()") == connection.get_server_pid()
            await migrate(connection, schema, migrations)
            await connection.close()
    finally:
        connection.terminate()
    pool = await asyncpg.create_pool(
        url,
        min_size=3,
        max_size=_POOL_SIZE,
        command_timeout=60,
        connection_class=_RollsBackQuietly,
        statement_cache_size=200 if is_direct else 0,  # Through a pooler, each may reach another connection.
    )
    try:
        yield Database(url, pool, schema)
    finally:
        pool.terminate()
