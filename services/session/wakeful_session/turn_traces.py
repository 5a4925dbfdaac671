"""Finds the trace of a session's turn, and records its root span once the end of the turn is committed."""

import asyncio
from datetime import datetime
from typing import NamedTuple

from wakeful import events
from wakeful.database import Connection, Database
from wakeful.jsontext import loads
from wakeful.tasks import until_available
from wakeful.telemetry import logs, tracing
from wakeful_session.instruments import opens_copy
from wakeful_session.log import Event, Write
from wakeful_session.queries import SQL


class _Ending(NamedTuple):
    session_id: str
    position: int
    at: datetime
    stop_reason: str


async def turn_start(database: Database | Connection, session_id: str, length: int) -> int:
    """Of the turn that is under way, or would be next, when the log has this length."""
    return int(await database.fetchval(SQL["turn_start"], session_id, length))


async def record_input(connection: Connection, session_id: str, length: int, sent: list[events.Entry]) -> None:
    """Ties a client's request to the turn that it feeds. That is a link, since many can feed a turn that lasts days."""
    request = tracing.current.get()
    turn = tracing.of_turn(session_id, await turn_start(connection, session_id, length))
    facts = {"wakeful.event.types": [each.type for each in sent], "wakeful.request.id": logs.request_id.get() or ""}
    tracing.mark("session", "feed turn", request, link=turn)
    tracing.mark("session", "receive events", turn, facts, link=request)


class TurnTraces:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._endings: asyncio.Queue[_Ending] = asyncio.Queue()

    def see_committed(self, write: Write, logged: list[Event]) -> None:
        for entry, event in zip(write.entries, logged, strict=True):
            if events.ends_turn(entry) and not opens_copy(write.entries):
                assert event.position is not None
                assert event.processed_at
                reason = entry.body["stop_reason"]["type"]
                self._endings.put_nowait(_Ending(write.session_id, event.position, event.processed_at, reason))

    async def record_next(self) -> None:
        session_id, end, ended_at, stop_reason = await self._endings.get()
        start = await until_available(lambda: turn_start(self._database, session_id, end))
        turn = await until_available(lambda: self._database.fetchrow(SQL["ended_turn"], session_id, start, end))
        if not (turn and turn["started_at"] and tracing.tracer):
            return
        agent = loads(turn["agent"])
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.conversation.id": session_id,
            "gen_ai.agent.id": turn["agent_id"],
            "gen_ai.agent.name": agent["name"],
            "gen_ai.agent.version": str(turn["agent_version"]),
            "gen_ai.request.model": agent["model"]["id"],
            "gen_ai.response.finish_reasons": [stop_reason],
        }
        root, name = tracing.of_turn(session_id, start), f"invoke_agent {agent['name']}"
        error_type = stop_reason if stop_reason == "retries_exhausted" else ""
        tracing.tracer.record_root(root, name, attributes, turn["started_at"], ended_at, error_type)
