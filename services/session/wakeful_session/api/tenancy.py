"""Beyond the hosted API: workspaces, their limits, and their keys. `roles.py` says who may call these."""

from typing import Annotated, Literal, Self

import fastapi
from asyncpg import Record
from fastapi import APIRouter, Response
from pydantic import StringConstraints, model_validator

from wakeful.database import Connection, Database
from wakeful.errors import Conflict, InvalidRequest, NotFound
from wakeful.events import money
from wakeful.ids import new_id
from wakeful.jsontext import Json, loads
from wakeful.settings import new_secret
from wakeful_session import keys
from wakeful_session.api import paging
from wakeful_session.api.budgets import Money
from wakeful_session.api.caller import Caller, Route, Transaction, json_response
from wakeful_session.api.fields import Body, Id, Version
from wakeful_session.api.resources import ENVIRONMENTS, Resource
from wakeful_session.api.roles import KEY_ROUTES, WORKSPACE_ROUTES
from wakeful_session.log import timestamp
from wakeful_session.queries import SQL

router = APIRouter(tags=["wakeful"], route_class=Route)

_KEYS = Resource("api_key", "SELECT * FROM api_keys WHERE work_id IS NULL")
_Label = Annotated[str, StringConstraints(strip_whitespace=True, max_length=100, pattern=r"^[^\x00-\x1f\x7f]+$")]


class Limits(Body):
    requests_per_minute: Version | None = None
    max_running_sessions: Version | None = None
    monthly_cap: Money | None = None


class WorkspaceCreate(Limits):
    name: _Label


class KeyCreate(Body):
    name: _Label
    role: Literal["admin", "member", "read_only", "environment"] = "member"
    environment_id: Id | None = None

    @model_validator(mode="after")
    def _environment_keys_name_theirs(self) -> Self:
        if (self.role == "environment") != bool(self.environment_id):
            raise ValueError("environment_id: goes with the role `environment`, and with no other")
        return self


async def _render_workspace(database: Database | Connection, workspace: Record) -> Json:
    shown = {name: workspace[name] for name in ("id", "name", "requests_per_minute", "max_running_sessions")}
    shown |= {
        "monthly_cap": workspace["monthly_cap"] and money(workspace["monthly_cap"]),
        "monthly_cap_standing": workspace["cap_standing"],
        "spent_this_month": money(await database.fetchval(SQL["month_spent"], workspace["key"])),
    }
    return {**shown, "type": "workspace", "created_at": timestamp(workspace["created_at"])}


def _render_key(key: Record) -> Json:
    shown = {name: key[name] for name in ("id", "name", "role", "environment_id")}
    revoked_at = key["archived_at"] and timestamp(key["archived_at"])
    return {**shown, "type": "api_key", "created_at": timestamp(key["created_at"]), "revoked_at": revoked_at}


@router.post(WORKSPACE_ROUTES)
async def create_workspace(caller: Caller, body: WorkspaceCreate) -> Response:
    async def create(transaction: Transaction) -> Json:
        insert = "INSERT INTO workspaces (id, name) VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING id"
        if workspace_id := await transaction.connection.fetchval(insert, new_id("wrkspc"), body.name):
            return await _set_limits(transaction, workspace_id, body)
        raise Conflict("name: there is a workspace of this name already.")

    return await caller.commit(create)


@router.get(WORKSPACE_ROUTES)
async def list_workspaces(caller: Caller) -> Response:
    workspaces = await caller.sessions.database.fetch("SELECT * FROM workspaces ORDER BY key")
    return json_response(
        {"data": [await _render_workspace(caller.sessions.database, each) for each in workspaces], "next_page": None}
    )


@router.post(WORKSPACE_ROUTES + "/{workspace_id}")
async def update_workspace(caller: Caller, workspace_id: str, body: Limits) -> Response:
    return await caller.commit(lambda transaction: _set_limits(transaction, workspace_id, body))


async def _set_limits(transaction: Transaction, workspace_id: str, limits: Limits) -> Json:
    workspace = await transaction.connection.fetchrow(
        """
        UPDATE workspaces SET requests_per_minute = coalesce($2, requests_per_minute),
            max_running_sessions = coalesce($3, max_running_sessions),
            monthly_cap = CASE WHEN $4 THEN $5 ELSE monthly_cap END
        WHERE id = $1 RETURNING *
        """,
        workspace_id,
        limits.requests_per_minute,
        limits.max_running_sessions,
        "monthly_cap" in limits.model_fields_set,
        limits.monthly_cap and limits.monthly_cap.microdollars,
    )
    if workspace is None:
        raise NotFound(f"The workspace {workspace_id} does not exist.")
    return await _render_workspace(transaction.connection, workspace)


@router.post(KEY_ROUTES)
async def create_key(caller: Caller, body: KeyCreate) -> Response:
    """Only the first response has the `key`. It is stored nowhere, so a repeated request gets null."""
    key = None

    async def create(transaction: Transaction) -> Json:
        nonlocal key
        if body.environment_id:
            await ENVIRONMENTS.lock_unarchived(transaction, body.environment_id, "SHARE")
        key = new_secret()
        (created,) = await transaction.connection.fetch(
            "INSERT INTO api_keys VALUES ($1, $2, $3, $4, $5, $6) RETURNING *",
            new_id("apikey"),
            transaction.workspace,
            body.name,
            body.role,
            body.environment_id,
            keys.sha256(key),
        )
        return _render_key(created)

    stored = loads(bytes((await caller.commit(create)).body))
    return json_response({**stored, "key": key})


@router.get(KEY_ROUTES)
async def list_keys(caller: Caller, query: Annotated[paging.ResourceQuery, fastapi.Query()]) -> Response:
    return json_response(await paging.resource_page(caller, _KEYS.source, query, _render_key))


@router.post(KEY_ROUTES + "/{key_id}/revoke")
async def revoke_key(caller: Caller, key_id: str) -> Response:
    async def revoke(transaction: Transaction) -> Json:
        key = await _KEYS.lock(transaction, key_id)
        await transaction.connection.execute("DELETE FROM api_keys WHERE issued_by = $1", key["sha256"])
        if key["role"] == keys.OPERATOR:
            raise InvalidRequest("The operator's key is revoked by giving the server another WAKEFUL_API_KEY.")
        return _render_key(await _KEYS.archive(transaction, key_id))

    return await caller.commit(revoke)
