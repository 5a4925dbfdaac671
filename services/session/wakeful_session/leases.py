"""Which harness owns which session. The statements are in `sql/leases.sql`."""

import logging
import time
from datetime import datetime, timedelta

from asyncpg import Record

from wakeful import events
from wakeful.contracts.session import LEASE_SECONDS, Lease
from wakeful.database import Database
from wakeful.errors import LeaseLost
from wakeful.jsontext import loads
from wakeful_session import instruments
from wakeful_session.announcer import Announcer
from wakeful_session.log import Write, timestamp
from wakeful_session.projection import calls_needing
from wakeful_session.queries import SQL

logger = logging.getLogger(__name__)

SUSPECT_AFTER_CRASHES = 3
PARK_AFTER_CRASHES = 6

TAKEOVER = "harness.takeover"

_PERIOD = timedelta(seconds=LEASE_SECONDS)
_MAX_PAUSE_SECONDS = 3  # between two checks for silence, before it counts as our own outage


def primary_thread(session: Record) -> events.Thread:
    return events.Thread(session["thread_id"], loads(session["agent"])["name"])


class Leases:
    def __init__(self, database: Database, announcer: Announcer) -> None:
        self._database = database
        self._announcer = announcer
        self._watching_since = self._last_check = time.time()

    async def heartbeat(self, harness_id: str) -> list[tuple[Lease, int]]:
        held = await self._database.fetch(SQL["heartbeat"], harness_id)
        return [(Lease(row["id"], row["epoch"]), row["revision"]) for row in held]

    async def claim(self, harness_id: str, limit: int, harness: str = "", workspace: int | None = None) -> list[Lease]:
        """For the built-in harness, or for the one of this name in this workspace."""
        leases = []
        arguments = harness_id, limit, SUSPECT_AFTER_CRASHES, _PERIOD, harness, workspace
        claimed = await self._database.fetch(SQL["claim"], *arguments)
        if lost := {row["id"]: row["lost_at"] for row in claimed if row["lost_at"]}:
            await self._log_takeovers(lost)
        for row in claimed:
            lease = Lease(row["id"], row["epoch"])
            if row["crashes"] < PARK_AFTER_CRASHES:
                leases.append(lease)
            else:
                await self.park(lease, f"its harness died {row['crashes']} times in a row without progress")
        return leases

    async def drop(self, harness_id: str) -> None:
        await self._database.fetch(SQL["forget_harness"], harness_id)
        await self._free_ownerless()

    async def is_only_harness(self, harness_id: str) -> bool:
        return not await self._database.fetchval(SQL["has_other_harness"], harness_id, _PERIOD)

    async def drop_silent(self) -> None:
        """Silence counts only while we could have heard: after an outage, harnesses get a full period.

        We go by the time of day, since a monotonic clock does not notice that the machine has slept.
        """
        await self._free_ownerless()
        now = time.time()
        if not 0 <= now - self._last_check <= _MAX_PAUSE_SECONDS:
            self._watching_since = now
        self._last_check = now
        has_watched = now - self._watching_since >= LEASE_SECONDS
        if has_watched and await self._database.fetch(SQL["forget_silent_harnesses"], _PERIOD):
            await self._free_ownerless()

    async def park(self, lease: Lease, reason: str) -> None:
        message = f"The session was parked because {reason}. Send a message or wake it to try again."
        async with self._database.transaction() as connection:
            locking = SQL["leased_session"] + " FOR NO KEY UPDATE OF sessions"
            session = await connection.fetchrow(locking, lease.session_id, lease.epoch)
            if session is None:
                raise LeaseLost(f"Session {lease.session_id} has another owner.")
            unknown = events.text_content(f"{message} The outcome of this call is unknown.")
            entries = [
                events.result("client.tool_use", call_id, unknown, is_error=True)
                for call_id in calls_needing(session["open_calls"], "execution")
            ]
            entries.append(events.session_error("unknown_error", message, "exhausted"))
            entries += events.idle(primary_thread(session), dict(session), {"type": "retries_exhausted"})
            write = Write(lease.session_id, entries, release=True)
            logged = await write.run_locked(connection)
        self._announcer.appended(write, logged)
        instruments.PARKED.inc()
        logger.error("A session was parked because %s.", reason, extra={"session_id": lease.session_id})

    async def _log_takeovers(self, lost_at: dict[str, datetime]) -> None:
        writes = [
            Write(id, [events.entry(TAKEOVER, lost_at=timestamp(moment))], concerns_harness=False)
            for id, moment in sorted(lost_at.items())  # The order in which appends lock them.
        ]
        async with self._database.transaction() as connection:
            rows = await connection.fetchmany(SQL["append"], [write.arguments for write in writes])
            await connection.execute(SQL["settle_losses"], list(lost_at))
        appended = {row["id"]: row for row in rows}
        for write in writes:
            if row := appended.get(write.session_id):  # It may have been deleted.
                self._announcer.appended(write, write.events(row))

    async def _free_ownerless(self) -> None:
        for row in await self._database.fetch(SQL["free_ownerless"]):
            self._announcer.freed(row["id"])
            instruments.TAKEOVERS.inc()
            logger.info("A session lost its harness, and is free for a takeover.", extra={"session_id": row["id"]})
