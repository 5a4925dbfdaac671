"""Beyond the hosted API: whom a key stands for."""

from typing import Annotated

import fastapi
from fastapi import APIRouter, Response

from wakeful_session.api import paging
from wakeful_session.api.caller import Caller, Route, json_response

router = APIRouter(prefix="/v1/me", tags=["wakeful"], route_class=Route)


@router.get("")
async def identify(caller: Caller, _: Annotated[paging.Query, fastapi.Query()]) -> Response:
    key = caller.key
    (names,) = await caller.sessions.database.fetch(
        "SELECT (SELECT name FROM workspaces WHERE key = $1), (SELECT name FROM api_keys WHERE id = $2)",
        caller.workspace,
        key["api_key_id"],
    )
    workspace = {"id": key["id"], "name": names[0]}
    return json_response(
        {"role": key["role"], "workspace": workspace, "key": {"id": key["api_key_id"], "name": names[1]}}
    )
