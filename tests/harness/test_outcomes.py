import anthropic
import pytest

from tests.support import LOOKUP, by_task, only, result_for, stop_reason, types_of
from wakeful.testing import HttpError, Reply, Stall, call

INTERRUPT = {"type": "user.interrupt"}
END = "span.outcome_evaluation_end"


def outcome(**fields):
    rubric = {"type": "text", "content": "It says {two}"}
    return {"type": "user.define_outcome", "description": "Write a report", "rubric": rubric, **fields}


def verdict(result, explanation="Because"):
    return Reply(call("submit_verdict", result=result, explanation=explanation))


def writer(request):
    if request.results:
        return Reply("Written")
    return Reply(call("write", file_path="report", content="two" if "Not two" in request.text else "one"))


def grader(request):
    if not request.results:
        return Reply("Let me look", call("read", file_path="report"))
    return verdict("satisfied") if request.results == ["two"] else verdict("needs_revision", "Not two")


def script(grade=grader, work=writer):
    return by_task(**{"Produce the following": work, "says that it is done": grade})


def test_a_grader_with_the_agents_tools_and_its_own_context_sends_the_work_back_until_it_passes(chat, model):
    session = chat(script(), system="Secret ways of working", wakeful={"models": {"grader": "strict"}})
    (defined,) = session.send(outcome())
    assert (defined.outcome_id[:5], defined.max_iterations, bool(defined.processed_at)) == ("outc_", 3, True)
    events = session.until()

    spans = [event for event in events if "outcome_evaluation" in event.type]
    assert [(span.type.rpartition("_")[2], span.iteration) for span in spans] == [
        (edge, iteration) for iteration in (0, 1) for edge in ("start", "ongoing", "end")
    ]
    assert [end.result for end in only(END, events)] == ["needs_revision", "satisfied"]
    assert (spans[2].outcome_evaluation_start_id, spans[2].usage.output_tokens > 0) == (spans[0].id, True)
    assert [used.name for used in only("agent.tool_use", events)] == ["write", "write"]
    assert len(only("session.status_idle", events)) == len(list(session.api.threads.list(session.id))) == 1

    (shown,) = session.api.retrieve(session.id).outcome_evaluations
    assert (shown.result, shown.iteration, shown.explanation, bool(shown.completed_at)) == (
        "satisfied",
        1,
        "Because",
        True,
    )
    first, _, again, _ = [request for request in model.requests if request.body["model"] == "strict"]
    assert ("It says {two}" in first.text, "Written" in first.text, "Secret" in first.system) == (True, True, False)
    assert again.turn == 0


def test_after_the_last_iteration_the_agent_gets_one_closing_turn(chat):
    session = chat(script([verdict("needs_revision")]), session={"initial_events": [outcome(max_iterations=2)]})
    next(session.wakeful.client.get_events(session.id, types=["session.status_idle"], follow=True))
    events = session.history()
    assert [end.result for end in only(END, events)] == ["needs_revision", "max_iterations_reached"]
    assert "agent.message" in types_of(events[events.index(only(END, events)[-1]) :])


def test_a_grader_that_gives_no_verdict_is_reminded_and_never_counts_as_satisfied(chat, model):
    session = chat(script([Reply("Fine by me"), verdict("great"), Reply("Fine"), Reply("Fine")]))
    (end,) = only(END, session.turn(outcome()))
    assert (end.result, "gave no verdict" in end.explanation) == ("failed", True)
    assert "Invalid enum value 'great'" in model.requests[-2].results[0]


@pytest.mark.parametrize("while_grading", [False, True])
def test_an_interrupt_ends_the_outcome_and_only_one_is_active_at_a_time(chat, while_grading):
    session = chat(script(grade=[Stall()]) if while_grading else lambda _: Stall())
    session.send(outcome())
    session.until("span.outcome_evaluation_start" if while_grading else "span.model_request_start")
    assert session.api.retrieve(session.id).outcome_evaluations[0].result == (
        "evaluating" if while_grading else "running"
    )
    with pytest.raises(anthropic.BadRequestError, match="has an outcome in progress"):
        session.send(outcome())
    events = session.turn(INTERRUPT)
    (end,) = only(END, events)
    assert (end.result, bool(end.outcome_evaluation_start_id), stop_reason(events)) == (
        "interrupted",
        while_grading,
        "end_turn",
    )
    session.send(outcome())
    session.until("span.model_request_start")
    session.turn(INTERRUPT)
    assert [each.result for each in session.api.retrieve(session.id).outcome_evaluations] == ["interrupted"] * 2


def test_a_graders_custom_call_reaches_the_client_and_a_message_waits_for_the_verdict(chat):
    session = chat(script([Reply(call("lookup")), verdict("satisfied")], lambda _: Reply("Done")), tools=[LOOKUP])
    events = session.turn(outcome())
    (used,) = only("agent.custom_tool_use", events)
    assert events[-1].stop_reason.event_ids == [used.id]
    kinds = types_of(session.turn(result_for(used, "Found"), "And then"))
    assert kinds.index(END) < kinds.index("user.message") < kinds.index("agent.message")


def test_grading_that_the_provider_has_stopped_goes_on_when_woken(chat):
    answers = [HttpError(401, "authentication_error"), verdict("satisfied")]
    session = chat(script(lambda _: answers.pop(0)))
    events = session.turn(outcome())
    assert (stop_reason(events), only(END, events), len(only("session.error", events))) == ("retries_exhausted", [], 1)
    assert session.wakeful.client.wake(session.id).woken
    assert [end.result for end in only(END, session.until())] == ["satisfied"]
