import asyncio
import base64
import json
import time

import anthropic
import asyncpg
import pytest

from tests.api.test_skills import PLAIN, loose
from tests.support import (
    ASKING_TOOLSET,
    confirm,
    database_url,
    eventually,
    message,
    official_client,
    only,
    sql,
    stop_reason,
    text,
)
from wakeful import InvalidRequest
from wakeful.testing import Reply, call

DONE = Reply("Done")


class Fleet:
    """A self-hosted environment, and its key."""

    def __init__(self, wakeful, official, stack):
        self.id = official.beta.environments.create(name="Mine", config={"type": "self_hosted"}).id
        body = {"name": "K", "role": "environment", "environment_id": self.id}
        self.key = wakeful.client.request("POST", "/v1/wakeful/keys", body)
        self._client_of = lambda key: stack.enter_context(official_client(wakeful, key)).beta
        self.work = self._client_of(self.key["key"]).environments.work
        self.session = {"environment_id": self.id}

    def take(self, **lease):
        item = eventually(lambda: self.work.poll(self.id, block_ms=999, anthropic_worker_id="one"))
        own = self._client_of(json.loads(base64.urlsafe_b64decode(item.secret))["sessions_token"])
        assert self.work.ack(item.id, environment_id=self.id).state == "starting"
        own.environments.work.heartbeat(
            item.id, environment_id=self.id, expected_last_heartbeat="NO_HEARTBEAT", **lease
        )
        return item, own


@pytest.fixture
def fleet(wakeful, official, stack):
    return Fleet(wakeful, official, stack)


@pytest.mark.slow
async def test_the_sdks_own_worker_runs_tools_skills_and_memory_and_comes_back_for_a_later_turn(
    chat, fleet, official, wakeful, model, tmp_path
):
    skill = official.beta.skills.create(files=loose(PLAIN))
    store = official.beta.memory_stores.create(name="Notes")
    official.beta.memory_stores.memories.create(store.id, path="/old", content="Remembered")
    memory = tmp_path / "memory"
    steps = [
        Reply(
            call("bash", command=f"bash skills/report/scripts/run.sh; cat {memory}/old"), call("get_events", query="Go")
        ),
        DONE,
    ]
    steps += [Reply(call("write", file_path=f"{memory}/new", content="Learnt")), DONE]
    resources = {"resources": [{"type": "memory_store", "memory_store_id": store.id}]}
    session = chat(steps, session=fleet.session | resources, skills=[{"type": "custom", "skill_id": skill.id}])
    # The worker would otherwise write to this machine's /mnt/memory.
    moving = """
        UPDATE resources SET document = replace(convert_from(document, 'UTF8'), '/mnt/memory/notes', $1)::bytea
        WHERE position($2 IN document) > 0
    """
    await asyncio.to_thread(sql, wakeful, moving, str(memory), store.id.encode())

    def turn():
        session.send("Go")
        while stop_reason(session.until()) != "end_turn":
            pass

    async with anthropic.AsyncAnthropic(
        base_url=wakeful.url, api_key=None, auth_token=fleet.key["key"], _strict_response_validation=True
    ) as client:
        worker = client.beta.environments.work.worker(
            environment_id=fleet.id, environment_key=fleet.key["key"], workdir=tmp_path, max_idle=1
        )
        working = asyncio.create_task(worker.run())
        await asyncio.to_thread(turn)
        await asyncio.to_thread(eventually, lambda: {each.state for each in fleet.work.list(fleet.id)} == {"stopped"})
        await asyncio.to_thread(turn)
        await asyncio.to_thread(eventually, lambda: len(list(official.beta.memory_stores.memories.list(store.id))) == 2)
        working.cancel()
        await asyncio.gather(working, return_exceptions=True)
    assert any("ran\nRemembered" in result for result in model.requests[1].results)
    assert "Linux sandbox" not in model.requests[0].system
    assert len(list(fleet.work.list(fleet.id))) == 2


def test_a_lease_is_held_by_compare_and_set_and_a_lost_workers_call_is_not_run_again(chat, fleet, model):
    session = chat([Reply(call("bash", command="deploy")), DONE], session=fleet.session)
    assert (fleet.work.stats(fleet.id).depth, stop_reason(session.turn("Go"))) == (1, "requires_action")
    item, own = fleet.take(desired_ttl_seconds=1)
    assert (item.data.id, fleet.work.poll(fleet.id), fleet.work.stats(fleet.id).workers_polling) == (
        session.id,
        None,
        1,
    )
    with pytest.raises(anthropic.APIStatusError) as refusal:
        fleet.work.heartbeat(item.id, environment_id=fleet.id, expected_last_heartbeat="NO_HEARTBEAT")
    assert (refusal.value.status_code, refusal.value.details.current_state.state) == (412, "active")

    time.sleep(1.1)
    fleet.work.poll(fleet.id)
    assert stop_reason(session.until()) == "end_turn"
    assert "its outcome is unknown" in model.requests[1].results[0]
    assert not own.environments.work.heartbeat(item.id, environment_id=fleet.id).lease_extended
    late = {"type": "user.tool_result", "tool_use_id": session.log("agent.tool_use")[0].id, "content": text("Deployed")}
    assert session.send(late) == []


def test_a_worker_whose_item_has_stopped_hears_of_no_later_call(chat, fleet):
    session = chat([Reply(call("bash", command="deploy")), DONE], session=fleet.session)
    item, own = fleet.take()
    with own.sessions.events.stream(session.id) as stream:
        fleet.work.stop(item.id, environment_id=fleet.id, force=True)
        assert stop_reason(session.turn("Go")) == "requires_action"
        assert list(stream) == []
    with pytest.raises(anthropic.PermissionDeniedError, match="has stopped"):
        own.sessions.events.list(session.id)


def test_the_call_of_a_worker_that_never_sent_a_heartbeat_is_not_run_again(chat, fleet, model):
    session = chat([Reply(call("bash", command="deploy")), DONE], session=fleet.session)
    session.turn("Go")
    item = fleet.work.ack(fleet.work.poll(fleet.id).id, environment_id=fleet.id)
    fleet.work.stop(item.id, environment_id=fleet.id, force=True)
    assert (stop_reason(session.until()), "is unknown" in model.requests[1].results[0]) == ("end_turn", True)


async def test_a_poll_outlasts_the_deletion_of_a_session_in_its_queue(fleet, wakeful, official):
    session_id = wakeful.create_session(session=fleet.session)
    official.beta.sessions.archive(session_id)
    connection = await asyncpg.connect(database_url(wakeful))
    async with connection.transaction():
        await connection.execute("DELETE FROM sessions WHERE id = $1", session_id)
        polling = asyncio.create_task(asyncio.to_thread(fleet.work.poll, fleet.id))
        await asyncio.to_thread(eventually, lambda: sql(wakeful, "SELECT 1 FROM pg_locks WHERE NOT granted"))
    await connection.close()
    assert await polling is None


def test_a_workers_stream_does_not_stand_for_a_client_that_sends_and_then_streams(fleet, wakeful, official, model):
    model.script = [Reply(call("bash", command="true")), DONE]
    session_id, events = wakeful.create_session(session=fleet.session), official.beta.sessions.events
    _, own = fleet.take()
    with own.sessions.events.stream(session_id) as stream:
        events.send(session_id, events=[message("Go")])
        use = next(event for event in stream if event.type == "agent.tool_use")
        next(event for event in stream if event.type == "session.status_idle")
        own.sessions.retrieve(session_id)
        own.sessions.events.send(session_id, events=[{"type": "user.tool_result", "tool_use_id": use.id}])
        with events.stream(session_id, timeout=10) as late:
            assert next(event for event in late if event.type.startswith("user.")).type == "user.message"


def test_an_item_that_is_not_acknowledged_is_offered_again_and_a_stop_reaches_its_worker(chat, fleet):
    chat(session=fleet.session)
    first = fleet.work.poll(fleet.id)
    assert (fleet.work.stats(fleet.id).pending, fleet.work.poll(fleet.id)) == (1, None)
    assert fleet.work.poll(fleet.id, reclaim_older_than_ms=0).id == first.id
    on = {"environment_id": fleet.id}
    fleet.work.heartbeat(first.id, **on)
    assert fleet.work.stop(first.id, **on).state == fleet.work.heartbeat(first.id, **on).state == "stopping"
    assert fleet.work.stop(first.id, force=True, **on).state == "stopped"
    with pytest.raises(anthropic.ConflictError):
        fleet.work.stop(first.id, force=True, **on)


def test_a_workers_token_reaches_only_its_own_session_and_cannot_approve_a_call(chat, fleet, official, wakeful):
    mounted, other = (official.beta.memory_stores.create(name="M").id for _ in range(2))
    resources = {"resources": [{"type": "memory_store", "memory_store_id": mounted, "access": "read_only"}]}
    session = chat(
        [Reply(call("bash", command="rm -rf x")), DONE], session=fleet.session | resources, tools=[ASKING_TOOLSET]
    )
    (asked,) = only("agent.tool_use", session.turn("Go"))
    _, own = fleet.take()
    sibling = wakeful.create_session(session=fleet.session)
    assert list(own.memory_stores.memories.list(mounted)) == []
    upload = {"type": "document", "source": {"type": "file", "file_id": official.beta.files.upload(file=b"Private").id}}
    citing = {"type": "user.tool_result", "tool_use_id": asked.id, "content": [upload]}
    refusals = [
        (403, lambda: own.sessions.events.send(session.id, events=[citing])),
        (403, lambda: own.sessions.events.send(session.id, events=[confirm(asked)])),
        (403, lambda: own.sessions.events.send(session.id, events=[message("Hi")])),
        (
            400,
            lambda: own.sessions.events.send(
                session.id, events=[{"type": "user.tool_result", "tool_use_id": asked.id}]
            ),
        ),
        (403, lambda: own.memory_stores.memories.create(mounted, path="/a", content="")),
        (403, lambda: own.environments.work.poll(fleet.id)),
        (404, lambda: own.memory_stores.memories.list(other)),
        (404, lambda: own.sessions.retrieve(sibling)),
        (404, lambda: own.environments.work.ack(fleet.work.poll(fleet.id).id, environment_id=fleet.id)),
    ]
    for status, attempt in refusals:
        with pytest.raises(anthropic.APIStatusError) as refusal:
            attempt()
        assert refusal.value.status_code == status, refusal.value
    wakeful.client.request("POST", f"/v1/wakeful/keys/{fleet.key['id']}/revoke")
    with pytest.raises(anthropic.AuthenticationError):
        own.sessions.retrieve(session.id)


def test_what_needs_our_sandbox_is_refused(fleet, wakeful, official):
    repository = {"type": "github_repository", "url": "https://git.example/a/b"}
    with pytest.raises(InvalidRequest, match="takes no files or repositories"):
        wakeful.create_session(session=fleet.session | {"resources": [repository]})
    with pytest.raises(InvalidRequest, match="only the default harness"):
        wakeful.create_session(session=fleet.session, wakeful={"harness": "long-running"})
    with pytest.raises(anthropic.BadRequestError, match="invalid_config_type_change"):
        official.beta.environments.update(fleet.id, config={"type": "cloud"})
    wakeful.create_session(session=fleet.session)
    with pytest.raises(anthropic.BadRequestError, match="is used by sessions"):
        official.beta.environments.delete(fleet.id)
