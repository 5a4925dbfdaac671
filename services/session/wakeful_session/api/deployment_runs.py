"""The record of each time that a deployment fired."""

from typing import Annotated, Literal

import fastapi
from asyncpg import Record
from fastapi import APIRouter, Response
from pydantic import Field

from wakeful.jsontext import Json, loads
from wakeful_session.api import paging
from wakeful_session.api.caller import Caller, HostedRoute, json_response
from wakeful_session.api.resources import Resource
from wakeful_session.log import timestamp

router = APIRouter(prefix="/v1/deployment_runs", tags=["deployments"], route_class=HostedRoute)

RUNS = Resource("deployment_run", "SELECT *, NULL AS archived_at FROM deployment_runs")


class RunQuery(paging.ResourceQuery):
    limit: int = Field(20, ge=1, le=1000)
    deployment_id: str | None = None
    has_error: bool | None = None
    trigger_type: Literal["schedule", "manual"] | None = None


def render(run: Record) -> Json:
    at = run["scheduled_at"]
    return {
        "id": run["id"],
        "type": "deployment_run",
        "deployment_id": run["deployment_id"],
        "trigger_context": {"type": "schedule", "scheduled_at": timestamp(at)} if at else {"type": "manual"},
        "session_id": run["session_id"],
        **loads(run["document"]),
        "created_at": timestamp(run["created_at"]),
    }


@router.get("")
async def list_deployment_runs(caller: Caller, query: Annotated[RunQuery, fastapi.Query()]) -> Response:
    filters = {
        "deployment_id = {}": query.deployment_id,
        "(session_id IS NULL) = {}": query.has_error,
        "(scheduled_at IS NULL) = {}": query.trigger_type and query.trigger_type == "manual",
    }
    return json_response(await paging.resource_page(caller, RUNS.source, query, render, filters=filters.items()))


@router.get("/{deployment_run_id}")
async def retrieve_deployment_run(caller: Caller, deployment_run_id: str) -> Response:
    return json_response(render(await RUNS.get(caller, deployment_run_id)))
