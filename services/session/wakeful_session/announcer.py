"""Tells this replica's streams and harnesses, and then the other replicas, what has been committed.

All of it is only a hint, backed by polling. NOTIFY takes a lock that all commits share, so it is sent
in batches, outside the append, and carries nothing but ids.
"""

import asyncio
from collections.abc import AsyncIterator

import asyncpg

from wakeful.database import Database, outages_as_unavailable
from wakeful.ids import new_id
from wakeful.jsontext import dumps, loads
from wakeful.telemetry import tracing
from wakeful_session import instruments
from wakeful_session.feed import Feed
from wakeful_session.log import Event, Write
from wakeful_session.turn_traces import TurnTraces

_CHANNEL = "wakeful"
_BATCH_SECONDS = 0.025
_IDS_PER_NOTIFY = 150  # A payload holds 8,000 bytes.
_MAX_UNREAD_HINTS = 10_000


class Announcer:
    def __init__(self, database: Database, feed: Feed) -> None:
        self._database = database
        self._feed = feed
        self._replica = new_id("replica")
        self._harnesses: set[asyncio.Queue[str | None]] = set()
        self._unsent: dict[str, bool] = {}  # by session: whether a harness should look at it
        self._has_unsent = asyncio.Event()
        self.turn_traces = TurnTraces(database)
        self.next_hint = asyncio.Event()  # Each hint sets it, and puts a new one in its place.

    def appended(self, write: Write, events: list[Event]) -> None:
        self._feed.publish(write.session_id, events)
        if write.wake_in:
            asyncio.get_running_loop().call_later(write.wake_in, self._hint, None)
        by_client = write.epoch is None and write.concerns_harness
        self._tell(write.session_id, needs_harness=by_client or write.wake_in == 0)
        instruments.count_committed(write.session_id, write.entries)
        if tracing.tracer:
            self.turn_traces.see_committed(write, events)

    def freed(self, session_id: str) -> None:
        self._tell(session_id, needs_harness=True)

    def ended(self, session_id: str) -> None:
        self._feed.nudge(session_id)
        self._tell(session_id, needs_harness=False)

    async def hints(self) -> AsyncIterator[str | None]:
        unread: asyncio.Queue[str | None] = asyncio.Queue()
        self._harnesses.add(unread)
        try:
            yield None
            while True:
                yield await unread.get()
        finally:
            self._harnesses.discard(unread)

    async def notify_replicas(self) -> None:
        await self._has_unsent.wait()
        await asyncio.sleep(_BATCH_SECONDS)
        news, self._unsent = list(self._unsent.items()), {}
        self._has_unsent.clear()
        for start in range(0, len(news), _IDS_PER_NOTIFY):
            payload = dumps([self._replica, news[start : start + _IDS_PER_NOTIFY]]).decode()
            await self._database.fetch("SELECT pg_notify($1, $2)", _CHANNEL, payload)

    async def listen_to_replicas(self) -> None:
        """Returns when the connection is lost."""
        lost = asyncio.Event()
        with outages_as_unavailable():
            connection = await asyncpg.connect(self._database.url, statement_cache_size=0)
            try:
                connection.add_termination_listener(lambda _: lost.set())
                await connection.add_listener(_CHANNEL, self._heard)
                await lost.wait()
            finally:
                connection.terminate()

    def _heard(self, _connection: object, _pid: int, _channel: str, payload: object) -> None:
        replica, news = loads(str(payload).encode())
        for session_id, needs_harness in news if replica != self._replica else ():
            self._feed.nudge(session_id)
            if needs_harness:
                self._hint(session_id)

    def _tell(self, session_id: str, needs_harness: bool) -> None:
        if needs_harness:
            self._hint(session_id)
        self._unsent[session_id] = needs_harness or self._unsent.get(session_id, False)
        self._has_unsent.set()

    def _hint(self, session_id: str | None) -> None:
        self.next_hint.set()
        self.next_hint = asyncio.Event()
        for unread in self._harnesses:
            if unread.qsize() < _MAX_UNREAD_HINTS:
                unread.put_nowait(session_id)
