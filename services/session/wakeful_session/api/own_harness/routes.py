"""Beyond the hosted API: the routes that a workspace's own harness calls."""

import asyncio
import time
from contextlib import suppress
from typing import Annotated

import fastapi
from fastapi import APIRouter, Request, Response
from msgspec import Raw
from pydantic import Field

from wakeful.contracts.session import LEASE_SECONDS, Lease
from wakeful.errors import Conflict
from wakeful.jsontext import Json
from wakeful_session.api import paging
from wakeful_session.api.agent_options import HarnessName
from wakeful_session.api.caller import Caller, Route, Transaction, json_response
from wakeful_session.api.fields import Body, Id
from wakeful_session.api.own_harness import calls, steps
from wakeful_session.api.own_harness.step_models import Idle, Step
from wakeful_session.api.own_harness.turn import Turn
from wakeful_session.api.sessions import render_agent
from wakeful_session.queries import SQL

router = APIRouter(prefix="/v1", tags=["wakeful"], route_class=Route)

_PAUSE_SECONDS = 0.05  # between two looks for work, since a hint about any session ends the wait

_Counter = Annotated[int, Field(ge=0, lt=2**63)]


class Worker(Body):
    """One process of a harness."""

    harness: HarnessName
    worker_id: Id

    def owner_in(self, workspace: int) -> str:
        """The built-in harness's ids have no slash."""
        return f"{workspace}/{self.harness}/{self.worker_id}"


class Held(Body):
    session_id: Id
    epoch: _Counter
    is_interrupted: bool


class Claim(Worker):
    max_sessions: int = Field(1, ge=0, le=1000, description="The most to hold at once.")
    known: list[Held] = Field([], description="The last response's `data`.")


class ClaimQuery(paging.Query):
    wait: float = Field(0, ge=0, le=LEASE_SECONDS / 2, description="Seconds to wait while `known` is up to date.")


class Leased(Body):
    epoch: _Counter


class Append(Leased):
    revision: _Counter
    step: Step


class Run(Leased):
    call_id: Id
    cancel: bool = False


@router.post("/harness/claim")
async def claim(
    caller: Caller, request: Request, body: Claim, query: Annotated[ClaimQuery, fastapi.Query()]
) -> Response:
    """Keeps the worker's leases alive, claims more if it has room, and returns all that it holds."""
    sessions, owner = caller.sessions, body.owner_in(caller.workspace)
    known, deadline = [each.model_dump() for each in body.known], time.monotonic() + query.wait

    async def leases() -> list[Json]:
        return [dict(row) for row in await sessions.database.fetch(SQL["leases_and_interrupts"], owner)]

    await sessions.leases.heartbeat(owner)
    while True:
        hinted, held = sessions.announcer.next_hint, await leases()
        # What a dead worker's last request claimed would wait out a whole lease.
        room = 0 if await request.is_disconnected() else body.max_sessions - len(held)
        if room > 0 and await sessions.leases.claim(owner, room, body.harness, caller.workspace):
            held = await leases()
        if held != known or time.monotonic() >= deadline:
            return json_response({"data": held})
        await asyncio.sleep(_PAUSE_SECONDS)
        with suppress(TimeoutError):
            await asyncio.wait_for(hinted.wait(), deadline - time.monotonic())


@router.post("/harness/leave")
async def leave(caller: Caller, body: Worker) -> Response:
    """Ends the worker's leases now, so that a successor need not wait for its silence."""
    await caller.sessions.leases.drop(body.owner_in(caller.workspace))
    return json_response({})


@router.post("/sessions/{session_id}/turn/read")
async def read_turn(caller: Caller, session_id: str, body: Leased) -> Response:
    async with caller.backstage.transaction(caller.workspace) as transaction:
        turn = await Turn.lock(transaction, session_id, body.epoch)
    return json_response(
        {
            "revision": turn.session["revision"],
            "agent": render_agent(turn.session),
            "inbox": [Raw(event.log_json()) for event in turn.inbox],
            "calls": [{"id": call.id, "name": call.name, "input": call.input} for call in turn.calls.values()],
            "is_over_budget": turn.is_over_budget,
        }
    )


@router.post("/sessions/{session_id}/turn/append")
async def append_step(caller: Caller, session_id: str, body: Append) -> Response:
    """Refused unless `epoch` and `revision` are current. With an `Idempotency-Key`, a repeat gets the first answer."""

    async def append(transaction: Transaction) -> Json:
        turn = await Turn.lock(transaction, session_id, body.epoch)
        if turn.session["revision"] != body.revision:
            raise Conflict(f"The session {session_id} has changed. Read its turn again.", "outdated")
        await steps.perform(turn, body.step)
        return {"revision": body.revision + 1}

    response = await caller.commit(append)
    if isinstance(body.step, Idle):  # Its worker has room for another.
        caller.sessions.announcer.freed(session_id)
    return response


@router.post("/sessions/{session_id}/turn/run")
async def run_call(caller: Caller, session_id: str, body: Run) -> Response:
    """Runs or cancels a logged `agent.tool_use`, logs its result and returns that. Safe to repeat."""
    return json_response(await calls.run(caller, Lease(session_id, body.epoch), body.call_id, body.cancel))
