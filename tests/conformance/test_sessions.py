import os

import anthropic
import pytest

from tests.conformance.operations import drives
from tests.conformance.things import assert_gone, ids, soon, until
from tests.support import IDLE, RUN, budget_of, message, only, stop_reason, types_of


def turn(api, session, words):
    with api.sessions.events.stream(session.id) as stream:
        api.sessions.events.send(session.id, events=[message(words)])
        events = until("session.status_idle", stream)
    assert stop_reason(events) == "end_turn"
    soon(lambda: api.sessions.retrieve(session.id).status == "idle")
    return events


@drives("sessions")
def test_a_session_keeps_the_agent_it_began_with(api, make):
    agent = make.agent(system="First")
    session, later = make.session(agent, title="One", metadata={"a": "1"}, budget=budget_of(100)), make.session(agent)
    api.agents.update(agent.id, system="Second")
    found = api.sessions.retrieve(session.id)
    assert (found.status, found.title, found.agent.version, found.agent.system) == ("idle", "One", 1, "First")

    updated = api.sessions.update(session.id, title="Two", metadata={"b": "2"}, budget=budget_of(200))
    assert (updated.title, updated.metadata) == ("Two", {"a": "1", "b": "2"})
    assert updated.budget.max_list_cost.amount == "200"
    assert [each.title for each in api.sessions.events.list(session.id, types=["session.updated"])] == ["Two"]
    assert ids(api.sessions.list(agent_id=agent.id, limit=1)) == [later.id, session.id]
    assert ids(api.sessions.list(agent_id=agent.id, order="asc")) == [session.id, later.id]

    assert api.sessions.archive(session.id).status == "terminated"
    assert ids(api.sessions.list(agent_id=agent.id)) == [later.id]
    with pytest.raises(anthropic.BadRequestError):
        api.sessions.events.send(session.id, events=[message("Hello")])
    assert api.sessions.delete(session.id).type == "session_deleted"
    assert_gone(api.sessions.retrieve, session.id)


@drives("sessions.events")
def test_a_turn_is_streamed_as_it_is_stored(api, make):
    session = make.session(make.agent(tools=[]))
    with api.sessions.events.stream(session.id, event_deltas=["agent.message"]) as stream:
        (sent,) = api.sessions.events.send(session.id, events=[message("Say hello.")]).data
        streamed = until("session.status_idle", stream)
    stored = [event for event in streamed if event.type not in ("event_start", "event_delta")]
    order = [*RUN, "user.message", "span.model_request_start", "agent.message", "span.model_request_end", *IDLE]
    assert [kind for kind in types_of(stored) if kind != "agent.thinking"] == order
    assert (stop_reason(stored), ids(only("user.message", stored))) == ("end_turn", [sent.id])

    (answer,) = only("agent.message", stored)
    assert [each.event.id for each in only("event_start", streamed)] == [answer.id]
    assert answer.content[0].text.startswith("".join(each.delta.content.text for each in only("event_delta", streamed)))
    assert ids(api.sessions.events.list(session.id, limit=4)) == ids(stored)
    assert ids(api.sessions.events.list(session.id, order="desc")) == ids(stored)[::-1]
    assert soon(lambda: api.sessions.retrieve(session.id).usage.output_tokens) > 0


@drives("sessions.threads", "sessions.threads.events")
def test_a_coordinator_gives_its_worker_a_thread(api, make):
    worker = make.agent(name="Worker", tools=[])
    session = make.session(make.agent(tools=[], multiagent={"type": "coordinator", "agents": [worker.id]}))
    threads, on = api.sessions.threads, {"session_id": session.id}
    (primary,) = soon(lambda: list(threads.list(session.id)))
    with threads.events.stream(primary.id, **on) as stream:
        events = turn(api, session, "Have the agent named Worker say hello, once, and wait for its answer.")
        assert ids(until("session.thread_created", stream)) == ids(until("session.thread_created", iter(events)))

    (created,) = only("session.thread_created", events)
    assert sorted(ids(threads.list(session.id))) == sorted([primary.id, created.session_thread_id])
    child = threads.retrieve(created.session_thread_id, **on)
    assert (child.parent_thread_id, child.agent.id, child.status) == (primary.id, worker.id, "idle")
    messages = [kind for kind in types_of(threads.events.list(child.id, **on)) if "thread_message" in kind]
    assert (messages[0], messages[-1]) == ("agent.thread_message_received", "agent.thread_message_sent")
    assert threads.archive(child.id, **on).archived_at
    assert threads.retrieve(child.id, **on).status == "terminated"


@drives("sessions.resources")
def test_resources_come_and_go_and_a_token_is_never_shown(api, make, outside_url):
    url = os.environ.get("CONFORMANCE_REPOSITORY", outside_url)
    repository = {"type": "github_repository", "url": url, "authorization_token": "first-secret-token"}
    session = make.session(resources=[repository | {"mount_path": "/workspace/code"}])
    resources, on = api.sessions.resources, {"session_id": session.id}
    (cloned,), upload = session.resources, make.file(b"Words")

    mounted = resources.add(session.id, type="file", file_id=upload.id, mount_path="/data.txt")
    assert mounted.mount_path == "/mnt/session/uploads/data.txt"
    assert api.files.retrieve_metadata(mounted.file_id).scope.id == session.id
    assert resources.retrieve(mounted.id, **on).file_id == mounted.file_id != upload.id
    assert sorted(ids(resources.list(session.id))) == sorted([cloned.id, mounted.id])

    rotated = resources.update(cloned.id, **on, authorization_token="second-secret-token")
    assert (rotated.url, rotated.mount_path, rotated.updated_at > cloned.updated_at) == (url, "/workspace/code", True)
    assert "secret-token" not in session.to_json() + rotated.to_json()
    assert resources.delete(mounted.id, **on).type == "session_resource_deleted"
    assert ids(resources.list(session.id)) == [cloned.id]


@drives("files")
def test_an_upload_reaches_the_sandbox_and_an_output_comes_back(api, make):
    upload = make.file(b"some words\n")
    assert (upload.filename, upload.mime_type, upload.size_bytes) == ("data.txt", "text/plain", 11)
    assert api.files.retrieve_metadata(upload.id) == upload
    assert ids(api.files.list(ids=[upload.id])) == [upload.id]

    session = make.session(resources=[{"type": "file", "file_id": upload.id, "mount_path": "/in.txt"}])
    command = "tr a-z A-Z < /mnt/session/uploads/in.txt > /mnt/session/outputs/out.txt"
    events = turn(api, session, f"Run this command: `{command}`")
    assert [each.tool_use_id for each in only("agent.tool_result", events)] == ids(only("agent.tool_use", events))
    scope = {"scope_id": session.id, "betas": ["managed-agents-2026-04-01"]}
    (output,) = soon(lambda: [each for each in api.files.list(**scope) if each.filename == "out.txt"])
    assert api.files.download(output.id).read() == b"SOME WORDS\n"

    assert api.files.delete(upload.id).type == "file_deleted"
    assert_gone(api.files.retrieve_metadata, upload.id)
