"""A newer Wakeful changes the schema under this one."""

import asyncio
import shutil

import asyncpg
import pytest

from tests import support
from tests.support import only, stop_reason
from wakeful.database import open_database
from wakeful.errors import SetupError
from wakeful.testing import Reply, call
from wakeful_session.queries import MIGRATIONS
from wakeful_session.service import open_sessions

WIDEN_EVERY_TABLE = """
    DO $$ DECLARE name text; BEGIN
        FOREACH name IN ARRAY ARRAY['sessions', 'events', 'hands', 'agents', 'environments', 'workspaces'] LOOP
            EXECUTE format('ALTER TABLE %I ADD later_{0} integer', name);
        END LOOP;
    END $$
"""


@pytest.fixture
def upgrade(tmp_path):
    folder = shutil.copytree(MIGRATIONS, tmp_path / "migrations")

    async def apply(url, name, statements):
        (folder / name).write_text(statements)
        async with open_database(url, "public", folder):
            pass

    return apply


async def test_a_breaking_migration_keeps_this_version_from_starting_and_an_additive_one_does_not(
    database_url, upgrade
):
    await upgrade(database_url, "9000_more.sql", "ALTER TABLE sessions ADD more integer")
    async with open_sessions(database_url) as sessions:
        assert await sessions.installation_id()
    await upgrade(database_url, "9001_less.breaking.sql", "ALTER TABLE sessions DROP crashes")
    with pytest.raises(SetupError, match=r"newer Wakeful.*9001_less.breaking.sql.*Upgrade"):
        async with open_sessions(database_url):
            pass


async def test_a_migration_gives_way_while_a_long_transaction_holds_its_table(service, database_url, upgrade):
    backup = await asyncpg.connect(database_url)
    await backup.execute("BEGIN; SELECT FROM agents")
    upgrading = asyncio.create_task(upgrade(database_url, "9000_more.sql", "ALTER TABLE agents ADD more integer"))
    waiters = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'agents'::regclass"
    async with asyncio.timeout(30):
        while not await backup.fetchval(waiters):
            pass
        async with service.database.transaction() as connection:  # It would otherwise queue behind the two.
            assert "more" not in dict(await connection.fetchrow("SELECT * FROM agents"))
    assert not upgrading.done()
    await backup.close()
    await upgrading
    async with service.database.transaction() as connection:
        assert "more" in dict(await connection.fetchrow("SELECT * FROM agents"))


async def test_a_migration_that_fails_leaves_nothing(service, database_url, upgrade):
    with pytest.raises(asyncpg.UndefinedTableError):
        await upgrade(database_url, "9000_bad.sql", "ALTER TABLE agents ADD more integer; DROP TABLE missing")
    assert "more" not in dict(await service.database.fetchrow("SELECT * FROM agents"))


@pytest.mark.slow
def test_sessions_run_without_an_error_while_columns_are_added_and_after_a_restart(install, chat, upgrade):
    wakeful = install(SANDBOX_POOL="0")
    session = chat(
        lambda request: Reply(".") if request.turn % 2 else Reply(call("bash", command="echo ran >> log")), on=wakeful
    )
    turns = 0

    def work():  # The official client here retries nothing.
        nonlocal turns
        turns += 1
        assert stop_reason(session.turn("Go")) == "end_turn"
        session.api.update(session.id, title=str(turns))

    async def upgrade_meanwhile():
        for number in range(3):
            statements = WIDEN_EVERY_TABLE.format(number)
            upgrading = asyncio.create_task(upgrade(support.database_url(wakeful), f"900{number}_wide.sql", statements))
            while not upgrading.done():
                await asyncio.to_thread(work)
            await upgrading

    work()
    asyncio.run(upgrade_meanwhile())
    work()
    assert session.bash("cat log") == "ran\n" * turns
    assert only("session.error", session.history()) == []
    wakeful.services[0].stop()
    wakeful.services[0].start()
    wakeful.services[0].wait_until_ready()
    assert session.bash("cat log") == "ran\n" * turns
    assert "Traceback" not in wakeful.services[0].log.read_text()
