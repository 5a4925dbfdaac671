"""Memory stores: named sets of memories."""

import unicodedata
from typing import Annotated

import fastapi
from asyncpg import Record
from fastapi import APIRouter, Response
from pydantic import AfterValidator, StringConstraints
from starlette.requests import HTTPConnection

from wakeful.errors import InvalidRequest, NotFound
from wakeful.ids import new_id
from wakeful.jsontext import Json, loads
from wakeful_session import idempotency
from wakeful_session.api import paging
from wakeful_session.api.caller import BETA, Caller, HostedRoute, Transaction, json_response
from wakeful_session.api.fields import Body, MetadataPatch, NotBlank, merge_metadata
from wakeful_session.api.resources import Resource, times

MEMORY_BETA = "agent-memory-2026-07-22"

MEMORY_STORES = Resource("memory_store", "SELECT * FROM memory_stores")


class MemoryRoute(HostedRoute):
    """Takes either of two beta headers, but not both."""

    beta = None

    def check_headers(self, request: HTTPConnection) -> None:
        sent = ",".join(request.headers.getlist("anthropic-beta")).replace(" ", "").split(",")
        if MEMORY_BETA not in sent and BETA not in sent:
            raise NotFound(f"anthropic-beta: this route needs the header `anthropic-beta: {MEMORY_BETA}`.")
        if MEMORY_BETA in sent and BETA in sent:
            raise InvalidRequest(f"anthropic-beta: send either {MEMORY_BETA} or {BETA} to this route, not both.")
        super().check_headers(request)


router = APIRouter(prefix="/v1/memory_stores", tags=["memory"], route_class=MemoryRoute)


def _without_controls(name: str) -> str:
    if "Cc" in map(unicodedata.category, name):
        raise ValueError("must have no control characters")
    return name


StoreName = Annotated[str, StringConstraints(max_length=255), NotBlank, AfterValidator(_without_controls)]


class MemoryStoreUpdate(Body):
    name: StoreName | None = None
    description: Annotated[str, StringConstraints(max_length=1024)] | None = None
    metadata: MetadataPatch = None

    def applied_to(self, current: Json) -> Json:
        description = self.description if "description" in self.model_fields_set else current["description"]
        metadata = merge_metadata(current["metadata"], self.metadata)
        return {"name": self.name or current["name"], "description": description or "", "metadata": metadata}


class MemoryStoreCreate(MemoryStoreUpdate):
    name: StoreName


def render(store: Record) -> Json:
    return {"id": store["id"], "type": "memory_store", **loads(store["document"]), **times(store)}


@router.post("")
async def create_memory_store(caller: Caller, body: MemoryStoreCreate) -> Response:
    async def create(transaction: Transaction) -> Json:
        document = body.applied_to({"description": "", "metadata": {}})
        return render(await MEMORY_STORES.insert(transaction, new_id("memstore"), document))

    return await caller.commit(create)


@router.get("")
async def list_memory_stores(caller: Caller, query: Annotated[paging.ResourceQuery, fastapi.Query()]) -> Response:
    return json_response(await paging.resource_page(caller, MEMORY_STORES.source, query, render))


@router.get("/{memory_store_id}")
async def retrieve_memory_store(caller: Caller, memory_store_id: str) -> Response:
    return json_response(render(await MEMORY_STORES.get(caller, memory_store_id)))


@router.post("/{memory_store_id}")
async def update_memory_store(caller: Caller, memory_store_id: str, body: MemoryStoreUpdate) -> Response:
    async def update(transaction: Transaction) -> Json:
        store = await MEMORY_STORES.lock_unarchived(transaction, memory_store_id)
        return render(await MEMORY_STORES.save(transaction, store, body.applied_to(loads(store["document"]))))

    return await caller.commit(update)


@router.post("/{memory_store_id}/archive")
async def archive_memory_store(caller: Caller, memory_store_id: str) -> Response:
    async def archive(transaction: Transaction) -> Json:
        return render(await MEMORY_STORES.archive(transaction, memory_store_id))

    return await caller.commit(archive)


@router.delete("/{memory_store_id}")
async def delete_memory_store(caller: Caller, memory_store_id: str) -> Response:
    async def delete(transaction: Transaction) -> Json:
        await MEMORY_STORES.lock(transaction, memory_store_id)
        await transaction.connection.execute("DELETE FROM memory_stores WHERE id = $1", memory_store_id)
        await idempotency.erase_memory(transaction.connection, memory_store_id)
        return {"id": memory_store_id, "type": "memory_store_deleted"}

    return await caller.commit(delete)
