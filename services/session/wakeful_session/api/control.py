"""Beyond the hosted API: waking a session, using its sandbox directly, and its audit trail."""

import time
from typing import Annotated

import fastapi
from fastapi import APIRouter, Response
from msgspec.structs import asdict
from pydantic import Field

from wakeful import events, toolset
from wakeful.contracts.hands import MAIN
from wakeful.errors import InvalidRequest, NotFound, Unavailable
from wakeful.jsontext import Json, loads
from wakeful_session import standings
from wakeful_session.api import hands, paging
from wakeful_session.api.caller import Caller, Route, Transaction, json_response
from wakeful_session.api.fields import Body, HandName
from wakeful_session.api.own_harness.limits import refuse_unless_built_in
from wakeful_session.api.resources import SESSIONS
from wakeful_session.api.sending import check_room_to_run
from wakeful_session.leases import primary_thread
from wakeful_session.log import Event, Write
from wakeful_session.projection import FORKED_IN_MID_TURN, awaiting_client
from wakeful_session.queries import SQL

router = APIRouter(prefix="/v1/sessions/{session_id}", tags=["wakeful"], route_class=Route)

_RESULT_WAIT_SECONDS = 330  # A little longer than a command may run.
_OUTPUT_POLL_SECONDS = 0.5  # between two looks for the result


class EgressQuery(paging.PageQuery):
    limit: int = Field(1000, ge=1, le=1000)


class OutputQuery(paging.Query):
    cursor: str = Field("", pattern=r"^(\w{1,40}\.\d{1,15})?$", description="From the last response.")
    wait: float = Field(0, ge=0, le=60, description="Seconds to wait when there is nothing new.")


class Provision(Body):
    hand: HandName = MAIN


class Execute(Provision):
    name: str
    input: Json


@router.post("/wake")
async def wake(caller: Caller, session_id: str) -> Response:
    async def resume(transaction: Transaction) -> Json:
        session = await SESSIONS.lock(transaction, session_id)
        if session["archived_at"]:
            reason, message = "terminated", "The session is archived."
        elif session["status"] == "running":
            reason, message = "already_running", "The session is running already."
        elif standings.waiting(session):
            reason, message = "waiting", "The agent has chosen to wait. Send it a message or its signal."
        elif session["stop_reason"] == "budget_reached":
            reason, message = "budget_reached", "Raise the session's budget, or the workspace's monthly cap."
        elif session["status"] == "rescheduling" or session["stop_reason"] in ("retries_exhausted", FORKED_IN_MID_TURN):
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


@router.post("/compact")
async def compact(caller: Caller, session_id: str) -> Response:
    """Has the context summarised: at once if the session is idle, and otherwise before its next model request."""

    async def ask(transaction: Transaction) -> Json:
        session = await SESSIONS.lock_unarchived(transaction, session_id)
        refuse_unless_built_in(session, "`compact`")
        starts = session["status"] == "idle" and session["stop_reason"] in ("end_turn", "refusal")
        if starts:
            await check_room_to_run(transaction)
        entries = [events.entry("context.compact"), *(events.running(primary_thread(session)) if starts else ())]
        asked, *_ = await transaction.append(Write(session_id, entries, wake_in=0 if starts else None))
        return {"started": starts, "position": asked.position}

    return await caller.commit(ask)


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


@router.get("/calls/{call_id}/output")
async def read_output(
    caller: Caller, session_id: str, call_id: str, query: Annotated[OutputQuery, fastapi.Query()]
) -> Response:
    """What a command has printed so far. To go on, ask again with the returned `cursor`, while `has_more` is true."""
    session = await SESSIONS.get(caller, session_id)
    row = await caller.sessions.database.fetchrow(SQL["sandbox_call"], session["key"], call_id)
    if row is None:
        raise NotFound(f"The call {call_id} does not exist in this session.")
    call = loads(row["body"])
    name = call.get("hand") or toolset.aim(call["name"], call["input"])[0]
    hand = await hands.find(caller, session, name)
    deadline = time.monotonic() + query.wait
    while True:
        has_ended = bool(session["archived_at"]) or await caller.sessions.has_result(
            session["key"], call_id, row["position"]
        )
        wait = 0 if has_ended else max(0, min(deadline - time.monotonic(), _OUTPUT_POLL_SECONDS))
        output = await caller.sandbox.read_output(hand["id"], call_id, query.cursor, wait)
        if output.text or not wait:
            return json_response({**asdict(output), "has_more": not has_ended})


@router.post("/provision")
async def provision(caller: Caller, session_id: str, body: Provision | None = None) -> Response:
    return await _call(caller, session_id, (body or Provision()).hand, None)


@router.post("/execute")
async def execute(caller: Caller, session_id: str, body: Execute) -> Response:
    return await _call(caller, session_id, body.hand, body)


async def _call(caller: Caller, session_id: str, hand_name: str, use: Execute | None) -> Response:
    """Logs the call for a harness to run, so that it outlives this request and this process."""

    async def log_call(transaction: Transaction) -> Json:
        session = await SESSIONS.lock_unarchived(transaction, session_id)
        refuse_unless_built_in(session, "`execute`" if use else "`provision`")
        hand = hands.named(await transaction.connection.fetch(SQL["held_hands"], session["key"]), hand_name)
        offered = [tool["name"] for tool in loads(hand["tools"])] or [*toolset.SANDBOX_TOOLS, "browser"]
        if use and use.name not in offered:
            raise InvalidRequest(f"name: the tools of the hand {hand_name} are {', '.join(offered)}.")
        name, input = (use.name, use.input) if use else ("provision", {})
        call = events.entry("client.tool_use", name=name, input=input, hand=hand_name)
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
