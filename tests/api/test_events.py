import json
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest
from anthropic.lib.sessions import accumulate_managed_agents_event

from tests.support import eventually, message, only, types_of
from wakeful.testing import Reply, Stall, call, thinking

TWO_STEPS = [Reply(thinking("Hm"), "Looking", call("bash", command="echo hi")), Reply("Done")]


def test_history_is_the_stream_and_time_rises_strictly(chat):
    session = chat(TWO_STEPS)
    (queued,) = session.send("Go")
    streamed = session.until()

    assert queued.processed_at is None
    assert only("user.message", streamed)[0].id == queued.id
    assert session.history() == session.history(limit=3) == streamed
    assert session.history(order="desc", limit=4) == streamed[::-1]
    times = [event.processed_at for event in streamed]
    assert times == sorted(set(times))


def test_history_filters_by_type_and_time_and_never_shows_private_entries(chat):
    session = chat(TWO_STEPS)
    streamed = session.turn("Go")
    assert session.history(types=["agent.message", "model.reply"], limit=1) == only("agent.message", streamed)
    between = session.history(created_at_gt=streamed[2].processed_at, created_at_lte=streamed[5].processed_at)
    assert between == streamed[3:6]


def test_case_21_the_last_message_is_listed_by_the_time_the_session_is_idle(chat):
    session = chat(lambda request: Reply(f"Reply {request.turn}"))
    for turn in range(20):
        session.send("Go")
        while session.api.retrieve(session.id).status != "idle":
            pass
        assert session.history(types=["agent.message"])[-1].content[0].text == f"Reply {turn}"


def test_a_stream_replays_nothing_unless_asked_to_resume(chat):
    session = chat([Reply("One"), Reply("Two")])
    first = session.turn("Go")
    with (
        session.api.events.stream(session.id) as fresh,
        session.api.events.stream(session.id, extra_headers={"Last-Event-ID": first[2].id}) as resumed,
    ):
        second = session.turn("Again")
        assert [next(fresh) for _ in second] == second
        assert [next(resumed) for _ in first[3:] + second] == first[3:] + second


def test_resuming_again_and_again_during_a_run_leaves_no_gap_and_no_repeat(chat):
    session = chat(lambda request: Reply(call("glob", pattern="*")) if request.turn < 40 else Reply("Done"))
    session.send("Go")
    collected = [next(session.stream)]
    while collected[-1].type != "session.status_idle":
        with session.api.events.stream(session.id, extra_headers={"Last-Event-ID": collected[-1].id}) as stream:
            for _ in range(7):
                if collected[-1].type != "session.status_idle":
                    collected.append(next(stream))
    assert collected == session.history()


def test_resuming_from_another_sessions_event_is_refused(chat):
    foreign = chat([Reply("Hi")]).turn("Go")[0]
    session = chat()
    with pytest.raises(anthropic.BadRequestError, match="Last-Event-ID"):
        session.api.events.stream(session.id, extra_headers={"Last-Event-ID": foreign.id})


def test_deltas_build_the_message_that_is_then_stored_under_the_same_id(chat):
    words = "\n" * 20 + "A reply that is long enough to come in several parts. 🦉" * 3
    session = chat([Reply(thinking("Hm"), words, pause=0.005)], deltas=["agent.message", "agent.thinking"])
    events = session.turn("Go")
    (stored,), (thought,) = only("agent.message", events), only("agent.thinking", events)
    preview = None
    for event in events[: events.index(stored)]:
        preview = accumulate_managed_agents_event(preview, event)

    assert [event.event.id for event in only("event_start", events)] == [thought.id, stored.id]
    assert len(only("event_delta", events)) > 1
    assert preview.content[0].text == stored.content[0].text == words
    assert "event_delta" not in types_of(session.history())


def test_deltas_go_only_to_who_asked_and_was_there_when_the_request_began(chat):
    session = chat([Reply(thinking("Hm"), "x" * 1600, pause=0.01)], deltas=["agent.thinking"])
    session.send("Go")
    session.until("event_start")
    with session.api.events.stream(session.id, event_deltas=["agent.message"]) as late:
        assert next(late).type == "agent.thinking"
    assert not [kind for kind in types_of(session.until()) if kind.startswith("event_")]


@pytest.mark.slow
def test_case_20_a_quiet_stream_is_kept_alive_well_within_15_seconds(wakeful, http):
    with http.stream("GET", f"/v1/sessions/{wakeful.create_session()}/events/stream", timeout=10) as stream:
        lines = filter(None, stream.iter_lines())
        assert [next(lines), next(lines), next(lines)] == [": connected", ": keep-alive", ": keep-alive"]


def test_a_reader_that_stalls_delays_nobody_and_misses_nothing(chat, wakeful, official):
    session = chat(
        lambda request: Reply(call("bash", command="yes | head -c 29000")) if request.turn < 3 else Reply(".")
    )
    for number in range(30):
        session.api.update(session.id, title=str(number))
        wakeful.client.emit_event(session.id, {"type": "custom.bulk", "padding": "x" * 200_000})
    session.send("y" * 6_000_000)
    eventually(lambda: session.api.retrieve(session.id).status == "idle")
    assert session.until() == session.history()


def test_case_15_nul_and_its_escape_survive_storage_listing_and_replay(chat, model):
    words = "a\0b and the six characters \\u0000"
    session = chat([Reply(call("bash", command=r"printf 'a\0b'")), Reply("Done")])
    session.turn(words)
    assert session.history(types=["user.message"])[0].content[0].text == words
    assert session.history(types=["agent.tool_result"])[0].content[0].text == "a\0b"
    assert (model.requests[0].text, model.requests[1].results) == (words, ["a\0b"])


def test_case_6_an_unpaired_surrogate_from_a_client_is_replaced(chat, http, model):
    session = chat([Reply("Hi")])
    body = json.dumps({"events": [message("cut \ud83d, whole 🦉, literal \\ud83d")]})
    http.post(f"/v1/sessions/{session.id}/events", content=body, headers={"content-type": "application/json"})
    session.until()
    assert model.requests[0].text == "cut \ufffd, whole 🦉, literal \\ud83d"


def test_a_send_with_an_idempotency_key_happens_once_even_when_its_copies_race(chat):
    session = chat([Reply("Hi")])

    def send(words):
        return session.api.events.send(
            session.id, events=[message(words)], extra_headers={"Idempotency-Key": session.id}
        )

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(send, ["Once"] * 8))
    assert len({answer.data[0].id for answer in answers}) == 1
    assert len(only("user.message", session.until())) == 1
    with pytest.raises(anthropic.ConflictError, match="Idempotency-Key"):
        send("Something else")


def test_a_create_with_an_idempotency_key_happens_once_and_a_failure_does_not_use_up_the_key(official):
    agent, environment = official.beta.agents.create(name="A", model="m"), official.beta.environments.create(name="E")

    def create(environment_id):
        key = {"Idempotency-Key": agent.id}
        return official.beta.sessions.create(agent=agent.id, environment_id=environment_id, extra_headers=key)

    with pytest.raises(anthropic.NotFoundError):
        create("env_missing")
    assert create(environment.id) == create(environment.id)
    assert len(official.beta.sessions.list(agent_id=agent.id).data) == 1


def test_the_inbox_has_a_limit_that_an_interrupt_passes(chat, model):
    session = chat([Reply("Read them")])
    model.inject(Stall(pings=True))
    session.send("Go")
    session.until("span.model_request_start")
    session.send(*["More"] * 500)
    session.send(*["More"] * 500)
    with pytest.raises(anthropic.BadRequestError, match="at most 1000 messages"):
        session.send("Too many")
    session.turn({"type": "user.interrupt"})
    assert len(only("user.message", session.until())) == 1000
