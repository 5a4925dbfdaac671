"""Where one session's time went, and how full its context is."""

import asyncio
from typing import Annotated

import fastapi
from asyncpg import Record
from fastapi import APIRouter, Response
from pydantic import Field

from wakeful import toolset
from wakeful.events import USAGE_COUNTS
from wakeful.jsontext import Json, loads
from wakeful.prices import Prices
from wakeful_session.api import paging
from wakeful_session.api.caller import Caller, Route, json_response
from wakeful_session.api.resources import SESSIONS
from wakeful_session.api.watching import spans
from wakeful_session.queries import SQL

router = APIRouter(prefix="/v1/sessions/{session_id}/timeline", tags=["wakeful"], route_class=Route)

_PAGE_POSITIONS = 10_000
_LEAD_IN_POSITIONS = 1000  # Read before `start`, for the spans that are open there.

_Position = Annotated[int, Field(ge=-(2**53), le=2**53)]


class TimelineQuery(paging.Query):
    start: _Position | None = Field(None, description="First position. Negative counts from the end.")
    stop: _Position | None = Field(None, description="Position to stop before. Negative counts from the end.")


@router.get("")
async def read_timeline(caller: Caller, session_id: str, query: Annotated[TimelineQuery, fastapi.Query()]) -> Response:
    """Spans that are still open end now, or at `stop`."""
    database = caller.sessions.database
    session = await SESSIONS.get(caller, session_id)
    start, stop, _ = slice(query.start, query.stop).indices(session["length"])
    began_at, ended_at = [
        await database.fetchval(SQL["event_time"], session["key"], position)
        or session["archived_at"]
        or session["read_at"]
        for position in (start, max(start, stop))
    ]
    timeline = spans.Timeline(start, began_at)
    for first in range(max(start - _LEAD_IN_POSITIONS, 0), stop, _PAGE_POSITIONS):
        window = session["key"], first, min(first + _PAGE_POSITIONS, stop)
        rows = await database.fetch(
            SQL["timeline_events"], *window, spans.TYPES, spans.WORDED_TYPES, spans.ANSWERING_TYPES
        )
        await asyncio.to_thread(timeline.add, rows)
    context = await _context(caller, session, stop)
    return await asyncio.to_thread(lambda: json_response(timeline.render(ended_at) | {"context": context}))


async def _context(caller: Caller, session: Record, stop: int) -> Json:
    settings, agent = caller.backstage.settings, loads(session["agent"])
    chosen = toolset.options(agent).get("compact_at_tokens", settings.compact_at_tokens)
    compact_at = await asyncio.to_thread(lambda: Prices(settings.model_prices).compact_at(agent["model"]["id"], chosen))
    last = await caller.sessions.database.fetchval(SQL["last_counted_request"], session["key"], stop)
    prompt_tokens = sum(session[name] for name in USAGE_COUNTS) - session["output_tokens"]
    return {
        "tokens": sum(loads(last)["model_usage"][name] for name in USAGE_COUNTS) if last else 0,
        "compact_at": compact_at,
        "cache_hit_ratio": session["cache_read_input_tokens"] / prompt_tokens if prompt_tokens else 0.0,
    }
