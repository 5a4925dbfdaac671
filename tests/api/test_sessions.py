import anthropic
import pytest

from tests.support import LOOKUP, eventually, message, sql, types_of
from wakeful.testing import Reply, Stall, call


@pytest.fixture
def sessions(official):
    return official.beta.sessions


@pytest.fixture
def template(official):
    agent = official.beta.agents.create(name="A", model="m", system="First")
    return {"agent": agent.id, "environment_id": official.beta.environments.create(name="E").id}


def test_a_session_keeps_the_agent_version_it_was_made_with(official, sessions, template):
    session = sessions.create(**template, title="T", metadata={"k": "v"})
    official.beta.agents.update(template["agent"], system="Second")
    pinned = sessions.create(**template | {"agent": {"type": "agent", "id": template["agent"], "version": 1}})

    assert (session.status, session.title, session.metadata) == ("idle", "T", {"k": "v"})
    assert sessions.retrieve(session.id).agent.system == pinned.agent.system == "First"
    assert sessions.create(**template).agent.system == "Second"
    assert len(sessions.list(agent_id=template["agent"], agent_version=1).data) == 2


def test_initial_events_start_the_session(sessions, template, model):
    model.script = [Reply("Hello")]
    session = sessions.create(**template, initial_events=[message("One"), message("Two")])
    assert session.status == "running"
    eventually(lambda: sessions.retrieve(session.id).status == "idle")
    assert [request.text for request in model.requests] == ["One\nTwo"]


def test_one_bad_initial_event_creates_nothing(sessions, template):
    with pytest.raises(anthropic.BadRequestError, match=r"initial_events\.1"):
        sessions.create(**template, initial_events=[message("Fine"), message(" ")])
    assert sessions.list(agent_id=template["agent"]).data == []


def test_only_an_effective_update_is_an_event(chat):
    session = chat()
    session.api.update(session.id, title="New")
    session.api.update(session.id, title="New", metadata={"absent": None})
    assert [event.title for event in session.history()] == ["New"]
    assert session.api.retrieve(session.id).title == "New"


def test_sessions_page_both_ways(sessions, template):
    made = [sessions.create(**template).id for _ in range(5)]
    query = {"agent_id": template["agent"], "limit": 2, "order": "asc"}
    first = sessions.list(**query)
    second = sessions.list(**query, page=first.next_page)
    first_again = sessions.list(**query, page=second.prev_page)

    assert [session.id for session in sessions.list(**query)] == made
    assert [session.id for session in sessions.list(agent_id=template["agent"], limit=2)] == made[::-1]
    assert [session.id for session in first_again.data] == made[:2]
    assert (first.prev_page, first_again.prev_page, first_again.next_page) == (None, None, first.next_page)
    with pytest.raises(anthropic.BadRequestError, match="order"):
        sessions.list(page=first.next_page)


def test_a_running_session_can_be_neither_archived_nor_deleted(chat, model):
    session = chat()
    model.inject(Stall(pings=True))
    session.send("Go")
    assert session.id in [each.id for each in session.api.list(statuses=["running"])]
    for ending in (session.api.archive, session.api.delete):
        with pytest.raises(anthropic.BadRequestError, match="running"):
            ending(session.id)
    session.until("span.model_request_start")
    session.turn({"type": "user.interrupt"})
    assert session.api.archive(session.id).status == "terminated"


def test_archiving_ends_streams_and_sends_and_adds_no_history(chat):
    session = chat([Reply(call("lookup"))], tools=[LOOKUP])
    before = session.turn("Go")
    session.api.archive(session.id)

    assert types_of(session.stream) == ["session.status_terminated"]
    assert session.history() == before
    assert session.api.list(statuses=["terminated"], include_archived=True).data[0].id == session.id
    with pytest.raises(anthropic.BadRequestError, match="archived"):
        session.send({"type": "user.interrupt"})


def test_deleting_removes_events_and_sandbox_and_ends_streams(chat, wakeful):
    session = chat([Reply("Hi")])
    event = session.turn("Go")[0]
    session.bash("mkdir locked && echo secret > locked/to-be-deleted && chmod 000 locked")
    assert list(wakeful.data_dir.glob("sandboxes/*/boxes/*/files/workspace/locked"))

    assert session.api.delete(session.id).type == "session_deleted"

    assert types_of(session.stream) == ["session.deleted"]
    assert sql(wakeful, "SELECT FROM events WHERE id = $1", event.id) == []
    assert sql(wakeful, "SELECT FROM idempotent_requests WHERE session_id = $1", session.id) == []
    eventually(lambda: not list(wakeful.data_dir.glob("sandboxes/*/boxes/*/files/workspace/locked")))
    with pytest.raises(anthropic.NotFoundError):
        session.api.retrieve(session.id)


def test_usage_adds_up_and_active_time_stops_at_idle(chat):
    session = chat([Reply(call("bash", command="sleep 0.2")), Reply("Done")])
    events = session.turn("Go")
    spent = sum(event.model_usage.output_tokens for event in events if event.type == "span.model_request_end")
    retrieved = session.api.retrieve(session.id)

    assert retrieved.usage.output_tokens == events[-2].usage.output_tokens == spent > 0
    assert retrieved.stats.active_seconds >= 0.2
    assert session.api.retrieve(session.id).stats.active_seconds == retrieved.stats.active_seconds
