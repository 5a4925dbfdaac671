"""The routes of a session's resources. A repository's token goes to the vault proxy."""

from datetime import datetime
from typing import Annotated

import fastapi
from asyncpg import Record
from fastapi import APIRouter, Response
from pydantic import Field

from wakeful import events
from wakeful.errors import InvalidRequest, NotFound
from wakeful.jsontext import Json, loads
from wakeful_session.api import files, mounting, paging
from wakeful_session.api.caller import Caller, HostedRoute, Transaction, json_response
from wakeful_session.api.resource_models import LIMITS, File, TokenUpdate, check_apart
from wakeful_session.api.resources import RESOURCES, SESSIONS
from wakeful_session.log import Write, timestamp

router = APIRouter(prefix="/v1/sessions/{session_id}/resources", tags=["sessions"], route_class=HostedRoute)


class ResourceListQuery(paging.ResourceQuery):
    limit: int = Field(1000, ge=1, le=1000)


def render(
    id: str, created_at: datetime, updated_at: datetime, document: bytes, kind: str, file_id: str | None
) -> Json:
    times = {"created_at": timestamp(created_at), "updated_at": timestamp(updated_at)}
    return {"id": id, "type": kind, **loads(document), **({"file_id": file_id} if file_id else {}), **times}


def _render_row(row: Record) -> Json:
    return render(*(row[name] for name in ("id", "created_at", "updated_at", "document", "kind", "file_id")))


@router.post("")
async def add_resource(caller: Caller, session_id: str, body: File) -> Response:
    async def add(transaction: Transaction) -> Json:
        session = await SESSIONS.lock_unarchived(transaction, session_id)
        mounted = [each["mount_path"] for row in session["resources"] if (each := render(*row))["type"] == "file"]
        if session["is_self_hosted"] or len(mounted) >= LIMITS["file"]:
            raise InvalidRequest(f"A session has at most {LIMITS['file']} files, and none if it is self-hosted.")
        try:
            check_apart([*mounted, body.path()])
        except ValueError as error:
            raise InvalidRequest(f"mount_path: {error}.") from None
        resource = await mounting.add_file(transaction, session["key"], body)
        await transaction.append(Write(session_id, [events.entry("resource.added", mount_path=body.path())]))
        return _render_row(resource)

    return await caller.commit(add)


@router.get("")
async def list_resources(
    caller: Caller, session_id: str, query: Annotated[ResourceListQuery, fastapi.Query()]
) -> Response:
    of_session = [("session = {}", (await SESSIONS.get(caller, session_id))["key"])]
    return json_response(await paging.resource_page(caller, RESOURCES.source, query, _render_row, "asc", of_session))


@router.get("/{resource_id}")
async def retrieve_resource(caller: Caller, session_id: str, resource_id: str) -> Response:
    resource = await RESOURCES.get(caller, resource_id)
    return json_response(_render_row(_in_session(resource, await SESSIONS.get(caller, session_id))))


@router.post("/{resource_id}")
async def update_resource(caller: Caller, session_id: str, resource_id: str, body: TokenUpdate) -> Response:
    async def rotate(transaction: Transaction) -> Json:
        if (await _lock(transaction, session_id, resource_id))["kind"] != "github_repository":
            raise InvalidRequest("authorization_token: only a repository has one.")
        touch = "UPDATE resources SET has_token = true, updated_at = now() WHERE id = $1 RETURNING *"
        (resource,) = await transaction.connection.fetch(touch, resource_id)
        await caller.vault.save_secret(resource_id, {"token": body.authorization_token})
        return _render_row(resource)

    return await caller.commit_with_peer(rotate)


@router.delete("/{resource_id}")
async def delete_resource(caller: Caller, session_id: str, resource_id: str) -> Response:
    """Wipes a repository's token. Files that were cloned stay, since they may hold the agent's work."""

    async def delete(transaction: Transaction) -> Json:
        await SESSIONS.lock(transaction, session_id)
        resource = await _lock(transaction, session_id, resource_id)
        if resource["kind"] == "memory_store":
            raise InvalidRequest("A memory store stays for as long as its session.")
        await transaction.connection.execute("DELETE FROM resources WHERE id = $1", resource_id)
        if resource["file_id"]:
            await files.remove(transaction, resource["file_id"])
            removed = events.entry("resource.removed", mount_path=loads(resource["document"])["mount_path"])
            await transaction.append(Write(session_id, [removed]))
        else:
            transaction.discarded_secrets.append(resource_id)
        return {"id": resource_id, "session_resource_id": resource_id, "type": "session_resource_deleted"}

    return await caller.commit(delete)


async def _lock(transaction: Transaction, session_id: str, resource_id: str) -> Record:
    # Not the session's row, which its harness needs while we wait for the proxy.
    session = await SESSIONS.reread(transaction, session_id)
    resource = _in_session(await RESOURCES.lock(transaction, resource_id), session)
    if session["archived_at"]:
        raise InvalidRequest(f"The session {session_id} is archived.")
    return resource


def _in_session(resource: Record, session: Record) -> Record:
    if resource["session"] != session["key"]:
        raise NotFound(f"The resource {resource['id']} does not exist in the session {session['id']}.")
    return resource
