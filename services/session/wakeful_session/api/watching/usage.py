"""A workspace's model requests and their cost over time. Each append adds its own to `recent_usage`."""

from datetime import timedelta
from typing import Annotated

import fastapi
from fastapi import APIRouter, Response
from pydantic import Field

from wakeful.database import Database
from wakeful_session.api import paging
from wakeful_session.api.caller import Caller, Route, json_response
from wakeful_session.log import timestamp
from wakeful_session.queries import SQL

router = APIRouter(prefix="/v1/fleet/activity", tags=["wakeful"], route_class=Route)

_MAX_HOURS = 31 * 24
_MAX_BUCKETS = 100
_BUCKET_SECONDS = (300, 900, 3600, 3 * 3600, 12 * 3600)


class ActivityQuery(paging.Query):
    hours: int = Field(24, ge=1, le=_MAX_HOURS)


@router.get("")
async def read_activity(caller: Caller, query: Annotated[ActivityQuery, fastapi.Query()]) -> Response:
    """Oldest first. The last bucket is the one that is filling now."""
    seconds = query.hours * 3600
    width = next(each for each in _BUCKET_SECONDS if seconds <= each * _MAX_BUCKETS)
    rows = await caller.sessions.database.fetch(
        SQL["usage_buckets"], caller.workspace, timedelta(seconds=width), -(-seconds // width)
    )
    return json_response({"bucket_seconds": width, "data": [{**row, "start": timestamp(row["start"])} for row in rows]})


async def forget_old(database: Database) -> None:
    await database.fetch(SQL["forget_old_usage"], timedelta(hours=_MAX_HOURS + 24))
