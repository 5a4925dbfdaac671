from datetime import timedelta

from tests.session.conftest import leased_sessions
from wakeful_session.gauges import Gauges
from wakeful_session.queries import SQL

IDLE_SESSIONS = """
    INSERT INTO sessions (id, workspace, agent_id, agent_version, environment_id, networking, thread_id, document)
    SELECT 'idle' || n, 1, 'agent', 1, 'env', '{}', 'thread', '{}' FROM generate_series(1, 3000) AS n
"""


async def test_gauges_tell_each_state_apart_and_read_no_idle_session(service):
    database = service.database
    await leased_sessions(service)
    await database.fetch(IDLE_SESSIONS)
    for number, change in enumerate(
        [
            "status = 'running', owner = 'harness', updated_at = now() - interval '1 hour'",
            "status = 'running', owner = 'harness', crashes = 3",
            "status = 'running', wake_at = now() - interval '100 s'",
            "status = 'running', harness = 'own', wake_at = now() - interval '1 day', updated_at = '2020-01-01'",
            "status = 'rescheduling', wake_at = now() + interval '1 day', updated_at = '2020-01-01'",
        ],
        start=1,
    ):
        await database.fetch(f"UPDATE sessions SET {change} WHERE id = 'idle{number}'")
    await database.fetch("INSERT INTO harnesses VALUES ('1/own', now() - interval '1 day')")

    read = {
        (sample.name.removeprefix("wakeful_"), *sample.labels.values()): sample.value
        for metric in await Gauges(database, stuck_after_seconds=1800).read()
        for sample in metric.samples
    }
    assert 0 <= read.pop(("oldest_heartbeat_age_seconds",)) < 3600
    assert 100 <= read.pop(("queue_age_seconds", "builtin")) < 86_400 <= read.pop(("queue_age_seconds", "own"))
    assert read == {
        ("database_up",): 1,
        ("sessions", "running"): 4,
        ("sessions", "rescheduling"): 1,
        ("queued_sessions", "builtin"): 1,
        ("queued_sessions", "own"): 1,
        ("stuck_sessions",): 1,
        ("suspect_sessions",): 1,
        ("harnesses",): 1,
    }
    await database.fetch("ANALYZE sessions")
    plan = str(await database.fetch(f"EXPLAIN {SQL['gauges']}", timedelta(hours=1), 3))
    assert plan.count(" on sessions") >= 2
    assert "Seq Scan on sessions" not in plan
