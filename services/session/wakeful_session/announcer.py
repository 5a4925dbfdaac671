"""Tells this replica's streams and harnesses, and then the other replicas, what has been committed.

All of it is only a hint, backed by polling.
"""

import asyncio
from collections.abc import AsyncIterator

from wakeful.contracts.session import Preview
from wakeful.database import Database
from wakeful.telemetry import tracing
from wakeful_session import instruments
from wakeful_session.feed import Feed
from wakeful_session.log import Event, Write
from wakeful_session.pace import Pace
from wakeful_session.relay import News, Relay
from wakeful_session.turn_traces import TurnTraces

_MAX_UNREAD_HINTS = 10_000


class Announcer:
    def __init__(self, database: Database, feed: Feed) -> None:
        self.relay = Relay()
        self.pace = Pace()
        self._feed = feed
        self._harnesses: set[asyncio.Queue[str | None]] = set()
        self.turn_traces = TurnTraces(database)
        self.next_hint = asyncio.Event()  # Each hint sets it, and puts a new one in its place.

    def appended(self, write: Write, events: list[Event]) -> None:
        self.pace.stir()
        self._feed.publish(write.session_id, events)
        self.relay.publish(write.session_id, events)
        if write.wake_in:
            asyncio.get_running_loop().call_later(write.wake_in, self._hint, None)
        by_client = write.epoch is None and write.concerns_harness
        if by_client or write.wake_in == 0:
            self.freed(write.session_id)
        instruments.count_committed(write.session_id, write.entries)
        if tracing.tracer:
            self.turn_traces.see_committed(write, events)

    def previewed(self, preview: Preview) -> None:
        self._feed.preview(preview)
        self.relay.preview(preview)

    def freed(self, session_id: str) -> None:
        self._hint(session_id)
        self.relay.hint(session_id)

    def ended(self, session_id: str) -> None:
        self._feed.nudge(session_id)
        self.relay.nudge(session_id)

    def heard(self, news: News) -> None:
        """From another replica, which tells the rest itself."""
        for item in news.items:
            if item.preview:
                self._feed.preview(item.preview)
            else:
                self._feed.publish(item.session_id, item.events, is_foreign=True)
        for session_id in news.to_reread:
            self._feed.nudge(session_id)
        for session_id in news.need_harness:
            self._hint(session_id)

    async def hints(self) -> AsyncIterator[str | None]:
        unread: asyncio.Queue[str | None] = asyncio.Queue()
        self._harnesses.add(unread)
        try:
            yield None
            while True:
                yield await unread.get()
        finally:
            self._harnesses.discard(unread)

    def _hint(self, session_id: str | None) -> None:
        self.next_hint.set()
        self.next_hint = asyncio.Event()
        for unread in self._harnesses:
            if unread.qsize() < _MAX_UNREAD_HINTS:
                unread.put_nowait(session_id)
