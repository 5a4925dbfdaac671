"""A session's threads, and the events of each."""

from typing import Annotated, Literal

import fastapi
from asyncpg import Record
from fastapi import APIRouter, Header, Response
from pydantic import Field

from wakeful import events, toolset
from wakeful.errors import InvalidRequest, NotFound
from wakeful.jsontext import Json
from wakeful_session import threads
from wakeful_session.api import paging, sessions
from wakeful_session.api.caller import Caller, HostedRoute, Transaction, json_response
from wakeful_session.api.events import EventQuery, StreamQuery, event_page, event_stream
from wakeful_session.api.resources import SESSIONS
from wakeful_session.log import Write, timestamp
from wakeful_session.projection import awaiting_client, calls_needing
from wakeful_session.queries import SQL
from wakeful_session.threads import Thread

router = APIRouter(prefix="/v1/sessions/{session_id}/threads", tags=["threads"], route_class=HostedRoute)


class ThreadQuery(paging.PageQuery):
    limit: int = Field(1000, ge=1, le=1000)
    statuses: list[Literal["idle", "running", "rescheduling", "terminated"]] = Field([], alias="statuses[]")


def render(session: Record, thread: Thread) -> Json:
    agent = toolset.thread_agent(sessions.render_agent(session), thread.agent_id)
    archived_at = thread.updated_at if thread.status == "terminated" else session["archived_at"]
    active = {"active_seconds": thread.active.total_seconds()}
    duration = (archived_at or session["read_at"]) - thread.created_at
    return {
        "id": thread.id or session["thread_id"],
        "type": "session_thread",
        "session_id": session["id"],
        "parent_thread_id": session["thread_id"] if thread.id else None,
        "agent": {field: value for field, value in agent.items() if field != "multiagent"},
        "status": "terminated" if archived_at else thread.status,
        "stats": {**active, "duration_seconds": duration.total_seconds()},
        "usage": events.session_usage(thread.spent) | active,
        "created_at": timestamp(thread.created_at),
        "updated_at": timestamp(archived_at or thread.updated_at),
        "archived_at": archived_at and timestamp(archived_at),
    }


@router.get("")
async def list_threads(caller: Caller, session_id: str, query: Annotated[ThreadQuery, fastapi.Query()]) -> Response:
    database, session = caller.sessions.database, await SESSIONS.get(caller, session_id)
    (start,) = paging.read_cursor(query.page, tuple[paging.CursorNumber]) if query.page else (0,)
    rest = [threads.primary_of(session), *await threads.workers_of(database, session["key"])][start:]
    await threads.add_accounts(database, session, rest)
    shown = ((number, render(session, thread)) for number, thread in enumerate(rest, start))
    matching = [(number, each) for number, each in shown if each["status"] in query.statuses or not query.statuses]
    next_page = paging.cursor(matching[query.limit][0]) if len(matching) > query.limit else None
    return json_response({"data": [each for _, each in matching[: query.limit]], "next_page": next_page})


@router.get("/{thread_id}")
async def retrieve_thread(caller: Caller, session_id: str, thread_id: str) -> Response:
    session, thread = await _find(caller, session_id, thread_id)
    await threads.add_accounts(caller.sessions.database, session, [thread])
    return json_response(render(session, thread))


@router.post("/{thread_id}/archive")
async def archive_thread(caller: Caller, session_id: str, thread_id: str) -> Response:
    async def archive(transaction: Transaction) -> Json:
        connection, session = transaction.connection, await SESSIONS.lock_unarchived(transaction, session_id)
        thread = _named(session, await threads.workers_of(connection, session["key"]), thread_id)
        if not thread.id:
            raise InvalidRequest("The primary thread is archived with its session.")
        open_calls = awaiting_client(session["open_calls"]) + calls_needing(session["open_calls"], "job")
        is_owed = any(
            call["thread"] == thread.id
            for call in await connection.fetch(SQL["event_types"], session["key"], open_calls)
        )
        if thread.status in ("running", "rescheduling") or is_owed:
            raise InvalidRequest("A thread cannot be archived while it runs or has a call open. Interrupt it first.")
        if thread.status != "terminated":
            ended = events.thread_status("terminated", events.Thread(thread.id, thread.agent_name))
            await transaction.append(Write(session_id, events.on_thread(thread.id, [ended])))
        await threads.add_accounts(connection, session, [thread])
        return render(session, thread)

    return await caller.commit(archive)


@router.get("/{thread_id}/events")
async def list_thread_events(
    caller: Caller, session_id: str, thread_id: str, query: Annotated[EventQuery, fastapi.Query()]
) -> Response:
    session, thread = await _find(caller, session_id, thread_id)
    return await event_page(caller, session, thread.id, query)


@router.get("/{thread_id}/stream")
async def stream_thread_events(
    caller: Caller,
    session_id: str,
    thread_id: str,
    query: Annotated[StreamQuery, fastapi.Query()],
    last_event_id: Annotated[str | None, Header(description="Resume after this event.")] = None,
) -> Response:
    session, thread = await _find(caller, session_id, thread_id)
    return await event_stream(caller, session, thread.id, query, last_event_id)


async def _find(caller: Caller, session_id: str, thread_id: str) -> tuple[Record, Thread]:
    session = await SESSIONS.get(caller, session_id)
    return session, _named(session, await threads.workers_of(caller.sessions.database, session["key"]), thread_id)


def _named(session: Record, workers: list[Thread], thread_id: str) -> Thread:
    if thread_id == session["thread_id"]:
        return threads.primary_of(session)
    for worker in workers:
        if worker.id == thread_id:
            return worker
    raise NotFound(f"The thread {thread_id[:100]} does not exist in this session.")
