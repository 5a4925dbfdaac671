"""Beyond the hosted API: waking a session, using its sandbox directly, and its audit trail."""

import time
from typing import Annotated, Literal

import fastapi
from fastapi import APIRouter, Response
from pydantic import Field

from wakeful import events
from wakeful.errors import Unavailable
from wakeful.jsontext import Json, loads
from wakeful_session.api import paging
from wakeful_session.api.caller import Caller, Route, Transaction, json_response
from wakeful_session.api.fields import Body
from wakeful_session.api.resources import SESSIONS
from wakeful_session.api.sending import check_room_to_run
from wakeful_session.leases import primary_thread
from wakeful_session.log import Event, Write
from wakeful_session.projection import awaiting_client

router = APIRouter(prefix="/v1/sessions/{session_id}", tags=["wakeful"], route_class=Route)

_RESULT_WAIT_SECONDS = 330  # A little longer than a command may run.


class EgressQuery(paging.PageQuery):
    limit: int = Field(1000, ge=1, le=1000)


class Execute(Body):
    name: Literal["bash", "read", "write", "edit", "glob", "grep"]
    input: Json


@router.post("/wake")
async def wake(caller: Caller, session_id: str) -> Response:
    async def resume(transaction: Transaction) -> Json:
        session = await SESSIONS.lock(transaction, session_id)
        if session["archived_at"]:
            reason, message = "terminated", "The session is archived."
        elif session["status"] == "running":
            reason, message = "already_running", "The session is running already."
        elif session["status"] == "rescheduling" or session["stop_reason"] == "retries_exhausted":
            if session["status"] == "idle":
                await check_room_to_run(transaction)
            await transaction.append(Write(session_id, events.running(primary_thread(session)), wake_in=0))
            reason, message = "resumed", "The session goes on from its last event."
        elif awaiting := awaiting_client(session["open_calls"]):
            reason = "requires_action"
            message = f"The session is waiting on responses to events [{', '.join(awaiting)}]."
        else:
            reason, message = "nothing_to_do", "The agent has nothing to answer. Send it a message."
        return {"woken": reason == "resumed", "reason": reason, "message": message}

    return await caller.commit(resume)


@router.get("/egress")
async def list_egress(caller: Caller, session_id: str, query: Annotated[EgressQuery, fastapi.Query()]) -> Response:
    """The vault proxy's decisions for this session, oldest first."""
    session = await SESSIONS.get(caller, session_id)
    (after,) = paging.read_cursor(query.page, tuple[paging.CursorId]) if query.page else ("",)
    rows = await caller.sessions.database.fetch(
        "SELECT id, body FROM egress_decisions WHERE session = $1 AND id > $2 ORDER BY id LIMIT $3",
        session["key"],
        after,
        query.limit + 1,
    )
    data = [{"id": row["id"], **loads(row["body"])} for row in rows[: query.limit]]
    return json_response({"data": data, "next_page": paging.cursor(data[-1]["id"]) if len(rows) > len(data) else None})


@router.post("/provision")
async def provision(caller: Caller, session_id: str) -> Response:
    return await _call(caller, session_id, "provision", {})


@router.post("/execute")
async def execute(caller: Caller, session_id: str, body: Execute) -> Response:
    return await _call(caller, session_id, body.name, body.input)


async def _call(caller: Caller, session_id: str, name: str, input: Json) -> Response:
    """Logs the call for a harness to run, so that it outlives this request and this process."""

    async def log_call(transaction: Transaction) -> Json:
        await SESSIONS.lock_unarchived(transaction, session_id)
        call = events.entry("client.tool_use", name=name, input=input)
        (logged,) = await transaction.append(Write(session_id, [call], wake_in=0))
        return {"call_id": logged.id, "position": logged.position}

    call = loads(bytes((await caller.commit(log_call)).body))
    deadline = time.monotonic() + _RESULT_WAIT_SECONDS
    with caller.sessions.feed.follow(session_id, call["position"] + 1) as follower:
        while not follower.end and (remaining := deadline - time.monotonic()) > 0:
            for event in await follower.next(remaining):
                if isinstance(event, Event) and event.type == "client.tool_result":
                    result = loads(event.body)
                    if result.pop("tool_use_id") == call["call_id"]:
                        return json_response({"call_id": call["call_id"], **result})
    raise Unavailable(
        f"The call {call['call_id']} has not finished. Repeat the request with the same Idempotency-Key "
        "to go on waiting, or read its client.tool_result from the log.",
        "call_unfinished",
    )
