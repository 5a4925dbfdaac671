"""Keeps a box in line with its session's files, skills and memory stores.

A hand has no more rights than the commands beside it. So what must be read-only is written from outside, by
the backend, and the hand only links to it.
"""

import asyncio
import functools
import hashlib
import io
import itertools
import posixpath
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import IO

from wakeful import blobs, skill_files
from wakeful.contracts.hands import HandRecords, Mount
from wakeful.errors import ObjectMissing
from wakeful.jsontext import Json
from wakeful.tasks import until_available
from wakeful_sandbox.answers import Mounted, Remembered
from wakeful_sandbox.backends import BoxFailed
from wakeful_sandbox.hand.results import LIBRARY, MARKS, READ_ONLY_FOLDERS
from wakeful_sandbox.link import Broken, Link
from wakeful_sandbox.stalls import Stalls

_MAX_ROUNDS = 500  # of one store, each of 4 MB
_SMALL_BYTES, _SMALL_FILES_AT_ONCE = 2**20, 100

_Member = tuple[str, IO[bytes]]


class Mounts:
    """For one wire. Its methods raise as `Link.ask` does."""

    def __init__(self, records: HandRecords, stalls: Stalls, hand_id: str, link: Link, repositories: list[str]) -> None:
        self.skills: list[Json] = []
        self._records = records
        self._stalls = stalls
        self._hand_id = hand_id
        self._link = link
        self._repositories = repositories
        self._version: str | None = None
        self._stores: list[Mount] = []
        self._revisions: dict[str, int] = {}  # of the read-only stores
        self._notes: list[str] = []
        self._one_at_a_time = asyncio.Lock()

    async def before_call(self, version: str) -> None:
        if version == self._version and not self._stores and not self._one_at_a_time.locked():
            return
        async with self._one_at_a_time:
            if version != self._version:
                await self._mount()
                self._version = version
            for store in self._stores:
                await (self._exchange(store) if store.is_writable else self._update(store))

    async def after_call(self) -> list[str]:
        """Saves what has been written to memory. Returns what the model must be told."""
        if self._stores:
            async with self._one_at_a_time:
                for store in filter(lambda each: each.is_writable, self._stores):
                    await self._exchange(store)
        notes, self._notes = list(dict.fromkeys(self._notes)), []
        return notes

    async def before_rest(self) -> None:
        """A background job may have written to memory, and the calls may all have come through another replica."""
        async with self._one_at_a_time:
            wanted = await self._wanted() if self._version is None else []
            if any(each.is_writable for each in wanted):
                await self._announce(wanted)
        await self.after_call()

    async def _wanted(self) -> list[Mount]:
        return await until_available(lambda: self._records.get_mounts(self._hand_id))

    async def _announce(self, wanted: list[Mount]) -> Mounted:
        request = {
            "op": "mount",
            "links": {each.path: _place(each) for each in wanted if each.kind != "file" and not each.is_writable},
            "memory": {each.id: each.path for each in wanted if each.is_writable},
            "repositories": self._repositories,
        }
        answer = await self._link.ask(request, Mounted)
        self._notes += [
            f"{path} is taken by something else. Look for it under {LIBRARY}." for path in answer.blocked[:5]
        ]
        self._stores, self.skills = [each for each in wanted if each.memory_store_id], _skills(answer.skills)
        return answer

    async def _mount(self) -> None:
        answer = await self._announce(wanted := await self._wanted())
        for id in answer.mounted.keys() - {each.id for each in wanted}:
            await self._remove([answer.mounted[id], f"{MARKS}/{id}"])
        missing = [each for each in wanted if each.id not in answer.mounted and not each.memory_store_id]
        files = [each for each in missing if each.kind == "file"]
        await self._remove([each.path for each in files])  # An earlier mount may have left a folder there.
        small = [each for each in files if each.size < _SMALL_BYTES]
        for start in range(0, len(small), _SMALL_FILES_AT_ONCE):
            await self._write_contents(small[start : start + _SMALL_FILES_AT_ONCE])
        for mount in missing:
            if mount.kind != "file" or mount.size >= _SMALL_BYTES:
                await self._write_contents([mount])

    async def _write_contents(self, mounts: list[Mount]) -> None:
        with ExitStack() as stack:
            whole: list[Mount] = []  # The others have just been removed.
            members: list[Iterable[_Member]] = []
            for mount in mounts:
                await self._fetch(mount, spool := stack.enter_context(tempfile.TemporaryFile()))
                if mount.kind == "file" and spool.tell() == mount.size:
                    members.append([(mount.path, spool)])
                elif mount.kind == "skill" and zipfile.is_zipfile(spool):
                    members.append(_files_of_skill(zipfile.ZipFile(spool)))
                else:
                    continue
                whole.append(mount)
            if whole:
                await self._write(whole, itertools.chain(*members))

    async def _fetch(self, mount: Mount, spool: IO[bytes]) -> None:
        for page in itertools.count():
            reading = functools.partial(self._records.read_mount, self._hand_id, mount.id, page)
            try:
                if not (compressed := await self._stalls.wait_out(self._hand_id, reading)):
                    return
            except ObjectMissing as loss:
                raise BoxFailed(f"{mount.path} cannot be mounted. {loss}") from None
            await asyncio.to_thread(spool.write, await asyncio.to_thread(blobs.content_of, compressed))

    async def _exchange(self, store: Mount) -> None:
        for _ in range(_MAX_ROUNDS):
            found = await self._link.ask({"op": "memory", "id": store.id}, Remembered)
            self._notes += found.notes
            if found.revision is None:
                return
            syncing = functools.partial(
                self._records.sync_memory, self._hand_id, store.id, found.revision, found.changes
            )
            sync = await until_available(syncing)
            self._notes += [f"{store.path}: {note}" for note in sync.notes[:20]]
            if found.changes or sync.revision != found.revision:
                sent = {each.path: None if each.content is None else _hash(each.content) for each in found.changes}
                take = {"sent": sent, "updates": sync.updates, "revision": sync.revision}
                self._notes += (await self._link.ask({"op": "memory", "id": store.id, "take": take}, Remembered)).notes
            if sync.is_complete and not found.has_more:
                return

    async def _update(self, store: Mount) -> None:
        folder, is_complete = _place(store), False
        while not is_complete:
            since = self._revisions.get(store.id)
            sync = await until_available(
                functools.partial(self._records.sync_memory, self._hand_id, store.id, since or 0, [])
            )
            if since is None or sync.updates:
                paths = list(filter(_fits, sync.updates))
                await self._remove([folder] if since is None else [folder + path for path in paths])
                texts = {path: text for path in paths if (text := sync.updates[path]) is not None}
                await self._write([store], ((folder + path, io.BytesIO(text.encode())) for path, text in texts.items()))
            self._revisions[store.id], is_complete = sync.revision, sync.is_complete

    async def _write(self, mounts: list[Mount], members: Iterable[_Member]) -> None:
        """`mounts` are of one kind."""
        folder = READ_ONLY_FOLDERS[0] if mounts[0].kind == "file" else LIBRARY
        marks = [(f"{MARKS}/{each.id}", io.BytesIO(_place(each).encode())) for each in mounts]
        for root, files in ((folder, members), (LIBRARY, marks)):
            with tempfile.TemporaryFile() as archive:
                empty = [_place(each) for each in mounts if each.memory_store_id]
                await asyncio.to_thread(_pack, archive, root, empty, files)
                await self._link.backend.write_read_only(self._link.box_id, root, archive)

    async def _remove(self, paths: list[str]) -> None:
        """Some come from the hand, and the backend acts on them outside the box."""
        roots = tuple(f"{folder}/" for folder in READ_ONLY_FOLDERS)
        if not all(path.startswith(roots) and path == posixpath.normpath(path) and "\0" not in path for path in paths):
            raise Broken("its hand named a mount outside the read-only folders")
        if paths:
            await self._link.backend.remove_read_only(self._link.box_id, paths)


def _place(mount: Mount) -> str:
    folder = "memory" if mount.memory_store_id else "skills"
    return mount.path if mount.kind == "file" else f"{LIBRARY}/{folder}/{posixpath.basename(mount.path)}"


def _files_of_skill(archive: zipfile.ZipFile) -> Iterable[_Member]:
    return ((f"{LIBRARY}/skills/{name}", io.BytesIO(archive.read(name))) for name in archive.namelist())


def _pack(archive: IO[bytes], root: str, folders: list[str], files: Iterable[_Member]) -> None:
    made = {root}

    def described(path: str) -> tarfile.TarInfo:
        member = tarfile.TarInfo(posixpath.relpath(path, root))
        member.mode, member.mtime = 0o755, int(time.time())
        return member

    def make(folder: str) -> None:
        if folder not in made:
            made.add(folder)
            make(posixpath.dirname(folder))
            member = described(folder)
            member.type = tarfile.DIRTYPE
            tar.addfile(member)

    with tarfile.open(fileobj=archive, mode="w") as tar:
        for folder in folders:
            make(folder)
        for path, content in files:
            make(posixpath.dirname(path))
            member = described(path)
            member.size = content.seek(0, io.SEEK_END)
            content.seek(0)
            tar.addfile(member, content)
    archive.seek(0)


def _skills(heads: dict[str, str]) -> list[Json]:
    skills = []
    for path, head in heads.items():
        with suppress(ValueError):
            name, description = skill_files.name_and_description(head, posixpath.basename(posixpath.dirname(path)))
            skills.append({"name": name, "description": description, "mount_path": posixpath.dirname(path)})
    return skills


def _fits(path: str) -> bool:
    return all(len(part.encode()) <= 255 for part in path.split("/"))


def _hash(content: str) -> str:
    return hashlib.sha256(content.encode()).hexdigest()
