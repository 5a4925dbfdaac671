import asyncio

import pytest

from tests.session.conftest import append, claim, leased_sessions
from wakeful.contracts.session import Append, Slice
from wakeful.errors import LeaseLost
from wakeful.events import entry
from wakeful_session.leases import PARK_AFTER_CRASHES, SUSPECT_AFTER_CRASHES, TAKEOVER


async def test_racing_harnesses_never_share_a_session(service):
    leases = await leased_sessions(service, 200)
    await service.leases.drop("harness")
    claims = await asyncio.gather(*(claim(service, f"rival {number}") for number in range(8)))
    claimed = sorted(lease.session_id for leases in claims for lease in leases)
    assert claimed == sorted(lease.session_id for lease in leases)


async def test_case_22_an_earlier_owner_cannot_append(service):
    (old,) = await leased_sessions(service)
    await service.leases.drop("harness")
    late = Append(old, 0, [entry("context.note")])
    with pytest.raises(LeaseLost):
        await service.append(late)
    (new,) = await claim(service, "successor")
    with pytest.raises(LeaseLost):
        await service.append(late)
    assert new.epoch > old.epoch
    assert [each.type for each in await service.get_events(new.session_id, Slice(0, 100))] == [TAKEOVER]


async def test_a_released_session_is_claimed_again_only_when_its_timer_is_due(service):
    idle, waiting, due = await leased_sessions(service, 3)
    for lease, wake_in in ((idle, None), (waiting, 3600), (due, 0)):
        await append(service, lease, release=True, wake_in=wake_in)
    assert [lease.session_id for lease in await claim(service)] == [due.session_id]


async def test_silence_is_not_held_against_a_harness_just_after_our_own_outage(service):
    await leased_sessions(service)
    await service.database.fetch("UPDATE harnesses SET beat_at = now() - interval '1 hour'")
    await service.leases.drop_silent()
    assert len(await service.heartbeat("harness")) == 1


async def test_a_session_that_keeps_killing_its_harness_is_parked_and_its_neighbour_is_not(service):
    poison, innocent = [lease.session_id for lease in await leased_sessions(service, 2)]
    deaths = 0
    while held := {lease.session_id: lease for lease, _ in await service.heartbeat("harness")}:
        assert deaths < SUSPECT_AFTER_CRASHES or len(held) == 1
        if poison in held:
            await append(service, held[poison], entry("span.model_request_start"))
            await service.leases.drop("harness")
            deaths += 1
        else:
            await append(service, held[innocent], entry("model.reply"), release=True)
        await claim(service)
        await claim(service)

    assert deaths == PARK_AFTER_CRASHES
    *_, error, _, _, idle = await service.get_events(poison, Slice(0, 100))
    assert "parked" in error.body["error"]["message"]
    assert idle.body["stop_reason"] == {"type": "retries_exhausted"}
    assert [each.type for each in await service.get_events(innocent, Slice(0, 100))] == [*[TAKEOVER] * 3, "model.reply"]


async def test_crashes_with_progress_between_them_never_park(service):
    (lease,) = await leased_sessions(service)
    for _ in range(PARK_AFTER_CRASHES * 2):
        await append(service, lease, entry("model.reply"))
        await service.leases.drop("harness")
        (lease,) = await claim(service)
    assert (await service.get_session(lease)).length == PARK_AFTER_CRASHES * 4  # A reply and a takeover each time.
