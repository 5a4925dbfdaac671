"""Skills and their versions. A version's content is a zip in the table of files."""

import asyncio
import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

import fastapi
from asyncpg import Record
from fastapi import APIRouter, Request, Response
from pydantic import Field
from starlette.datastructures import FormData

from wakeful.database import Connection, Database
from wakeful.errors import Conflict, InvalidRequest, NotFound, PermissionDenied
from wakeful.ids import new_id
from wakeful.jsontext import Json, dumps, loads
from wakeful_session import keys
from wakeful_session.api import files, forms, paging, skill_archives
from wakeful_session.api.caller import Caller, Transaction, UploadRoute, json_response
from wakeful_session.api.resources import Resource
from wakeful_session.api.skill_archives import Skill
from wakeful_session.log import timestamp

router = APIRouter(prefix="/v1/skills", tags=["skills"], route_class=UploadRoute)

# Each workspace sees the built-in ones as if they were its own.
SKILLS = Resource(
    "skill",
    """
    SELECT skills.id, skills.created_at, archived_at, document, is_builtin, workspaces.key AS workspace,
        skills.workspace AS owner, latest.id AS latest_id, latest.created_at AS latest_at
    FROM skills JOIN workspaces ON workspaces.key = skills.workspace OR is_builtin LEFT JOIN LATERAL (
        SELECT id, created_at FROM skill_versions WHERE skill_id = skills.id ORDER BY created_at DESC LIMIT 1
    ) AS latest ON true
    """,
)
_VERSIONS = Resource(
    "skill_version",
    """
    SELECT skill_versions.id, skill_versions.created_at, archived_at, document, skill_id, workspaces.key AS workspace
    FROM skill_versions, workspaces
    """,
)

_FILES = {"type": "array", "items": {"type": "string", "format": "binary"}}
_FILE_FIELDS = ("files[]", "files")
_TITLE_FIELDS = ("display_name", "display_title")  # The second is that of older SDKs.


class VersionQuery(paging.ResourceQuery):
    limit: int = Field(20, ge=1, le=1000)


class SkillQuery(VersionQuery):
    source: Literal["custom", "anthropic"] | None = None


def _is_older_sdk(caller: Caller) -> bool:
    return "skills-2025-10-02" in caller.request.headers.get("anthropic-beta", "")


def _number(created_at: datetime) -> str:
    """How older SDKs name a version. Their worker takes the highest for the latest, and ignores any other name."""
    return str((created_at - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1))


def _render(caller: Caller, skill: Record) -> Json:
    source, name = "anthropic" if skill["is_builtin"] else "custom", loads(skill["document"])["display_name"]
    shown = {
        "id": skill["id"],
        "type": "skill",
        "created_at": timestamp(skill["created_at"]),
        "updated_at": timestamp(skill["latest_at"] or skill["created_at"]),
    }
    if _is_older_sdk(caller):
        latest = skill["latest_at"] and _number(skill["latest_at"])
        return shown | {"display_title": name, "latest_version": latest, "source": source}
    return shown | {"display_name": name, "latest_version_id": skill["latest_id"], "source": {"type": source}}


def _render_version(version: Record) -> Json:
    document: Json = loads(version["document"])
    for_older_sdks = {"version": _number(version["created_at"]), "directory": document["name"]}
    identity = {"id": version["id"], "type": "skill_version", "skill_id": version["skill_id"]}
    return identity | document | {"created_at": timestamp(version["created_at"])} | for_older_sdks


async def find_version(database: Database | Connection, skill: Record, version: str) -> Record:
    query = """
        SELECT * FROM skill_versions
        WHERE skill_id = $1 AND $2 IN (id, (extract(epoch FROM created_at) * 1000000)::bigint::text)
    """
    if found := await database.fetchrow(query, skill["id"], skill["latest_id"] if version == "latest" else version):
        return found
    raise NotFound(f"The version {version[:100]} of the skill {skill['id']} does not exist.")


@router.post(
    "", openapi_extra=forms.documented(files=_FILES, display_name={"type": "string"}, builtin_id={"type": "string"})
)
async def create_skill(caller: Caller, request: Request) -> Response:
    async with forms.form_of(request, {*_FILE_FIELDS, *_TITLE_FIELDS, "builtin_id"}, skill_archives.MAX_BYTES) as form:
        skill, builtin_id = await _unpacked(form), forms.text_in(form, "builtin_id")
        title = next(filter(None, (forms.text_in(form, name) for name in _TITLE_FIELDS)), skill.name)
    if not re.fullmatch(r"[^\r\n]{1,255}", title):
        raise InvalidRequest("display_name: must be one line of at most 255 characters.")
    if builtin_id and caller.key["role"] != keys.OPERATOR:
        raise PermissionDenied("builtin_id: only the operator's key registers a built-in skill.")
    if builtin_id and not re.fullmatch(r"[a-z0-9-]{1,64}", builtin_id):
        raise InvalidRequest("builtin_id: must have 1 to 64 lower-case letters, digits and hyphens.")

    async def create(transaction: Transaction) -> Json:
        insert = """
            INSERT INTO skills (id, workspace, document, is_builtin) VALUES ($1, $2, $3, $4)
            ON CONFLICT DO NOTHING RETURNING id
        """
        row = (
            builtin_id or new_id("skill"),
            transaction.workspace,
            dumps({"display_name": title, "name": skill.name}),
            bool(builtin_id),
        )
        if not (skill_id := await transaction.connection.fetchval(insert, *row)):
            raise Conflict(f"builtin_id: {builtin_id} is registered already. Add a version to it.")
        await _add_version(transaction, skill_id, skill)
        return _render(caller, await SKILLS.reread(transaction, skill_id))

    return await caller.commit(create, upload=dumps([title, builtin_id]) + skill.archive)


@router.get("")
async def list_skills(caller: Caller, query: Annotated[SkillQuery, fastapi.Query()]) -> Response:
    filters = [("is_builtin = {}", query.source == "anthropic")] if query.source else []
    if not _is_older_sdk(caller):  # Newer ones take it that every skill has a version.
        filters.append(("(latest_id IS NOT NULL) = {}", True))
    page = await paging.resource_page(caller, SKILLS.source, query, lambda row: _render(caller, row), filters=filters)
    return json_response(page | {"has_more": bool(page["next_page"])})


@router.get("/{skill_id}")
async def retrieve_skill(caller: Caller, skill_id: str) -> Response:
    return json_response(_render(caller, await SKILLS.get(caller, skill_id)))


@router.delete("/{skill_id}")
async def delete_skill(caller: Caller, skill_id: str) -> Response:
    """Sessions keep the copies that they began with."""

    async def delete(transaction: Transaction) -> Json:
        await _lock_own(caller, transaction, skill_id)
        of_versions = "DELETE FROM files WHERE id IN (SELECT file_id FROM skill_versions WHERE skill_id = $1)"
        await transaction.connection.execute(of_versions, skill_id)
        await transaction.connection.execute("DELETE FROM skills WHERE id = $1", skill_id)
        return {"id": skill_id, "skill_id": skill_id, "type": "skill_deleted"}

    return await caller.commit(delete)


@router.post("/{skill_id}/versions", openapi_extra=forms.documented(files=_FILES))
async def create_skill_version(caller: Caller, request: Request, skill_id: str) -> Response:
    name = loads((await SKILLS.get(caller, skill_id))["document"])["name"]
    async with forms.form_of(request, set(_FILE_FIELDS), skill_archives.MAX_BYTES) as form:
        skill = await _unpacked(form)
    if skill.name != name:
        raise InvalidRequest(f"files: the `name` in SKILL.md must stay {name}.")

    async def create(transaction: Transaction) -> Json:
        await _lock_own(caller, transaction, skill_id)
        return _render_version(await _add_version(transaction, skill_id, skill))

    return await caller.commit(create, upload=skill.archive)


@router.get("/{skill_id}/versions")
async def list_skill_versions(
    caller: Caller, skill_id: str, query: Annotated[VersionQuery, fastapi.Query()]
) -> Response:
    of_skill = [("skill_id = {}", (await SKILLS.get(caller, skill_id))["id"])]
    page = await paging.resource_page(caller, _VERSIONS.source, query, _render_version, filters=of_skill)
    return json_response(page | {"has_more": bool(page["next_page"])})


@router.get("/{skill_id}/versions/{version_id}")
async def retrieve_skill_version(caller: Caller, skill_id: str, version_id: str) -> Response:
    skill = await SKILLS.get(caller, skill_id)
    return json_response(_render_version(await find_version(caller.sessions.database, skill, version_id)))


@router.get("/{skill_id}/versions/{version_id}/content")
async def download_skill_version(caller: Caller, skill_id: str, version_id: str) -> Response:
    database = caller.sessions.database
    file_id = (await find_version(database, await SKILLS.get(caller, skill_id), version_id))["file_id"]
    if not (document := await database.fetchval("SELECT document FROM files WHERE id = $1", file_id)):
        raise NotFound(f"The version {version_id} does not exist.")
    return await files.download(caller, file_id, loads(document))


@router.delete("/{skill_id}/versions/{version_id}")
async def delete_skill_version(caller: Caller, skill_id: str, version_id: str) -> Response:
    async def delete(transaction: Transaction) -> Json:
        connection = transaction.connection
        version = await find_version(connection, await _lock_own(caller, transaction, skill_id), version_id)
        count = await connection.fetchval("SELECT count(*) FROM skill_versions WHERE skill_id = $1", skill_id)
        if count == 1 and not _is_older_sdk(caller):  # For those, a skill may be without versions.
            raise InvalidRequest("This is the skill's only version. Delete the skill instead.")
        await files.remove(transaction, version["file_id"])
        shown_id = _number(version["created_at"]) if _is_older_sdk(caller) else version["id"]
        return {"id": shown_id, "skill_version_id": version["id"], "type": "skill_version_deleted"}

    return await caller.commit(delete)


async def _unpacked(form: FormData) -> Skill:
    parts = [(part.filename or "", part.file) for part in forms.files_in(form, *_FILE_FIELDS)]
    try:
        return await asyncio.to_thread(skill_archives.pack, parts)
    except ValueError as error:
        raise InvalidRequest(f"files: {error}.") from None


async def _lock_own(caller: Caller, transaction: Transaction, skill_id: str) -> Record:
    skill = await SKILLS.lock(transaction, skill_id)
    if skill["is_builtin"] and (caller.key["role"] != keys.OPERATOR or skill["owner"] != transaction.workspace):
        raise PermissionDenied("Only the operator changes a built-in skill, in the workspace that registered it.")
    return skill


async def _add_version(transaction: Transaction, skill_id: str, skill: Skill) -> Record:
    file_id = await files.store(transaction, f"{skill.name}.zip", "application/zip", skill.archive, kind="skill")
    document = {"name": skill.name, "description": skill.description}
    columns = {"skill_id": skill_id, "file_id": file_id, "created_at": datetime.now(UTC)}
    return await _VERSIONS.insert(transaction, new_id("skillver"), document, **columns)
