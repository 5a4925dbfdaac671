"""Each workspace's monthly cap. The statements are in `sql/spending.sql`."""

import logging

from asyncpg import Record

from wakeful import events
from wakeful.database import Database
from wakeful.events import Entry, entry
from wakeful_session.announcer import Announcer
from wakeful_session.leases import primary_thread
from wakeful_session.log import Write
from wakeful_session.queries import SQL

logger = logging.getLogger(__name__)

_WARNING_SHARE = 0.8
_NEWS = {
    "near": "has spent 80% of its monthly cap",
    "reached": "has reached its monthly cap, and its sessions stop until that is raised or the month ends",
    None: "is below 80% of its monthly cap",
}


def is_over_budget(session: Record) -> bool:
    return session["budget"] is not None and session["cost"] >= session["budget"]


async def enforce_caps(database: Database, announcer: Announcer) -> None:
    """Tells the sessions at work when a standing changes, and resumes those that only the cap has stopped."""
    for workspace in await database.fetch(SQL["outdated_cap_standings"], _WARNING_SHARE):
        key, before, standing = workspace["key"], workspace["cap_standing"], workspace["actual"]
        appended = []
        async with database.transaction() as connection:
            # Sessions first: a request that holds one may go on to lock its workspace.
            sessions = await connection.fetch(SQL["sessions_under_cap"], key)
            if not await connection.fetchval(SQL["set_cap_standing"], key, before, standing):
                continue
            for session in sessions:
                if entries := _news_for(session, standing, is_lifted=before == "reached"):
                    write = Write(session["id"], entries, wake_in=0)
                    appended.append((write, await write.run_locked(connection)))
        for write, logged in appended:
            announcer.appended(write, logged)
        logger.warning("The workspace %s %s.", workspace["name"], _NEWS[standing])


def _news_for(session: Record, standing: str | None, is_lifted: bool) -> list[Entry]:
    news = entry("workspace.cap", standing=standing, text=f"This workspace {_NEWS[standing]}.")
    if session["status"] != "idle":
        return [news]
    return [news, *events.running(primary_thread(session))] if is_lifted and not is_over_budget(session) else []
