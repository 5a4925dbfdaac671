"""Honours an interrupt for a workspace's own harness that never comes. Only an idle session can be deleted."""

from datetime import timedelta

from wakeful import events
from wakeful.contracts.session import LEASE_SECONDS
from wakeful.database import Database
from wakeful_session.announcer import Announcer
from wakeful_session.leases import primary_thread
from wakeful_session.log import Event, Write
from wakeful_session.queries import SQL

_UNKNOWN = "The user interrupted while no harness ran this session. The outcome of this call is unknown."


async def stop_interrupted(database: Database, announcer: Announcer) -> None:
    appended = []
    async with database.transaction() as connection:
        for session in await connection.fetch(SQL["interrupted_and_unclaimed"], timedelta(seconds=LEASE_SECONDS)):
            calls = await connection.fetch(SQL["unanswered_calls"], session["key"])
            inbox = await connection.fetch(SQL["whole_inbox"], session["key"])
            entries = [
                *(events.result("agent.tool_use", call["id"], events.text_content(_UNKNOWN), True) for call in calls),
                *(Event(*queued).entry() for queued in inbox),
                *events.idle(primary_thread(session), dict(session), {"type": "end_turn"}),
            ]
            write = Write(session["id"], entries, release=True)
            appended.append((write, await write.run_locked(connection)))
    for write, logged in appended:
        announcer.appended(write, logged)
