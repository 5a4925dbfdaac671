import re

import anthropic
import pytest

from tests.support import (
    ASKING_TOOLSET,
    LOOKUP,
    budget_of,
    by_task,
    confirm,
    eventually,
    message,
    only,
    result_for,
    stop_reason,
    types_of,
)
from wakeful.testing import HttpError, Reply, Stall, call

DONE, WAIT = Reply("Done"), Reply(call("wait_for_agents"))
SENT, RECEIVED = "agent.thread_message_sent", "agent.thread_message_received"


def delegating(*tasks):
    return Reply(*(call("create_agent", agent="Worker", task=task) for task in tasks))


def submit(result):
    return Reply(call("submit_result", result=result))


def workers(session):
    return list(session.api.threads.list(session.id))[1:]


def events_of(session, thread):
    return list(session.api.threads.events.list(thread.id, session_id=session.id))


def test_workers_run_at_once_in_one_sandbox_and_their_results_reach_the_coordinator(team, model, official):
    def meeting(own, other):
        command = f"cd /tmp; touch {own}; until [ -e {other} ]; do sleep 0.01; done"
        return [Reply(call("bash", command=command)), submit(f"Met {other}")]

    script = [delegating("LEFT", "RIGHT"), WAIT, Reply(call("list_agents"), call("bash", command="pwd")), DONE]
    session = team({"Go": script, "LEFT": meeting("a", "b"), "RIGHT": meeting("b", "a")})
    events = session.turn("Go")
    assert (stop_reason(events), len(only("session.status_idle", events))) == ("end_turn", 1)
    assert [used.name for used in only("agent.tool_use", events)] == ["bash"]
    assert sorted(each.content[0].text for each in only(RECEIVED, events)) == ["Met a", "Met b"]
    assert [event.id for event in session.history()] == [event.id for event in events]
    listing, folder = model.requests[-1].results
    assert (listing.count("(Worker): idle"), folder) == (2, "/workspace\n")
    assert "`Worker`: Does things" in model.requests[0].system

    primary, left, right = session.api.threads.list(session.id)
    assert [each.session_thread_id for each in only("session.thread_created", events)] == [left.id, right.id]
    assert (left.parent_thread_id, left.agent.model.id, left.status, primary.parent_thread_id) == (
        primary.id,
        "small",
        "idle",
        None,
    )
    own = events_of(session, left)
    assert types_of(own[:2] + own[-2:]) == [
        "session.thread_status_running",
        RECEIVED,
        SENT,
        "session.thread_status_idle",
    ]
    assert (own[1].from_session_thread_id, own[-2].to_session_thread_id) == (primary.id, primary.id)
    shown = session.api.retrieve(session.id)
    assert shown.usage.output_tokens == sum(each.usage.output_tokens for each in (primary, left, right))
    assert [member.name for member in shown.agent.multiagent.agents] == ["Worker", "Scripted agent"]
    assert official.beta.agents.retrieve(shown.agent.id).multiagent.agents[1].id == shown.agent.id
    assert [each.id for each in session.api.threads.list(session.id, limit=1, statuses=["idle"])] == [
        primary.id,
        left.id,
        right.id,
    ]


def test_a_worker_keeps_its_context_until_it_is_archived_and_streams_on_its_own_route(team, model, stack):
    def coordinator(request):
        if request.text.startswith("Ask"):
            return Reply(call("send_to_agent", thread_id=request.text.split()[1], message="And again"))
        return delegating("TASK") if request.turn == 0 else DONE

    session = team({"Go": coordinator, "TASK": [Reply("First answer"), Reply("Second answer")]})
    assert only(RECEIVED, session.turn("Go"))[0].content[0].text == "First answer"
    (worker,) = workers(session)
    stream = stack.enter_context(
        session.api.threads.events.stream(worker.id, session_id=session.id, event_deltas=["agent.message"])
    )
    assert only(RECEIVED, session.turn(f"Ask {worker.id}"))[0].content[0].text == "Second answer"
    seen = [next(stream)]
    while seen[-1].type != "session.thread_status_idle":
        seen.append(next(stream))
    assert "".join(each.delta.content.text for each in only("event_delta", seen)) == "Second answer"

    archived = session.api.threads.archive(worker.id, session_id=session.id)
    assert (archived.status, bool(archived.archived_at)) == ("terminated", True)
    assert session.turn(f"Ask {worker.id}")[0].type == "session.thread_status_terminated"
    assert "has been archived" in model.requests[-1].results[0]
    with pytest.raises(anthropic.BadRequestError, match="no such thread, or it is archived"):
        session.send({"type": "user.interrupt", "session_thread_id": worker.id})


def test_a_workers_calls_that_need_the_client_show_on_the_sessions_stream(team):
    work = [Reply(call("bash", command="echo ran"), call("lookup")), lambda request: submit(" ".join(request.results))]
    scripts = {
        "Go": [delegating("TASK"), WAIT, DONE],
        "TASK": lambda request: work[1](request) if request.turn else work[0],
    }
    session = team(scripts, worker={"tools": [ASKING_TOOLSET, LOOKUP]})
    events = session.turn("Go")
    (asked,), (custom,), (worker,) = (
        only("agent.tool_use", events),
        only("agent.custom_tool_use", events),
        workers(session),
    )
    assert (events[-1].stop_reason.event_ids, asked.session_thread_id) == ([asked.id, custom.id], worker.id)
    with pytest.raises(anthropic.BadRequestError, match="has a call open"):
        session.api.threads.archive(worker.id, session_id=session.id)
    assert session.turn(confirm(asked))[-1].stop_reason.event_ids == [custom.id]
    events = session.turn(result_for(custom, "found"))
    assert sorted(only(RECEIVED, events)[0].content[0].text.split()) == ["found", "ran"]


def test_a_question_wakes_a_waiting_coordinator(team):
    def coordinator(request):
        if asker := re.search(r"thread (sthr_\w+)\]\nWhich", request.text):
            return Reply(
                call("send_to_agent", thread_id=asker[1], message="Blue"),
                call("bash", command="touch go"),
                call("wait_for_agents"),
            )
        return delegating("TASK") if not request.turn else DONE if "It is blue" in request.text else WAIT

    asking = Reply(
        call("send_to_parent", message="Which?"), call("bash", command="until [ -e go ]; do sleep 0.01; done")
    )
    session = team(
        {"Go": coordinator, "TASK": lambda request: submit(f"It is {request.text.lower()}") if request.turn else asking}
    )
    assert [each.content[0].text for each in only(RECEIVED, session.turn("Go"))] == ["Which?", "It is blue"]


def test_an_interrupt_reaches_one_thread_or_all(team, model):
    sleeping = [Reply(call("bash", command="sleep 600"))]
    session = team({"Go": [delegating("ONE", "TWO"), WAIT, DONE], "ONE": [Stall()], "TWO": sleeping})
    session.send("Go")
    eventually(lambda: len(session.log("agent.tool_use")) == 1 and len(model.requests) == 4)
    one, two = workers(session)
    session.send({"type": "user.interrupt", "session_thread_id": one.id})
    eventually(lambda: [each.status for each in workers(session)] == ["idle", "running"])
    assert session.api.retrieve(session.id).status == "running"

    assert stop_reason(session.turn({"type": "user.interrupt"})) == "end_turn"
    assert "interrupted" in only("agent.tool_result", events_of(session, two))[0].content[0].text
    assert len(model.requests) == 4
    session.turn("Go on")
    assert "It stopped early: the user interrupted it" in model.requests[-1].text


def test_a_user_reaches_a_waiting_coordinator_and_a_failed_worker_is_reported(team):
    work = [Reply(call("bash", command="until [ -e go ]; do sleep 0.01; done")), HttpError(404, "not_found_error")]
    session = team({"Go": [delegating("TASK"), WAIT, Reply("Still waiting"), DONE], "TASK": work})
    session.send("Go")
    session.until("session.thread_status_idle")
    session.send("How is it going?")
    session.until("agent.message")
    session.bash("touch go")
    events = session.until()
    assert (stop_reason(events), only(RECEIVED, events)[0].content[0].text) == (
        "end_turn",
        "[It stopped early: retries_exhausted.]",
    )


def test_threads_share_the_budget_and_all_resume_when_it_is_raised(team, model):
    spending = lambda _: Reply("x" * 2000, call("bash", command="true"))  # noqa: E731
    scripts = {"Go": [delegating("ONE", "TWO"), WAIT, DONE], "ONE": spending, "TWO": spending}
    session = team(scripts, session={"budget": budget_of(30)})
    assert stop_reason(session.turn("Go")) == "budget_reached"
    assert 30 <= int(session.api.retrieve(session.id).usage.list_cost.amount) < 40
    model.script = by_task(**scripts | {"ONE": lambda _: submit("1"), "TWO": lambda _: submit("2")})
    session.api.update(session.id, budget=None)
    events = session.until()
    assert (stop_reason(events), len(only(RECEIVED, events))) == ("end_turn", 2)


def test_delegation_is_one_level_deep_and_its_mistakes_are_tool_errors(team, model, wakeful):
    mistakes = (
        call("create_agent", agent="Nobody", task="x"),
        call("create_agent", agent="Worker"),
        call("submit_result", result="x"),
    )
    script = [Reply(*mistakes), Reply(call("create_agent", agent="Scripted agent", task="TASK")), WAIT, DONE]
    session = team({"Go": script, "TASK": [delegating("DEEPER"), DONE]})
    session.turn("Go")
    assert sorted(model.requests[1].results) == [
        "Object missing required field `task`",
        "There is no tool named 'submit_result'.",
        "agent: must be one of Worker, Scripted agent.",
    ]
    assert len(workers(session)) == 1
    deeper = {"type": "coordinator", "agents": [wakeful.client.get_session(session.id).agent["id"]]}
    with pytest.raises(Exception, match="a member cannot have a roster"):
        wakeful.create_session(multiagent=deeper)


def test_a_fork_at_any_event_of_a_delegation_can_go_on(team, model, wakeful):
    work = [Reply("Working", call("bash", command="echo x >> f")), submit("Made it")]
    session = team({"Go": [delegating("TASK"), WAIT, DONE], "TASK": work})
    session.turn("Go")
    model.script = lambda _: DONE
    for event in session.log():
        fork = wakeful.client.fork(session.id, event.id)
        assert {each.status for each in session.api.threads.list(fork.id)} == {"idle"}
        wakeful.client.emit_event(fork.id, message("Go on"))
        idle = next(
            wakeful.client.get_events(fork.id, fork.wakeful.log_length, types=["session.status_idle"], follow=True)
        )
        assert idle.data["stop_reason"] == {"type": "end_turn"}, event.type


@pytest.mark.slow
def test_threads_survive_their_harness_and_repeat_no_command(install, team):
    wakeful = install("session sandbox vault-proxy", "harness")
    work = [Reply(call("bash", command="echo x >> f; until [ -e go ]; do sleep 0.01; done")), submit("Ok")]
    session = team({"Go": [delegating("TASK", "TASK"), WAIT, DONE], "TASK": work}, on=wakeful)
    session.send("Go")
    eventually(lambda: session.bash("cat f") == "x\nx\n")
    wakeful.services[1].kill()
    wakeful.add("harness")
    session.bash("touch go")
    assert (len(only(RECEIVED, session.until())), session.bash("cat f")) == (2, "x\nx\n")
