import pytest

from wakeful.contracts.session import Append
from wakeful.ids import new_id
from wakeful.jsontext import dumps
from wakeful_session.service import open_sessions


@pytest.fixture
async def service(database_url):
    async with open_sessions(database_url) as sessions:
        await sessions.keys.install_operator_key("key")
        async with sessions.database.transaction() as connection:
            await connection.execute("INSERT INTO agents VALUES ('agent', 1, 1)")
            await connection.execute(
                "INSERT INTO agent_versions VALUES ('agent', 1, 1, now(), $1)", dumps({"name": "A"})
            )
            await connection.execute("INSERT INTO environments (id, workspace, document) VALUES ('env', 1, '{}')")
        yield sessions


async def claim(service, harness_id="harness"):
    await service.heartbeat(harness_id)
    return await service.claim(harness_id, 1000)


async def leased_sessions(service, count=1):
    await service.database.fetch(
        """
        INSERT INTO sessions
            (id, workspace, agent_id, agent_version, environment_id, networking, thread_id, document, wake_at)
        SELECT unnest($1::text[]), 1, 'agent', 1, 'env', '{}', 'thread', '{}', now()
        """,
        [new_id("sesn") for _ in range(count)],
    )
    return await claim(service)


async def append(service, lease, *entries, **options):
    return await service.append(Append(lease, (await service.get_session(lease)).revision, list(entries), **options))
