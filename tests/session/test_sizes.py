"""A query reads about as many rows as it gives, however long the log and however many the sessions."""

import itertools

import pytest

from tests.session.conftest import leased_sessions
from wakeful_session import log
from wakeful_session.api.resources import SESSIONS
from wakeful_session.api.sessions import having_status
from wakeful_session.api.watching import fleet

LENGTH = 20_000
PLANS = ["force_custom_plan", "force_generic_plan"]
ROWS_READ = """
    SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
    WHERE oid = $1::text::regclass OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = $1::text::regclass)
"""
ADD_SESSIONS = """
    INSERT INTO sessions (
        id, workspace, agent_id, agent_version, environment_id, networking, thread_id, document, status, archived_at
    )
    SELECT $1 || n, 1, 'agent', 1, 'env', '{}', 'thread', '{}', $3, CASE WHEN $1 = 'archived' THEN now() END
    FROM generate_series(1, $2) AS n
"""


def type_at(position):
    return "once" if position == 5 else "rare" if position % 3000 == 0 else "even" if position % 2 == 0 else "odd"


async def fetch_counting(service, table, plans, query, *arguments):
    async with service.database.transaction() as connection:
        await connection.execute(f"SET LOCAL plan_cache_mode = {plans}")
        before = await connection.fetchval(ROWS_READ, table)
        rows = await connection.fetch(query, *arguments)
        return rows, await connection.fetchval(ROWS_READ, table) - before


async def test_events_of_some_types_are_found_without_walking_the_log(service):
    await leased_sessions(service)
    key = await service.database.fetchval("SELECT key FROM sessions")
    await service.database.fetch(
        """
        INSERT INTO events (session, position, processed_at, workspace, id, type, body)
        SELECT $1, n - 1, now(), 1, n, type, '{}' FROM unnest($2::text[]) WITH ORDINALITY AS each (type, n)
        """,
        key,
        [type_at(position) for position in range(LENGTH)],
    )
    await service.database.fetch("ANALYZE events")
    for plans, types, backwards, (start, stop), offset in itertools.product(
        PLANS,
        [["absent"], ["once"], ["rare"], ["odd"], ["rare", "even", "rare", "once"]],
        [False, True],
        [(0, LENGTH), (3001, 15_000), (6000, 15_361), (5990, 6010)],
        [0, 3],
    ):
        query, arguments = log.Selection(key, start, stop, types, backwards=backwards).query("position", 10, offset)
        rows, read = await fetch_counting(service, "events", plans, query, *arguments)
        matching = sorted((each for each in range(start, stop) if type_at(each) in types), reverse=backwards)
        assert [row["position"] for row in rows] == matching[offset:][:10]
        assert stop - start < 100 or read < 600, (plans, types, backwards, start)


@pytest.mark.parametrize("kind", ["idle", "archived"])
async def test_a_few_sessions_are_listed_and_all_are_counted_without_reading_the_many(service, kind):
    await service.database.fetch(ADD_SESSIONS, "running", 2, "running")
    await service.database.fetch(ADD_SESSIONS, kind, 3000, "idle")
    await service.database.fetch("ANALYZE sessions")
    listed = (
        f"SELECT id FROM ({SESSIONS.source}) AS listed WHERE workspace = $1 AND {{}} ORDER BY created_at, id LIMIT 20"
    )
    for plans, (statuses, count) in itertools.product(
        PLANS, [(["running"], 2), (["terminated"] if kind == "idle" else ["idle"], 0)]
    ):
        query = listed.format(having_status(statuses).format("$2"))
        rows, read = await fetch_counting(service, "sessions", plans, query, 1, statuses)
        assert (len(rows), read < 50) == (count, True), (plans, statuses, read)

        rows, read = await fetch_counting(service, "sessions", plans, fleet.counting("workspace = $1", True), 1)
        assert (sum(row[1] for row in rows), read < 50) == (3002, True), (plans, read)


async def test_the_kept_counts_follow_every_change_and_survive_merging(service):
    database = service.database

    async def counts(is_whole_workspace):
        return dict(map(tuple, await database.fetch(fleet.counting("workspace = $1", is_whole_workspace), 1)))

    assert await counts(True) == {"idle": 0, "terminated": 0}
    for kind, count, status in [("idle", 120, "idle"), ("running", 3, "running"), ("archived", 5, "idle")]:
        await database.fetch(ADD_SESSIONS, kind, count, status)
    await database.fetch("UPDATE sessions SET archived_at = now() WHERE id IN ('idle1', 'idle2', 'archived1')")
    await database.fetch("DELETE FROM sessions WHERE id IN ('idle1', 'idle3', 'running1')")
    expected = {"running": 2, "idle": 117, "terminated": 6}
    assert await counts(True) == await counts(False) == expected
    await fleet.merge_counts(database)
    assert (await counts(True), await database.fetchval("SELECT count(*) FROM session_counts")) == (expected, 1)
