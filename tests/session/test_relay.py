"""What one replica passes to another, and how a follower orders it."""

import asyncio
from contextlib import aclosing

from tests.session.conftest import append, leased_sessions
from wakeful.contracts.session import Preview
from wakeful.events import SPENDING, entry
from wakeful_session.feed import Feed
from wakeful_session.log import Event
from wakeful_session.relay import Item, News, Relay


async def test_a_replica_is_sent_only_what_it_watches():
    relay, events = Relay(), [Event("id", "custom.note", b"{}", 0)]
    previews = {name: Preview(name, "request", 0, [], "") for name in ("unwatched", "left", "plain", "live")}
    async with aclosing(relay.news("other")) as news:
        await anext(news)
        await relay.watch("other", {"left": "previews", "plain": "events", "live": "previews"})
        await relay.watch("other", {"left": "nothing"})
        for name, preview in previews.items():
            relay.publish(name, events)
            relay.preview(preview)
        relay.hint("unwatched")
        items = [Item("plain", events), Item("live", events), Item("live", [], previews["live"])]
        assert await anext(news) == News(items, {"plain", "live"}, {"unwatched"})


async def test_a_replica_that_stalls_is_told_to_read_the_log_rather_than_buffered_for():
    relay = Relay()
    async with aclosing(relay.news("other")) as news:
        await anext(news)
        await relay.watch("other", {"session": "events"})
        await anext(news)
        for position in range(100):
            relay.publish("session", [Event("id", "custom.note", bytes(100_000), position)])
        late = await anext(news)
    assert (late.to_reread, len(late.items) <= 10) == ({"session"}, True)


async def test_previews_keep_their_place_when_the_log_is_read_to_fill_a_gap(service):
    (lease,) = await leased_sessions(service)
    elsewhere, start = Feed(service.database), entry("span.model_request_start")
    end = entry("span.model_request_end", model_usage=dict.fromkeys(SPENDING, 0))
    previews = [Preview(lease.session_id, start.id, number, [], "") for number in range(2)]
    with elsewhere.follow(lease.session_id, 0, wants_previews=True) as follower:
        await follower.next(0)
        await append(service, lease, entry("custom.note"), start, end)
        elsewhere.publish(lease.session_id, [Event(start.id, start.type, b"{}", 1)])
        for preview in previews:
            elsewhere.preview(preview)
        seen = []
        async with asyncio.timeout(30):
            while follower.position < 3:
                seen += await follower.next(1)
    assert [each if isinstance(each, Preview) else each.position for each in seen] == [0, 1, *previews, 2]
