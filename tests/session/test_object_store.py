"""Blobs in a real S3-compatible server."""

import asyncio
import io
import os
import subprocess
from contextlib import asynccontextmanager

import pytest
from pydantic import ValidationError

from tests.forwarder import Forwarder
from tests.seaweed import BUCKET
from wakeful import blobs
from wakeful.database import open_database
from wakeful.errors import ObjectMissing, SetupError, Unavailable
from wakeful.ids import new_id
from wakeful.settings import Settings
from wakeful_session import embedded, file_store
from wakeful_session.blob_store import BlobStore
from wakeful_session.packs import Packs
from wakeful_session.queries import MIGRATIONS, SQL
from wakeful_session.service import open_sessions

pytestmark = pytest.mark.slow


class Site:
    """A database and a folder of the bucket, with no collector but the test's."""

    def __init__(self, database, seaweed, link):
        self.database, self.seaweed, self.link = database, seaweed, link
        self.prefix = new_id("test")
        self.packs = Packs(f"s3://{BUCKET}/{self.prefix}", 7)
        self.store = BlobStore(self.packs)

    def objects(self):
        return self.seaweed.objects(self.prefix)

    async def save(self, *chunks, store=None):
        made = blobs.to_blobs(list(chunks))
        await (store or self.store).put(self.database, 1, made)
        return [await self.name([blob.hash]) for blob in made]

    async def name(self, hashes):
        insert = "INSERT INTO files (id, workspace, document, kind, hashes) VALUES ($1, 1, '{}', 'upload', $2)"
        async with self.database.transaction() as connection:
            await self.store.hold(connection, 1, hashes)
            await connection.execute(insert, file_id := new_id("file"), hashes)
        return file_id

    async def read(self, file_id):
        return b"".join([page async for page in file_store.read(self.store, self.database, file_id)])

    async def delete(self, file_id):
        await self.database.fetch("DELETE FROM files WHERE id = $1", file_id)

    async def pass_days(self, days):
        """In two steps, since the collector does one thing and then waits for the next."""
        for table, column in (
            ("blobs", "check_at"),
            ("packs", "delete_at"),
            ("installation", "packs_listed_at"),
        ):
            await self.database.fetch(f"UPDATE {table} SET {column} = {column} - interval '{days} days 1 minute'")
        await self.store.collect(self.database)
        for _ in range(2):
            await self.database.fetch("UPDATE packs SET check_at = now() WHERE check_at IS NOT NULL")
            await self.packs.collect(self.database)


@pytest.fixture
async def site(database_url, seaweed, monkeypatch):
    with Forwarder(lambda: [seaweed.port]) as link:
        for name, value in seaweed.variables_for(link.port).items():
            monkeypatch.setenv(name, value)
        async with open_database(database_url, "public", MIGRATIONS) as database:
            await database.fetch("INSERT INTO workspaces (id, name) VALUES ('workspace', 'default')")
            yield Site(database, seaweed, link)


@asynccontextmanager
async def outage(site):
    ports, site.link.ports = site.link.ports, list
    site.link.cut()
    yield
    site.link.ports = ports


async def test_content_goes_to_the_store_once_and_what_postgres_has_still_opens(site):
    old, new = os.urandom(100), [os.urandom(100) for _ in range(50)]
    (before,) = await site.save(old, store=BlobStore(None))
    after = await site.save(old, *new)
    await site.save(*new)
    assert [await site.read(each) for each in (before, *after)] == [old, old, *new]
    (pack,) = site.objects().values()
    assert (old in pack, all(each in pack for each in new)) == (False, True)
    assert await site.database.fetchval("SELECT count(data) FROM blobs") == 1
    assert await site.store.get(site.database, 2, [blob.hash for blob in blobs.to_blobs(new)]) == []


async def test_deleted_content_outlasts_the_grace_period_and_no_more_although_it_shares_a_pack(site):
    kept, deleted = os.urandom(100), os.urandom(100)
    kept_id, deleted_id = await site.save(kept, deleted)
    await site.delete(deleted_id)
    await site.pass_days(1)
    await site.pass_days(6)
    assert deleted in b"".join(site.objects().values())
    await site.pass_days(1)
    (pack,) = site.objects().values()
    assert (deleted in pack, await site.read(kept_id)) == (False, kept)
    await site.delete(kept_id)
    await site.pass_days(1)
    await site.pass_days(7)
    assert (site.objects(), await site.database.fetch("SELECT FROM packs")) == ({}, [])


async def test_a_writer_that_reuses_a_hash_while_it_is_collected_loses_nothing(site):
    content = os.urandom(100)
    await site.delete(*await site.save(content))
    await site.database.fetch("UPDATE blobs SET check_at = now()")
    async with site.database.transaction() as collector:
        due = [row[0] for row in await collector.fetch(SQL["lock_due_blobs"], 10)]
        saving = asyncio.create_task(site.save(content))
        while not (saving.done() or await site.database.fetch("SELECT FROM pg_locks WHERE NOT granted")):
            pass
        await collector.execute(SQL["settle_due_blobs"], due)
    (file_id,) = await saving
    await site.pass_days(1)
    await site.pass_days(7)
    assert (await site.read(file_id), len(site.objects())) == (content, 1)


async def test_what_a_crash_leaves_is_collected_and_what_is_not_ours_is_left(site):
    site.seaweed.store(site.prefix).put("another-installation/pack", b"theirs")
    (file_id,) = await site.save(b"ours")
    wanted = site.objects()
    async with site.database.transaction() as connection:
        await site.store.put(connection, 1, blobs.to_blobs([b"never committed"]))
        await connection.execute("ROLLBACK")
    await site.pass_days(1)
    assert len(site.objects()) == len(wanted) + 1
    await site.pass_days(7)
    assert (site.objects(), await site.read(file_id)) == (wanted, b"ours")


def postgres_tool(name, *arguments):
    subprocess.run([embedded.program_path(name), *arguments], check=True)


async def test_a_database_made_of_a_dump_and_its_original_delete_nothing_of_each_others(site, postgres, tmp_path):
    dropped_by_copy, dropped_by_original = await site.save(b"one", b"two")
    await site.pass_days(1)
    postgres_tool("pg_dump", "-Fc", "-f", tmp_path / "dump", site.database.url)
    await site.database.fetch(f"CREATE DATABASE {(name := new_id('copy').lower())}")
    postgres_tool("pg_restore", "-d", url := postgres.replace("/postgres?", f"/{name}?"), tmp_path / "dump")

    async def owner_after_start(url):
        async with open_sessions(url, site.packs) as sessions:
            return await sessions.sandbox_owner()

    original = await site.database.fetchval("SELECT sandbox_owner FROM installation")
    (own,) = set(await asyncio.gather(owner_after_start(url), owner_after_start(url)))
    assert await owner_after_start(site.database.url) == original != own == await owner_after_start(url)
    async with open_database(url, "public", MIGRATIONS) as database:
        copy = Site(database, site.seaweed, site.link)
        copy.packs = copy.store.packs = site.packs
        await copy.delete(dropped_by_copy)
        await site.delete(dropped_by_original)
        (new_in_copy,), (new_in_original,) = await copy.save(b"three"), await site.save(b"four")
        for days in (1, 7, 7):
            await copy.pass_days(days)
            await site.pass_days(days)
        assert [await site.read(each) for each in (dropped_by_copy, new_in_original)] == [b"one", b"four"]
        assert [await copy.read(each) for each in (dropped_by_original, new_in_copy)] == [b"two", b"three"]


async def test_a_role_with_no_privileges_can_tell_a_copy(site):
    await site.database.fetch(f"CREATE ROLE {(role := new_id('role').lower())}")
    async with site.database.transaction() as connection:
        await connection.execute(f"SET LOCAL ROLE {role}")
        seen = await connection.fetchval("SELECT this_database_v1()")
    assert seen == await site.database.fetchval("SELECT home FROM installation")


async def test_an_outage_is_unavailable_loses_nothing_and_does_not_stop_a_start(site):
    kept_id, deleted_id = await site.save(b"kept", b"deleted")
    await site.delete(deleted_id)
    async with outage(site):
        attempts = site.read(kept_id), site.save(b"new"), site.pass_days(1), site.store.check_settings(site.database)
        outcomes = await asyncio.gather(*attempts, return_exceptions=True)
    assert list(map(type, outcomes)) == [Unavailable, Unavailable, Unavailable, type(None)]
    assert [await site.read(each) for each in (kept_id, *await site.save(b"new"))] == [b"kept", b"new"]


async def test_a_start_that_would_hide_content_is_refused(site, database_url):
    (file_id,) = await site.save(b"content")
    for packs, complaint in [(None, "Set WAKEFUL_BLOB_URL"), (Packs(f"s3://{BUCKET}/typo", 7), "lacks this database")]:
        with pytest.raises(SetupError, match=complaint):
            async with open_sessions(database_url, packs):
                pass
    site.seaweed.store(site.prefix).delete(list(site.objects()))
    with pytest.raises(ObjectMissing):
        await site.read(file_id)


async def test_a_folder_can_be_the_store(site, tmp_path):
    (folder := tmp_path / "my blobs").mkdir()
    site.packs = site.store.packs = Packs(folder.as_uri(), 7)
    await site.packs.try_out()
    content = os.urandom(5 * 2**20)
    hashes, _ = await file_store.write(site.store, site.database, 1, io.BytesIO(content).read)
    assert await site.read(await site.name(hashes)) == content
    assert sum(each.stat().st_size for each in folder.glob("*/pack_*")) > len(content)
    with pytest.raises(SetupError, match="WAKEFUL_BLOB_URL"):
        Packs((tmp_path / "not mounted").as_uri(), 7)


@pytest.mark.parametrize("url", ["memory:///", "bucket/prefix", "s3://key:secret@bucket", "https://example.invalid"])
def test_an_address_that_is_no_durable_store_is_refused(url):
    with pytest.raises(ValidationError, match="write s3://BUCKET/PREFIX"):
        Settings(blob_url=url)
