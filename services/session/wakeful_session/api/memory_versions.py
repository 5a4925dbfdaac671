"""Memory versions: the history of a store, and redacting it."""

from typing import Annotated

import fastapi
from asyncpg import Record
from fastapi import APIRouter, Response

from wakeful.errors import InvalidRequest
from wakeful.jsontext import Json
from wakeful_session import idempotency
from wakeful_session.api import paging
from wakeful_session.api.caller import Caller, Transaction, json_response
from wakeful_session.api.fields import unsupported
from wakeful_session.api.memories import ReadQuery, View, ViewedPageQuery, content_in, in_store
from wakeful_session.api.memory_stores import MEMORY_STORES, MemoryRoute
from wakeful_session.api.resources import Resource
from wakeful_session.log import timestamp
from wakeful_session.memory_writer import Operation
from wakeful_session.queries import SQL

router = APIRouter(
    prefix="/v1/memory_stores/{memory_store_id}/memory_versions", tags=["memory"], route_class=MemoryRoute
)

VERSIONS = Resource("memory_version", "SELECT *, length(content) AS size FROM memory_versions")

_WITHOUT_CONTENT = f"""
    SELECT id, workspace, store_id, memory_id, created_at, operation, api_key_id, session_id,
        path, sha256, size, redacted_at, redacted_by
    FROM ({VERSIONS.source}) AS versions
"""


class VersionQuery(ViewedPageQuery, paging.TimedQuery):
    memory_id: str | None = None
    operation: Operation | None = None
    session_id: str | None = None
    api_key_id: str | None = None
    service_account_id: Annotated[str | None, unsupported("service accounts")] = None


def _actor(api_key_id: str | None, session_id: str | None = None) -> Json | None:
    if session_id:
        return {"type": "session_actor", "session_id": session_id}
    return {"type": "api_actor", "api_key_id": api_key_id} if api_key_id else None


def render(version: Record, view: View) -> Json:
    return {
        "id": version["id"],
        "type": "memory_version",
        "memory_store_id": version["store_id"],
        "memory_id": version["memory_id"],
        "operation": version["operation"],
        "path": version["path"],
        "content": content_in(view, version),
        "content_sha256": version["sha256"],
        "content_size_bytes": version["size"],
        "created_at": timestamp(version["created_at"]),
        "created_by": _actor(version["api_key_id"], version["session_id"]),
        "redacted_at": version["redacted_at"] and timestamp(version["redacted_at"]),
        "redacted_by": _actor(version["redacted_by"]),
    }


@router.get("")
async def list_memory_versions(
    caller: Caller, memory_store_id: str, query: Annotated[VersionQuery, fastapi.Query()]
) -> Response:
    await MEMORY_STORES.get(caller, memory_store_id)
    wanted = query.model_dump(include={"memory_id", "operation", "session_id", "api_key_id"}, exclude_none=True)
    filters = [(f"{column} = {{}}", value) for column, value in (wanted | {"store_id": memory_store_id}).items()]
    source = VERSIONS.source if query.view == "full" else _WITHOUT_CONTENT
    # Versions have no archive to leave out.
    paged = paging.ResourceQuery.model_validate({}).model_copy(
        update=dict(query, limit=query.page_size(), include_archived=True)
    )
    page = await paging.resource_page(caller, source, paged, lambda row: render(row, query.view), filters=filters)
    return json_response(page)


@router.get("/{memory_version_id}")
async def retrieve_memory_version(
    caller: Caller, memory_store_id: str, memory_version_id: str, query: Annotated[ReadQuery, fastapi.Query()]
) -> Response:
    version = in_store(memory_store_id, VERSIONS, await VERSIONS.get(caller, memory_version_id))
    return json_response(render(version, query.view))


@router.post("/{memory_version_id}/redact")
async def redact_memory_version(caller: Caller, memory_store_id: str, memory_version_id: str) -> Response:
    async def redact(transaction: Transaction) -> Json:
        connection = transaction.connection
        await MEMORY_STORES.lock(transaction, memory_store_id)
        version = in_store(memory_store_id, VERSIONS, await VERSIONS.reread(transaction, memory_version_id))
        current_id = await connection.fetchval("SELECT version_id FROM memories WHERE id = $1", version["memory_id"])
        if current_id == memory_version_id:
            raise InvalidRequest("A memory's current version cannot be redacted. Update or delete the memory first.")
        if not version["redacted_at"]:
            await connection.execute(SQL["redact_memory_version"], memory_version_id, caller.key["api_key_id"])
            await idempotency.erase_memory(connection, memory_store_id, memory_version_id)
        return render(await VERSIONS.reread(transaction, memory_version_id), "basic")

    return await caller.commit(redact)
