"""The pauses that spare a stream's reader and an idle server, and what ends each early."""

import asyncio

import pytest

from wakeful.contracts.session import Preview
from wakeful_session import pace
from wakeful_session.feed import Follower
from wakeful_session.log import Event


async def has_ended(task):
    return bool((await asyncio.wait([task], timeout=0.05))[0])


@pytest.mark.parametrize(
    ("item", "size", "is_awaited"),
    [
        (Event("id", "agent.tool_result", b"{}", 0), 1, False),
        (Event("id", "agent.tool_result", b"{}", 0), 2**17, True),
        (Event("id", "session.status_idle", b"{}", 0), 1, True),
        (Preview("session", "request", 0, [], ""), 1, True),
        (Preview("session", "request", 1, [], ""), 1, False),
    ],
)
async def test_a_stream_gathers_all_but_first_words_a_stop_and_a_full_load(item, size, is_awaited):
    follower = Follower(None, "session", 0, wants_previews=True)
    follower._behind = False  # As once it has read the log.
    gathering = asyncio.create_task(follower.gather(60))
    assert not await has_ended(gathering)
    follower.offer([item], size)
    assert await has_ended(gathering) == is_awaited
    follower.shut_down()
    assert await has_ended(gathering)


async def test_a_poll_rests_only_while_nothing_happens(monkeypatch):
    server = pace.Pace()
    assert await has_ended(asyncio.create_task(server.rest()))
    monkeypatch.setattr(pace, "_QUIET_AFTER_SECONDS", -1)
    monkeypatch.setattr(pace, "_REST_SECONDS", 60)
    server.stir()
    resting = asyncio.create_task(server.rest())
    assert not await has_ended(resting)
    server.stir()
    assert await has_ended(resting)
