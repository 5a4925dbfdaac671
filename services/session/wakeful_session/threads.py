"""A session's threads, read off its log. The statements are in `sql/threads.sql`."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from asyncpg import Record

from wakeful import events
from wakeful.database import Connection, Database
from wakeful.events import PRIMARY, USAGE_TYPES
from wakeful.ids import new_id
from wakeful.jsontext import Json, loads
from wakeful_session.queries import SQL

_STATUS_AFTER = {
    "session.thread_status_running": "running",
    "session.thread_status_idle": "idle",
    "session.thread_status_rescheduled": "rescheduling",
    "session.thread_status_terminated": "terminated",
}
_ID_IN_BODY = b'{"session_thread_id":"', len(new_id("sthr"))


@dataclass
class Thread:
    id: str
    agent_id: str
    agent_name: str
    created_at: datetime
    updated_at: datetime
    status: str = "idle"
    active: timedelta = timedelta()
    spent: Json = field(default_factory=events.nothing_spent)


async def workers_of(database: Database | Connection, session: int) -> list[Thread]:
    workers = []
    for row in await database.fetch(SQL["threads"], session, *_ID_IN_BODY):
        body = loads(row["body"])
        names = body["session_thread_id"], body["wakeful"]["agent_id"], body["agent_name"]
        times = row["created_at"], row["updated_at"] or row["created_at"]
        workers.append(Thread(*names, *times, _STATUS_AFTER.get(row["type"], "idle")))
    return workers


def primary_of(session: Record) -> Thread:
    """Its status comes with `add_accounts`."""
    return Thread(PRIMARY, "", loads(session["agent"])["name"], session["created_at"], session["created_at"])


async def add_accounts(database: Database | Connection, session: Record, threads: list[Thread]) -> None:
    by_id = {thread.id: thread for thread in threads}
    running_since: dict[str, datetime] = {}
    for row in await database.fetch(
        SQL["thread_accounts"], session["key"], list(by_id), USAGE_TYPES, list(_STATUS_AFTER)
    ):
        thread, moment = by_id[row["thread"]], row["processed_at"]
        if row["body"]:
            thread.spent = events.added(thread.spent, events.spent_by(loads(row["body"])))
            continue
        thread.status, thread.updated_at = _STATUS_AFTER[row["type"]], moment
        thread.active += moment - running_since.pop(thread.id, moment)
        if thread.status == "running":
            running_since[thread.id] = moment
    for id, since in running_since.items():
        by_id[id].active += max(session["read_at"] - since, timedelta())
