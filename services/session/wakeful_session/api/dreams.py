"""Dreams: requests to tidy a memory store in the light of past sessions. `dreaming` carries them out."""

from typing import Annotated, Literal, Self

import fastapi
from asyncpg import Record
from fastapi import APIRouter, Response
from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from wakeful.errors import Conflict, InvalidRequest, NotFound
from wakeful.events import USAGE_COUNTS
from wakeful.ids import new_id
from wakeful.jsontext import Json, dumps, loads
from wakeful_session.api import paging
from wakeful_session.api.caller import Caller, HostedRoute, Transaction, json_response
from wakeful_session.api.fields import Body, Id, Name, NotBlank
from wakeful_session.api.memory_stores import MEMORY_STORES
from wakeful_session.api.resources import Resource, times
from wakeful_session.log import timestamp
from wakeful_session.queries import SQL

DREAMS = Resource("dream", "SELECT * FROM dreams")


class DreamRoute(HostedRoute):
    beta = "dreaming-2026-04-21"


router = APIRouter(prefix="/v1/dreams", tags=["dreams"], route_class=DreamRoute)


def _distinct_and_sorted(ids: list[str]) -> list[str]:
    if len(set(ids)) < len(ids):
        raise ValueError("must not name a session twice")
    return sorted(ids)


class DreamStore(Body):
    type: Literal["memory_store"]
    memory_store_id: Id


class DreamSessions(Body):
    type: Literal["sessions"]
    session_ids: Annotated[list[Id], Field(min_length=1, max_length=100), AfterValidator(_distinct_and_sorted)]


class DreamModel(Body):
    id: Name
    speed: Literal["standard"] | None = None


class CreateNew(Body):
    type: Literal["create_new"]


class UpdateExisting(Body):
    type: Literal["update_existing"]
    memory_store_id: Id


class DreamCreate(Body):
    inputs: list[Annotated[DreamStore | DreamSessions, Field(discriminator="type")]]
    model: Annotated[DreamModel, BeforeValidator(lambda model: {"id": model} if isinstance(model, str) else model)]
    instructions: Annotated[str, StringConstraints(max_length=4096), NotBlank] | None = None
    output_behavior: Annotated[CreateNew | UpdateExisting, Field(discriminator="type")] = CreateNew(type="create_new")

    @model_validator(mode="after")
    def _has_one_store(self) -> Self:
        if sorted(each.type for each in self.inputs) != ["memory_store", "sessions"]:
            raise ValueError("inputs: must have exactly one `memory_store` entry and one `sessions` entry")
        if isinstance(self.output_behavior, UpdateExisting) and self.output_behavior.memory_store_id != self.store_id:
            raise ValueError("output_behavior.memory_store_id: must be the memory store in `inputs`")
        return self

    @property
    def store_id(self) -> str:
        return next(each.memory_store_id for each in self.inputs if isinstance(each, DreamStore))

    @property
    def session_ids(self) -> list[str]:
        return next(each.session_ids for each in self.inputs if isinstance(each, DreamSessions))


class DreamQuery(paging.ResourceQuery):
    statuses: list[Literal["pending", "running", "completed", "failed", "canceled"]] = Field([], alias="statuses[]")


def render(dream: Record) -> Json:
    output_id = dream["output_store_id"]
    return {
        "id": dream["id"],
        "type": "dream",
        "status": dream["status"],
        **loads(dream["document"]),
        "outputs": [{"type": "memory_store", "memory_store_id": output_id}] if output_id else [],
        "session_id": dream["session_id"],
        "usage": loads(dream["usage"]),
        "error": dream["error"] and loads(dream["error"]),
        **{name: moment for name, moment in times(dream).items() if name != "updated_at"},
        "ended_at": dream["ended_at"] and timestamp(dream["ended_at"]),
    }


@router.post("")
async def create_dream(caller: Caller, body: DreamCreate) -> Response:
    async def create(transaction: Transaction) -> Json:
        connection, is_in_place = transaction.connection, isinstance(body.output_behavior, UpdateExisting)
        await MEMORY_STORES.lock_unarchived(transaction, body.store_id, "NO KEY UPDATE" if is_in_place else "SHARE")
        if missing := await connection.fetchval(SQL["first_missing_session"], caller.workspace, body.session_ids):
            raise NotFound(f"The session {missing} does not exist.")
        if is_in_place and (other := await connection.fetchval(SQL["dream_writing_in_place"], body.store_id)):
            raise Conflict(f"The dream {other} is updating this memory store. Wait until it has stopped.")
        dream = await DREAMS.insert(
            transaction,
            new_id("drm"),
            body.model_dump() | {"model": {"id": body.model.id, "speed": "standard"}},
            usage=dumps(dict.fromkeys(USAGE_COUNTS, 0)),
            input_store_id=body.store_id,
            input_session_ids=body.session_ids,
            is_in_place=is_in_place,
        )
        return render(dream)

    return await caller.commit(create)


@router.get("")
async def list_dreams(caller: Caller, query: Annotated[DreamQuery, fastapi.Query()]) -> Response:
    filters = [("status = ANY ({}::text[])", query.statuses)] if query.statuses else []
    return json_response(await paging.resource_page(caller, DREAMS.source, query, render, filters=filters))


@router.get("/{dream_id}")
async def retrieve_dream(caller: Caller, dream_id: str) -> Response:
    return json_response(render(await DREAMS.get(caller, dream_id)))


@router.post("/{dream_id}/cancel")
async def cancel_dream(caller: Caller, dream_id: str) -> Response:
    async def cancel(transaction: Transaction) -> Json:
        dream = await DREAMS.lock(transaction, dream_id)
        if dream["status"] in ("completed", "failed"):
            raise InvalidRequest(f"A {dream['status']} dream cannot be canceled.")
        await transaction.connection.execute(SQL["end_dream"], dream_id, "canceled", None)
        return render(await DREAMS.reread(transaction, dream_id))

    return await caller.commit(cancel)


@router.post("/{dream_id}/archive")
async def archive_dream(caller: Caller, dream_id: str) -> Response:
    async def archive(transaction: Transaction) -> Json:
        dream = await DREAMS.lock(transaction, dream_id)
        if not dream["ended_at"]:
            raise InvalidRequest(f"A {dream['status']} dream cannot be archived. Cancel it first.")
        return render(await DREAMS.archive(transaction, dream_id))

    return await caller.commit(archive)
