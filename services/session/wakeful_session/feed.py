"""Follows a session's log: in order, with no gap and no repeat.

Events committed through this replica reach a follower from memory. Whenever that would leave a gap
(another replica wrote, a hint was lost, the reader is slow) it reads the log instead.
"""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal

from wakeful.contracts.session import Preview
from wakeful.database import Database
from wakeful.errors import Unavailable
from wakeful_session import log
from wakeful_session.log import Event
from wakeful_session.queries import SQL

_MAX_BUFFERED_BYTES = 2**20
_ITEM_OVERHEAD_BYTES = 300


class Follower:
    def __init__(self, database: Database, session_id: str, position: int, wants_previews: bool) -> None:
        self.position = position
        self.wants_previews = wants_previews
        self.is_client = True
        self.saw_foreign_turn = False  # It read the start of one from the log, and not from this replica's memory.
        self.end: Literal["archived", "deleted", "shutdown"] | None = None
        self._database = database
        self._session_id = session_id
        self._buffer: list[Event | Preview] = []
        self._buffered_bytes = 0
        self._behind = True
        self._stirred = asyncio.Event()
        self._expected_previews: dict[str, tuple[str, int]] = {}  # by thread

    async def next(self, timeout: float) -> Sequence[Event | Preview]:
        """What has come since the last call, waiting at most `timeout` for something. May be empty."""
        if not (self._behind or self._buffer or self.end):
            self._stirred.clear()
            alarm = asyncio.get_running_loop().call_later(timeout, self._stirred.set)
            try:
                await self._stirred.wait()
            finally:
                alarm.cancel()
        if self._behind:
            self._behind = False
            with suppress(Unavailable):  # The feed's poll nudges us again.
                return self._in_order(await self._read_log())
            return []
        items, self._buffer, self._buffered_bytes = self._buffer, [], 0
        return self._in_order(items)

    def offer(self, items: Sequence[Event | Preview], size: int) -> None:
        self._buffered_bytes += size
        if self._buffered_bytes > _MAX_BUFFERED_BYTES:
            self._buffer, self._buffered_bytes, self._behind = [], 0, True
        else:
            self._buffer += items
        self._stirred.set()

    def nudge(self) -> None:
        self._behind = True
        self._stirred.set()

    def shut_down(self) -> None:
        self.end = "shutdown"
        self._stirred.set()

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
        self.saw_foreign_turn |= any(event.type == "session.status_running" for event in events)
        if head["archived"] and not more:
            self.end = "archived"
        return events

    def _in_order(self, items: Sequence[Event | Preview]) -> list[Event | Preview]:
        passed: list[Event | Preview] = []
        for item in items:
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
                break
        return passed


class Feed:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._followers: dict[str, set[Follower]] = {}
        self._closed = False

    @contextmanager
    def follow(self, session_id: str, position: int, wants_previews: bool = False) -> Iterator[Follower]:
        follower = Follower(self._database, session_id, position, wants_previews)
        if self._closed:
            follower.shut_down()
        followers = self._followers.setdefault(session_id, set())
        followers.add(follower)
        try:
            yield follower
        finally:
            followers.remove(follower)
            if not followers:
                del self._followers[session_id]

    def is_followed(self, session_id: str) -> bool:
        return any(each.is_client for each in self._followers.get(session_id, ()))

    def publish(self, session_id: str, events: list[Event]) -> None:
        size = sum(len(event.body) + _ITEM_OVERHEAD_BYTES for event in events)
        for follower in self._followers.get(session_id, ()):
            follower.offer(events, size)

    def preview(self, preview: Preview) -> None:
        for follower in self._followers.get(preview.session_id, ()):
            if follower.wants_previews:
                follower.offer([preview], _ITEM_OVERHEAD_BYTES * len(preview.events))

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
