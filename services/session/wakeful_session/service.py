"""The session service's side of its contract, and its lifetime."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from msgspec.structs import asdict, replace

from wakeful.contracts.hands import MAIN, HandView, Origin
from wakeful.contracts.session import (
    Append,
    Credential,
    Decision,
    Lease,
    Policy,
    Preview,
    Repository,
    SessionView,
    Slice,
)
from wakeful.database import Database, open_database
from wakeful.errors import LeaseLost, NotFound, Unavailable
from wakeful.events import SPENDING, Entry
from wakeful.jsontext import dumps, loads
from wakeful.tasks import repeat, vital_jobs
from wakeful.telemetry import tracing
from wakeful.toolset import thread_agent
from wakeful_session import copies, idempotency, log, spending, unclaimed
from wakeful_session.announcer import Announcer
from wakeful_session.appender import Appender
from wakeful_session.blob_store import BlobStore
from wakeful_session.feed import Feed
from wakeful_session.hands import Hands
from wakeful_session.keys import Keys
from wakeful_session.leases import Leases, primary_thread
from wakeful_session.packs import Packs
from wakeful_session.queries import MIGRATIONS, SQL
from wakeful_session.replicas import Replicas
from wakeful_session.turn_traces import turn_start


class Sessions(Hands):
    """Implements `wakeful.contracts.session.SessionService`."""

    def __init__(self, database: Database, blobs: BlobStore) -> None:
        super().__init__(database, blobs)
        self.feed = Feed(database)
        self.announcer = Announcer(database, self.feed)
        self.replicas = Replicas(database, self.feed, self.announcer)
        self.appender = Appender(database, self.announcer)
        self.leases = Leases(database, self.announcer)
        self.keys = Keys(database)
        self.is_draining = False
        self._stopping = False

    def begin_shutdown(self) -> None:
        """Ends the streams. Connections that drop from now on do so by our doing, and keep their leases."""
        self._stopping = True
        self.feed.close()

    async def hints(self, harness_id: str) -> AsyncIterator[str | None]:
        try:
            async for hint in self.announcer.hints():
                yield hint
        finally:
            if not self._stopping:
                with suppress(Unavailable):  # Then its silence will free them.
                    await asyncio.shield(self.leases.drop(harness_id))

    async def heartbeat(self, harness_id: str) -> list[tuple[Lease, int]]:
        return await self.leases.heartbeat(harness_id)

    async def claim(self, harness_id: str, limit: int) -> list[Lease]:
        return await self.leases.claim(harness_id, limit)

    async def park(self, lease: Lease, reason: str) -> None:
        await self.leases.park(lease, reason)

    async def get_session(self, lease: Lease) -> SessionView:
        session = await self.database.fetchrow(SQL["leased_session"], lease.session_id, lease.epoch)
        if session is None:
            raise LeaseLost(f"Session {lease.session_id} has another owner.")
        return SessionView(
            agent=loads(session["agent"]),
            networking=loads(session["networking"]),
            thread=primary_thread(session),
            usage={name: session[name] for name in SPENDING},
            length=session["length"],
            revision=session["revision"],
            inbox=[log.Event(*queued).entry() for queued in session["inbox"]],
            hands=[HandView(id, name, *map(loads, documents)) for id, name, *documents in session["hands"]],
            resources=[{"id": id, "type": kind, **loads(document)} for id, kind, document in session["resources"]],
            is_self_hosted=session["is_self_hosted"],
            budget=session["budget"],
            is_workspace_capped=session["cap_standing"] == "reached",
            snapshot_at=session["snapshot_at"],
            turn_start=await turn_start(self.database, lease.session_id, session["length"]) if tracing.tracer else None,
        )

    async def get_events(self, session_id: str, wanted: Slice) -> list[Entry]:
        key = await self.database.fetchval("SELECT key FROM sessions WHERE id = $1", session_id)
        if key is None:
            raise LeaseLost(f"Session {session_id} was deleted.")
        selection = asdict(wanted)
        limit = selection.pop("limit")
        events, _ = await log.read(self.database, log.Selection(key, **selection), limit)
        return [event.entry() for event in events]

    async def append(self, append: Append) -> int:
        write = log.Write(
            append.lease.session_id,
            append.entries,
            epoch=append.lease.epoch,
            revision=append.revision,
            release=append.release,
            wake_in=append.wake_in,
        )
        with tracing.span("session", "append", "server"):
            return await self.appender.append(write)

    async def preview(self, preview: Preview) -> None:
        self.announcer.previewed(preview)

    async def get_policy(self, session_id: str, agent_id: str) -> Policy:
        session = await self.database.fetchrow(SQL["policy"], session_id)
        if session is None:
            raise NotFound(f"Session {session_id} has ended.")
        agent = thread_agent(loads(session["agent"]), agent_id)
        return Policy(
            loads(session["networking"]),
            {server["name"]: server["url"] for server in agent["mcp_servers"]},
            agent["tools"],
            [_credential(*row) for row in session["credentials"]],
            [Repository(id, **loads(document), has_token=token) for id, document, token in session["repositories"]],
        )

    async def get_hand_policy(self, origin: Origin) -> Policy:
        hand = await self.database.fetchrow(SQL["hand"], origin.hand_id)
        if hand is None or hand["session_id"] != origin.session_id:
            raise NotFound(f"The hand {origin.hand_id} has ended, or has been passed on.")
        networking = loads(hand["networking"])
        if origin.preparing:  # Other sessions will get the result.
            return Policy(networking, {}, [], [], [])
        policy = await self.get_policy(origin.session_id, "")
        return replace(policy, networking=networking, repositories=policy.repositories if hand["name"] == MAIN else [])

    async def get_credential(self, credential_id: str) -> Credential:
        row = await self.database.fetchrow(
            "SELECT id, vault_id, document FROM credentials WHERE id = $1", credential_id
        )
        if row is None:
            raise NotFound(f"The credential {credential_id} does not exist.")
        return _credential(*row)

    async def record_expiry(self, credential_id: str, expires_at: str | None) -> None:
        update = "UPDATE credentials SET expires_at = $2::text::timestamptz WHERE id = $1"
        await self.database.fetch(update, credential_id, expires_at)

    async def record_refresh_failure(self, credential_id: str) -> None:
        await self.database.fetch(SQL["publish_refresh_failure"], credential_id)

    async def record_decisions(self, decisions: list[Decision]) -> None:
        rows = [(each.session_id, each.id, dumps(each.body)) for each in decisions]
        await self.database.fetch(SQL["record_decisions"], *zip(*rows, strict=True))

    async def still_wanted(self, ids: list[str]) -> list[str]:
        return [row["id"] for row in await self.database.fetch(SQL["still_wanted"], ids)]

    async def installation_id(self) -> str:
        return str(await self.database.fetchval("SELECT id FROM installation"))

    async def sandbox_owner(self) -> str:
        return str(await self.database.fetchval("SELECT sandbox_owner FROM installation"))


def _credential(id: str, vault_id: str, document: bytes) -> Credential:
    return Credential(id, vault_id, loads(document)["auth"])


@asynccontextmanager
async def open_sessions(database_url: str, packs: Packs | None = None) -> AsyncIterator[Sessions]:
    async with open_database(database_url, "public", MIGRATIONS) as database:
        sessions = Sessions(database, BlobStore(packs))
        await sessions.blobs.check_settings(database)
        await copies.part_from_original(database)
        slowed = sessions.announcer.pace.slowed
        async with vital_jobs(
            repeat(sessions.appender.run, pause=0),
            repeat(sessions.announcer.turn_traces.record_next, pause=0),
            repeat(sessions.feed.poll, pause=1),
            repeat(sessions.keys.end_revoked_streams, pause=1),
            repeat(sessions.leases.drop_silent, pause=1),
            repeat(slowed(lambda: spending.enforce_caps(database, sessions.announcer)), pause=1),
            repeat(slowed(lambda: unclaimed.stop_interrupted(database, sessions.announcer)), pause=1),
            repeat(slowed(sessions.collect), pause=2),
            *([repeat(lambda: packs.collect(database), pause=2)] if packs else []),
            repeat(lambda: idempotency.forget_expired(database), pause=600),
        ):
            yield sessions
