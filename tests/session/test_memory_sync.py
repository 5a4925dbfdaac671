import asyncio

import pytest

from wakeful.contracts.memory import Change
from wakeful_session.memories import sync
from wakeful_session.memory_rules import MAX_MEMORIES, sha256


class Mount:
    """What a sandbox does with `sync`, on a dictionary."""

    def __init__(self, service, session_id, workspace=1):
        self.database, self.session_id, self.workspace = service.database, session_id, workspace
        self.files, self.bases, self.since = {}, {}, 0

    async def send(self, changes):
        async with self.database.transaction() as connection:
            return await sync(connection, self.workspace, "store", self.session_id, self.since, changes)

    def changes(self):
        paths = [path for path in self.files | self.bases if sha256(self.files.get(path)) != self.bases.get(path)]
        return [Change(path, self.files.get(path), self.bases.get(path)) for path in paths]

    async def sync(self, written=None):
        self.files = {path: text for path, text in (self.files | (written or {})).items() if text is not None}
        changes, notes = self.changes(), []
        while True:
            reply = await self.send(changes)
            self.since, changes, notes = reply.revision, [], notes + reply.notes
            for path, text in reply.updates.items():
                self.files[path], self.bases[path] = text, sha256(text)
                if text is None:
                    del self.files[path], self.bases[path]
            if reply.is_complete:
                return notes


@pytest.fixture
async def mounts(service):
    await service.database.fetch("INSERT INTO memory_stores (id, workspace, document) VALUES ('store', 1, '{}')")
    ours, theirs = Mount(service, "ours"), Mount(service, "theirs")
    assert await theirs.sync({"/a": "first"}) == await ours.sync() == []
    return ours, theirs


async def history(service):
    query = "SELECT session_id, operation, path FROM memory_versions ORDER BY revision"
    return [tuple(row) for row in await service.database.fetch(query)]


async def test_changes_travel_both_ways_as_versions_of_their_session(service, mounts):
    ours, theirs = mounts
    assert await ours.sync({"/a": "second", "/b/é": "nul \0", "/empty": ""}) == await theirs.sync() == []
    assert theirs.files == {"/a": "second", "/b/é": "nul \0", "/empty": ""}
    assert await theirs.sync({"/a": None, "/a/now-a-folder": "x"}) == await ours.sync() == []
    assert ours.files == theirs.files
    assert (await ours.send([])).updates == {}
    assert await history(service) == [
        ("theirs", "created", "/a"),
        ("ours", "modified", "/a"),
        ("ours", "created", "/b/é"),
        ("ours", "created", "/empty"),
        ("theirs", "deleted", "/a"),
        ("theirs", "created", "/a/now-a-folder"),
    ]


async def test_sessions_that_write_one_memory_at_once_lose_no_text(service, mounts):
    writers = [Mount(service, f"session-{number}") for number in range(6)]
    await asyncio.gather(*(writer.sync() for writer in writers))
    notes = await asyncio.gather(*(writer.sync({"/a": writer.session_id}) for writer in writers))
    await asyncio.gather(*(writer.sync() for writer in writers))
    assert sorted(writers[0].files) == ["/a", *(f"/a.conflict-{number}" for number in range(1, 6))]
    for writer, told in zip(writers, notes, strict=True):
        assert writer.files == writers[0].files
        (path,) = [path for path, text in writer.files.items() if text == writer.session_id]
        assert told == [] if path == "/a" else f"is in '{path}'" in told[0]


async def test_a_deletion_never_wins_over_an_edit(mounts):
    ours, theirs = mounts
    await theirs.sync({"/a": "newer"})
    assert "was not deleted" in (await ours.sync({"/a": None}))[0]
    assert ours.files == {"/a": "newer"}
    await theirs.sync({"/a": None})
    assert "brought it back" in (await ours.sync({"/a": "edited"}))[0]
    await theirs.sync()
    assert theirs.files == {"/a": "edited"}


async def test_a_file_and_a_folder_of_one_name_are_both_kept(mounts):
    ours, theirs = mounts
    await theirs.sync({"/file": "1", "/folder/x": "2"})
    assert len(await ours.sync({"/file/y": "3", "/file/z": "4", "/folder": "5"})) == 3
    aside = {"/file.conflict-1/y": "3", "/file.conflict-1/z": "4", "/folder.conflict-1": "5"}
    assert ours.files == theirs.files | aside


async def test_repeating_after_a_lost_reply_writes_nothing_even_if_others_built_on_it(service, mounts):
    ours, theirs = mounts
    await ours.sync({"/edited": "1", "/deleted": "1"})
    await theirs.sync({"/a": "theirs"})
    ours.files = {"/a": "ours", "/edited": "2", "/created": "1"}
    lost = await ours.send(ours.changes())
    assert await ours.send(ours.changes()) == lost
    await theirs.sync()
    await theirs.sync({"/edited": "3", "/created": None, "/deleted": "1"})
    before = await history(service)
    assert await ours.sync() == lost.notes
    assert (ours.files, await history(service)) == (theirs.files, before)


async def test_what_cannot_be_stored_gives_a_note_and_the_rest_is_stored(service, mounts):
    ours, _ = mounts
    bad = [Change(path, "x", None) for path in ("/../x", "x", "/nul\0", "/\udc80", "/e\u0301", "/good/below")]
    bad += [Change("/large", "x" * 102_401, None), Change("/binary", "\udc80", None)]
    reply = await ours.send([*bad, Change("/good", "x", None)])
    assert (reply.updates, len("\n".join(reply.notes).encode().splitlines())) == ({"/good": "x"}, len(bad))

    stranger = await Mount(service, "stranger", workspace=2).send([Change("/b", "x", None)])
    assert (stranger.updates, len(stranger.notes)) == ({}, 1)
    await service.database.fetch("UPDATE memory_stores SET archived_at = now()")
    assert "archived" in (await ours.sync({"/b": "x"}))[0]
    await service.database.fetch("DELETE FROM memory_stores")
    assert "deleted" in (await ours.sync())[0]


async def test_a_full_store_comes_in_pages_refuses_more_and_still_keeps_a_conflict(service, mounts):
    ours, theirs = mounts
    await service.database.fetch("ANALYZE")  # Postgres now takes the tables to be tiny.
    large = {f"/large/{number}": "x" * 100_000 for number in range(50)}
    notes = await theirs.sync(large | {f"/small/{number}": "x" for number in range(MAX_MEMORIES)})
    assert (len(notes), "limit of 10,000" in notes[0], notes[-1].startswith("32 more")) == (20, True, True)
    first = await ours.send([])
    assert (first.is_complete, 4e6 < sum(map(len, first.updates.values())) <= 4 * 2**20) == (False, True)
    await theirs.sync({"/a": "theirs"})
    await ours.sync({"/a": "ours"})
    assert (len(ours.files), ours.files["/a"], ours.files["/a.conflict-1"]) == (MAX_MEMORIES + 1, "theirs", "ours")
