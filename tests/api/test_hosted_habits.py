import anthropic
import pytest

from tests.support import LOOKUP, RUN, eventually, message, only, result_for, sql, stop_reason, text, types_of
from wakeful import NotFound
from wakeful.testing import HttpError, Reply, call, thinking

DONE = Reply(thinking("Hm"), "Done")
SYSTEM = {"type": "system.message", "content": text("Be brief")}


def until_idle(stream):
    seen = [next(stream)]
    while seen[-1].type != "session.status_idle":
        seen.append(next(stream))
    return seen


@pytest.mark.parametrize("initial", [False, True])
def test_a_client_that_sends_and_then_streams_sees_that_turn_and_no_earlier_one(wakeful, official, model, initial):
    model.script, events = lambda request: Reply(request.text), official.beta.sessions.events
    session_id = wakeful.create_session(session={"initial_events": [message("One")]} if initial else None)
    for words in ("One", "Two"):
        if words == "Two" or not initial:
            events.send(session_id, events=[message(words)])
        eventually(lambda: sql(wakeful, "SELECT status FROM sessions WHERE id = $1", session_id)[0][0] == "idle")
        with events.stream(session_id) as stream:
            seen = until_idle(stream)
        assert (types_of(seen[:2]), only("agent.message", seen)[0].content[0].text) == (RUN, words)

    events.send(session_id, events=[message("Polled")])
    eventually(lambda: official.beta.sessions.retrieve(session_id).status == "idle")
    for words in ("Three", "Four"):
        with events.stream(session_id) as stream:
            events.send(session_id, events=[message(words)])
            assert only("agent.message", until_idle(stream))[0].content[0].text == words


def test_the_examples_name_for_the_cloud_is_taken(official):
    assert official.beta.environments.create(name="E", config={"type": "anthropic_cloud"}).config.type == "cloud"


def test_overrides_replace_fields_for_one_session_and_an_update_changes_its_tools(chat, official, model, wakeful):
    agent = official.beta.agents.create(name="A", model="m", system="Saved", tools=[{"type": "agent_toolset_20260401"}])
    overridden = {"type": "agent_with_overrides", "id": agent.id, "model": "other", "system": None, "tools": []}
    session = chat(lambda _: DONE, session={"agent": overridden})
    session.turn("Go")
    assert [model.requests[0].body.get(name) for name in ("model", "system", "tools")] == ["other", None, None]
    assert official.beta.agents.retrieve(agent.id) == agent

    assert [tool.name for tool in session.api.update(session.id, agent={"tools": [LOOKUP]}).agent.tools] == ["lookup"]
    assert only("session.updated", session.turn("Again"))[0].agent.tools[0].name == "lookup"
    assert model.requests[1].body["tools"][0]["name"] == "lookup"
    model.inject(HttpError(529, headers={"retry-after": "60"}))
    session.send("More")
    with pytest.raises(anthropic.BadRequestError, match="cannot be changed while the session runs"):
        session.api.update(session.id, agent={"tools": []})
    session.turn({"type": "user.interrupt"})
    with pytest.raises(anthropic.BadRequestError, match="model: cannot be cleared"):
        session.api.create(agent=overridden | {"model": None}, environment_id="env_any")


def test_a_system_message_is_a_turn_of_its_own_and_outlasts_compaction(chat, model):
    session = chat(
        lambda r: Reply("Summary") if r.wants_summary else Reply(call("lookup")) if r.text == "Look" else DONE,
        tools=[LOOKUP],
    )
    with pytest.raises(anthropic.BadRequestError, match="comes last, right after a message"):
        session.send(SYSTEM)
    (used,) = only("agent.custom_tool_use", session.turn("Look"))
    assert "system.message" in types_of(session.turn(result_for(used, "Found"), SYSTEM))
    session.turn("More")
    assert [each["role"] for each in model.requests[-1].messages] == [
        "user",
        "assistant",
        "user",
        "system",
        "assistant",
        "user",
    ]
    session.wakeful.client.compact(session.id)
    session.until()
    session.turn("Again")
    assert model.requests[-1].system == "Be brief"


def test_a_model_that_takes_no_system_turn_gets_it_from_the_user(chat, model):
    refusal = HttpError(400, "invalid_request_error", 'messages: Unexpected role "system".')
    session = chat(lambda request: refusal if any(each["role"] == "system" for each in request.messages) else DONE)
    assert [stop_reason(session.turn(words, SYSTEM)) for words in ("One", "Two")] == ["end_turn"] * 2
    assert (len(model.requests), model.requests[-1].text) == (3, "Two\nBe brief")


def test_models_are_listed(official):
    listed = [each.id for each in official.models.list(limit=3)]
    assert len(listed) == len(set(listed)) > 6
    assert listed.index("claude-opus-5-6") < listed.index("claude-sonnet-4-6")
    retired = {each.id: each.lifecycle for each in official.models.list(lifecycle=["retired"])}
    assert (retired["claude-v1"], retired["claude-3-haiku"], retired.keys() & listed) == ("retired", "retired", set())
    assert official.models.retrieve("claude-haiku-4-5-20251001").id == "claude-haiku-4-5-20251001"
    assert official.beta.models.retrieve("claude-opus-5-6").max_input_tokens == 1_000_000


@pytest.mark.slow
def test_sessions_past_the_age_limit_are_deleted_with_their_files(install):
    wakeful = install(SESSION_RETENTION_DAYS="30")
    old, recent = wakeful.create_session(), wakeful.create_session()
    wakeful.client.execute(old, "write", {"file_path": "/mnt/session/outputs/f", "content": "x"})
    sql(wakeful, "UPDATE sessions SET updated_at = now() - make_interval(days => 29 + 2 * (id = $1)::int)", old)
    wakeful.services[0].stop()
    wakeful.services[0].start()
    wakeful.services[0].wait_until_ready()
    eventually(
        lambda: not any(sql(wakeful, f"SELECT FROM {table}") for table in ("events", "files", "checkpoints", "blobs"))
    )
    assert wakeful.client.get_session(recent).status == "idle"
    with pytest.raises(NotFound):
        wakeful.client.get_session(old)
