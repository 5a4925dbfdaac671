"""The order of events, case by case, as the hosted service has it."""

import anthropic
import pytest

from tests.support import (
    ASK,
    ASKING_TOOLSET,
    IDLE,
    LOOKUP,
    RUN,
    confirm,
    only,
    request_of,
    result_for,
    types_of,
)
from wakeful.testing import Reply, Stall, call, thinking
from wakeful.toolset import TOOLSET

INTERRUPT = {"type": "user.interrupt"}
ANSWER = request_of("agent.message")
DONE = Reply("Done")


def test_a_plain_turn_and_no_sandbox_for_it(chat, wakeful):
    session = chat([Reply(thinking("Hm"), "Hello")])
    events = session.turn("Hi")
    assert types_of(events) == [*RUN, "user.message", *request_of("agent.thinking", "agent.message"), *IDLE]
    assert events[-1].stop_reason.type == "end_turn"
    assert events[6].model_request_start_id == events[3].id
    assert not wakeful.client.get_session(session.id).wakeful.hands[0].running


def test_a_built_in_tool_gets_its_event_id_as_the_call_id(chat):
    events = chat([Reply("Looking", call("bash", command="echo $WAKEFUL_CALL_ID")), DONE]).turn("Go")
    use = request_of("agent.message", "agent.tool_use")
    assert types_of(events) == [*RUN, "user.message", *use, "agent.tool_result", *ANSWER, *IDLE]
    (used,), (result,) = only("agent.tool_use", events), only("agent.tool_result", events)
    assert (used.evaluated_permission, used.evaluation.type) == ("allow", "always_allow")
    assert (result.tool_use_id, result.content[0].text) == (used.id, f"{used.id}\n")


def test_parallel_calls_take_effect_in_the_order_given(chat, model):
    calls = [
        call("bash", command="sleep 0.2; echo one > f"),
        call("edit", file_path="f", old_string="one", new_string="2"),
    ]
    chat([Reply(*calls, call("read", file_path="f"), call("grep", pattern="2")), DONE]).turn("Go")
    assert sorted(model.requests[1].results[2:]) == ["/workspace/f:1:2\n", "2\n"]


def test_a_confirmed_call_runs_only_then(chat):
    session = chat([Reply(call("bash", command="echo ran > f")), DONE], tools=[ASKING_TOOLSET])
    asked = session.turn("Go")
    (used,) = only("agent.tool_use", asked)
    assert types_of(asked) == [*RUN, "user.message", *request_of("agent.tool_use"), *IDLE]
    assert (used.evaluated_permission, asked[-1].stop_reason.event_ids) == ("ask", [used.id])
    assert session.bash("ls") == ""

    assert types_of(session.turn(confirm(used))) == [
        "user.tool_confirmation",
        *RUN,
        "agent.tool_result",
        *ANSWER,
        *IDLE,
    ]
    assert session.send(confirm(used)) == []
    assert session.bash("cat f") == "ran\n"


def test_a_denied_call_never_runs_and_the_model_hears_why(chat, model):
    session = chat([Reply(call("bash", command="touch f")), DONE], tools=[ASKING_TOOLSET])
    (used,) = only("agent.tool_use", session.turn("Go"))
    events = session.turn(confirm(used, "deny", deny_message="Not today."))
    assert only("agent.tool_result", events)[0].is_error
    assert "Not today." in model.requests[1].results[0]
    assert session.bash("ls") == ""


@pytest.mark.parametrize("name", ["bash", "provision", "made_up"])
def test_a_disabled_or_unknown_tool_is_denied(chat, model, name):
    toolset = {"type": TOOLSET, "configs": [{"name": "bash", "enabled": False}]}
    events = chat([Reply(call(name, command="true")), DONE], tools=[toolset]).turn("Go")
    (used,) = only("agent.tool_use", events)
    assert (used.evaluated_permission, used.evaluation) == ("deny", None)
    assert model.requests[1].results == [f"There is no tool named {name!r}."]
    assert [tool["name"] for tool in model.requests[0].body["tools"]] == [
        "read",
        "write",
        "edit",
        "glob",
        "grep",
        "web_fetch",
        "web_search",
        "get_events",
    ]


def test_custom_tools_resume_on_the_last_answer(chat, model):
    session = chat([Reply(call("lookup", word="a"), call("lookup", word="b")), DONE], tools=[LOOKUP])
    asked = session.turn("Go")
    first, second = only("agent.custom_tool_use", asked)
    assert asked[-1].stop_reason.event_ids == [first.id, second.id]

    (echo,) = session.send(result_for(second, "B"))
    partial = session.until()
    assert partial[0] == echo
    assert types_of(partial) == ["user.custom_tool_result", "session.status_idle"]
    assert partial[-1].stop_reason.event_ids == [first.id]
    assert session.send(result_for(second, "again")) == []

    assert types_of(session.turn(result_for(first, "A"))) == ["user.custom_tool_result", *RUN, *ANSWER, *IDLE]
    assert model.requests[1].results == ["B", "A"]


def test_a_custom_tool_can_be_answered_while_a_command_still_runs(chat, model):
    waiting = call("bash", command="until [ -e go ]; do sleep 0.01; done")
    session = chat([Reply(call("lookup"), waiting), DONE], tools=[{"type": TOOLSET}, LOOKUP])
    session.send("Go")
    session.send(result_for(session.until("agent.custom_tool_use")[-1], "Early"))
    session.bash("touch go")
    assert session.until()[-1].stop_reason.type == "end_turn"
    assert model.requests[1].results[0] == "Early"


def test_a_custom_tool_under_ask_needs_a_confirmation_and_then_a_result(chat, model):
    session = chat([Reply(call("lookup"), call("lookup")), DONE], tools=[LOOKUP | {"permission_policy": ASK}])
    allowed, denied = only("agent.custom_tool_use", session.turn("Go"))
    with pytest.raises(anthropic.BadRequestError, match="before its result"):
        session.send(result_for(allowed, "Too soon"))
    assert session.turn(confirm(allowed), confirm(denied, "deny"))[-1].stop_reason.event_ids == [allowed.id]
    events = session.turn(result_for(allowed, "Found"))
    closed = only("user.custom_tool_result", events)[1]
    assert (closed.custom_tool_use_id, closed.is_error) == (denied.id, True)
    assert model.requests[1].results[0] == "Found"


def test_a_message_is_refused_while_calls_wait_and_accepted_after_an_interrupt(chat, model):
    session = chat([Reply(call("lookup"), call("bash", command="touch f")), DONE], tools=[ASKING_TOOLSET, LOOKUP])
    waiting = session.turn("Go")[-1].stop_reason.event_ids
    with pytest.raises(anthropic.BadRequestError) as refused:
        session.send("Never mind")
    assert f"waiting on responses to events [{', '.join(waiting)}]" in refused.value.message

    closing = session.turn(INTERRUPT, "Never mind")
    assert types_of(closing) == [*RUN, "user.interrupt", "user.custom_tool_result", "agent.tool_result", *IDLE]
    assert types_of(session.until()) == [*RUN, "user.message", *ANSWER, *IDLE]
    assert (len(model.requests[1].results), model.requests[1].text) == (2, "Never mind")
    assert session.send(result_for(only("agent.custom_tool_use", session.seen)[0], "Late")) == []
    assert session.bash("ls") == ""


def test_a_message_sent_during_a_tool_follows_its_result_with_no_idle(chat, model):
    session = chat([Reply(call("bash", command="until [ -e go ]; do sleep 0.01; done")), DONE])
    session.send("Go")
    session.until("span.model_request_end")
    session.send("Also this")
    session.bash("touch go")
    assert types_of(session.until()) == ["agent.tool_result", "user.message", *ANSWER, *IDLE]
    assert model.requests[1].text == "Also this"


def test_a_message_sent_during_the_last_reply_is_answered_before_the_idle(chat):
    session = chat([Reply("x" * 800, pause=0.01), DONE])
    session.send("Go")
    session.until("span.model_request_start")
    assert types_of(session.turn("And this")) == [*ANSWER[1:], "user.message", *ANSWER, *IDLE]


def test_case_13_an_interrupt_stops_a_stalled_stream_and_its_partial_text_is_never_stored(chat, model):
    session = chat([DONE], deltas=["agent.message"])
    model.inject(Stall(Reply("Partial"), pings=True))
    session.send("Go")
    session.until("event_delta")
    events = session.turn(INTERRUPT, "Instead")
    assert types_of(events) == ["span.model_request_end", "user.interrupt", *IDLE]
    assert events[-1].stop_reason.type == "end_turn"
    assert types_of(session.until())[:3] == [*RUN, "user.message"]
    assert "Partial" not in repr(session.log()) + repr(model.requests[-1].body)


def test_case_1_an_interrupt_ends_the_running_command_and_closes_the_one_behind_it(chat, model):
    calls = [call("bash", command="echo begun | tee f; sleep 600"), call("bash", command="touch second")]
    session = chat([Reply(*calls), DONE])
    session.send("Go")
    session.until("span.model_request_end")
    session.wait_for_file("f")
    assert types_of(session.turn(INTERRUPT)) == ["user.interrupt", *["agent.tool_result"] * 2, *IDLE]

    session.turn("Next")
    running, behind = model.requests[1].results
    assert running.startswith("begun\n[The user interrupted")
    assert "before this call started" in behind
    assert session.bash("ls; grep -l sleep /proc/[0-9]*/comm").startswith("f\n[Exit status 1]")


def test_an_idle_session_ignores_an_interrupt(chat):
    session = chat([DONE])
    session.send(INTERRUPT)
    assert types_of(session.turn("Go")) == ["user.interrupt", *RUN, "user.message", *ANSWER, *IDLE]


def test_a_call_does_not_overtake_an_earlier_one_that_waits_for_its_confirmation(chat, model):
    toolset = {"type": TOOLSET, "configs": [{"name": "write", "permission_policy": ASK}]}
    calls = [call("write", file_path="f", content="new"), call("bash", command="cat f")]
    session = chat([Reply(*calls), DONE], tools=[toolset])
    session.turn(confirm(only("agent.tool_use", session.turn("Go"))[0]))
    assert model.requests[1].results[1] == "new"
