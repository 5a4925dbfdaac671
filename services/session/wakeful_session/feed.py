"""Follows a session's log: in order, with no gap and no repeat.

Events reach a follower from memory, whether this replica committed them or another relayed them. Whenever that
would leave a gap (a replica is cut off, two have raced, the reader is slow) it reads the log instead.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from wakeful.contracts.session import Preview
from wakeful.database import Database
from wakeful.errors import Unavailable
from wakeful_session import log
from wakeful_session.log import Event
from wakeful_session.queries import SQL

Interest = Literal["nothing", "events", "previews"]  # Previews come with the events.

MAX_BUFFERED_BYTES = 2**20
_GATHERED_BYTES = 2**16
_ITEM_OVERHEAD_BYTES = 300


def size_of(item: list[Event] | Preview) -> int:
    if isinstance(item, Preview):
        return _ITEM_OVERHEAD_BYTES * max(len(item.events), 1)
    return sum(len(event.body) + _ITEM_OVERHEAD_BYTES for event in item)


class Follower:
    def __init__(self, database: Database, session_id: str, position: int, wants_previews: bool) -> None:
        self.position = position
        self.wants_previews = wants_previews
        self.is_client = True
        self.saw_foreign_turn = False  # The start of one came from the log or from another replica.
        self.end: Literal["archived", "deleted", "shutdown"] | None = None
        self._database = database
        self._session_id = session_id
        self._buffer: list[Event | Preview] = []
        self._buffered_bytes = 0
        self._behind = True
        self._last_gap: int | None = None
        self._stirred = asyncio.Event()
        self._is_gathering = False
        self._expected_previews: dict[str, tuple[str, int]] = {}  # by thread

    async def next(self, timeout: float) -> Sequence[Event | Preview]:
        """What has come since the last call, waiting at most `timeout` for something. May be empty."""
        if not (self._behind or self._buffer or self.end):
            await self._wait(timeout)
        if self._behind:
            self._behind = False
            try:
                logged = await self._read_log()
            except Unavailable:  # The feed's poll nudges us again.
                return []
            self._buffer = _merged(logged, self._buffer)
        return self._take_in_order()

    async def gather(self, seconds: float) -> None:
        """Lets a burst collect, so that it costs its reader one wake-up. What a client waits for ends the pause."""
        if not (self._behind or self.end or any(map(_is_awaited, self._buffer))):
            self._is_gathering = True
            await self._wait(seconds)
            self._is_gathering = False

    def offer(self, items: Sequence[Event | Preview], size: int) -> None:
        self._buffered_bytes += size
        if self._buffered_bytes > MAX_BUFFERED_BYTES:
            self._buffer, self._buffered_bytes, self._behind = [], 0, True
        else:
            self._buffer += items
        if not self._is_gathering or self._buffered_bytes > _GATHERED_BYTES or any(map(_is_awaited, items)):
            self._stirred.set()

    def nudge(self) -> None:
        self._behind = True
        self._stirred.set()

    def shut_down(self) -> None:
        self.end = "shutdown"
        self._stirred.set()

    async def _wait(self, timeout: float) -> None:
        self._stirred.clear()
        alarm = asyncio.get_running_loop().call_later(timeout, self._stirred.set)
        try:
            await self._stirred.wait()
        finally:
            alarm.cancel()

    async def _read_log(self) -> list[Event]:
        head = await self._database.fetchrow(SQL["log_heads"], [self._session_id])
        if head is None:
            self.end = "deleted"
            return []
        events: list[Event] = []
        more = False
        if head["length"] > self.position:
            unread = log.Selection(head["key"], self.position, head["length"])
            events, more = await log.read(self._database, unread)
        self._behind |= more
        self.saw_foreign_turn |= _starts_turn(events)
        if head["archived"] and not more:
            self.end = "archived"
        return events

    def _take_in_order(self) -> list[Event | Preview]:
        passed: list[Event | Preview] = []
        for index, item in enumerate(self._buffer):
            if isinstance(item, Preview):
                # Previews form a prefix of the reply: after a lost one, no later one matches.
                if (item.request_id, item.number) == self._expected_previews.get(item.thread):
                    self._expected_previews[item.thread] = (item.request_id, item.number + 1)
                    passed.append(item)
            elif item.position == self.position:
                self.position += 1
                if item.type == "span.model_request_start":
                    self._expected_previews[item.thread] = (item.id, 0)
                elif item.type == "span.model_request_end":
                    self._expected_previews.pop(item.thread, None)
                passed.append(item)
            elif item.position and item.position > self.position:
                self._behind = True
                if self._last_gap == self.position:  # The log could not fill it.
                    break
                self._buffer, self._last_gap = self._buffer[index:], self.position
                return passed
        self._buffer, self._buffered_bytes = [], 0
        return passed


def _is_awaited(item: Event | Preview) -> bool:
    """The first words of a reply, or a stop."""
    return item.number == 0 if isinstance(item, Preview) else item.type == "session.status_idle"


def _starts_turn(events: list[Event]) -> bool:
    return any(event.type == "session.status_running" for event in events)


def _merged(logged: list[Event], buffered: list[Event | Preview]) -> list[Event | Preview]:
    """Each logged event as late as it can be, so that the end of a reply does not overtake its previews."""
    positions, unmerged = {event.id: event.position for event in logged}, deque(logged)
    merged: list[Event | Preview] = []
    for item in buffered:
        up_to = positions.get(item.request_id) if isinstance(item, Preview) else item.position
        while unmerged and up_to is not None and (unmerged[0].position or 0) <= up_to:
            merged.append(unmerged.popleft())
        merged.append(item)
    return [*merged, *unmerged]


def _interest_of(followers: set[Follower]) -> Interest:
    if any(each.wants_previews for each in followers):
        return "previews"
    return "events" if followers else "nothing"


class Feed:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._followers: dict[str, set[Follower]] = {}
        self._closed = False
        self.on_change: Callable[[str, Interest], None] = lambda *_: None  # for each follower that comes or goes

    @contextmanager
    def follow(self, session_id: str, position: int, wants_previews: bool = False) -> Iterator[Follower]:
        follower = Follower(self._database, session_id, position, wants_previews)
        if self._closed:
            follower.shut_down()
        followers = self._followers.setdefault(session_id, set())
        followers.add(follower)
        self.on_change(session_id, _interest_of(followers))
        try:
            yield follower
        finally:
            followers.remove(follower)
            if not followers:
                del self._followers[session_id]
            self.on_change(session_id, _interest_of(followers))

    def interests(self) -> dict[str, Interest]:
        return {session_id: _interest_of(followers) for session_id, followers in self._followers.items()}

    def is_followed(self, session_id: str) -> bool:
        return any(each.is_client for each in self._followers.get(session_id, ()))

    def publish(self, session_id: str, events: list[Event], is_foreign: bool = False) -> None:
        size = size_of(events)
        for follower in self._followers.get(session_id, ()):
            follower.saw_foreign_turn |= is_foreign and _starts_turn(events)
            follower.offer(events, size)

    def preview(self, preview: Preview) -> None:
        for follower in self._followers.get(preview.session_id, ()):
            if follower.wants_previews:
                follower.offer([preview], size_of(preview))

    def nudge(self, session_id: str) -> None:
        for follower in self._followers.get(session_id, ()):
            follower.nudge()

    async def poll(self) -> None:
        """Makes up for lost hints, with one query for all followers."""
        if not (session_ids := list(self._followers)):
            return
        heads = {head["id"]: head for head in await self._database.fetch(SQL["log_heads"], session_ids)}
        for session_id in session_ids:
            head = heads.get(session_id)
            for follower in self._followers.get(session_id, ()):
                if head is None or head["archived"] or head["length"] > follower.position:
                    follower.nudge()

    def close(self) -> None:
        self._closed = True
        for followers in self._followers.values():
            for follower in followers:
                follower.shut_down()
