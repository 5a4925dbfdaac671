"""Writing and reading the append-only log. The function that writes it, `append_v3`, is in the migrations."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from asyncpg import Record

from wakeful.database import Connection, Database
from wakeful.events import PRIMARY, PUBLIC_PREFIXES, Entry
from wakeful.jsontext import dumps, loads
from wakeful_session.projection import project
from wakeful_session.queries import SQL

PAGE_EVENTS = 1000
_PAGE_BYTES = 8 * 2**20
_MOST_WALKED = 2000  # positions. In a longer range, events of given types are found by their index.

_TICK = timedelta(microseconds=1)


def timestamp(moment: datetime) -> str:
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")


@dataclass
class Event:
    """A stored entry. Its body stays encoded from the append to the client."""

    id: str
    type: str
    body: bytes
    position: int | None = None
    processed_at: datetime | None = None
    thread: str = PRIMARY
    is_shared: bool = False  # with the primary thread

    def is_shown_on(self, thread: str) -> bool:
        return self.type.startswith(PUBLIC_PREFIXES) and (thread == self.thread or (self.is_shared and not thread))

    @functools.cached_property
    def hosted_json(self) -> bytes:
        if self.body == b"{}":
            return self._head() + b"}"
        return b"%b,%b" % (self._head(), self.body[1:])

    def log_json(self) -> bytes:
        thread = b',"thread_id":%b' % dumps(self.thread) if self.thread else b""
        return b'%b,"position":%b%b,"data":%b}' % (self._head(), dumps(self.position), thread, self.body)

    def entry(self) -> Entry:
        return Entry(self.id, self.type, loads(self.body), self.position, self.thread)

    def _head(self) -> bytes:
        processed_at = self.processed_at and timestamp(self.processed_at)
        return dumps({"id": self.id, "type": self.type, "processed_at": processed_at})[:-1]


@dataclass
class Write:
    """One call of the append function."""

    session_id: str
    entries: list[Entry]
    epoch: int | None = None
    revision: int | None = None
    concerns_harness: bool = True
    release: bool = False
    wake_in: float | None = None
    withdrawn_calls: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._bodies = [dumps(entry.body) for entry in self.entries]
        effect = project(self.entries)
        self.arguments = (
            self.session_id,
            self.epoch,
            self.revision,
            [entry.id for entry in self.entries],
            [entry.type for entry in self.entries],
            self._bodies,
            [entry.thread or None for entry in self.entries],
            [is_shared(entry) for entry in self.entries],
            self.concerns_harness,
            effect.status,
            effect.stop_reason,
            effect.opened,
            effect.closed + self.withdrawn_calls,
            [*effect.spent.values(), effect.requests],
            effect.progress,
            self.release,
            self.wake_in,
            effect.taken,
        )

    def events(self, appended: Record) -> list[Event]:
        """The entries as the function, which returned `appended`, has stored them."""
        length, last_at = appended["length"], appended["updated_at"]
        behind_last = range(len(self.entries) - 1, -1, -1)
        return [
            Event(
                entry.id,
                entry.type,
                body,
                length - 1 - behind,
                last_at - behind * _TICK,
                entry.thread,
                is_shared(entry),
            )
            for entry, body, behind in zip(self.entries, self._bodies, behind_last, strict=True)
        ]

    async def run_locked(self, connection: Connection) -> list[Event]:
        """For the service's own appends, in a transaction that holds the session's row."""
        (appended,) = await connection.fetch(SQL["append"], *self.arguments)
        return self.events(appended)


def is_shared(entry: Entry) -> bool:
    """Errors, and those that name their thread: changes of its status, calls that need the client, their answers."""
    return bool(entry.thread) and ("session_thread_id" in entry.body or entry.type == "session.error")


@dataclass
class Selection:
    """Which events of one session to read: positions from `start` up to `stop`, then the filters."""

    session: int
    start: int
    stop: int
    types: Sequence[str] = ()
    public_only: bool = False
    backwards: bool = False
    times: Sequence[tuple[str, datetime]] = ()  # SQL operator, and what to compare with
    thread: str | None = None  # With `public_only`, the primary has what the others share too.
    containing: str = ""

    def query(self, columns: str, limit: int, offset: int = 0) -> tuple[str, list[object]]:
        arguments: list[object] = [self.session, self.start, self.stop]
        conditions = ["session = $1", "position >= $2", "position < $3"]
        if self.public_only:
            conditions.append("(" + " OR ".join(f"type ^@ '{prefix}'" for prefix in PUBLIC_PREFIXES) + ")")
        if self.thread:
            arguments.append(self.thread)
            conditions.append(f"thread_id = ${len(arguments)}")
        elif self.thread == PRIMARY:
            conditions.append("(thread_id IS NULL OR is_shared)" if self.public_only else "thread_id IS NULL")
        if self.containing:
            arguments.append(pattern_of(self.containing))
            conditions.append(f"convert_from(body, 'UTF8') ~ ${len(arguments)}")
        for operator, moment in self.times:
            arguments.append(moment)
            conditions.append(f"processed_at {operator} ${len(arguments)}")
        where = " AND ".join(conditions)
        source = f"events WHERE {where}"
        if self.types:
            arguments.append(list(set(self.types)))
            types = f"${len(arguments)}::text[]"
            if self.stop - self.start > _MOST_WALKED:
                source = self._first_of_each(types, where, offset + limit)
            else:
                source += f" AND type = ANY ({types})"
        return f"SELECT {columns} FROM {source} ORDER BY {self.order} OFFSET {offset:d} LIMIT {limit:d}", arguments

    def _first_of_each(self, types: str, where: str, count: int) -> str:
        """At least `count` of each type, from the index `events_by_type`.

        The inner limit cuts nothing off. The planner cannot know that, so it walks the index, and does not sort.
        """
        order = "stretch DESC" if self.backwards else "stretch"
        return f"""unnest({types}) AS wanted, LATERAL (
            SELECT * FROM (
                SELECT *, position >> 8 AS stretch FROM events WHERE session = $1 AND type = wanted COLLATE "C"
                    AND position >> 8 BETWEEN $2::bigint >> 8 AND $3::bigint >> 8
                ORDER BY {order} LIMIT (SELECT NULL::bigint)
            ) AS typed WHERE {where} ORDER BY {order} FETCH FIRST {count:d} ROWS WITH TIES
        ) AS found"""

    @property
    def order(self) -> str:
        return "position DESC" if self.backwards else "position"


def pattern_of(text: str) -> str:
    """Finds it in a JSON string in either case, whatever the database's locale."""

    def escaped(characters: str) -> str:
        return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", dumps(characters).decode()[1:-1])

    forms = (sorted({each, each.lower(), each.upper()}) for each in text)
    return "".join(f"(?:{'|'.join(map(escaped, each))})" for each in forms)


async def read(
    database: Database | Connection, selection: Selection, limit: int = PAGE_EVENTS
) -> tuple[list[Event], bool]:
    """One page, cut short where its bodies grow large, and whether more events match."""
    matching, arguments = selection.query("*", limit + 1)
    rows = await database.fetch(
        f"""
        SELECT id, type, CASE WHEN bytes_before < {_PAGE_BYTES} THEN body END, position, processed_at,
            coalesce(thread_id, ''), is_shared
        FROM (
            SELECT *, sum(octet_length(body)) OVER (ORDER BY {selection.order}) - octet_length(body)
                AS bytes_before
            FROM ({matching}) AS matching
        ) AS measured ORDER BY {selection.order}
        """,
        *arguments,
    )
    events = [Event(*row) for row in rows[:limit] if row[2] is not None]
    return events, len(rows) > len(events)


async def nth_position(database: Database, selection: Selection, n: int) -> int | None:
    """The position of the nth matching event, counting from 1, if there are so many."""
    if not selection.types:  # The log has no gaps.
        position = selection.stop - n if selection.backwards else selection.start + n - 1
        return position if selection.start <= position < selection.stop else None
    query, arguments = selection.query("position", 1, offset=n - 1)
    found: int | None = await database.fetchval(query, *arguments)
    return found
