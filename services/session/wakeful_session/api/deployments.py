"""Deployments: all that a session is made from, kept to be run on request or on a schedule."""

from itertools import islice
from typing import Annotated, Literal

import fastapi
from asyncpg import Record
from fastapi import APIRouter, Response

from wakeful.errors import InvalidRequest
from wakeful.ids import new_id
from wakeful.jsontext import Json, dumps, loads
from wakeful_session import schedules
from wakeful_session.api import agents, deployment_runs, launching, paging
from wakeful_session.api.caller import Caller, HostedRoute, Transaction, json_response
from wakeful_session.api.deployment_models import BLANK, SESSION_FIELDS, DeploymentCreate, DeploymentUpdate
from wakeful_session.api.resources import AGENTS, Resource, times
from wakeful_session.log import timestamp
from wakeful_session.queries import SQL

router = APIRouter(prefix="/v1/deployments", tags=["deployments"], route_class=HostedRoute)

DEPLOYMENTS = Resource("deployment", "SELECT *, statement_timestamp() AS read_at FROM deployments")

_UPCOMING = 5


class DeploymentQuery(paging.ResourceQuery):
    agent_id: str | None = None
    status: Literal["active", "paused"] | None = None


def render(deployment: Record) -> Json:
    document, is_archived = loads(deployment["document"]), bool(deployment["archived_at"])
    if schedule := document["schedule"]:
        upcoming = islice(schedules.occurrences(schedule, deployment["read_at"]), 0 if is_archived else _UPCOMING)
        schedule["upcoming_runs_at"] = [timestamp(each) for each in upcoming]
        schedule["last_run_at"] = deployment["last_run_at"] and timestamp(deployment["last_run_at"])
    if not document["budget"]:
        del document["budget"]
    paused_reason = None if is_archived else deployment["paused_reason"]
    return {
        "id": deployment["id"],
        "type": "deployment",
        "status": "paused" if paused_reason else "active",
        "paused_reason": paused_reason and loads(paused_reason),
        **document,
        "async_tools": {"type": "disabled"},
        **times(deployment),
    }


@router.post("")
async def create_deployment(caller: Caller, body: DeploymentCreate) -> Response:
    async def create(transaction: Transaction) -> Json:
        document = body.applied_to(BLANK) | await _pinned_agent(transaction, body)
        await launching.rehearse(transaction, document)
        deployment_id = new_id("depl")
        await DEPLOYMENTS.insert(transaction, deployment_id, document, agent_id=body.agent.id)
        await _replace_tokens(transaction, deployment_id, body.tokens())
        return render(await _schedule_from_now(transaction, deployment_id))

    return await (caller.commit_with_peer if body.tokens() else caller.commit)(create)


@router.get("")
async def list_deployments(caller: Caller, query: Annotated[DeploymentQuery, fastapi.Query()]) -> Response:
    if query.status and query.include_archived:
        raise InvalidRequest("status: cannot be combined with include_archived.")
    filters = {
        "agent_id = {}": query.agent_id,
        "(paused_reason IS NULL) = {}": query.status and query.status == "active",
    }
    return json_response(await paging.resource_page(caller, DEPLOYMENTS.source, query, render, filters=filters.items()))


@router.get("/{deployment_id}")
async def retrieve_deployment(caller: Caller, deployment_id: str) -> Response:
    return json_response(render(await DEPLOYMENTS.get(caller, deployment_id)))


@router.post("/{deployment_id}")
async def update_deployment(caller: Caller, deployment_id: str, body: DeploymentUpdate) -> Response:
    async def update(transaction: Transaction) -> Json:
        agent = await _pinned_agent(transaction, body)
        current = loads((await _lock(transaction, deployment_id))["document"])
        document = body.applied_to(current) | agent
        if any(document[field] != current[field] for field in SESSION_FIELDS):
            await launching.rehearse(transaction, document)
        has_new_tokens = "resources" in body.model_fields_set and await _replace_tokens(
            transaction, deployment_id, body.tokens()
        )
        if document != current or has_new_tokens:
            save = "UPDATE deployments SET document = $2, agent_id = $3, updated_at = now() WHERE id = $1"
            await transaction.connection.execute(save, deployment_id, dumps(document), document["agent"]["id"])
        if document["schedule"] != current["schedule"]:
            await _schedule_from_now(transaction, deployment_id)
        return render(await DEPLOYMENTS.reread(transaction, deployment_id))

    return await (caller.commit_with_peer if body.tokens() else caller.commit)(update)


@router.post("/{deployment_id}/archive")
async def archive_deployment(caller: Caller, deployment_id: str) -> Response:
    async def archive(transaction: Transaction) -> Json:
        deployment = await DEPLOYMENTS.archive(transaction, deployment_id)
        await _replace_tokens(transaction, deployment_id, {})
        return render(deployment)

    return await caller.commit(archive)


@router.post("/{deployment_id}/pause")
async def pause_deployment(caller: Caller, deployment_id: str) -> Response:
    return await caller.commit(lambda transaction: _set_paused(transaction, deployment_id, dumps({"type": "manual"})))


@router.post("/{deployment_id}/unpause")
async def unpause_deployment(caller: Caller, deployment_id: str) -> Response:
    """Occurrences that came while it was paused are not made up for."""
    return await caller.commit(lambda transaction: _set_paused(transaction, deployment_id, None))


@router.post("/{deployment_id}/run")
async def run_deployment(caller: Caller, deployment_id: str) -> Response:
    async def run(transaction: Transaction) -> Json:
        return deployment_runs.render(await launching.run(transaction, await _lock(transaction, deployment_id)))

    return await caller.commit_with_peer(run)


async def _lock(transaction: Transaction, deployment_id: str) -> Record:
    await transaction.connection.execute(SQL["lock_deployed_agent"], transaction.workspace, deployment_id)
    return await DEPLOYMENTS.lock_unarchived(transaction, deployment_id)


async def _pinned_agent(transaction: Transaction, body: DeploymentUpdate) -> Json:
    if body.agent is None:
        return {}
    agent = await AGENTS.lock_unarchived(transaction, body.agent.id, "SHARE")
    return {"agent": {"type": "agent", "id": agent["id"], "version": agents.check_version(agent, body.agent.version)}}


async def _set_paused(transaction: Transaction, deployment_id: str, reason: bytes | None) -> Json:
    deployment = await _lock(transaction, deployment_id)
    if bool(deployment["paused_reason"]) == bool(reason):
        return render(deployment)
    update = "UPDATE deployments SET paused_reason = $2, updated_at = now() WHERE id = $1"
    await transaction.connection.execute(update, deployment_id, reason)
    return render(await _schedule_from_now(transaction, deployment_id))


async def _schedule_from_now(transaction: Transaction, deployment_id: str) -> Record:
    deployment = await DEPLOYMENTS.reread(transaction, deployment_id)
    # A clock that has been set back must not bring an occurrence round again.
    now = max(deployment["read_at"], deployment["last_run_at"] or deployment["read_at"])
    next_run_at = schedules.next_occurrence(loads(deployment["document"])["schedule"], now)
    update = "UPDATE deployments SET next_run_at = $2 WHERE id = $1"
    await transaction.connection.execute(update, deployment_id, next_run_at)
    return deployment


async def _replace_tokens(transaction: Transaction, deployment_id: str, tokens: dict[str, str]) -> bool:
    """Whether any went or came."""
    connection = transaction.connection
    old = await connection.fetch("DELETE FROM deployment_tokens WHERE deployment_id = $1 RETURNING id", deployment_id)
    transaction.discarded_secrets += [row["id"] for row in old]
    for mount_path, token in tokens.items():
        token_id = new_id("depltok")
        await connection.execute(
            "INSERT INTO deployment_tokens VALUES ($1, $2, $3)", token_id, deployment_id, mount_path
        )
        await transaction.peers.vault.save_secret(token_id, {"token": token})
    return bool(old or tokens)
