"""Group commit for the lease holders' appends.

Whatever arrives while one commit is on its way shares the next, so a lone session never waits and
a crowd shares each flush of the disk.
"""

import asyncio
from collections import deque
from typing import NoReturn

from asyncpg import Record

from wakeful.database import Connection, Database
from wakeful.errors import LeaseLost, Outdated, Unavailable
from wakeful_session.announcer import Announcer
from wakeful_session.log import Write
from wakeful_session.queries import SQL

_MAX_BATCH = 256
_BATCH_SECONDS = 5

_Queued = tuple[Write, "asyncio.Future[Record | None]"]


class _BatchFailed(Exception):
    pass


class Appender:
    def __init__(self, database: Database, announcer: Announcer) -> None:
        self._database = database
        self._announcer = announcer
        self._queue: deque[_Queued] = deque()
        self._has_work = asyncio.Event()

    async def append(self, write: Write) -> int:
        """Returns the position after the write's last entry."""
        outcome: asyncio.Future[Record | None] = asyncio.get_running_loop().create_future()
        self._queue.append((write, outcome))
        self._has_work.set()
        try:
            appended = await outcome
        except _BatchFailed:
            # On its own, a bad or blocked append harms nobody else.
            if appended := await self._database.fetchrow(SQL["append"], *write.arguments):
                self._announcer.appended(write, write.events(appended))
        return appended["length"] if appended else await self._explain_refusal(write)

    async def run(self) -> NoReturn:
        while True:
            await self._has_work.wait()
            try:
                async with self._database.connection() as connection:
                    while True:
                        await self._has_work.wait()
                        await self._commit_batch(connection)
            except (Unavailable, _BatchFailed):
                self._has_work.clear()
                while self._queue:
                    _fail(self._queue.popleft())

    async def _commit_batch(self, connection: Connection) -> None:
        batch = [self._queue.popleft() for _ in range(min(len(self._queue), _MAX_BATCH))]
        if not self._queue:
            self._has_work.clear()
        batch.sort(key=lambda queued: queued[0].session_id)  # One lock order everywhere.
        try:
            rows = await connection.fetchmany(
                SQL["append"], [write.arguments for write, _ in batch], timeout=_BATCH_SECONDS
            )
        except Exception as error:
            for queued in batch:
                _fail(queued)
            raise _BatchFailed from error
        appended = {(row["id"], row["epoch"], row["revision"] - 1): row for row in rows}
        for write, outcome in batch:
            if row := appended.pop((write.session_id, write.epoch, write.revision), None):
                self._announcer.appended(write, write.events(row))
            if not outcome.done():
                outcome.set_result(row)

    async def _explain_refusal(self, write: Write) -> int:
        last_id = write.entries[-1].id if write.entries else None
        session = await self._database.fetchrow(SQL["why_not_appended"], write.session_id, write.epoch, last_id)
        if session and session["logged_at"] is not None:  # It was sent again after a lost reply.
            return int(session["logged_at"]) + 1
        if session and session["owned"]:
            raise Outdated(f"Session {write.session_id} has changed.")
        raise LeaseLost(f"Session {write.session_id} has another owner.")


def _fail(queued: _Queued) -> None:
    if not queued[1].done():
        queued[1].set_exception(_BatchFailed())
