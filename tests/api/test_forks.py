import pytest

from tests.support import LOOKUP, message, only, sql
from wakeful import InvalidRequest
from wakeful.testing import Reply, Stall, call, thinking

DONE = Reply("Done")
TOOLS = [{"type": "agent_toolset_20260401"}, LOOKUP]


def append(word):
    return call("bash", command=f"echo {word} >> f")


def run(client, session_id, text=None):
    start = client.get_session(session_id).wakeful.log_length
    client.emit_event(session_id, message(text)) if text else client.wake(session_id)
    return next(client.get_events(session_id, start, types=["session.status_idle"], follow=True)).data["stop_reason"][
        "type"
    ]


def files(client, session_id):
    return client.execute(session_id, "bash", {"command": "cat f 2>/dev/null; :"}).text.split()


def thinks(request):
    return any(block["type"] == "thinking" for each in request.messages for block in each["content"])


def test_a_fork_at_every_event_has_the_files_of_that_moment_and_a_history_that_the_model_accepts(
    chat, wakeful, model, official
):
    script = [Reply(thinking("Hm"), "Two", append("a"), append("b")), Reply(append("c"), call("lookup")), DONE]
    parent, client = chat(script, tools=TOOLS), wakeful.client
    parent.bash("true")
    parent.turn("Go")
    parent.turn({"type": "user.interrupt"})
    log = parent.log()
    model.script = lambda _: DONE
    for event in log:
        fork = client.fork(parent.id, event.id)
        kept = log[: fork.wakeful.forked_from["log_length"]]
        assert event in kept
        assert list(client.get_events(fork.id, 0, len(kept))) == kept
        assert (fork.status, fork.wakeful.awaiting, fork.usage["output_tokens"]) == ("idle", [], 0)
        assert run(client, fork.id, "Go on") == "end_turn"
        assert files(client, fork.id) == ["a", "b", "c"][: len(only("sandbox.checkpoint", kept))]
        assert list(official.beta.sessions.events.list(fork.id))[-1].type == "session.status_idle"
        client.request("DELETE", f"/v1/sessions/{fork.id}")
    assert (len(log) > 30, parent.log() == log) == (True, True)


def test_a_fork_closes_open_calls_as_not_run_and_wake_goes_on(chat, wakeful, model):
    parent = chat([Reply(append("a")), Reply(append("b")), Reply(append("c")), DONE])
    parent.turn("Go")
    model.reset(model.script)
    fork = wakeful.client.fork(parent.id, parent.log("agent.tool_use")[1].id)
    assert run(wakeful.client, fork.id) == "end_turn"
    assert "was not run" in model.requests[0].results[0]
    assert "not its processes" in model.requests[1].results[0]
    assert (files(wakeful.client, fork.id), parent.bash("cat f").split()) == (["a", "c"], ["a", "b", "c"])
    assert wakeful.client.wake(wakeful.client.fork(parent.id).id).reason == "nothing_to_do"


def test_a_fork_of_a_running_session_inherits_neither_its_inbox_nor_its_request(chat, wakeful, model):
    parent = chat([DONE])
    model.inject(Stall(pings=True))
    parent.send("First")
    parent.until("span.model_request_start")
    parent.send("Queued")
    fork = wakeful.client.fork(parent.id)
    assert (fork.wakeful.queued_events, run(wakeful.client, fork.id), model.requests[-1].text) == (
        0,
        "end_turn",
        "First",
    )
    assert wakeful.client.get_session(parent.id).status == "running"
    parent.turn({"type": "user.interrupt"})


def test_thinking_is_kept_unless_the_prompt_the_tools_or_the_model_change(chat, wakeful, model):
    parent, client = chat([Reply(thinking("Hm"), "Hi"), DONE, DONE], system="Old"), wakeful.client
    parent.turn("Go")
    agent_id = client.get_session(parent.id).agent["id"]
    client.request("POST", f"/v1/agents/{agent_id}", {"system": "New", "tools": [LOOKUP]})

    def request_of(source=parent.id, **changes):
        fork = client.fork(source, **changes)
        assert run(client, fork.id, "Again") == "end_turn"
        request = model.requests[-1]
        return fork, (
            thinks(request),
            request.body["model"],
            request.body["system"][0]["text"][:3],
            len(request.body["tools"]),
        )

    assert request_of()[1] == (True, "scripted", "Old", 9)
    assert request_of(agent=agent_id)[1] == (False, "scripted", "New", 2)
    other, seen = request_of(model="other")
    assert (seen, other.agent["model"]["id"]) == ((False, "other", "Old", 9), "other")
    assert request_of(other.id)[1] == (False, "other", "Old", 9)


def test_a_fork_copies_no_content_outlives_its_parent_and_can_be_forked_before_its_start(chat, wakeful):
    parent, client = chat(), wakeful.client
    parent.bash("echo a > f; head -c 5M /dev/urandom > big")
    early = parent.log()[-1]
    digest = parent.bash("echo b >> f; sha256sum big")
    counts = "SELECT count(*) FROM checkpoints WHERE created_at >= $1"
    fork = client.fork(parent.id)
    parent.api.delete(parent.id)
    assert client.execute(fork.id, "bash", {"command": "sha256sum big"}).text == digest
    assert files(client, client.fork(fork.id, early.id).id) == ["a"]
    assert sql(wakeful, counts, fork.created_at)[0][0] == 0


def test_a_fork_happens_once_per_key_and_needs_an_event_of_this_session(chat, wakeful):
    parent, other = chat(), chat()
    other.bash("true")
    assert len({wakeful.client.fork(parent.id, idempotency_key=parent.id).id for _ in range(2)}) == 1
    with pytest.raises(InvalidRequest, match="has no event"):
        wakeful.client.fork(parent.id, other.log()[0].id)


def test_a_fork_of_a_fork_from_before_it_changed_its_agent_has_that_agents_prompt(chat, model, wakeful):
    client, parent = wakeful.client, chat(lambda _: Reply(thinking("Hm"), "Done"), system="Old")
    end = parent.turn("Go")[-1]
    agent_id = client.get_session(parent.id).agent["id"]
    client.request("POST", f"/v1/agents/{agent_id}", {"system": "New"})
    assert run(client, client.fork(client.fork(parent.id, agent=agent_id).id, end.id).id, "Again") == "end_turn"
    assert (model.requests[-1].system[:3], thinks(model.requests[-1])) == ("New", False)
