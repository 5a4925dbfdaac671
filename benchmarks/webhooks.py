"""What the webhooks' outbox adds to an append, inside Postgres and without the commit.

`python -m benchmarks.webhooks` runs it. docs/webhooks.md has the figures.
"""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from wakeful.database import Database, open_database
from wakeful.events import Thread, entry, running, text_content
from wakeful_session.embedded import embedded_postgres
from wakeful_session.log import Write
from wakeful_session.queries import MIGRATIONS

SESSIONS, ROUNDS = 200, 60

FIXTURES = f"""
    INSERT INTO workspaces (id, name) VALUES ('w', 'w');
    INSERT INTO agents (id, workspace, version) VALUES ('a', 1, 1);
    INSERT INTO agent_versions (agent_id, version, workspace, document) VALUES ('a', 1, 1, '');
    INSERT INTO environments (id, workspace, document) VALUES ('e', 1, '');
    INSERT INTO sessions (id, workspace, agent_id, agent_version, environment_id, networking, thread_id, document)
    SELECT n, 1, 'a', 1, 'e', '', 't', '' FROM generate_series(1, {SESSIONS}) AS n
"""
SETUPS = {
    "no triggers": "ALTER TABLE events DISABLE TRIGGER publish_entry; ALTER TABLE sessions DISABLE TRIGGER publish_row",
    "no endpoint": "SELECT",
    "one endpoint": """
        INSERT INTO webhook_endpoints (id, workspace, document, event_types)
        VALUES ('h', 1, '', '{session.status_run_started}')
    """,
}
APPENDS = {
    "a step": [entry("agent.message", content=text_content("x" * 200)) for _ in range(3)],
    "a change of status": running(Thread("t", "Agent")),
}


async def microseconds_per_append(database: Database, setup: str, write: Write) -> float:
    _, *arguments = write.arguments
    numbers = ", ".join(f"${number}" for number in range(1, len(arguments) + 1))
    query = f"SELECT count(*) FROM (SELECT id FROM sessions LIMIT {SESSIONS}) AS s, append_v2(s.id, {numbers})"
    async with database.connection() as connection:  # Giving it back rolls it back.
        await connection.execute(f"BEGIN; {setup}")
        await connection.fetch(query, *arguments)  # Plans are made anew after a change to a table.
        began = time.perf_counter()
        await connection.fetch(query, *arguments)
        return (time.perf_counter() - began) / SESSIONS * 1e6


async def measure(folder: Path) -> None:
    async with embedded_postgres(folder) as url, open_database(url, "public", MIGRATIONS) as database:
        async with database.connection() as connection:
            await connection.execute(FIXTURES)
        for name, entries in APPENDS.items():
            times: dict[str, list[float]] = {label: [] for label in SETUPS}
            for _ in range(ROUNDS):
                await database.fetch("VACUUM sessions, events, webhook_deliveries")
                for label, setup in SETUPS.items():
                    times[label].append(await microseconds_per_append(database, setup, Write("", entries)))
            for label, each in times.items():
                print(f"{name}, {label}: best {min(each):.0f} µs, median {statistics.median(each):.0f} µs")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(measure(Path(scratch)))
