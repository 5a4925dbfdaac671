"""Environments: the templates that sandboxes are made from."""

from typing import Annotated

import fastapi
from asyncpg import Record
from fastapi import APIRouter, Response

from wakeful.contracts.hands import Recipe
from wakeful.errors import InvalidRequest
from wakeful.ids import new_id
from wakeful.jsontext import Json, loads
from wakeful_session.api import paging
from wakeful_session.api.caller import Caller, HostedRoute, Transaction, json_response
from wakeful_session.api.environment_models import BLANK, EnvironmentCreate, EnvironmentUpdate, recipe_of
from wakeful_session.api.resources import ENVIRONMENTS, times

router = APIRouter(prefix="/v1/environments", tags=["environments"], route_class=HostedRoute)


def render(environment: Record) -> Json:
    identity = {"id": environment["id"], "type": "environment"}
    return {**identity, **loads(environment["document"]), **times(environment)}


@router.post("")
async def create_environment(caller: Caller, body: EnvironmentCreate) -> Response:
    return await caller.commit_with_peer(lambda transaction: create(transaction, body))


async def create(transaction: Transaction, body: EnvironmentCreate) -> Json:
    return await _save(transaction, await ENVIRONMENTS.insert(transaction, new_id("env"), BLANK), body)


@router.get("")
async def list_environments(caller: Caller, query: Annotated[paging.ResourceQuery, fastapi.Query()]) -> Response:
    return json_response(await paging.resource_page(caller, ENVIRONMENTS.source, query, render))


@router.get("/{environment_id}")
async def retrieve_environment(caller: Caller, environment_id: str) -> Response:
    return json_response(render(await ENVIRONMENTS.get(caller, environment_id)))


@router.post("/{environment_id}")
async def update_environment(caller: Caller, environment_id: str, body: EnvironmentUpdate) -> Response:
    async def update(transaction: Transaction) -> Json:
        return await _save(transaction, await ENVIRONMENTS.lock_unarchived(transaction, environment_id), body)

    return await caller.commit_with_peer(update)


@router.post("/{environment_id}/archive")
async def archive_environment(caller: Caller, environment_id: str) -> Response:
    async def archive(transaction: Transaction) -> Json:
        return render(await ENVIRONMENTS.archive(transaction, environment_id))

    return await caller.commit(archive)


@router.delete("/{environment_id}")
async def delete_environment(caller: Caller, environment_id: str) -> Response:
    async def delete(transaction: Transaction) -> Json:
        await ENVIRONMENTS.lock(transaction, environment_id)
        connection = transaction.connection
        if user := await connection.fetchval(
            """
            SELECT sessions.id FROM hands JOIN sessions ON key = holder WHERE hands.environment_id = $1
            UNION ALL SELECT id FROM sessions WHERE environment_id = $1 LIMIT 1
            """,
            environment_id,
        ):
            raise InvalidRequest(
                f"The environment {environment_id} is used by sessions, such as {user}. "
                "Delete those first, or archive the environment."
            )
        await connection.execute("DELETE FROM environments WHERE id = $1", environment_id)
        return {"id": environment_id, "environment_id": environment_id, "type": "environment_deleted"}

    return await caller.commit(delete)


async def _save(transaction: Transaction, environment: Record, body: EnvironmentUpdate) -> Json:
    """The sandbox service is asked whether it can follow the recipe, unless any backend could."""
    document = body.applied_to(loads(environment["document"]))
    recipe = recipe_of(document, transaction.workspace)
    if body.wakeful or body.config:
        document.get("wakeful", {}).pop("tools", None)
        if recipe != Recipe(env=recipe.env) and (tools := await transaction.peers.sandbox.check(recipe)):
            document.setdefault("wakeful", {})["tools"] = tools
    update = "UPDATE environments SET recipe_key = $2 WHERE id = $1"
    await transaction.connection.execute(update, environment["id"], recipe.key)
    return render(await ENVIRONMENTS.save(transaction, environment, document))
