"""All sessions at a glance, those that need a person first."""

from datetime import datetime
from typing import Annotated, Literal, get_args

import fastapi
from asyncpg import Record
from fastapi import APIRouter, Response
from pydantic import Field

from wakeful.database import Database
from wakeful.jsontext import Json, loads
from wakeful_session import log, standings
from wakeful_session.api import paging
from wakeful_session.api.caller import Caller, Route, json_response
from wakeful_session.api.watching import doing, wording
from wakeful_session.log import timestamp
from wakeful_session.queries import SQL

router = APIRouter(prefix="/v1/fleet", tags=["wakeful"], route_class=Route)

State = Literal["needs_you", "running", "waiting", "idle", "terminated"]

_FEW = 1000
_MOST_ROWS_OF_COUNTS = 100  # for each workspace

# Each of these three is the condition of an index, word for word.
_IS_BUSY = (
    "(status <> 'idle' OR coalesce(stop_reason, '') IN ('requires_action', 'budget_reached', 'retries_exhausted'))"
)
_BUSY = f"archived_at IS NULL AND {_IS_BUSY}"
_IDLE = f"archived_at IS NULL AND NOT {_IS_BUSY}"
_ARCHIVED = "archived_at IS NOT NULL"

_BUSY_STATE = """CASE
    WHEN stop_reason IN ('budget_reached', 'retries_exhausted') THEN 'needs_you'
    WHEN open_calls <> '{}' AND array_to_string(open_calls, ' ') ~ '(confirmation|result):' THEN 'needs_you'
    WHEN status = 'running' THEN 'running' ELSE 'waiting'
END"""


class FleetQuery(paging.PageQuery):
    limit: int = Field(50, ge=1, le=200)
    q: str = Field("", max_length=200, description="Text to find in the id, the title or the agent's name.")
    state: State | None = None
    agent_id: str | None = None


@router.get("")
async def list_fleet(caller: Caller, query: Annotated[FleetQuery, fastapi.Query()]) -> Response:
    """By state, and then the latest change of status first. `counts` follows `q` and `agent_id`."""
    database = caller.sessions.database
    where, arguments = filters(caller.workspace, query)
    if query.q:  # A search reads every row. If it finds few, the queries that follow need not.
        matching = await database.fetch(f"SELECT key FROM sessions WHERE {where} LIMIT {_FEW + 1:d}", *arguments)
        if len(matching) <= _FEW:
            where, arguments = "key = ANY ($1::bigint[])", [[row[0] for row in matching]]
    counts = dict.fromkeys(get_args(State), 0)
    counted = await database.fetch(counting(where, is_whole_workspace=not (query.q or query.agent_id)), *arguments)
    counts |= {row[0]: row[1] for row in counted}
    states = [query.state] if query.state else list(counts)[:-1]
    edge: list[object] = []
    if query.page:
        first, moment, edge_id = paging.read_cursor(query.page, tuple[State, datetime, paging.CursorId])
        edge = [paging.cursor_moment(moment), edge_id]
        states = [state for state in states if list(counts).index(state) >= list(counts).index(first)]

    found: dict[int, Record] = {}  # A session can change its state between two queries.
    for state in states:
        if counts[state] and len(found) <= query.limit:
            after = edge if edge and state == first else []
            sql = listing(state, where, len(arguments) if after else None, query.limit + 1)
            for row in await database.fetch(sql, *arguments, *after):
                found.setdefault(row["key"], row)
    page = list(found.values())[: query.limit]
    details = SQL["fleet_rows"].format(progress_and_waits=standings.PROGRESS_AND_WAITS)
    rows = {
        row["key"]: row for row in await database.fetch(details, [each["key"] for each in page], doing.RECENT_TYPES)
    }
    return json_response(
        {
            "data": [_render(rows[each["key"]], each["state"]) for each in page if each["key"] in rows],
            "next_page": paging.cursor(*page[-1][1:]) if len(found) > len(page) else None,
            "counts": counts,
        }
    )


def filters(workspace: int, query: FleetQuery) -> tuple[str, list[object]]:
    conditions = ["workspace = $1"]
    arguments: list[object] = [workspace]
    if query.agent_id:
        arguments.append(query.agent_id)
        conditions.append(f"agent_id = ${len(arguments)}")
    if text := query.q.strip():
        # Parsing each document would take many times as long. These fields come first in theirs.
        arguments += [text, rf'^\{{"(?:title|name)":"(?:[^"\\]|\\.)*{log.pattern_of(text)}']
        id, pattern = f"${len(arguments) - 1}", f"${len(arguments)}"
        conditions.append(f"""(
            strpos(id, {id}) > 0 OR convert_from(document, 'UTF8') ~ {pattern} OR (agent_id, agent_version) IN (
                SELECT agent_id, version FROM agent_versions
                WHERE workspace = $1 AND convert_from(document, 'UTF8') ~ {pattern}
            )
        )""")
    return " AND ".join(conditions), arguments


def counting(where: str, is_whole_workspace: bool) -> str:
    busy = f"SELECT {_BUSY_STATE}, count(*) FROM sessions WHERE {where} AND {_BUSY} GROUP BY 1"
    if is_whole_workspace:  # Its idle and archived sessions are too many to count each time.
        return f"""
            WITH busy AS ({busy}), kept AS (
                SELECT coalesce(sum(sessions), 0) AS sessions, coalesce(sum(archived), 0) AS archived
                FROM session_counts WHERE {where}
            )
            SELECT * FROM busy
            UNION ALL SELECT 'idle', (sessions - archived - coalesce((SELECT sum(count) FROM busy), 0))::bigint
                FROM kept
            UNION ALL SELECT 'terminated', archived::bigint FROM kept
        """
    return f"""
        {busy}
        UNION ALL SELECT 'idle', count(*) FROM sessions WHERE {where} AND {_IDLE}
        UNION ALL SELECT 'terminated', count(*) FROM sessions WHERE {where} AND {_ARCHIVED}
    """


async def merge_counts(database: Database) -> None:
    await database.fetch(SQL["merge_session_counts"], _MOST_ROWS_OF_COUNTS)


def listing(state: State, where: str, edge_after: int | None, limit: int) -> str:
    """`edge_after` is the number of arguments that come before a cursor's two."""
    condition = {"idle": _IDLE, "terminated": _ARCHIVED}.get(state, f"{_BUSY} AND {_BUSY_STATE} = '{state}'")
    moment = "archived_at" if state == "terminated" else "status_at"
    edge = f"AND ({moment}, id) < (${edge_after + 1}, ${edge_after + 2})" if edge_after else ""
    return f"""
        SELECT key, '{state}' AS state, {moment}, id FROM sessions WHERE {where} AND {condition} {edge}
        ORDER BY {moment} DESC, id DESC LIMIT {limit:d}
    """


def _render(session: Record, state: State) -> Json:
    return {
        "id": session["id"],
        "title": loads(session["document"])["title"],
        "agent": {"id": session["agent_id"], "name": wording.text_at(session["agent_head"], "name")},
        "status": "terminated" if session["archived_at"] else session["status"],
        "state": state,
        "activity": doing.activity(session),
        "heartbeat_age_seconds": session["heartbeat_age"],
        "cost_usd": session["cost"] / 1e6,
        "budget_usd": session["budget"] and session["budget"] / 1e6,
        "progress": session["progress"] and loads(session["progress"]),
        "created_at": timestamp(session["created_at"]),
        "updated_at": timestamp(max(session["updated_at"], session["archived_at"] or session["updated_at"])),
    }
