"""A session's events as the hosted API shows them: send, list and stream."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Literal

import fastapi
from asyncpg import Record
from fastapi import APIRouter, Header, Response
from msgspec import Raw
from pydantic import Field
from starlette.types import Receive, Scope, Send

from wakeful.contracts.session import Preview
from wakeful.errors import InvalidRequest, Unavailable
from wakeful.events import PRIMARY
from wakeful.ids import new_id
from wakeful.jsontext import dumps
from wakeful.tasks import in_background
from wakeful_session import log
from wakeful_session.api import paging, sending, unseen_turns
from wakeful_session.api.caller import Caller, HostedRoute, json_response
from wakeful_session.api.event_models import MAX_EVENTS_PER_REQUEST, ClientEvent
from wakeful_session.api.fields import Body
from wakeful_session.api.resources import SESSIONS
from wakeful_session.console import browsers
from wakeful_session.feed import Follower
from wakeful_session.queries import SQL

router = APIRouter(prefix="/v1/sessions/{session_id}/events", tags=["events"], route_class=HostedRoute)

_GATHER_SECONDS = 0.008  # Half a frame of a screen.
KEEP_ALIVE_SECONDS = 5
_LAST_EVENT = {"deleted": "session.deleted", "archived": "session.status_terminated"}


class EventSend(Body):
    events: Annotated[list[ClientEvent], Field(min_length=1, max_length=MAX_EVENTS_PER_REQUEST)]


class EventQuery(paging.TimedQuery):
    limit: int = Field(log.PAGE_EVENTS, ge=1, le=log.PAGE_EVENTS)
    order: paging.Order = "asc"
    types: list[str] = Field([], alias="types[]")


class StreamQuery(paging.Query):
    event_deltas: list[Literal["agent.message", "agent.thinking"]] = Field([], alias="event_deltas[]")


@router.post("")
async def send_events(caller: Caller, session_id: str, body: EventSend) -> Response:
    return await sending.respond(caller, session_id, body.events, lambda event: event.hosted_json, may_stream_next=True)


@router.get("")
async def list_events(caller: Caller, session_id: str, query: Annotated[EventQuery, fastapi.Query()]) -> Response:
    return await event_page(caller, await SESSIONS.get(caller, session_id), PRIMARY, query)


async def event_page(caller: Caller, session: Record, thread: str, query: EventQuery) -> Response:
    await unseen_turns.forget_if_over(caller, session)
    backwards = query.order == "desc"
    start, stop = 0, session["length"]
    if query.page:
        made_for, last_seen = paging.read_cursor(query.page, tuple[paging.Order, paging.CursorNumber])
        paging.check_order(made_for, query.order)
        start, stop = (0, last_seen) if backwards else (last_seen + 1, stop)
    selection = log.Selection(
        session["key"],
        start,
        stop,
        query.types,
        public_only=True,
        backwards=backwards,
        times=query.times(),
        thread=thread,
    )
    events, more = await log.read(caller.sessions.database, selection, query.limit)
    next_page = paging.cursor(query.order, events[-1].position) if more else None
    return json_response({"data": [Raw(event.hosted_json) for event in events], "next_page": next_page})


@router.get("/stream")
async def stream_events(
    caller: Caller,
    session_id: str,
    query: Annotated[StreamQuery, fastapi.Query()],
    last_event_id: Annotated[str | None, Header(description="Resume after this event.")] = None,
) -> Response:
    return await event_stream(caller, await SESSIONS.get(caller, session_id), PRIMARY, query, last_event_id)


async def event_stream(
    caller: Caller, session: Record, thread: str, query: StreamQuery, last_event_id: str | None
) -> Response:
    position = session["length"] if thread else await unseen_turns.start_of_stream(caller, session)
    if last_event_id:
        last_seen = await caller.sessions.database.fetchval(SQL["event_position"], session["key"], last_event_id)
        if last_seen is None:
            raise InvalidRequest(f"Last-Event-ID: this session's log has no event {last_event_id}.")
        position = last_seen + 1
    return _EventStream(caller, session, thread, position, query.event_deltas)


class _EventStream(Response):
    """Starlette's own streaming response costs a task group and a generator for every frame."""

    def __init__(self, caller: Caller, session: Record, thread: str, position: int, deltas: Sequence[str]) -> None:
        super().__init__()
        self._caller = caller
        self._following = caller.sessions.feed.follow(session["id"], position, wants_previews=bool(deltas))
        self._deltas = deltas
        self._thread = thread
        self._key = session["key"]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(body: bytes, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": body, "more_body": more})

        async def stop_on_disconnect(follower: Follower) -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            follower.shut_down()

        headers = [
            (b"content-type", b"text/event-stream; charset=utf-8"),
            (b"cache-control", b"no-cache"),
            (b"x-accel-buffering", b"no"),
        ]
        clock = asyncio.get_running_loop().time
        sign_in = browsers.sign_in_of(self._caller.request)
        with (
            self._following as follower,
            self._caller.sessions.keys.watching(self._caller.key["sha256"], follower.shut_down, sign_in),
        ):
            follower.is_client = unseen_turns.is_client(self._caller)
            if self._deltas:
                await self._caller.sessions.replicas.until_watching()
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await write(b": connected\n\n")
            async with in_background(stop_on_disconnect(follower)):
                keep_alive_at = clock() + KEEP_ALIVE_SECONDS
                while not follower.end:
                    items = await follower.next(keep_alive_at - clock())
                    if follower.saw_foreign_turn:  # Its replica did not know that we were watching.
                        follower.saw_foreign_turn = False
                        with suppress(Unavailable):
                            await unseen_turns.forget(self._caller, self._key, follower.position)
                    frames = b"".join(map(self._frames, items))
                    if frames and await self._is_superseded():
                        break
                    if frames or clock() >= keep_alive_at - 0.01:
                        await write(frames or b": keep-alive\n\n")
                        keep_alive_at = clock() + KEEP_ALIVE_SECONDS
                        await follower.gather(_GATHER_SECONDS)
            farewell = b""
            if last_type := _LAST_EVENT.get(follower.end or ""):
                farewell = _frame(log.Event(new_id("sevt"), last_type, b"{}", None, datetime.now(UTC)).hosted_json)
            await write(farewell, more=False)

    async def _is_superseded(self) -> bool:
        """A worker runs each call that it hears of, so it must hear of none that is logged after its item stopped."""
        key = self._caller.key
        try:
            return bool(key["work_id"]) and not await self._caller.sessions.keys.that_may_stream({key["sha256"]})
        except Unavailable:
            return True

    def _frames(self, item: log.Event | Preview) -> bytes:
        if isinstance(item, log.Event):
            return (
                b"id: %b\n%b" % (item.id.encode(), _frame(item.hosted_json)) if item.is_shown_on(self._thread) else b""
            )
        return b"".join(
            _frame(dumps(preview))
            for preview in item.events
            if item.thread == self._thread
            and (preview["event"]["type"] if "event" in preview else "agent.message") in self._deltas
        )


def _frame(data: bytes) -> bytes:
    # The SDK drops a frame without a name, and older SDKs know only this one.
    return b"event: message\ndata: %b\n\n" % data
