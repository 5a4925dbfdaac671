"""The work queue of a self-hosted environment. An item stands for a session that needs a worker.

Nothing else has to remember to queue one: each look at the queue first brings it in line with the sessions.
"""

import asyncio
import base64
import time
from contextlib import suppress
from datetime import timedelta
from typing import Annotated

import fastapi
from asyncpg import Record
from fastapi import APIRouter, Header, Response
from pydantic import Field

from wakeful import events
from wakeful.database import Connection, Database
from wakeful.errors import Conflict, InvalidRequest, NotFound, PreconditionFailed
from wakeful.ids import new_id
from wakeful.jsontext import Json, dumps, loads
from wakeful.settings import new_secret
from wakeful_session import keys
from wakeful_session.api import paging, sending
from wakeful_session.api.caller import Caller, HostedRoute, Transaction, json_response
from wakeful_session.api.environment_models import is_self_hosted
from wakeful_session.api.fields import Body, MetadataPatch, merge_metadata
from wakeful_session.api.resources import ENVIRONMENTS, SESSIONS, Resource
from wakeful_session.log import timestamp
from wakeful_session.projection import calls_needing
from wakeful_session.queries import SQL

router = APIRouter(prefix="/v1/environments/{environment_id}/work", tags=["work"], route_class=HostedRoute)

WORK = Resource("work_item", "SELECT * FROM work_items")

_TIMES = ("created_at", "acknowledged_at", "started_at", "latest_heartbeat_at", "stop_requested_at", "stopped_at")
_LOOK_AGAIN_SECONDS = 0.1
_WORKER_LOST = (
    "The worker stopped while this call was open, so its outcome is unknown: it may have run in full, in part or "
    "not at all. It was not run again. Check its effects before repeating it."
)


class WorkQuery(paging.ResourceQuery):
    limit: int = Field(20, ge=1, le=1000)


class PollQuery(paging.Query):
    block_ms: int = Field(0, ge=0, le=999)
    reclaim_older_than_ms: int = Field(5000, ge=0, le=10**9)


class HeartbeatQuery(paging.Query):
    desired_ttl_seconds: int | None = Field(None, ge=1, le=86_400)
    expected_last_heartbeat: str | None = None


class WorkUpdate(Body):
    metadata: MetadataPatch


class Stop(Body):
    force: bool = False


def render(item: Record) -> Json:
    times = {name: item[name] and timestamp(item[name]) for name in _TIMES}
    identity: Json = {
        "id": item["id"],
        "type": "work",
        "environment_id": item["environment_id"],
        "state": item["state"],
    }
    return (
        identity
        | times
        | dict(loads(item["document"]))
        | {"data": {"type": "session", "id": item["session_id"]}, "secret": None}
    )


async def queue(database: Database | Connection, session_id: str) -> None:
    await database.fetch(SQL["queue_work"], new_id("work"), session_id)


@router.get("")
async def list_work(caller: Caller, environment_id: str, query: Annotated[WorkQuery, fastapi.Query()]) -> Response:
    await _open_queue(caller, environment_id)
    of_environment = [("environment_id = {}", environment_id)]
    return json_response(await paging.resource_page(caller, WORK.source, query, render, filters=of_environment))


@router.get("/poll")
async def poll_work(
    caller: Caller,
    environment_id: str,
    query: Annotated[PollQuery, fastapi.Query()],
    anthropic_worker_id: Annotated[str | None, Header(max_length=255)] = None,
) -> Response:
    deadline = time.monotonic() + query.block_ms / 1000
    await _open_queue(caller, environment_id)
    if anthropic_worker_id:
        await caller.sessions.database.fetch(SQL["note_polling_worker"], environment_id, anthropic_worker_id)
    while not (item := await _offer(caller, environment_id, query)) and (left := deadline - time.monotonic()) > 0:
        await asyncio.sleep(min(left, _LOOK_AGAIN_SECONDS))
        await _refresh(caller, environment_id)
    return json_response(item)


@router.get("/stats")
async def work_stats(caller: Caller, environment_id: str) -> Response:
    await _open_queue(caller, environment_id)
    ((depth, pending, oldest, workers),) = await caller.sessions.database.fetch(SQL["work_stats"], environment_id)
    counts = {"depth": depth, "pending": pending, "workers_polling": workers}
    return json_response({"type": "work_queue_stats", **counts, "oldest_queued_at": oldest and timestamp(oldest)})


@router.get("/{work_id}")
async def retrieve_work(caller: Caller, environment_id: str, work_id: str) -> Response:
    await _open_queue(caller, environment_id)
    return json_response(render(_in_environment(await WORK.get(caller, work_id), environment_id)))


@router.post("/{work_id}")
async def update_work(caller: Caller, environment_id: str, work_id: str, body: WorkUpdate) -> Response:
    async def update(transaction: Transaction) -> Json:
        item = _in_environment(await WORK.lock(transaction, work_id), environment_id)
        metadata = merge_metadata(loads(item["document"])["metadata"], body.metadata)
        return render(await WORK.save(transaction, item, {"metadata": metadata}))

    return await caller.commit(update)


@router.post("/{work_id}/ack")
async def acknowledge_work(caller: Caller, environment_id: str, work_id: str) -> Response:
    async def acknowledge(transaction: Transaction) -> Json:
        _in_environment(await WORK.lock(transaction, work_id), environment_id)
        update = "UPDATE work_items SET state = 'starting', acknowledged_at = now() WHERE id = $1 AND state = 'queued'"
        await transaction.connection.execute(update, work_id)
        return render(await WORK.reread(transaction, work_id))

    return await caller.commit(acknowledge)


@router.post("/{work_id}/heartbeat")
async def heartbeat_work(
    caller: Caller, environment_id: str, work_id: str, query: Annotated[HeartbeatQuery, fastapi.Query()]
) -> Response:
    async def beat(transaction: Transaction) -> Json:
        item = _in_environment(await WORK.lock(transaction, work_id), environment_id)
        last = render(item)["latest_heartbeat_at"]
        lease = {
            "last_heartbeat": last,
            "lease_extended": False,
            "state": item["state"],
            "ttl_seconds": item["ttl_seconds"],
        }
        if item["state"] in ("stopping", "stopped"):
            return lease | {"type": "work_heartbeat", "last_heartbeat": last or ""}
        if query.expected_last_heartbeat not in (None, last or "NO_HEARTBEAT"):
            message = "expected_last_heartbeat: is not the stored one, so another worker may hold the lease."
            raise PreconditionFailed(message, "heartbeat_precondition_failed", current_state=lease)
        (item,) = await transaction.connection.fetch(SQL["extend_work"], work_id, query.desired_ttl_seconds)
        extended = {"last_heartbeat": timestamp(item["latest_heartbeat_at"]), "lease_extended": True}
        return {"type": "work_heartbeat", **extended, "state": "active", "ttl_seconds": item["ttl_seconds"]}

    return await caller.commit(beat)


@router.post("/{work_id}/stop")
async def stop_work(caller: Caller, environment_id: str, work_id: str, body: Stop | None = None) -> Response:
    async def stop(transaction: Transaction) -> Json:
        session_id = _in_environment(await WORK.reread(transaction, work_id), environment_id)["session_id"]
        session, item = await SESSIONS.lock(transaction, session_id), await WORK.lock(transaction, work_id)
        if item["state"] == "stopped":
            raise Conflict(f"The work item {work_id} has stopped already.")
        if item["started_at"] and not (body and body.force):
            return render((await transaction.connection.fetch(SQL["stop_work"], work_id, "stopping"))[0])
        return render(await _end(transaction, session, item))

    return await caller.commit(stop)


async def _open_queue(caller: Caller, environment_id: str) -> None:
    if not is_self_hosted(loads((await ENVIRONMENTS.get(caller, environment_id))["document"])):
        raise InvalidRequest(f"The environment {environment_id} is not self-hosted, and so has no work queue.")
    await _refresh(caller, environment_id)


async def _refresh(caller: Caller, environment_id: str) -> None:
    database = caller.sessions.database
    for work_id, session_id in await database.fetch(SQL["lapsed_work"], environment_id):
        with suppress(NotFound):  # Its session has just been deleted. A 404 would end the worker that polls.
            await _end_if_lapsed(caller, environment_id, work_id, session_id)
    for (session_id,) in await database.fetch(SQL["sessions_without_a_worker"], environment_id):
        await queue(database, session_id)


async def _end_if_lapsed(caller: Caller, environment_id: str, work_id: str, session_id: str) -> None:
    async with caller.backstage.transaction(caller.workspace) as transaction:
        session, item = await SESSIONS.lock(transaction, session_id), await WORK.lock(transaction, work_id)
        if work_id in (row["id"] for row in await transaction.connection.fetch(SQL["lapsed_work"], environment_id)):
            await _end(transaction, session, item)


async def _offer(caller: Caller, environment_id: str, query: PollQuery) -> Json | None:
    async with caller.sessions.database.transaction() as connection:
        reclaim_after = timedelta(milliseconds=query.reclaim_older_than_ms)
        if not (item := await connection.fetchrow(SQL["offer_work"], environment_id, reclaim_after)):
            return None
        token = new_secret()
        issued = item["id"], caller.workspace, environment_id, keys.sha256(token), caller.key["sha256"]
        await connection.execute(SQL["issue_work_token"], *issued)
    return render(item) | {"secret": base64.urlsafe_b64encode(dumps({"sessions_token": token})).decode()}


async def _end(transaction: Transaction, session: Record, item: Record) -> Record:
    """The next worker runs whatever has no result, so a call that this one may have begun gets one now."""
    unconfirmed = calls_needing(session["open_calls"], "confirmation")
    begun = [id for id in calls_needing(session["open_calls"], "worker") if id not in unconfirmed]
    if item["acknowledged_at"] and begun and not session["archived_at"]:
        content = events.text_content(_WORKER_LOST)
        results = [events.entry("user.tool_result", tool_use_id=id, content=content, is_error=True) for id in begun]
        await sending.send(transaction, session, results, "events")
    return (await transaction.connection.fetch(SQL["stop_work"], item["id"], "stopped"))[0]


def _in_environment(item: Record, environment_id: str) -> Record:
    if item["environment_id"] != environment_id:
        raise NotFound(f"The work item {item['id']} does not exist in the environment {environment_id}.")
    return item
