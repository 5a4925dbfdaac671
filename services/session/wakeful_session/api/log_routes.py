"""Beyond the hosted API: the whole log by position, and appending to it."""

import time
from dataclasses import replace
from typing import Annotated, Any, Self

import fastapi
from asyncpg import Record
from fastapi import APIRouter, Response
from msgspec import Raw
from pydantic import ConfigDict, Discriminator, Field, StringConstraints, Tag, model_validator

from wakeful.database import Database
from wakeful.errors import InvalidRequest, PermissionDenied
from wakeful_session import log
from wakeful_session.api import paging, sending, unseen_turns
from wakeful_session.api.caller import Caller, Route, json_response
from wakeful_session.api.event_models import MAX_EVENTS_PER_REQUEST, ClientEvent, Signal
from wakeful_session.api.fields import Body
from wakeful_session.api.resources import SESSIONS
from wakeful_session.queries import SQL

router = APIRouter(prefix="/v1/sessions/{session_id}/log", tags=["wakeful"], route_class=Route)

_HARNESS_FAMILIES = {
    *("agent", "session", "span", "model", "context", "call", "client", "sandbox", "harness", "helper"),
    *("job", "project", "state", "summary", "turn", "wait", "workspace", "resource", "outcome"),
}
_DEFAULT_NEIGHBOURS = 10

_Position = Annotated[int, Field(ge=-(2**53), le=2**53)]
_Count = Annotated[int, Field(ge=0, le=2**53)]


class LogQuery(paging.Query):
    start: _Position | None = Field(None, description="First position. Negative counts from the end.")
    stop: _Position | None = Field(None, description="Position to stop before. Negative counts from the end.")
    around: str | None = Field(None, description="An event id, in place of `start` and `stop`.")
    before: _Count | None = None
    after: _Count | None = None
    types: list[str] = Field([], alias="types[]")
    limit: int = Field(log.PAGE_EVENTS, ge=1, le=log.PAGE_EVENTS)
    wait: float = Field(0, ge=0, le=60, description="Seconds to wait when there is no event to return.")

    @model_validator(mode="after")
    def _one_kind_of_window(self) -> Self:
        if self.around is not None and (self.start, self.stop) != (None, None):
            raise ValueError("around: cannot be combined with `start` or `stop`")
        if self.around is None and (self.before, self.after) != (None, None):
            raise ValueError("around: is needed with `before` and `after`")
        return self


class CustomEvent(Body):
    """The application's own note. The model never sees it."""

    model_config = ConfigDict(extra="allow")

    type: Annotated[str, StringConstraints(pattern=r"^custom\.[A-Za-z0-9_.-]{1,100}$")]


def _family(event: Any) -> str:
    kind = str(event.get("type")) if isinstance(event, dict) else ""
    if kind.partition(".")[0] in _HARNESS_FAMILIES:
        raise PermissionDenied(f"events: only the harness that holds the session's lease may append {kind}.")
    return "custom" if kind.startswith("custom.") else "signal" if kind == "signal" else "client"


class LogAppend(Body):
    events: Annotated[
        list[
            Annotated[
                Annotated[ClientEvent, Tag("client")]
                | Annotated[CustomEvent, Tag("custom")]
                | Annotated[Signal, Tag("signal")],
                Discriminator(_family),
            ]
        ],
        Field(min_length=1, max_length=MAX_EVENTS_PER_REQUEST),
    ]


@router.post("")
async def append_to_log(caller: Caller, session_id: str, body: LogAppend) -> Response:
    return await sending.respond(caller, session_id, body.events, log.Event.log_json)


@router.get("")
async def read_log(caller: Caller, session_id: str, query: Annotated[LogQuery, fastapi.Query()]) -> Response:
    """To go on, ask again with `start=next_start` and the returned `stop`, while `has_more` is true."""
    database = caller.sessions.database
    session = await SESSIONS.get(caller, session_id)
    start, stop = await _window(database, session, query)
    deadline = time.monotonic() + query.wait
    while True:
        written = session["length"] if stop is None else min(stop, session["length"])
        events, more = await log.read(database, log.Selection(session["key"], start, written, query.types), query.limit)
        start = (events[-1].position or 0) + 1 if more else max(start, written)
        can_grow = query.wait > 0 and not session["archived_at"] and (stop is None or start < stop)
        if events or not can_grow or not await _grows(caller, session, deadline):
            break
        session = await SESSIONS.get(caller, session_id)
    return json_response(
        {
            "data": [Raw(event.log_json()) for event in events],
            "next_start": start,
            "stop": stop if query.wait else written,
            "has_more": more or can_grow,
        }
    )


async def _window(database: Database, session: Record, query: LogQuery) -> tuple[int, int | None]:
    matching = log.Selection(session["key"], 0, session["length"], query.types)

    async def back_from(position: int, count: int) -> int:
        earlier = replace(matching, stop=position, backwards=True)
        return (await log.nth_position(database, earlier, count) or 0) if count else position

    if query.around is None:
        start, stop = query.start or 0, query.stop
        if start < 0:
            start = await back_from(matching.stop, -start)
        if stop is not None and stop < 0:
            stop = await back_from(matching.stop, -stop)
        return start, stop

    centre = await database.fetchval(SQL["event_position"], session["key"], query.around)
    if centre is None:
        raise InvalidRequest(f"around: this session's log has no event {query.around}.")
    before, after = (_DEFAULT_NEIGHBOURS if count is None else count for count in (query.before, query.after))
    last = await log.nth_position(database, replace(matching, start=centre + 1), after) if after else centre
    return await back_from(centre, before), matching.stop if last is None else last + 1


async def _grows(caller: Caller, session: Record, deadline: float) -> bool:
    """Waits until the log is longer than in `session`, or the session has ended."""
    with caller.sessions.feed.follow(session["id"], session["length"]) as follower:
        follower.is_client = unseen_turns.is_client(caller)
        while not follower.end and (remaining := deadline - time.monotonic()) > 0:
            if await follower.next(remaining):
                return True
        return follower.end in ("archived", "deleted")
