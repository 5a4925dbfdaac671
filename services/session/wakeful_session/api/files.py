"""Files: uploads, sessions' copies of them, and sessions' outputs."""

import io
import re
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from typing import Annotated
from urllib.parse import quote

import fastapi
from asyncpg import Record
from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from wakeful.errors import InvalidRequest, NotFound
from wakeful.ids import new_id
from wakeful.jsontext import Json, dumps, loads
from wakeful_session import file_store
from wakeful_session.api import forms, inherited_outputs, paging
from wakeful_session.api.caller import Caller, Transaction, UploadRoute, json_response
from wakeful_session.api.resources import Resource
from wakeful_session.log import timestamp
from wakeful_session.queries import SQL

router = APIRouter(prefix="/v1/files", tags=["files"], route_class=UploadRoute)

FILES = Resource(
    "file",
    """
    SELECT id, workspace, created_at, archived_at, expires_at, document, kind, session,
        (SELECT id FROM sessions WHERE key = session) AS scope_id
    FROM files WHERE kind <> 'skill' AND archived_at IS NULL AND coalesce(expires_at > now(), true)
    """,
)

_LIFETIME_SECONDS = range(3600, 90 * 24 * 3600 + 1)
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,150}", re.ASCII)


class FileQuery(paging.ResourceQuery):
    limit: int = Field(20, ge=1, le=1000)
    scope_id: str | None = None
    after_id: str | None = Field(None, description="How older SDKs page.")
    before_id: str | None = None
    ids: list[str] = Field([], alias="ids[]", max_length=1000)


def render(file: Record) -> Json:
    return {
        "id": file["id"],
        "type": "file",
        **loads(file["document"]),
        "created_at": timestamp(file["created_at"]),
        "expires_at": file["expires_at"] and timestamp(file["expires_at"]),
        "downloadable": True,
        "scope": file["scope_id"] and {"type": "session", "id": file["scope_id"]},
    }


def described(filename: str, content_type: str | None, size: int) -> Json:
    """With a type that a client gave."""
    media_type = _MEDIA_TYPE.match(content_type or "")
    return file_store.described(filename, media_type[0].lower() if media_type else None, size)


async def store(transaction: Transaction, filename: str, mime_type: str, data: bytes, kind: str = "upload") -> str:
    read = io.BytesIO(data).read
    hashes, size = await file_store.write(transaction.blobs, transaction.connection, transaction.workspace, read)
    document = file_store.described(filename, mime_type, size)
    return str((await FILES.insert(transaction, new_id("file"), document, kind=kind, hashes=hashes))["id"])


async def remove(transaction: Transaction, file_id: str) -> None:
    await transaction.connection.execute("DELETE FROM files WHERE id = $1", file_id)


async def download(caller: Caller, file_id: str, document: Json) -> Response:
    content = file_store.read(caller.sessions.blobs, caller.sessions.database, file_id)
    return await attachment(content, document["filename"], document["mime_type"], document["size_bytes"])


async def attachment(content: AsyncIterator[bytes], filename: str, media_type: str, size: int | None) -> Response:
    """What an agent wrote must never run as a page of ours."""
    headers = {
        "content-type": media_type,
        **({} if size is None else {"content-length": str(size)}),
        "content-disposition": f"attachment; filename*=UTF-8''{quote(filename, safe='')}",
        "content-security-policy": "sandbox",
        "x-content-type-options": "nosniff",
    }
    first = await anext(content, b"")  # Before the status goes out, so that an outage is an error and no cut-off body.

    async def whole() -> AsyncIterator[bytes]:
        yield first
        async for part in content:
            yield part

    return StreamingResponse(whole(), headers=headers)


@router.post(
    "",
    openapi_extra=forms.documented(file={"type": "string", "format": "binary"}, expires_in_seconds={"type": "integer"}),
)
async def upload_file(caller: Caller, request: Request) -> Response:
    async with forms.form_of(request, {"file", "expires_in_seconds"}, file_store.MAX_BYTES) as form:
        part, *others = forms.files_in(form, "file")
        filename = re.split(r"[/\\]", part.filename or "")[-1] or "unnamed"
        lifetime = forms.text_in(form, "expires_in_seconds")
        if others or len(filename) > 255:
            raise InvalidRequest("file: must be one file, with a name of at most 255 characters.")
        if lifetime and not (re.fullmatch(r"[0-9]{1,9}", lifetime) and int(lifetime) in _LIFETIME_SECONDS):
            raise InvalidRequest("expires_in_seconds: must be between 3600 and 7776000.")
        hashes, size = await file_store.write(
            caller.sessions.blobs, caller.sessions.database, caller.workspace, part.file.read
        )
    document = described(filename, part.content_type, size)

    async def create(transaction: Transaction) -> Json:
        await transaction.blobs.hold(transaction.connection, transaction.workspace, hashes)
        expires_at = datetime.now(UTC) + timedelta(seconds=int(lifetime)) if lifetime else None
        created = await FILES.insert(
            transaction, new_id("file"), document, kind="upload", hashes=hashes, expires_at=expires_at
        )
        return render(await FILES.reread(transaction, created["id"]))

    return await caller.commit(create, upload=dumps([document, hashes, lifetime]))


@router.get("")
async def list_files(caller: Caller, query: Annotated[FileQuery, fastapi.Query()]) -> Response:
    """Without a `scope_id` or `ids`, the uploads."""
    filters: list[tuple[str, object]] = [("id = ANY ({}::text[])", query.ids)] if query.ids else []
    if query.scope_id:
        if not query.page:
            await inherited_outputs.record(caller, query.scope_id)
        filters.append(("session = (SELECT key FROM sessions WHERE id = {})", query.scope_id))
    query.limit = max(query.limit, len(query.ids))
    if edge_id := query.after_id or query.before_id:
        edge = "SELECT created_at FROM files WHERE workspace = $1 AND id = $2"
        if not (created_at := await caller.sessions.database.fetchval(edge, caller.workspace, edge_id)):
            raise NotFound(f"The file {edge_id[:100]} does not exist.")
        query.page = paging.cursor("desc", not query.after_id, created_at, edge_id)
    page = await paging.resource_page(caller, FILES.source, query, render, filters=filters or [("kind = {}", "upload")])
    ids = [each["id"] for each in page["data"]] or [None]
    has_more = bool(page["prev_page" if query.before_id else "next_page"])
    return json_response(page | {"has_more": has_more, "first_id": ids[0], "last_id": ids[-1]})


@router.get("/{file_id}")
async def retrieve_file(caller: Caller, file_id: str) -> Response:
    return json_response(render(await FILES.get(caller, file_id)))


@router.get("/{file_id}/content")
async def download_file(caller: Caller, file_id: str) -> Response:
    return await download(caller, file_id, loads((await FILES.get(caller, file_id))["document"]))


@router.delete("/{file_id}")
async def delete_file(caller: Caller, file_id: str) -> Response:
    async def delete(transaction: Transaction) -> Json:
        file = await FILES.lock(transaction, file_id)
        if file["kind"] == "mount":
            raise InvalidRequest("This file is mounted in a session. Delete that resource instead.")
        if file["kind"] == "output":
            await transaction.connection.execute(SQL["hide_output"], file_id)
        else:
            await remove(transaction, file_id)
            await transaction.connection.execute(SQL["mark_deleted"], file_id, caller.workspace, file["created_at"])
        return {"id": file_id, "type": "file_deleted"}

    return await caller.commit(delete)
