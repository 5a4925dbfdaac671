"""Keeping a sandbox's copy of a memory store alike with the store.

A change is applied if its base is what the store holds. Otherwise the store's text stays where it is, and the
sandbox's goes beside it. What was stored comes back among the updates like anyone else's change. What was refused
does not, and stays in the sandbox.
"""

from dataclasses import dataclass, field
from itertools import count
from pathlib import PurePosixPath

from asyncpg import Record
from msgspec.structs import replace

from wakeful.contracts.memory import Change, Sync
from wakeful.database import Connection
from wakeful_session.memory_rules import MAX_MEMORIES, check_content, check_path, sha256
from wakeful_session.memory_writer import Writer, creation, deletion, fetch_by_index, modification
from wakeful_session.queries import SQL

_PAGE_BYTES = 4 * 2**20
_PAGE_PATHS = 5000
_MAX_NOTES = 20
_SPARE_MEMORIES = 100  # So that a conflict in a full store still loses nothing.
_STEM_BYTES = 240  # With its suffix, a conflict's name must fit the 255 bytes of a file name.
_FULL = f"the store holds its limit of {MAX_MEMORIES:,} memories"

_STORE = "SELECT revision, archived_at FROM memory_stores WHERE workspace = $1 AND id = $2"


async def sync(
    connection: Connection, workspace: int, store_id: str, session_id: str, since: int, changes: list[Change]
) -> Sync:
    upload = _Upload(Writer(connection, store_id, session_id=session_id), since)
    if changes:
        locked = await connection.fetchrow(f"{_STORE} FOR NO KEY UPDATE", workspace, store_id)
        if locked and not locked["archived_at"]:
            await upload.save(changes)
        else:
            for change in changes:
                upload.refuse(change, f"the memory store has been {'archived' if locked else 'deleted'}")
    revision = await connection.fetchval(_STORE, workspace, store_id)
    if revision is None:
        return Sync(since, {}, _abridged(upload.notes), is_complete=True)
    page = await _page(connection, store_id, since, revision)
    if upload.overruled:  # These must be corrected even if the store's side of them is not news.
        page.updates |= _texts(
            await connection.fetch(SQL["memories_unchanged_since"], store_id, upload.overruled, since)
        )
    return replace(page, notes=_abridged(upload.notes))


async def copy(connection: Connection, original: Record, empty_store_id: str) -> None:
    """The live memories of a locked store, without their history or authors."""
    page = Sync(0, {}, [], is_complete=False)
    while not page.is_complete:
        page = await _page(connection, original["id"], page.revision, original["revision"])
        edits = [creation(path, content) for path, content in page.updates.items() if content is not None]
        await Writer(connection, empty_store_id).write(*edits)


async def _page(connection: Connection, store_id: str, since: int, until: int) -> Sync:
    """Needs no lock: a path that changes meanwhile gets a revision after `until`, and comes with a later call."""
    rows = await fetch_by_index(connection, SQL["memory_changes"], store_id, since, until, _PAGE_PATHS, _PAGE_BYTES)
    is_complete = not rows or rows[-1]["is_last"]
    return Sync(until if is_complete else rows[-1]["revision"], _texts(rows), [], is_complete)


def _texts(rows: list[Record]) -> dict[str, str | None]:
    return {row["path"]: None if row["content"] is None else row["content"].decode() for row in rows}


@dataclass
class _Upload:
    writer: Writer
    since: int
    notes: list[str] = field(default_factory=list)
    overruled: list[str] = field(default_factory=list)  # Paths where the sandbox must take the store's state.

    async def save(self, changes: list[Change]) -> None:
        writer = self.writer
        # A write of this session that the sandbox has not heard of had its reply lost. Others may have built on it.
        rows = await writer.connection.fetch(
            SQL["memories_written_by_session"], writer.store_id, writer.session_id, self.since
        )
        written = {(row["path"], row["sha256"]) for row in rows}
        latest = {change.path: change for change in changes}
        valid = [latest[path] for path in sorted(latest) if self._is_valid(latest[path])]
        new = [change for change in valid if (change.path, sha256(change.content)) not in written]
        # Deletions make room, and let a file give way to a folder.
        await self._delete([change for change in new if change.content is None])
        await self._write([(change, change.content) for change in new if change.content is not None])

    def refuse(self, change: Change, reason: str) -> None:
        verb = "deleted from" if change.content is None else "saved to"
        self.notes.append(f"{change.path[:200]!r} was not {verb} memory: {reason}.")

    def _is_valid(self, change: Change) -> bool:
        for name, check, value in (("path", check_path, change.path), ("content", check_content, change.content)):
            try:
                check(value or "")
            except ValueError as error:
                self.refuse(change, f"its {name} {error}")
                return False
        return True

    async def _delete(self, changes: list[Change]) -> None:
        edits = []
        for change, place in zip(changes, await self.writer.survey([each.path for each in changes]), strict=True):
            if place["id"] and place["sha256"] == change.base_sha256:
                edits.append(deletion(place))
            elif place["id"]:
                self.overruled.append(change.path)
                self.refuse(change, "it was changed elsewhere in the meantime, and the file now holds that newer text")
        await self.writer.write(*edits)

    async def _write(self, changes: list[tuple[Change, str]]) -> None:
        room = MAX_MEMORIES - await self.writer.count()
        places = await self.writer.survey([change.path for change, _ in changes])
        edits, conflicts = [], []
        created: set[str] = set()
        for (change, content), place in zip(changes, places, strict=True):
            if sha256(content) in (place["sha256"], change.base_sha256):
                continue
            if place["id"] and place["sha256"] == change.base_sha256:
                edits.append(modification(place, change.path, content))
            elif place["id"] or place["overlapping_id"]:
                conflicts.append((change, content, place))
            elif created.intersection(map(str, PurePosixPath(change.path).parents)):
                self.refuse(change, "one of its folders is also a file")
            elif len(created) >= room:
                self.refuse(change, _FULL)
            else:
                created.add(change.path)
                edits.append(creation(change.path, content))
                if change.base_sha256:
                    self.notes.append(f"{change.path!r} was deleted or renamed elsewhere. Your edit brought it back.")
        await self.writer.write(*edits)
        for change, content, place in conflicts:
            try:
                aside = await self._set_aside(content, place)
            except ValueError as error:
                self.refuse(change, f"it conflicts with a change made elsewhere, and {error}")
                continue
            self.overruled.append(change.path)
            self.notes.append(
                f"{place['overlapping_path'] or change.path!r} was written elsewhere in the meantime, and holds that "
                f"text. Your text for {change.path!r} is in {aside!r}. Merge the two, then delete that file."
            )

    async def _set_aside(self, content: str, place: Record) -> str:
        """Keeps the text under a changed name: its own or, if a file is in the way of one of its folders, that one."""
        path: str = place["path"]
        contested = min(path, place["overlapping_path"] or path, key=len)
        folder, _, name = contested.rpartition("/")
        stem = name.encode()[:_STEM_BYTES].decode(errors="ignore")
        for number in count(1):
            aside = f"{folder}/{stem}.conflict-{number}{path.removeprefix(contested)}"
            (there,) = await self.writer.survey([aside])
            if there["sha256"] == sha256(content):  # By a call whose reply was lost.
                return aside
            if not there["id"] and not there["overlapping_id"]:
                break
        try:
            check_path(aside)
        except ValueError as error:
            raise ValueError(f"the path of a copy {error}") from None
        if await self.writer.count() >= MAX_MEMORIES + _SPARE_MEMORIES:
            raise ValueError(_FULL)
        await self.writer.write(creation(aside, content))
        return aside


def _abridged(notes: list[str]) -> list[str]:
    if len(notes) <= _MAX_NOTES:
        return notes
    shown = notes[: _MAX_NOTES - 1]
    return [*shown, f"{len(notes) - len(shown):,} more changes were refused or met a conflict."]
