"""A session's resources, which are git repositories. Their tokens go to the vault proxy."""

import itertools
import posixpath
import re
from datetime import UTC, datetime
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

import fastapi
from asyncpg import Record
from fastapi import APIRouter, Response
from pydantic import AfterValidator, Field, StringConstraints, model_validator

from wakeful.errors import InvalidRequest, NotFound
from wakeful.ids import new_id
from wakeful.jsontext import Json, loads
from wakeful_session.api import paging
from wakeful_session.api.caller import Caller, HostedRoute, Transaction, json_response
from wakeful_session.api.fields import Body, Token, Url, unsupported_types
from wakeful_session.api.resources import RESOURCES, SESSIONS
from wakeful_session.log import timestamp

router = APIRouter(prefix="/v1/sessions/{session_id}/resources", tags=["sessions"], route_class=HostedRoute)

MAX_REPOSITORIES = 50

_WORKSPACE = "/workspace"


class Branch(Body):
    type: Literal["branch"]
    name: Annotated[str, StringConstraints(max_length=255, pattern=r"^[^\x00-\x20\x7f-][^\x00-\x20\x7f]*$")]


class Commit(Body):
    type: Literal["commit"]
    sha: Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{7,64}$")]


class TokenUpdate(Body):
    authorization_token: Token


class Repository(Body):
    type: Literal["github_repository"]
    url: Url
    authorization_token: Token | None = None
    checkout: Annotated[Branch | Commit, Field(discriminator="type")] | None = None
    mount_path: Annotated[str, StringConstraints(max_length=1024, pattern=r"^[^\x00]+$")] | None = None

    @model_validator(mode="after")
    def _is_a_repository(self) -> Self:
        if not re.fullmatch(r"https://[^/]+(/(?!\.+(/|$))[A-Za-z0-9._~+@%-]+)+/?", self.url):
            raise ValueError("`url` must be a repository's https:// address, such as https://github.com/owner/name")
        if ".." in (self.mount_path or "").split("/") or self.folder() == _WORKSPACE:
            raise ValueError(f"`mount_path` must be a folder inside {_WORKSPACE}")
        return self

    def folder(self) -> str:
        name = posixpath.basename(urlsplit(self.url).path.rstrip("/")).removesuffix(".git")
        path = posixpath.normpath("/" + (self.mount_path or name).lstrip("/"))
        is_rooted = (self.mount_path or "").startswith("/") and f"{path}/".startswith(f"{_WORKSPACE}/")
        return path if is_rooted else posixpath.normpath(_WORKSPACE + path)


def _apart(repositories: list[Repository]) -> list[Repository]:
    folders = sorted(f"{each.folder()}/" for each in repositories)
    for outer, inner in itertools.pairwise(folders):
        if inner.startswith(outer):
            raise ValueError(f"the mount paths {outer} and {inner} overlap")
    return repositories


_OTHER_KINDS = unsupported_types({"file": "file resources", "memory_store": "memory stores"})
Repositories = Annotated[
    list[Annotated[Repository, _OTHER_KINDS]], Field(max_length=MAX_REPOSITORIES), AfterValidator(_apart)
]


class ResourceListQuery(paging.ResourceQuery):
    limit: int = Field(1000, ge=1, le=1000)


def render(id: str, created_at: datetime, updated_at: datetime, document: bytes) -> Json:
    times = {"created_at": timestamp(created_at), "updated_at": timestamp(updated_at)}
    return {"id": id, "type": "github_repository", **loads(document), **times}


def _render_row(row: Record) -> Json:
    return render(row["id"], row["created_at"], row["updated_at"], row["document"])


async def add(transaction: Transaction, session: int, repositories: list[Repository]) -> None:
    for each in repositories:
        document = {
            "url": each.url,
            "mount_path": each.folder(),
            "checkout": each.checkout and each.checkout.model_dump(),
        }
        columns = {"session": session, "has_token": bool(each.authorization_token), "created_at": datetime.now(UTC)}
        row = await RESOURCES.insert(transaction, new_id("sesrsc"), document, **columns)
        if each.authorization_token:
            await transaction.peers.vault.save_secret(row["id"], {"token": each.authorization_token})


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
        await _lock(transaction, session_id, resource_id)
        touch = "UPDATE resources SET has_token = true, updated_at = now() WHERE id = $1 RETURNING *"
        (resource,) = await transaction.connection.fetch(touch, resource_id)
        await caller.vault.save_secret(resource_id, {"token": body.authorization_token})
        return _render_row(resource)

    return await caller.commit_with_peer(rotate)


@router.delete("/{resource_id}")
async def delete_resource(caller: Caller, session_id: str, resource_id: str) -> Response:
    """Wipes its token. Files that were cloned stay, since they may hold the agent's work."""

    async def delete(transaction: Transaction) -> Json:
        await _lock(transaction, session_id, resource_id)
        await transaction.connection.execute("DELETE FROM resources WHERE id = $1", resource_id)
        transaction.discarded_secrets.append(resource_id)
        return {"id": resource_id, "session_resource_id": resource_id, "type": "session_resource_deleted"}

    return await caller.commit(delete)


async def _lock(transaction: Transaction, session_id: str, resource_id: str) -> None:
    # Not the session's row, which its harness needs while we wait for the proxy.
    session = await SESSIONS.reread(transaction, session_id)
    _in_session(await RESOURCES.lock(transaction, resource_id), session)
    if session["archived_at"]:
        raise InvalidRequest(f"The session {session_id} is archived.")


def _in_session(resource: Record, session: Record) -> Record:
    if resource["session"] != session["key"]:
        raise NotFound(f"The resource {resource['id']} does not exist in the session {session['id']}.")
    return resource
