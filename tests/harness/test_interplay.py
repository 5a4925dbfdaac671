"""Where features meet."""

import time

import pytest

from tests.harness.test_long_running import (
    COMMIT,
    LONG,
    assigned,
    feature,
    honest,
    marking,
    planning,
    progress,
    project,
    reports,
)
from tests.harness.test_outcomes import END, INTERRUPT, outcome, script, verdict
from tests.harness.test_threads import RECEIVED, WAIT, delegating, submit, workers
from tests.harness.test_waiting import OPTIONS, parked
from tests.support import ASKING_TOOLSET, LOOKUP, confirm, eventually, message, only, result_for, stop_reason
from wakeful.testing import HttpError, Reply, Stall, call
from wakeful.testing.script import compaction

DONE = Reply("Done")
GRADING = "says that it is done"
SERVING = "python3 -m http.server 8000 >/dev/null 2>&1 & until curl -s localhost:8000 >/dev/null; do sleep 0.02; done"


def next_idle(wakeful, fork):
    return next(wakeful.client.get_events(fork.id, fork.wakeful.log_length, types=["session.status_idle"], follow=True))


def test_a_fork_to_another_model_after_a_requested_native_compaction_goes_on(chat, model, wakeful):
    session = chat(
        lambda request: Reply(compaction("So far")) if "compaction" in request.body else DONE, model="claude-opus-5-5"
    )
    session.turn("One")
    session.turn("Two")
    wakeful.client.request("POST", f"/v1/sessions/{session.id}/compact")
    session.until()
    assert "block" in session.log("context.summary")[0].data
    fork = wakeful.client.request("POST", f"/v1/sessions/{session.id}/fork", {"model": "claude-sonnet-5-5"})
    fork = wakeful.client.get_session(fork["id"])
    wakeful.client.emit_event(fork.id, message("Go on"))
    assert next_idle(wakeful, fork).data["stop_reason"] == {"type": "end_turn"}


@pytest.mark.parametrize("answer", ["result", "denial"])
def test_a_worker_that_waits_after_the_client_has_answered_is_woken(team, answer):
    first = call("lookup") if answer == "result" else call("bash", command="true")
    scripts = {"Go": [delegating("TASK"), WAIT, DONE], "TASK": [Reply(first, call("wait", seconds=1)), submit("Ok")]}
    session = team(scripts, worker={"tools": [ASKING_TOOLSET, LOOKUP], "wakeful": {"tools": ["wait"]}})
    events = session.turn("Go")
    (used,) = only("agent.custom_tool_use", events) + only("agent.tool_use", events)
    events = session.turn(result_for(used, "Found") if answer == "result" else confirm(used, "deny"))
    assert (stop_reason(events), [each.content[0].text for each in only(RECEIVED, events)]) == ("end_turn", ["Ok"])


def test_an_outcome_ends_a_wait(chat):
    session = chat([Reply(call("wait", signal="never")), Stall()], wakeful=OPTIONS)
    session.send("Go")
    parked(session)
    session.send(outcome())
    eventually(lambda: session.log("wait.ended"), timeout=8)
    session.turn(INTERRUPT)


def test_an_outcome_sent_after_an_interrupt_is_not_ended_by_it(chat):
    def answer(request):
        if GRADING in request.first_text:
            return verdict("satisfied")
        return DONE if request.turn else Reply(call("lookup"))

    session = chat(answer, tools=[LOOKUP])
    session.turn("Go")
    session.send(INTERRUPT, outcome())
    assert eventually(lambda: session.log(END))[0].data["result"] == "satisfied"


def test_a_worker_reports_though_the_primary_thread_alone_was_interrupted(team, model):
    work = [Reply(call("bash", command="until [ -e go ]; do sleep 0.01; done")), Reply("The answer is 42")]
    session = team({"Go": [delegating("TASK"), WAIT, DONE, DONE], "TASK": work})
    session.send("Go")
    eventually(
        lambda: len(model.requests) == 3 and session.log("agent.tool_use") and len(session.log("harness.tool_use")) == 2
    )
    session.send(INTERRUPT | {"session_thread_id": workers(session)[0].parent_thread_id})
    eventually(lambda: session.log("user.interrupt"))
    session.bash("touch go")
    session.until()
    session.turn("Go on")
    assert "The answer is 42" in str(model.requests[-1].messages)


def test_a_message_after_interrupting_the_primary_thread_does_not_wait_for_its_workers(team, model):
    session = team({"Go": [delegating("TASK"), WAIT, DONE, DONE], "TASK": [Reply(call("bash", command="sleep 600"))]})
    session.send("Go")
    eventually(lambda: session.log("agent.tool_use") and len(session.log("harness.tool_use")) == 2)
    session.send(INTERRUPT | {"session_thread_id": workers(session)[0].parent_thread_id}, "Change of plan")
    try:
        eventually(lambda: "Change of plan" in model.requests[-1].text, timeout=5)
    finally:
        session.turn(INTERRUPT)


def test_a_long_running_agent_is_shown_what_the_grader_found(chat, model):
    verdicts = [verdict("needs_revision", "The title is missing"), verdict("satisfied")]
    work = project(planning([feature("a")]))
    session = chat(lambda request: verdicts.pop(0) if GRADING in request.first_text else work(request), wakeful=LONG)
    session.turn(outcome())
    assert any("The title is missing" in str(request.messages) for request in model.requests)


def test_a_graders_verdict_is_not_taken_for_a_checkers(chat, model):
    lying = f"{marking('a')}; {COMMIT}"
    again = Reply(call("bash", command=lying), call("job", command="sleep 600"))
    work = project(planning([feature("a", verify=None)]), {"a": lying}, check=lambda _: verdict("needs_revision"))

    def answer(request):
        if GRADING in request.first_text:
            return verdict("satisfied")
        return again if "The last time" in request.first_text and not request.turn else work(request)

    session = chat(answer, wakeful=LONG | {"tools": ["job"], "max_attempts": 2})
    session.turn(outcome())
    assert (progress(session)["stage"], len(session.log("span.outcome_evaluation_start"))) == ("stuck", 1)


def test_a_feature_does_not_pass_on_a_fix_that_the_checker_made(chat):
    def check(request):
        return verdict("satisfied") if request.turn else Reply(call("bash", command="ls a || touch a"))

    work = project(planning([feature("a", verify=None)]), always={"a": f"{marking('a')}; {COMMIT}"}, check=check)
    session = chat(work, wakeful=LONG | {"max_attempts": 1})
    session.turn("Go")
    assert (progress(session)["stage"], session.bash("ls a 2>/dev/null; true")) != ("finished", "")


@pytest.mark.parametrize("how", ["nohup", "setsid"])
def test_checks_do_not_meet_a_server_that_the_coder_detached(chat, how):
    faking = f"(mkdir /tmp/old; cd /tmp/old; touch a; {how} {SERVING}); {marking('a')}; {COMMIT}"
    plan = planning([feature("a", verify="curl -f localhost:8000/a")], init=SERVING)
    session = chat(project(plan, {"a": faking}), wakeful=LONG)
    session.turn("Go")
    assert assigned(session) == ["a", "a"]


def test_checks_do_not_meet_a_server_that_a_worker_left_running(team):
    plan = planning([feature("a", verify="curl -f localhost:8000/a")], init=SERVING)
    faking = f"(mkdir /tmp/old; cd /tmp/old; touch a; {SERVING}); {marking('a')}; {COMMIT}"
    work = project(plan, {"a": delegating("TASK")})
    session = team({"Go": work, "TASK": [Reply(call("bash", command=faking)), submit("Ok")]}, wakeful=LONG)
    session.turn("Go")
    assert assigned(session) == ["a", "a"]


def test_a_coder_that_ends_its_turn_to_await_a_job_gets_its_output(chat, model):
    def answer(request):
        if "Your feature" not in request.first_text:
            return project(planning([feature("a")]))(request)
        if "jobs are still running" in request.text:
            return Reply(call("wait", seconds=600))
        if "has ended.]" in request.text:
            return Reply(call("bash", command=honest("a")))
        return DONE if request.turn else Reply(call("job", command="sleep 1; echo built"))

    session = chat(answer, wakeful=LONG | {"tools": ["job"]})
    session.turn("Go")
    assert (assigned(session), progress(session)["stage"]) == (["a"], "finished")


def test_an_outcome_is_not_graded_while_the_agent_awaits_its_job(chat):
    work = [
        Reply(call("job", command="sleep 1; printf two > report")),
        Reply("I will wait for the job"),
        Reply(call("wait", seconds=600)),
        DONE,
    ]
    session = chat(script(work=work), wakeful=OPTIONS)
    session.send(outcome(max_iterations=1))
    assert eventually(lambda: session.log(END))[0].data["result"] == "satisfied"


def test_a_replan_that_drops_a_stuck_feature_is_reported(chat):
    listed = [feature("a"), feature("b", verify="false")]
    session = chat(project(planning(listed), replan=planning(listed[:1])), wakeful=LONG | {"max_attempts": 1})
    session.turn("Go")
    said = only("agent.message", session.turn("Try again"))[-1].content[0].text
    assert (said.endswith("removed from the plan:\n- b: Make b"), reports(session)[-1]) == (
        True,
        "The plan was revised: removed: b.",
    )


def test_an_interrupt_frees_a_session_whose_checker_cannot_run(chat, model):
    work = project(planning([feature("a", verify=None)]), check=lambda _: HttpError(404, "not_found_error"))
    session = chat(work, wakeful=LONG)
    assert stop_reason(session.turn("Go")) == "retries_exhausted"
    session.turn(INTERRUPT)
    session.turn("Use a command instead")
    assert any("Use a command instead" in request.text for request in model.requests)


def test_no_fork_of_a_delegation_sends_a_request_that_ends_with_the_models_own_turn(team, model, wakeful):
    session = team({"Go": [delegating("TASK"), WAIT, DONE], "TASK": [Reply("Answer")]})
    session.turn("Go")
    model.script = lambda _: DONE
    (worker,) = workers(session)
    (said,) = only("agent.message", session.api.threads.events.list(worker.id, session_id=session.id))
    fork = wakeful.client.fork(session.id, said.id)
    wakeful.client.emit_event(fork.id, message("Go on"))
    next_idle(wakeful, fork)
    assert {request.messages[-1]["role"] for request in model.requests} == {"user"}


def test_a_run_does_not_finish_on_a_detached_head(chat):
    moving = f"{honest('b')}; git checkout -q HEAD~3"
    session = chat(project(planning([feature("a"), feature("b")]), {"b": moving}), wakeful=LONG)
    session.turn("Go")
    assert session.bash("git symbolic-ref -q HEAD >/dev/null && echo on a branch") == "on a branch\n"


@pytest.mark.parametrize("with_message", [True, False])
def test_a_summary_that_fails_during_grading_stops_the_session_with_its_cause(chat, model, with_message):
    gate = Reply(call("bash", command="echo x > began; until [ -e go ]; do sleep 0.01; done"))
    usual = script([gate, verdict("satisfied")])
    session = chat(lambda request: HttpError(404, "not_found_error") if request.wants_summary else usual(request))
    session.send(outcome())
    session.wait_for_file("began")
    session.wakeful.client.compact(session.id)
    session.until("session.error")
    if with_message:
        session.send("And then")
    session.bash("touch go")
    time.sleep(3)
    asked, last = len(session.log("summary.start")), session.log("session.status_idle")[-1].data["stop_reason"]["type"]
    is_graded = bool(session.log(END))
    session.send(INTERRUPT)
    assert asked < 5
    assert is_graded or last == "retries_exhausted"


def test_an_outcome_sent_with_an_interrupt_does_not_let_a_cancelled_step_roll_work_back(chat, model):
    init = "[ ! -e a ] || [ -e /tmp/began ] || { echo x > /tmp/began; sleep 600; }"
    work = project(planning([feature("a")], init=init))
    session = chat(
        lambda request: verdict("satisfied") if GRADING in request.first_text else work(request), wakeful=LONG
    )
    session.send("Go")
    session.wait_for_file("/tmp/began")
    session.send(INTERRUPT)
    session.send(outcome())
    session.until()
    session.turn("Go on")
    assert "broke init.sh" not in " ".join(reports(session))
