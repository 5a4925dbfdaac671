"""Memories: the text files of a memory store."""

from typing import Annotated, Literal

import fastapi
import msgspec
from asyncpg import Record
from fastapi import APIRouter, Response
from pydantic import AfterValidator, Field, StringConstraints

from wakeful.errors import InvalidRequest, MemoryPathConflict, MemoryPreconditionFailed, NotFound
from wakeful.jsontext import Json
from wakeful_session.api import paging
from wakeful_session.api.caller import Caller, Transaction, json_response
from wakeful_session.api.fields import Body
from wakeful_session.api.memory_stores import MEMORY_STORES, MemoryRoute
from wakeful_session.api.resources import Resource
from wakeful_session.log import timestamp
from wakeful_session.memory_rules import MAX_MEMORIES, check_content, check_path
from wakeful_session.memory_writer import Writer, creation, deletion, modification
from wakeful_session.queries import SQL

router = APIRouter(prefix="/v1/memory_stores/{memory_store_id}/memories", tags=["memory"], route_class=MemoryRoute)

MEMORIES = Resource("memory", "SELECT *, (SELECT content FROM memory_versions WHERE id = version_id) FROM memories")

_FULL_PAGE_SIZE = 20


def _check_prefix(prefix: str) -> str:
    if not prefix.endswith("/"):
        raise ValueError("must end with `/`")
    return prefix if prefix == "/" else check_path(prefix[:-1]) + "/"


Path = Annotated[str, AfterValidator(check_path)]
Content = Annotated[str, AfterValidator(check_content)]
Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
View = Literal["basic", "full"]
_CursorPath = Annotated[str, msgspec.Meta(pattern=r"^/[^\x00]*$")]


class MemoryCreate(Body):
    path: Path
    content: Content


class MemoryPrecondition(Body):
    type: Literal["content_sha256"]
    content_sha256: Sha256


class MemoryUpdate(Body):
    path: Path | None = None
    content: Content | None = None
    precondition: MemoryPrecondition | None = None


class WriteQuery(paging.Query):
    view: View = "basic"


class ReadQuery(paging.Query):
    view: View = "full"


class DeleteQuery(paging.Query):
    expected_content_sha256: Sha256 | None = None


class ViewedPageQuery(paging.PageQuery):
    view: View = "basic"

    def page_size(self) -> int:
        return min(self.limit, _FULL_PAGE_SIZE) if self.view == "full" else self.limit


class MemoryQuery(ViewedPageQuery):
    path_prefix: Annotated[str, AfterValidator(_check_prefix)] = "/"
    depth: int = Field(0, ge=0, le=1)
    order_by: Literal["path"] = Field("path", description="Sent by older SDKs, as is `order`.")
    order: Literal["asc"] = "asc"


def content_in(view: View, row: Record) -> str | None:
    return row["content"].decode() if view == "full" and row["content"] is not None else None


def in_store(store_id: str, resource: Resource, row: Record) -> Record:
    if row["store_id"] != store_id:
        raise NotFound(f"The {resource.noun} {row['id']} does not exist in the memory store {store_id}.")
    return row


def render(memory: Record, view: View) -> Json:
    return {
        "id": memory["id"],
        "type": "memory",
        "memory_store_id": memory["store_id"],
        "memory_version_id": memory["version_id"],
        "path": memory["path"],
        "content": content_in(view, memory),
        "content_sha256": memory["sha256"],
        "content_size_bytes": memory["size"],
        "created_at": timestamp(memory["created_at"]),
        "updated_at": timestamp(memory["updated_at"]),
    }


@router.post("")
async def create_memory(
    caller: Caller, memory_store_id: str, body: MemoryCreate, query: Annotated[WriteQuery, fastapi.Query()]
) -> Response:
    async def create(transaction: Transaction) -> Json:
        await MEMORY_STORES.lock_unarchived(transaction, memory_store_id)
        writer = _writer(caller, transaction, memory_store_id)
        await _check_free(writer, body.path)
        if await writer.count() >= MAX_MEMORIES:
            raise InvalidRequest(f"The memory store holds its limit of {MAX_MEMORIES:,} memories. Delete some first.")
        edit = creation(body.path, body.content)
        await writer.write(edit)
        return render(await MEMORIES.reread(transaction, edit.memory_id), query.view)

    return await caller.commit(create)


@router.get("")
async def list_memories(
    caller: Caller, memory_store_id: str, query: Annotated[MemoryQuery, fastapi.Query()]
) -> Response:
    await MEMORY_STORES.get(caller, memory_store_id)
    (start,) = paging.read_cursor(query.page, tuple[_CursorPath]) if query.page else ("/",)
    size, folds, has_content = query.page_size(), query.depth == 1, query.view == "full"
    rows = await caller.sessions.database.fetch(
        SQL["list_memories"], memory_store_id, query.path_prefix, start, folds, size + 1, has_content
    )
    items = [
        {"type": "memory_prefix", "path": row["folder"]} if row["folder"] else render(row, query.view)
        for row in rows[:size]
    ]
    return json_response({"data": items, "next_page": paging.cursor(rows[size - 1]["next"]) if rows[size:] else None})


@router.get("/{memory_id}")
async def retrieve_memory(
    caller: Caller, memory_store_id: str, memory_id: str, query: Annotated[ReadQuery, fastapi.Query()]
) -> Response:
    memory = in_store(memory_store_id, MEMORIES, await MEMORIES.get(caller, memory_id))
    return json_response(render(memory, query.view))


@router.post("/{memory_id}")
async def update_memory(
    caller: Caller,
    memory_store_id: str,
    memory_id: str,
    body: MemoryUpdate,
    query: Annotated[WriteQuery, fastapi.Query()],
) -> Response:
    async def update(transaction: Transaction) -> Json:
        await MEMORY_STORES.lock_unarchived(transaction, memory_store_id)
        expected_sha256 = body.precondition.content_sha256 if body.precondition else None
        memory = await _as_expected(transaction, memory_store_id, memory_id, expected_sha256)
        writer, current = _writer(caller, transaction, memory_store_id), memory["content"].decode()
        path, content = body.path or memory["path"], current if body.content is None else body.content
        if path != memory["path"]:
            await _check_free(writer, path, memory_id)
        if (path, content) != (memory["path"], current):
            await writer.write(modification(memory, path, content))
        return render(await MEMORIES.reread(transaction, memory_id), query.view)

    return await caller.commit(update)


@router.delete("/{memory_id}")
async def delete_memory(
    caller: Caller, memory_store_id: str, memory_id: str, query: Annotated[DeleteQuery, fastapi.Query()]
) -> Response:
    async def delete(transaction: Transaction) -> Json:
        await MEMORY_STORES.lock(transaction, memory_store_id)
        memory = await _as_expected(transaction, memory_store_id, memory_id, query.expected_content_sha256)
        await _writer(caller, transaction, memory_store_id).write(deletion(memory))
        return {"id": memory_id, "type": "memory_deleted"}

    return await caller.commit(delete)


def _writer(caller: Caller, transaction: Transaction, store_id: str) -> Writer:
    session_id = caller.key["session_id"]  # A self-hosted worker's token acts for its session.
    return Writer(transaction.connection, store_id, None if session_id else caller.key["api_key_id"], session_id)


async def _as_expected(transaction: Transaction, store_id: str, memory_id: str, sha256: str | None) -> Record:
    memory = in_store(store_id, MEMORIES, await MEMORIES.reread(transaction, memory_id))
    if sha256 not in (None, memory["sha256"]):
        raise MemoryPreconditionFailed(f"The memory has changed: its content_sha256 is now {memory['sha256']}.")
    return memory


async def _check_free(writer: Writer, path: str, moving_id: str = "") -> None:
    (place,) = await writer.survey([path], moving_id)
    if place["id"]:
        raise MemoryPathConflict(f"path: the memory {place['id']} already has this path.", place["id"], path)
    if other := place["overlapping_path"]:
        message = f"path: it overlaps the memory at {other}. One path cannot be both a file and a folder."
        raise MemoryPathConflict(message, place["overlapping_id"], other)
