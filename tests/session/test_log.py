import asyncio
from contextlib import AsyncExitStack, aclosing

import asyncpg
import pytest

from tests.session.conftest import append, leased_sessions
from wakeful.contracts.session import Append, Preview, Slice
from wakeful.errors import Outdated
from wakeful.events import Entry, entry
from wakeful_session.log import Write
from wakeful_session.relay import News
from wakeful_session.service import open_sessions


def note(**body):
    return entry("context.note", **body)


@pytest.mark.parametrize(
    "statement", ["UPDATE events SET body = '{}'", "DELETE FROM events WHERE position = 0", "TRUNCATE events"]
)
async def test_the_database_itself_refuses_to_change_the_log(service, statement):
    (lease,) = await leased_sessions(service)
    await append(service, lease, note())
    with pytest.raises(asyncpg.RaiseError, match="append-only"):
        await service.database.fetch(statement)


async def test_an_append_that_is_sent_again_is_stored_once(service):
    (lease,) = await leased_sessions(service)
    resent = Append(lease, 0, [note(), note()])
    assert await asyncio.gather(service.append(resent), service.append(resent)) == [2, 2]
    await append(service, lease, note(), release=True)
    assert await service.append(resent) == 2
    assert [each.position for each in await service.get_events(lease.session_id, Slice(0, 10))] == [0, 1, 2]


async def test_a_harness_that_has_missed_a_clients_event_can_neither_append_nor_go_idle(service):
    (lease,) = await leased_sessions(service)
    async with service.database.transaction() as connection:
        await Write(lease.session_id, []).run_locked(connection)
    with pytest.raises(Outdated):
        await service.append(Append(lease, 0, [note()], release=True))
    assert (await service.get_session(lease)).length == 0


async def test_one_bad_append_fails_alone(service):
    bad, *good = await leased_sessions(service, 20)
    appends = [Append(bad, 0, [Entry("id", "a type with \0", {})]), *(Append(lease, 0, [note()]) for lease in good)]
    failure, *positions = await asyncio.gather(*map(service.append, appends), return_exceptions=True)
    assert isinstance(failure, asyncpg.PostgresError)
    assert positions == [1] * 19


async def test_case_19_a_crowd_shares_commits_and_sends_nothing_to_a_replica_that_does_not_watch(service):
    leases, news = await leased_sessions(service, 300), service.announcer.relay.news("another replica")
    await anext(news)

    async def work(lease):
        for revision in range(5):
            await service.append(Append(lease, revision, [note(text="the content")]))

    await asyncio.gather(*map(work, leases))
    service.announcer.freed("last")
    async with aclosing(news):
        assert await anext(news) == News(need_harness={"last"})

    stored = await service.database.fetchrow("SELECT count(*), count(DISTINCT xmin::text) FROM events")
    assert (stored[0], stored[1] < 100) == (1500, True)


async def collect(follower, count):
    items = []
    while len(items) < count:
        items += await follower.next(5)
    return items


async def test_case_20_a_follower_gets_everything_in_order_although_wake_ups_are_lost(service):
    (lease,) = await leased_sessions(service)

    async def append_unannounced():
        async with service.database.transaction() as connection:
            await Write(lease.session_id, [note()], concerns_harness=False).run_locked(connection)

    with service.feed.follow(lease.session_id, 0) as follower:
        assert await follower.next(0) == []
        await append_unannounced()
        await append(service, lease, note())
        assert [event.position for event in await collect(follower, 2)] == [0, 1]
        await append_unannounced()
        assert [event.position for event in await collect(follower, 1)] == [2]


async def test_a_follower_that_falls_far_behind_catches_up_from_the_log(service):
    (lease,) = await leased_sessions(service)
    with service.feed.follow(lease.session_id, 0) as follower:
        await follower.next(0)
        for _ in range(12):
            await append(service, lease, note(text="x" * 1_000_000), *[note() for _ in range(99)])
        assert [event.position for event in await collect(follower, 1200)] == list(range(1200))


async def test_previews_stop_at_the_first_lost_one(service):
    (lease,) = await leased_sessions(service)
    start = entry("span.model_request_start")
    with service.feed.follow(lease.session_id, 0, wants_previews=True) as follower:
        await append(service, lease, start)
        for request_id, number in [("an old owner's", 0), (start.id, 0), (start.id, 2), (start.id, 3)]:
            await service.preview(Preview(lease.session_id, request_id, number, [], ""))
        assert (await collect(follower, 2))[1:] == [Preview(lease.session_id, start.id, 0, [], "")]


async def test_replicas_that_start_together_migrate_once(database_url):
    async with AsyncExitStack() as stack:
        first, _ = await asyncio.gather(*(stack.enter_async_context(open_sessions(database_url)) for _ in range(2)))
        assert await first.database.fetchval("SELECT count(*) FROM installation") == 1
