import base64
import io
import json
import os
import re

import pytest
from PIL import Image

from tests.support import IDLE, LOOKUP, RUN, image_block, message, only, result_for, sql, stop_reason, types_of
from wakeful.testing import HttpError, Reply, call, compaction, thinking

DONE, SUMMARY = Reply("Done"), Reply("SUMMARY of the work")
COMPACTED = "agent.thread_context_compacted"
SMALL = {"compact_at_tokens": 6000}


def working(steps, summary=SUMMARY):
    """Prints 3,000 characters at each step. It reads its place off its last result, which compaction keeps."""

    def answer(request):
        if request.wants_summary:
            return summary(request) if callable(summary) else summary
        step = int(request.results[0].split()[1]) + 1 if request.results else 1
        return Reply(thinking("Hm"), call("bash", command=f"printf 'step {step} %3000s' .")) if step <= steps else DONE

    return answer


def blocks(request):
    return [block for each in request.messages for block in each["content"]]


def noise(side):
    buffer = io.BytesIO()
    Image.frombytes("RGB", (side, side), os.urandom(side * side * 3)).save(buffer, "PNG")
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(buffer.getvalue()).decode()}
    return {"type": "image", "source": source}


def recall(session, model, **input):
    model.script = lambda request: DONE if request.results else Reply(call("get_events", **input))
    (result,) = only("agent.tool_result", session.turn("Look it up"))
    return result.content[0].text


def test_case_12_a_summary_replaces_all_but_the_last_step_well_below_the_window(chat, model):
    session = chat(working(20), wakeful=SMALL)
    events = session.turn("The task")
    assert (stop_reason(events), len(only("agent.tool_result", events)), only("session.error", events)) == (
        "end_turn",
        20,
        [],
    )
    assert 2 <= len(only(COMPACTED, events)) <= 6
    assert max(len(json.dumps(request.body)) for request in model.requests) < 6000 * 5

    at = next(index for index, request in enumerate(model.requests) if request.wants_summary)
    before, asked, after = model.requests[at - 1 : at + 2]
    assert len(asked.messages) == len(before.messages) + 1
    assert (asked.body["tools"], asked.body["system"]) == (before.body["tools"], before.body["system"])
    assert [block["type"] for block in blocks(after)] == ["text", "tool_use", "tool_result"]
    assert re.search("SUMMARY of the work.*get_events.*The task", after.first_text, re.DOTALL)


def test_the_providers_own_summary_is_sent_back_first_and_unaltered(chat, model):
    session = chat(working(12, Reply(compaction("NATIVE"))), model="claude-opus-5-6", wakeful=SMALL)
    assert stop_reason(session.turn("The task")) == "end_turn"
    assert all("compaction" in request.body for request in model.requests if request.wants_summary)
    assert blocks(model.requests[-1])[0]["content"] == "NATIVE"
    assert [block["type"] for block in blocks(model.requests[-1])].count("compaction") == 1

    model.script = lambda _: DONE
    fork = session.wakeful.client.fork(session.id, model="other")
    session.wakeful.client.emit_event(fork.id, message("Again"))
    next(session.wakeful.client.get_events(fork.id, fork.wakeful.log_length, types=["agent.message"], follow=True))
    assert model.requests[-1].messages[0] == {"role": "user", "content": [{"type": "text", "text": "NATIVE"}]}


@pytest.mark.parametrize(
    "failure", [Reply(), HttpError(400, "invalid_request_error", "compaction: not for this model")]
)
def test_our_summary_stands_in_when_the_providers_fails(chat, model, failure):
    script = working(8, lambda request: failure if "compaction" in request.body else SUMMARY)
    events = chat(script, model="claude-opus-5-6", wakeful=SMALL).turn("Go")
    assert (stop_reason(events), only("session.error", events)) == ("end_turn", [])
    assert "SUMMARY" in model.requests[-1].first_text


def test_a_summariser_has_its_own_model_and_prompt_and_is_paid_for(chat, model):
    options = SMALL | {"models": {"summariser": "cheap"}, "prompts": {"summariser": "Sum {it} up"}}
    script = working(8)
    session = chat(lambda request: SUMMARY if request.text == "Sum {it} up" else script(request), wakeful=options)
    events = session.turn("Go")
    assert {(request.body["model"], request.text == "Sum {it} up") for request in model.requests} == {
        ("scripted", False),
        ("cheap", True),
    }
    of_steps = sum(end.model_usage.output_tokens for end in only("span.model_request_end", events))
    assert events[-2].usage.output_tokens > of_steps


@pytest.mark.parametrize(
    "reply", [Reply(), Reply("Next", call("bash", command="touch ran")), Reply("No", stop_reason="refusal")]
)
def test_a_model_that_will_not_summarise_costs_the_summary_and_not_the_session(chat, model, reply):
    session = chat(working(8, reply), wakeful=SMALL)
    assert stop_reason(session.turn("The task")) == "end_turn"
    assert re.search("no summary could be made.*The task", model.requests[-1].first_text, re.DOTALL)
    assert session.bash("ls") == ""


def test_an_outage_during_a_summary_is_retried_and_a_bad_key_discards_nothing(chat, model):
    faults = [HttpError(401, "authentication_error"), HttpError(529)]
    session = chat(working(8, lambda _: faults.pop(0) if faults else SUMMARY), wakeful=SMALL)
    events = session.turn("Go")
    assert (stop_reason(events), only(COMPACTED, events)) == ("retries_exhausted", [])
    session.wakeful.client.wake(session.id)
    assert stop_reason(session.until()) == "end_turn"
    assert "SUMMARY" in model.requests[-1].first_text


def test_compaction_on_request_runs_at_once_or_before_the_next_request(chat, model):
    session = chat(lambda request: SUMMARY if request.wants_summary else DONE, tools=[])
    client = session.wakeful.client
    session.turn("First")
    assert client.compact(session.id)
    assert types_of(session.until()) == [*RUN, COMPACTED, *IDLE]
    assert client.compact(session.id)
    assert types_of(session.until()) == [*RUN, *IDLE]
    session.turn("Second")
    assert [block["text"][-6:] for block in blocks(model.requests[-1])] == ["\nFirst", "Done", "Second"]
    assert [tool["name"] for tool in model.requests[-1].body["tools"]] == ["get_events"]

    asking = chat(
        lambda r: SUMMARY if r.wants_summary else DONE if r.results else Reply(call("lookup")), tools=[LOOKUP]
    )
    (used,) = only("agent.custom_tool_use", asking.turn("Go"))
    assert not client.compact(asking.id)
    assert types_of(asking.turn(result_for(used, "Found")))[3:5] == [COMPACTED, "span.model_request_start"]


def test_case_9_bytes_are_budgeted_while_the_token_count_is_low(chat, model):
    session = chat(lambda request: SUMMARY if request.wants_summary else DONE)
    events = [event for _ in range(4) for event in session.turn(message([noise(1000), noise(1000)]))]
    assert (len(only(COMPACTED, events)), only("session.error", events)) == (1, [])
    assert max(len(json.dumps(request.body)) for request in model.requests) < 26_000_000


def test_case_9_each_413_leads_to_a_smaller_request(chat, model):
    script = working(6)
    session = chat(script)
    session.turn("Go")
    model.reset(
        lambda r: (
            HttpError(413, "request_too_large")
            if len(json.dumps(r.messages)) > 9000
            else SUMMARY
            if r.wants_summary
            else DONE
        )
    )
    assert stop_reason(session.turn("More")) == "end_turn"
    bodies = [json.dumps(request.body) for request in model.requests]
    assert len(set(bodies)) == len(bodies) > 3


def test_images_are_counted(chat, model):
    session = chat(lambda request: SUMMARY if request.wants_summary else DONE)
    events = [event for _ in range(4) for event in session.turn(message([image_block((8, 8))] * 30))]
    assert (len(only(COMPACTED, events)), only("session.error", events)) == (1, [])


@pytest.mark.parametrize("characters", [1500, 20_000], ids=["over the window", "each tenth is"])
def test_case_10_ten_results_at_once_pass_the_window(chat, model, characters):
    def script(request):
        if request.wants_summary:
            return Reply("SUMMARY")
        if len(request.results) == 10:
            return DONE
        if len(json.dumps(request.body)) < 0.85 * 4 * model.window:
            return Reply(thinking(), call("bash", command="printf '%1000s' ."))
        return Reply(thinking(), *[call("bash", command=f"printf '{number}%{characters}s' .") for number in range(10)])

    session = chat(script)
    model.window = 12_000
    events = session.turn("Go")
    assert (stop_reason(events), len(only(COMPACTED, events))) == ("end_turn", 1)
    assert [result[0] for result in model.requests[-1].results] == list("0123456789")
    assert [len(each.content[0].text) for each in only("agent.tool_result", events)[-10:]] == [characters + 1] * 10


def test_case_10_a_shorter_part_is_summarised_when_the_whole_does_not_fit(chat, model):
    session = chat(working(12))
    session.turn("Go")
    model.reset(lambda request: SUMMARY if request.wants_summary else DONE)
    model.window = 7000
    assert stop_reason(session.turn("More")) == "end_turn"
    first, second, *_ = [len(request.messages) for request in model.requests if request.wants_summary]
    assert second < first * 0.6
    assert "step 12 " in json.dumps(model.requests[-1].messages)


def test_a_message_larger_than_the_window_is_trimmed_visibly_and_can_be_searched(chat, model):
    session = chat([DONE])
    model.window = 10_000
    events = session.turn(f"Start {'a' * 60_000} NEEDLE {'b' * 60_000} end")
    assert stop_reason(events) == "end_turn"
    assert "The log keeps it whole" in only("session.error", events)[0].error.message
    assert re.fullmatch("Start a+\n.*get_events.*\nb+ end", model.requests[-1].first_text)
    model.window = 20_000
    assert " NEEDLE " in recall(session, model, query="needle")


def test_a_long_result_is_stored_whole_and_the_model_sees_its_ends_and_the_way_to_the_rest(chat, model):
    whole = "".join(f"line {number}\n" for number in range(50_000))
    session = chat([Reply(call("lookup")), DONE], tools=[LOOKUP])
    (used,) = only("agent.custom_tool_use", session.turn("Go"))
    session.turn(result_for(used, whole))
    (shown,) = model.requests[-1].results
    assert (shown[:7], shown[-11:], len(shown) < 121_000) == ("line 0\n", "line 49999\n", True)
    assert session.log("user.custom_tool_result")[0].text == whole

    position = int(re.search(r"event=(\d+)", shown)[1])
    offset = int(re.search(r"from offset (\d+)", recall(session, model, query="line 25000\n"))[1])
    page = recall(session, model, event=position, offset=offset)
    assert whole[offset : offset + 20_000] in page
    assert "It goes on at offset=" in page


def test_get_events_shows_a_thread_only_what_it_has_seen(chat, model):
    session = chat([Reply(call("bash", command="echo 'ÉTÉ \"50%\" a.c'")), DONE])
    session.turn("The first task")
    session.bash("echo private to the client")
    session.wakeful.client.emit_event(session.id, {"type": "custom.note", "text": "private too"})
    (result,) = session.log("agent.tool_result")

    assert f"[{result.position}] agent.tool_result" in recall(session, model, query='été "50%" A.C')
    for query in ("private", "a.c.", "tool_use_id", "\0", "(?"):
        assert recall(session, model, query=query) == "From the log: nothing matches."
    assert re.findall(r"\] (\S+)", recall(session, model, before=result.position)) == ["user.message", "agent.tool_use"]
    assert re.findall(r"\] (\S+)", recall(session, model, start=result.position))[:2] == [
        "agent.tool_result",
        "agent.message",
    ]
    assert "none at this position" in recall(session, model, event=session.log("client.tool_result")[0].position)
    assert "unknown field `last`" in recall(session, model, last=3)


@pytest.mark.slow
def test_waking_reads_the_context_and_a_snapshot_of_another_release_is_passed_over(install, chat, model):
    wakeful = install("session sandbox vault-proxy", "harness")
    session = chat(working(30), on=wakeful, wakeful=SMALL)
    session.turn("Go")
    model.script = lambda request: HttpError(401, "authentication_error")
    session.turn("Again")
    as_first_sent = model.requests[-1].body

    def sent_by_a_new_harness(damage):
        sql(wakeful, "ALTER TABLE events DISABLE TRIGGER no_rewrite")
        assert sql(wakeful, f"UPDATE events SET {damage} RETURNING 1")
        wakeful.services[-1].stop()
        wakeful.add("harness")
        model.requests.clear()
        wakeful.client.wake(session.id)
        session.until()
        return [request.body for request in model.requests]

    sql(wakeful, "CREATE TABLE saved AS SELECT * FROM events")
    start = session.log("context.summary")[-1].data["start"]
    assert sent_by_a_new_harness(f"body = 'unreadable' WHERE position < {start}") == [as_first_sent]
    foreign = """CASE WHEN saved.type = 'state.snapshot' THEN '{"format":"other"}' ELSE saved.body END"""
    assert sent_by_a_new_harness(f"body = {foreign} FROM saved WHERE saved.id = events.id") == [as_first_sent]
