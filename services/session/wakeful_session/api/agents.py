"""Agents and their versions."""

from typing import Annotated

import fastapi
from asyncpg import Record
from fastapi import APIRouter, Response

from wakeful.errors import Conflict, NotFound
from wakeful.ids import new_id
from wakeful.jsontext import Json, dumps, loads
from wakeful_session.api import paging, rosters
from wakeful_session.api.agent_models import AgentCreate, AgentUpdate
from wakeful_session.api.caller import Caller, HostedRoute, Transaction, json_response
from wakeful_session.api.fields import MAX_INTEGER, Version
from wakeful_session.api.resources import AGENTS, times

router = APIRouter(prefix="/v1/agents", tags=["agents"], route_class=HostedRoute)

_VERSIONS_FROM = """
    SELECT id, created_at, archived_at, agent_versions.version, saved_at AS updated_at, document
    FROM agents JOIN agent_versions ON agent_id = id
    WHERE id = $1 AND agent_versions.version <= $2 ORDER BY agent_versions.version DESC LIMIT $3
"""


class VersionQuery(paging.Query):
    version: Version | None = None


def render(agent: Record) -> Json:
    identity = {"id": agent["id"], "type": "agent", "version": agent["version"]}
    return {**identity, **rosters.shown(agent["id"], agent["version"], loads(agent["document"])), **times(agent)}


def check_version(agent: Record, version: int | None) -> int:
    if version and version > agent["version"]:
        raise NotFound(f"version: the agent {agent['id']} has no version {version}.")
    return version or int(agent["version"])


@router.post("")
async def create_agent(caller: Caller, body: AgentCreate) -> Response:
    return await caller.commit(lambda transaction: create(transaction, body))


async def create(transaction: Transaction, body: AgentCreate, agent_id: str | None = None) -> Json:
    agent_id = agent_id or new_id("agent")
    await transaction.connection.execute(
        "INSERT INTO agents (id, workspace, version) VALUES ($1, $2, 0)", agent_id, transaction.workspace
    )
    return await _save_version(transaction, agent_id, await rosters.pinned(transaction, agent_id, body.document()))


@router.get("")
async def list_agents(caller: Caller, query: Annotated[paging.ResourceQuery, fastapi.Query()]) -> Response:
    return json_response(await paging.resource_page(caller, AGENTS.source, query, render))


@router.get("/{agent_id}")
async def retrieve_agent(caller: Caller, agent_id: str, query: Annotated[VersionQuery, fastapi.Query()]) -> Response:
    version = check_version(await AGENTS.get(caller, agent_id), query.version)
    (agent,) = await caller.sessions.database.fetch(_VERSIONS_FROM, agent_id, version, 1)
    return json_response(render(agent))


@router.post("/{agent_id}")
async def update_agent(caller: Caller, agent_id: str, body: AgentUpdate) -> Response:
    async def update(transaction: Transaction) -> Json:
        agent = await AGENTS.lock_unarchived(transaction, agent_id)
        if body.version not in (None, agent["version"]):
            raise Conflict(f"version: the agent is at version {agent['version']}, not {body.version}.")
        current = loads(agent["document"])
        document = body.applied_to(current)
        if {"multiagent", "name"} & body.model_fields_set:
            document = await rosters.pinned(transaction, agent_id, document)
        return render(agent) if document == current else await _save_version(transaction, agent_id, document)

    return await caller.commit(update)


@router.post("/{agent_id}/archive")
async def archive_agent(caller: Caller, agent_id: str) -> Response:
    async def archive(transaction: Transaction) -> Json:
        return render(await AGENTS.archive(transaction, agent_id))

    return await caller.commit(archive)


@router.get("/{agent_id}/versions")
async def list_agent_versions(
    caller: Caller, agent_id: str, query: Annotated[paging.PageQuery, fastapi.Query()]
) -> Response:
    await AGENTS.get(caller, agent_id)
    (newest,) = paging.read_cursor(query.page, tuple[paging.CursorNumber]) if query.page else (MAX_INTEGER,)
    versions = await caller.sessions.database.fetch(_VERSIONS_FROM, agent_id, newest, query.limit)
    older = versions[-1]["version"] - 1 if versions else 0
    return json_response(
        {"data": [render(each) for each in versions], "next_page": paging.cursor(older) if older else None}
    )


async def _save_version(transaction: Transaction, agent_id: str, document: Json) -> Json:
    await transaction.connection.execute(
        """
        WITH agent AS (UPDATE agents SET version = version + 1 WHERE id = $1 RETURNING *)
        INSERT INTO agent_versions (agent_id, version, workspace, document)
        SELECT id, version, workspace, $2 FROM agent
        """,
        agent_id,
        dumps(document),
    )
    return render(await AGENTS.reread(transaction, agent_id))
