"""Sessions."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

import fastapi
from asyncpg import Record
from fastapi import APIRouter, Response
from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from wakeful import events, toolset
from wakeful.contracts.hands import MAIN
from wakeful.errors import InvalidRequest
from wakeful.ids import new_id
from wakeful.jsontext import Json, dumps, loads
from wakeful_session import standings
from wakeful_session.api import (
    agents,
    budgets,
    hands,
    mounting,
    paging,
    rosters,
    sending,
    session_resources,
    unseen_turns,
    work,
)
from wakeful_session.api.agent_models import AgentWithOverrides, ToolFields
from wakeful_session.api.agent_options import AgentReference, as_reference
from wakeful_session.api.caller import Caller, HostedRoute, Transaction, json_response
from wakeful_session.api.environment_models import is_self_hosted, networking_of
from wakeful_session.api.event_models import InitialEvent, to_entries
from wakeful_session.api.fields import (
    Body,
    Id,
    MetadataPatch,
    Version,
    merge_metadata,
    refuse,
    unsupported,
)
from wakeful_session.api.hands import Hands
from wakeful_session.api.resource_models import Resources
from wakeful_session.api.resources import AGENTS, ENVIRONMENTS, SESSIONS, VAULTS, check_at_rest, times
from wakeful_session.hands import body_prefix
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


AgentField = Annotated[AgentReference | AgentWithOverrides, Field(discriminator="type"), BeforeValidator(as_reference)]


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
    resources: Resources | None = None
    async_tools: Annotated[Json | None, unsupported("async tools", _DISABLED)] = None
    wakeful: SessionExtras = SessionExtras()


class SessionUpdate(SessionFields):
    agent: ToolFields | None = None
    vault_ids: Annotated[list[str] | None, BeforeValidator(lambda _: refuse("changing a session's vaults"))] = None


class SessionQuery(paging.ResourceQuery):
    order: paging.Order = "desc"
    agent_id: str | None = None
    agent_version: Version | None = None
    statuses: list[Literal["idle", "running", "rescheduling", "terminated"]] = Field([], alias="statuses[]")
    deployment_id: str | None = None
    memory_store_id: str | None = None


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
        "deployment_id": session["deployment_id"],
        **times(session),
        "stats": {"active_seconds": active.total_seconds(), "duration_seconds": duration.total_seconds()},
        "usage": events.session_usage(dict(session)) | {"active_seconds": active.total_seconds()},
        "async_tools": _DISABLED,
        "budget": events.budget_object(session["budget"]),
        "outcome_evaluations": standings.outcomes(session),
        "resources": [session_resources.render(*row) for row in session["resources"]],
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
    agent_id, version, agent, is_own = await agent_for(transaction, body.agent)
    environment = await ENVIRONMENTS.lock_unarchived(transaction, body.environment_id, "SHARE")
    session = await insert(transaction, body, (agent_id, version, agent, is_own), environment, new_id("sthr"))
    if session["is_self_hosted"] and body.wakeful.hands:
        raise InvalidRequest("wakeful.hands: a self-hosted session's only hand is its worker.")
    if session["is_self_hosted"]:
        await work.queue(transaction.connection, session["id"])
    else:
        await hands.add(transaction, session["key"], MAIN, environment)
    for hand in body.wakeful.hands:
        its_own = await ENVIRONMENTS.lock_unarchived(transaction, hand.environment_id, "SHARE")
        await hands.add(transaction, session["key"], hand.name, its_own)
    await mounting.add_skills(transaction, session["key"], agent)
    await mounting.add(transaction, session["key"], body.resources or [])
    if initial_events:
        session = await SESSIONS.reread(transaction, session["id"])
        await sending.send(transaction, session, initial_events, "initial_events", is_unwatched=True)
    return render(await SESSIONS.reread(transaction, session["id"]))


async def insert(
    transaction: Transaction,
    body: SessionCreate,
    chosen: tuple[str, int, Json, bool],
    environment: Record,
    thread_id: str,
) -> Record:
    """Only its row. `chosen` is what `agent_for` returns."""
    agent_id, version, agent, is_own = chosen
    template = loads(environment["document"])
    check_fit(template, agent, {each.type for each in body.resources or ()})
    for vault_id in body.vault_ids or ():
        await VAULTS.lock_unarchived(transaction, vault_id, "SHARE")
    return await SESSIONS.insert(
        transaction,
        new_id("sesn"),
        body.applied_to({"title": None, "metadata": {}}),
        agent_id=agent_id,
        agent_version=version,
        own_agent=dumps(agent) if is_own else None,
        budget=budgets.of_new_session(transaction.settings, body.budget),
        environment_id=body.environment_id,
        networking=dumps(networking_of(template)),
        is_self_hosted=is_self_hosted(template),
        vault_ids=body.vault_ids or [],
        thread_id=thread_id,
    )


async def agent_for(
    transaction: Transaction, wanted: AgentReference | AgentWithOverrides
) -> tuple[str, int, Json, bool]:
    """Its id, its version, its document, and whether that differs from the saved one."""
    agent = await AGENTS.lock_unarchived(transaction, wanted.id, "SHARE")
    version = agents.check_version(agent, wanted.version)
    document = await rosters.with_whole_members(transaction, wanted.id, version)
    if isinstance(wanted, AgentWithOverrides):
        return wanted.id, version, wanted.applied_to(document), True
    return wanted.id, version, document, bool(document["multiagent"])


def check_fit(environment: Json, agent: Json, resource_types: set[str]) -> None:
    team = [agent, *toolset.roster(agent)]
    if "tools" in environment.get("wakeful", {}) and (resource_types or any(each["skills"] for each in team)):
        raise InvalidRequest("resources: this environment's sandboxes have no shell, and hold no resources or skills.")
    if not is_self_hosted(environment):
        return
    if resource_types - {"memory_store"}:
        raise InvalidRequest("resources: a self-hosted environment takes no files or repositories.")
    needs_our_sandbox = any(set(toolset.extra_tools(each)) & set(toolset.LIKE_BASH) for each in team)
    if needs_our_sandbox or toolset.harness_of(agent) != toolset.DEFAULT_HARNESS:
        raise InvalidRequest(
            "agent: a self-hosted environment has only the default harness, without `browser` or `job`."
        )


@router.get("")
async def list_sessions(caller: Caller, query: Annotated[SessionQuery, fastapi.Query()]) -> Response:
    if query.agent_version and not query.agent_id:
        raise InvalidRequest("agent_version: needs agent_id as well.")
    conditions: dict[str, Any] = {
        "agent_id = {}": query.agent_id,
        "deployment_id = {}": query.deployment_id,
        "agent_version = {}": query.agent_version,
        "key IN (SELECT session FROM resources WHERE kind = 'memory_store' AND position({} IN document) = 1)": (
            query.memory_store_id and body_prefix("memory_store_id", query.memory_store_id)
        ),
        having_status(query.statuses): query.statuses,
    }
    filters = [(sql, value) for sql, value in conditions.items() if value]
    return json_response(await paging.resource_page(caller, SESSIONS.source, query, render, query.order, filters))


def having_status(statuses: Sequence[str]) -> str:
    """A filter. Where most sessions cannot match, it adds the condition of an index that has only the others."""
    shown = "shown_status = ANY ({}::text[])"
    if {"idle", "terminated"}.isdisjoint(statuses):
        return f"status <> 'idle' AND {shown}"
    if "terminated" not in statuses:
        return f"archived_at IS NULL AND {shown}"
    return f"archived_at IS NOT NULL AND {shown}" if set(statuses) == {"terminated"} else shown


@router.get("/{session_id}")
async def retrieve_session(caller: Caller, session_id: str) -> Response:
    session = await SESSIONS.get(caller, session_id)
    await unseen_turns.forget_if_over(caller, session)
    return json_response(render(session))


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
        if body.agent and (agent := body.agent.applied_to(loads(session["agent"]))) != loads(session["agent"]):
            if session["status"] != "idle":
                raise InvalidRequest("agent: cannot be changed while the session runs. Interrupt it first.")
            mounting.check_can_read_skills(agent)
            await transaction.connection.execute(
                "UPDATE sessions SET own_agent = $2 WHERE id = $1", session_id, dumps(agent)
            )
            changed["agent"] = render_agent(await SESSIONS.reread(transaction, session_id))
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
                session_id,
                entries,
                concerns_harness=resumes or bool(changed.keys() & {"budget", "agent"}),
                wake_in=0 if wakes else None,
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
    transaction.discarded_secrets += [id for id, *_, kind, _ in session["resources"] if kind == "github_repository"]
    return session
