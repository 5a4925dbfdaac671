"""Sessions."""

from datetime import timedelta
from typing import Annotated, Any, Literal, Self

import fastapi
from asyncpg import Record
from fastapi import APIRouter, Response
from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from wakeful import events
from wakeful.contracts.hands import MAIN
from wakeful.errors import InvalidRequest
from wakeful.ids import new_id
from wakeful.jsontext import Json, dumps, loads
from wakeful_session import standings
from wakeful_session.api import agents, budgets, hands, paging, repositories, rosters, sending
from wakeful_session.api.agent_options import AgentReference, as_reference
from wakeful_session.api.caller import Caller, HostedRoute, Transaction, json_response
from wakeful_session.api.event_models import InitialEvent, to_entries
from wakeful_session.api.fields import (
    Body,
    Id,
    MetadataPatch,
    Version,
    merge_metadata,
    refuse,
    unsupported,
    unsupported_types,
)
from wakeful_session.api.hands import Hands
from wakeful_session.api.resources import AGENTS, ENVIRONMENTS, SESSIONS, VAULTS, check_at_rest, times
from wakeful_session.leases import primary_thread
from wakeful_session.log import Write
from wakeful_session.projection import awaiting_client

router = APIRouter(prefix="/v1/sessions", tags=["sessions"], route_class=HostedRoute)

_DISABLED = {"type": "disabled"}


class SessionFields(Body):
    title: Annotated[str, StringConstraints(max_length=500)] | None = None
    metadata: MetadataPatch = None
    budget: budgets.Budget | None = None

    def applied_to(self, current: Json) -> Json:
        title = self.title if "title" in self.model_fields_set else current["title"]
        return current | {"title": title or None, "metadata": merge_metadata(current["metadata"], self.metadata)}


AgentField = Annotated[
    AgentReference,
    unsupported_types({"agent_with_overrides": "agent overrides"}),
    BeforeValidator(as_reference),
]


class SessionExtras(Body):
    hands: Hands = Field(default=[])

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len({MAIN, *(hand.name for hand in self.hands)}) <= len(self.hands):
            raise ValueError(f"each hand needs a name of its own, other than `{MAIN}`")
        return self


class SessionCreate(SessionFields):
    agent: AgentField
    environment_id: Id
    initial_events: Annotated[list[InitialEvent], Field(max_length=50)] | None = None
    vault_ids: Annotated[list[Id], Field(max_length=50)] | None = None
    resources: repositories.Repositories | None = None
    async_tools: Annotated[Json | None, unsupported("async tools", _DISABLED)] = None
    wakeful: SessionExtras = SessionExtras()


class SessionUpdate(SessionFields):
    agent: Annotated[Json | None, unsupported("changing a session's tools")] = None
    vault_ids: Annotated[list[str] | None, BeforeValidator(lambda _: refuse("changing a session's vaults"))] = None


class SessionQuery(paging.ResourceQuery):
    order: paging.Order = "desc"
    agent_id: str | None = None
    agent_version: Version | None = None
    statuses: list[Literal["idle", "running", "rescheduling", "terminated"]] = Field([], alias="statuses[]")
    deployment_id: Annotated[str | None, unsupported("deployments")] = None
    memory_store_id: Annotated[str | None, unsupported("memory stores")] = None


def render_agent(session: Record) -> Json:
    agent = {"id": session["agent_id"], "type": "agent", "version": session["agent_version"]}
    return agent | {field: value for field, value in loads(session["agent"]).items() if field != "metadata"}


def render(session: Record) -> Json:
    active = session["active"]
    if session["status"] == "running":
        active += max(session["read_at"] - session["updated_at"], timedelta())
    duration = (session["archived_at"] or session["read_at"]) - session["created_at"]
    return {
        "id": session["id"],
        "type": "session",
        "status": session["shown_status"],
        **loads(session["document"]),
        "agent": render_agent(session),
        "environment_id": session["environment_id"],
        **times(session),
        "stats": {"active_seconds": active.total_seconds(), "duration_seconds": duration.total_seconds()},
        "usage": events.session_usage(dict(session)) | {"active_seconds": active.total_seconds()},
        "async_tools": _DISABLED,
        "budget": events.budget_object(session["budget"]),
        "outcome_evaluations": standings.outcomes(session),
        "resources": [repositories.render(*row) for row in session["resources"]],
        "vault_ids": session["vault_ids"],
        "wakeful": {
            "log_length": session["length"],
            "queued_events": session["queued_events"],
            "awaiting": awaiting_client(session["open_calls"]),
            "hands": [hands.render(*row) for row in session["hands"]],
            "forked_from": session["forked_from"] and loads(session["forked_from"]),
            "cost_usd": session["cost"] / 1e6,
            "monthly_cap": session["cap_standing"],
            "progress": session["progress"] and loads(session["progress"]),
            "waiting": standings.waiting(session),
        },
    }


@router.post("")
async def create_session(caller: Caller, body: SessionCreate) -> Response:
    initial_events = await to_entries(body.initial_events or (), "initial_events")

    return await (caller.commit_with_peer if body.resources else caller.commit)(
        lambda transaction: create(transaction, body, initial_events)
    )


async def create(transaction: Transaction, body: SessionCreate, initial_events: list[events.Entry]) -> Json:
    agent = await AGENTS.lock_unarchived(transaction, body.agent.id, "SHARE")
    environment = await ENVIRONMENTS.lock_unarchived(transaction, body.environment_id, "SHARE")
    for vault_id in body.vault_ids or ():
        await VAULTS.lock_unarchived(transaction, vault_id, "SHARE")
    session_id, version = new_id("sesn"), agents.check_version(agent, body.agent.version)
    document = await rosters.with_whole_members(transaction, agent["id"], version)
    key = await transaction.connection.fetchval(
        """
        INSERT INTO sessions (
            id, workspace, agent_id, agent_version, own_agent, budget,
            environment_id, networking, vault_ids, thread_id, document
        ) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11) RETURNING key
        """,
        session_id,
        transaction.workspace,
        agent["id"],
        version,
        dumps(document) if document["multiagent"] else None,
        budgets.of_new_session(transaction.settings, body.budget),
        body.environment_id,
        dumps(loads(environment["document"])["config"]["networking"]),
        body.vault_ids or [],
        new_id("sthr"),
        dumps(body.applied_to({"title": None, "metadata": {}})),
    )
    await hands.add(transaction, key, MAIN, environment)
    for hand in body.wakeful.hands:
        its_own = await ENVIRONMENTS.lock_unarchived(transaction, hand.environment_id, "SHARE")
        await hands.add(transaction, key, hand.name, its_own)
    if body.resources and "tools" in loads(environment["document"]).get("wakeful", {}):
        raise InvalidRequest("resources: this environment's sandboxes have no shell, and cannot hold a repository.")
    await repositories.add(transaction, key, body.resources or [])
    if initial_events:
        session = await SESSIONS.reread(transaction, session_id)
        await sending.send(transaction, session, initial_events, "initial_events")
    return render(await SESSIONS.reread(transaction, session_id))


@router.get("")
async def list_sessions(caller: Caller, query: Annotated[SessionQuery, fastapi.Query()]) -> Response:
    if query.agent_version and not query.agent_id:
        raise InvalidRequest("agent_version: needs agent_id as well.")
    conditions: dict[str, Any] = {
        "agent_id = {}": query.agent_id,
        "agent_version = {}": query.agent_version,
        "shown_status = ANY ({}::text[])": query.statuses,
    }
    filters = [(sql, value) for sql, value in conditions.items() if value]
    return json_response(await paging.resource_page(caller, SESSIONS.source, query, render, query.order, filters))


@router.get("/{session_id}")
async def retrieve_session(caller: Caller, session_id: str) -> Response:
    return json_response(render(await SESSIONS.get(caller, session_id)))


@router.post("/{session_id}")
async def update_session(caller: Caller, session_id: str, body: SessionUpdate) -> Response:
    async def update(transaction: Transaction) -> Json:
        session = await SESSIONS.lock_unarchived(transaction, session_id)
        current, budget = loads(session["document"]), session["budget"]
        document = body.applied_to(current)
        changed = {field: value for field, value in document.items() if value != current[field]}
        if "budget" in body.model_fields_set:
            budget = body.budget and body.budget.max_list_cost.microdollars
        if budget != session["budget"]:
            changed["budget"] = events.budget_object(budget)
        if changed:
            await transaction.connection.execute(
                "UPDATE sessions SET document = $2, budget = $3 WHERE id = $1", session_id, dumps(document), budget
            )
            has_room = (budget is None or budget > session["cost"]) and session["cap_standing"] != "reached"
            resumes = has_room and session["stop_reason"] == "budget_reached"
            entries = [
                events.entry("session.updated", **changed),
                *(events.running(primary_thread(session)) if resumes else ()),
            ]
            wakes = resumes or ("budget" in changed and session["status"] == "rescheduling")
            write = Write(
                session_id, entries, concerns_harness=resumes or "budget" in changed, wake_in=0 if wakes else None
            )
            await transaction.append(write)
        return render(await SESSIONS.reread(transaction, session_id))

    return await caller.commit(update)


@router.post("/{session_id}/archive")
async def archive_session(caller: Caller, session_id: str) -> Response:
    async def archive(transaction: Transaction) -> Json:
        await _lock_at_rest(transaction, session_id, "archived")
        return render(await SESSIONS.archive(transaction, session_id))

    response = await caller.commit(archive)
    caller.sessions.announcer.ended(session_id)
    return response


@router.delete("/{session_id}")
async def delete_session(caller: Caller, session_id: str) -> Response:
    response = await caller.commit(lambda transaction: delete(transaction, session_id))
    caller.sessions.announcer.ended(session_id)
    return response


async def delete(transaction: Transaction, session_id: str) -> Json:
    session = await _lock_at_rest(transaction, session_id, "deleted")
    connection = transaction.connection
    await connection.execute("DELETE FROM sessions WHERE key = $1", session["key"])
    await connection.execute("DELETE FROM events WHERE session = $1", session["key"])
    await connection.execute("DELETE FROM idempotent_requests WHERE session_id = $1", session_id)
    return {"id": session_id, "type": "session_deleted"}


async def _lock_at_rest(transaction: Transaction, session_id: str, outcome: str) -> Record:
    session = await SESSIONS.lock(transaction, session_id)
    check_at_rest(session, outcome)
    transaction.discarded_secrets += [resource[0] for resource in session["resources"]]
    return session
