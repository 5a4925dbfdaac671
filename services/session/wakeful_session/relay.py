"""What this replica tells the others: which sessions need a harness, and the events and previews that they watch.

All of it is only a hint. A subscriber that falls behind is told to read the log, and loses nothing but previews.
"""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Protocol

from msgspec import Struct

from wakeful.contracts.session import Preview
from wakeful.errors import Unavailable
from wakeful_session.feed import MAX_BUFFERED_BYTES, Interest, size_of
from wakeful_session.log import Event

_MAX_UNSENT_HINTS = 10_000


class Item(Struct, array_like=True):
    session_id: str
    events: list[Event]
    preview: Preview | None = None


class News(Struct):
    items: list[Item] = []  # in the order in which they happened
    to_reread: set[str] = set()
    need_harness: set[str] = set()


class Replica(Protocol):
    def news(self, subscriber: str) -> AsyncIterator[News]:
        """The first is empty, and comes at once."""

    async def watch(self, subscriber: str, changes: dict[str, Interest]) -> None:
        """By session. They last for as long as that call of `news`."""


@dataclass
class _Outbox:
    watched: dict[str, Interest] = field(default_factory=dict)
    unsent: News = field(default_factory=News)
    unsent_bytes: int = 0
    has_news: asyncio.Event = field(default_factory=asyncio.Event)

    def add(self, item: Item) -> None:
        self.unsent.items.append(item)
        self.unsent_bytes += size_of(item.preview or item.events)
        if self.unsent_bytes > MAX_BUFFERED_BYTES:
            self.unsent.to_reread |= {each.session_id for each in self.unsent.items}
            self.unsent.items, self.unsent_bytes = [], 0
        self.has_news.set()

    def have_reread(self, session_id: str) -> None:
        self.unsent.to_reread.add(session_id)
        self.has_news.set()

    async def take(self) -> News:
        await self.has_news.wait()
        self.has_news.clear()
        news, self.unsent, self.unsent_bytes = self.unsent, News(), 0
        return news


class Relay:
    """Implements `Replica`."""

    def __init__(self) -> None:
        self.has_newcomer = asyncio.Event()
        self._outboxes: dict[str, _Outbox] = {}

    async def news(self, subscriber: str) -> AsyncIterator[News]:
        outbox = self._outboxes[subscriber] = _Outbox()
        self.has_newcomer.set()
        try:
            yield News()
            while True:
                yield await outbox.take()
        finally:
            if self._outboxes.get(subscriber) is outbox:  # Or it has come back on another connection.
                del self._outboxes[subscriber]

    async def watch(self, subscriber: str, changes: dict[str, Interest]) -> None:
        if not (outbox := self._outboxes.get(subscriber)):
            raise Unavailable("The subscription has ended.")
        for session_id, interest in changes.items():
            if interest == "nothing":
                outbox.watched.pop(session_id, None)
                outbox.unsent.to_reread.discard(session_id)
            else:
                if session_id not in outbox.watched:  # We may have appended while this was on its way.
                    outbox.have_reread(session_id)
                outbox.watched[session_id] = interest

    def publish(self, session_id: str, events: list[Event]) -> None:
        for outbox in self._outboxes.values():
            if events and session_id in outbox.watched:
                outbox.add(Item(session_id, events))

    def preview(self, preview: Preview) -> None:
        for outbox in self._outboxes.values():
            if outbox.watched.get(preview.session_id) == "previews":
                outbox.add(Item(preview.session_id, [], preview))

    def nudge(self, session_id: str) -> None:
        for outbox in self._outboxes.values():
            if session_id in outbox.watched:
                outbox.have_reread(session_id)

    def hint(self, session_id: str) -> None:
        for outbox in self._outboxes.values():
            if len(outbox.unsent.need_harness) < _MAX_UNSENT_HINTS:
                outbox.unsent.need_harness.add(session_id)
                outbox.has_news.set()
