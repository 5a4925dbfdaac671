"""Listing, reading, comparing and packing the files."""

import asyncio
import itertools
import posixpath
import stat
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Annotated

import fastapi
from asyncpg import Record
from fastapi import APIRouter, Response
from pydantic import Field, StringConstraints

from wakeful.contracts.hands import MAIN
from wakeful.errors import InvalidRequest, NotFound
from wakeful.jsontext import Json
from wakeful.manifests import File
from wakeful_session.api import files, hands, paging
from wakeful_session.api.caller import Caller, Route, json_response
from wakeful_session.api.fields import HandName, Id
from wakeful_session.api.resources import SESSIONS
from wakeful_session.api.saved_files import comparing, names, tar
from wakeful_session.log import timestamp
from wakeful_session.queries import SQL
from wakeful_session.trees import WORKSPACE, Tree, Trees, logged_checkpoint

router = APIRouter(prefix="/v1/sessions/{session_id}/files", tags=["wakeful"], route_class=Route)

_TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}
_BYTES, _TAR = "application/octet-stream", "application/x-tar"
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_EPOCH = datetime.fromtimestamp(0, UTC)

_Path = Annotated[str, StringConstraints(pattern=r"^/", max_length=20_000)]


class TreeQuery(paging.Query):
    hand: HandName = MAIN
    event_id: Id | None = Field(None, description="Default: the latest checkpoint.")


class ContentQuery(TreeQuery):
    path: _Path


class DiffQuery(ContentQuery):
    from_event_id: Id | None = Field(None, description="Default: no files at all.")


class FolderQuery(TreeQuery):
    path: _Path = WORKSPACE


class PagedQuery(FolderQuery, paging.PageQuery):
    limit: int = Field(1000, ge=1, le=10_000)

    def after(self) -> str:
        return paging.read_cursor(self.page, tuple[str])[0] if self.page else ""

    def respond(self, entries: Iterator[tuple[str, Json]]) -> Response:
        """Blocks."""
        found = list(itertools.islice(entries, self.limit + 1))
        data = [{"path": names.shown(path), **fields} for path, fields in found[: self.limit]]
        next_page = paging.cursor(found[-2][0]) if len(found) > self.limit else None
        return json_response({"data": data, "next_page": next_page})


class ListQuery(PagedQuery):
    recursive: bool = False


class ChangesQuery(PagedQuery):
    from_event_id: Id | None = Field(None, description="Default: no files at all.")


@router.get("")
async def list_saved_files(caller: Caller, session_id: str, query: Annotated[ListQuery, fastapi.Query()]) -> Response:
    """What a folder holds, by path. The path of a file or a link lists only that."""
    tree = await _tree(caller, await SESSIONS.get(caller, session_id), query.hand, query.event_id)
    path = names.stored(query.path)
    if tree.hand_id and _type_of(_found(tree, path)) != "directory":
        paths = iter([path])
    else:
        below = tree.below(path, query.after())
        paths = below if query.recursive else (each for each in below if each.find("/", len(path) + 1) < 0)
    return await asyncio.to_thread(query.respond, ((each, _described(tree.files[each])) for each in paths))


@router.get("/content", response_class=Response, responses={200: {"content": {_BYTES: _BINARY}}})
async def download_saved_file(
    caller: Caller, session_id: str, query: Annotated[ContentQuery, fastapi.Query()]
) -> Response:
    tree = await _tree(caller, await SESSIONS.get(caller, session_id), query.hand, query.event_id)
    path = names.stored(query.path)
    file = _found(tree, path, "file")
    return await files.attachment(
        _trees(caller).read(tree, [file]), names.shown(posixpath.basename(path)), _BYTES, file.size
    )


@router.get("/archive", response_class=Response, responses={200: {"content": {_TAR: _BINARY}}})
async def download_saved_folder(
    caller: Caller, session_id: str, query: Annotated[FolderQuery, fastapi.Query()]
) -> Response:
    """A tar file, with names relative to `path`."""
    tree = await _tree(caller, await SESSIONS.get(caller, session_id), query.hand, query.event_id)
    path = names.stored(query.path)
    if tree.hand_id:
        _found(tree, path, "directory")
    filename = f"{names.shown(posixpath.basename(path)) or session_id}.tar"
    return await files.attachment(_trees(caller).read(tree, tar.parts(tree, path)), filename, _TAR, None)


@router.get("/changes")
async def list_changes(caller: Caller, session_id: str, query: Annotated[ChangesQuery, fastapi.Query()]) -> Response:
    found = comparing.changes(*await _old_and_new(caller, session_id, query), names.stored(query.path), query.after())
    entries = ((path, {"change": change, "type": _type_of(file), "size": file.size}) for path, change, file in found)
    return await asyncio.to_thread(query.respond, entries)


@router.get("/diff")
async def diff_saved_file(caller: Caller, session_id: str, query: Annotated[DiffQuery, fastapi.Query()]) -> Response:
    """A link counts as the text of its target, as in git."""
    old, new = await _old_and_new(caller, session_id, query)
    path = names.stored(query.path)
    versions = [tree.files[path] for tree in (old, new) if path in tree.files]
    if all(_type_of(each) == "directory" for each in versions):
        _found(old if path in old.files else new, path, "file")
    answer = {"path": names.shown(path), "is_binary": False, "is_too_large": False, "diff": ""}
    if len(versions) == 2 and versions[0].content == versions[1].content:
        return json_response(answer)
    if max(each.size for each in versions) > comparing.MAX_DIFF_BYTES:
        return json_response(answer | {"is_too_large": True})
    before, after = [await _content(caller, tree, path) for tree in (old, new)]
    try:
        async with caller.request.app.state.diff_slot:
            diff = await asyncio.to_thread(comparing.unified_diff, path, before, after)
    except TimeoutError:
        return json_response(answer | {"is_too_large": True})
    return json_response(answer | {"is_binary": diff is None, "diff": diff or ""})


def _trees(caller: Caller) -> Trees:
    trees: Trees = caller.request.app.state.trees
    return trees


async def _old_and_new(caller: Caller, session_id: str, query: ChangesQuery | DiffQuery) -> tuple[Tree, Tree]:
    session, since = await SESSIONS.get(caller, session_id), query.from_event_id
    old = await _tree(caller, session, query.hand, since, "from_event_id") if since else Tree({})
    return old, await _tree(caller, session, query.hand, query.event_id)


async def _tree(caller: Caller, session: Record, name: str, event_id: str | None, field: str = "event_id") -> Tree:
    """Empty if the session did not have that hand at the time, or the hand had saved nothing."""
    database, key, length = caller.sessions.database, session["key"], session["length"]
    if name != MAIN:
        hands.named(await database.fetch(SQL["hands_held_before"], key, length), name)
    if event_id:
        if (position := await database.fetchval(SQL["event_position"], key, event_id)) is None:
            raise InvalidRequest(f"{field}: this session's log has no event {event_id}.")
        length = position + 1
    held = await database.fetch(SQL["hands_held_before"], key, length)
    hand = next((each for each in held if each["name"] == name and each["held_until"] is None), None)
    checkpoint_id = hand and (await logged_checkpoint(database, key, hand, length) if event_id else hand["checkpoint"])
    if not (hand and checkpoint_id):
        return Tree({})
    if not (checkpoint := await database.fetchrow(SQL["checkpoint"], caller.workspace, checkpoint_id)):
        raise InvalidRequest(f"{field}: the hand {name} gave a checkpoint that does not exist. Choose another event.")
    return await _trees(caller).at(hand["id"], checkpoint)


def _found(tree: Tree, path: str, wanted: str | None = None) -> File:
    if not (file := tree.files.get(path)):
        raise NotFound(f"The path {names.shown(path)[:300]} does not exist in the saved files.")
    if wanted not in (None, _type_of(file)):
        raise InvalidRequest(f"path: must be a {wanted}, and {names.shown(path)[:300]} is a {_type_of(file)}.")
    return file


async def _content(caller: Caller, tree: Tree, path: str) -> bytes | None:
    file = tree.files.get(path)
    if file is None or file.content is None:
        return None
    if isinstance(file.content, str):
        return file.content.encode("latin-1")
    return b"".join([part async for part in _trees(caller).read(tree, [file])])


def _type_of(file: File) -> str:
    return _TYPES[stat.S_IFMT(file.mode)]


def _described(file: File) -> Json:
    modified_at = _EPOCH + timedelta(microseconds=file.mtime_ns // 1000)
    return {
        "type": _type_of(file),
        "size": file.size,
        "mode": stat.S_IMODE(file.mode),
        "modified_at": None if stat.S_ISDIR(file.mode) else timestamp(modified_at),
        "target": names.shown(file.content) if isinstance(file.content, str) else None,
    }
