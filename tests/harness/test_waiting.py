import anthropic
import pytest

from tests.support import LOOKUP, box_of, eventually, only, result_for, sql, stop_reason
from wakeful.testing import Reply, call

DONE = Reply("Done")
OPTIONS = {"tools": ["wait", "job"]}
GATED = "echo x >> f; until [ -e go ]; do sleep 0.01; done; echo built"


def signal(session, name, text=None, **options):
    return session.wakeful.client.emit_event(session.id, {"type": "signal", "name": name, "text": text}, **options)


def parked(session):
    """Once it holds no lease."""
    query = "SELECT FROM sessions WHERE id = $1 AND status = 'rescheduling' AND owner IS NULL"
    eventually(lambda: len(sql(session.wakeful, query, session.id)))
    return session.wakeful.client.get_session(session.id).wakeful.waiting


def test_the_tools_are_opt_in(chat, model):
    chat([Reply(call("wait", seconds=1), call("job", command="true")), DONE]).turn("Go")
    assert model.requests[1].results == ["There is no tool named 'wait'.", "There is no tool named 'job'."]


def test_a_short_wait_keeps_the_sandboxs_processes(chat, model):
    steps = [
        Reply(call("bash", command="x=1"), call("wait", seconds=0.5)),
        Reply(call("bash", command="echo $x")),
        DONE,
    ]
    events = chat(steps, wakeful=OPTIONS).turn("Go")
    ran, waited, again = only("agent.tool_result", events)
    assert (waited.processed_at - ran.processed_at).total_seconds() >= 0.49
    assert (waited.content[0].text[-15:], again.content[0].text) == ("The time is up.", "1\n")


def test_a_session_that_waits_for_a_signal_holds_no_lease_and_no_sandbox(chat, model, wakeful):
    steps = [
        Reply(call("bash", command="echo kept > f"), call("wait", signal="deploy")),
        Reply(call("read", file_path="f")),
        DONE,
    ]
    session = chat(steps, wakeful=OPTIONS)
    session.send("Go")
    assert (parked(session), box_of(wakeful, session.id)) == ({"until": None, "signal": "deploy"}, None)
    assert wakeful.client.wake(session.id).reason == "waiting"
    signal(session, "another")
    signal(session, "deploy", "Version 2")
    _, woken, read = only("agent.tool_result", session.until())
    assert woken.content[0].text.endswith("The signal deploy has come.\nVersion 2")
    assert (read.content[-1].text, wakeful.client.get_session(session.id).wakeful.waiting) == ("kept\n", None)


def test_signals_are_taken_in_any_state_and_delivered_once_each_in_order(chat, model):
    waits = [Reply(call("wait", signal="s", seconds=0.2))] * 4
    session = chat([DONE, Reply(call("lookup")), *waits, DONE], tools=[LOOKUP], wakeful={"tools": ["wait"]})
    signal(session, "s", "new")
    session.turn("Go")
    for _ in range(2):
        signal(session, "s", "idle", idempotency_key=session.id)
    (used,) = only("agent.custom_tool_use", session.turn("Go on"))
    signal(session, "s", "requires action")
    results = only("agent.tool_result", session.turn(result_for(used, "Found")))
    assert [each.content[0].text.splitlines()[-1][-15:] for each in results] == [
        "new",
        "idle",
        "requires action",
        "s has not come.",
    ]


@pytest.mark.parametrize(
    ("event", "result"), [("Wake up", "ended the wait early"), ({"type": "user.interrupt"}, "interrupted")]
)
def test_a_message_or_an_interrupt_ends_a_wait(chat, event, result):
    session = chat([Reply(call("wait", seconds=86_400)), DONE], wakeful=OPTIONS)
    session.send("Go")
    assert parked(session)["until"]
    events = session.turn(event)
    assert (stop_reason(events), result in only("agent.tool_result", events)[0].content[0].text) == ("end_turn", True)


@pytest.mark.parametrize(
    ("used", "complaint"),
    [
        (call("wait"), "Give `seconds`, `until` or `signal`"),
        (call("wait", seconds=-1), ">= 0"),
        (call("wait", until="2030-01-01T09:00:00"), "timezone"),
        (call("wait", until="9999-12-31T23:59:59Z"), "at most 366 days"),
        (call("wait", until="0001-01-01T00:00:00+10:00"), "The time is up"),
        (call("job"), "either `command` or `stop`"),
        (call("job", stop="x"), "no such job"),
        (call("job", command="true", timeout_ms=10**9), "<= 86400000"),
    ],
)
def test_bad_input_is_a_result_that_names_the_cause(chat, model, used, complaint):
    chat([Reply(used), DONE], wakeful=OPTIONS).turn("Go")
    assert complaint in model.requests[1].results[0]


def test_a_job_outlasts_the_turn_and_wakes_the_session(chat, model):
    steps = [
        Reply(call("write", file_path="s", content=GATED), call("job", command="bash s")),
        Reply(call("bash", command="echo free")),
        DONE,
        DONE,
    ]
    session = chat(steps, wakeful=OPTIONS)
    assert stop_reason(session.turn("Go")) == "end_turn"
    with pytest.raises(anthropic.BadRequestError, match="while a job is running"):
        session.api.archive(session.id)
    session.bash("touch go")
    assert stop_reason(session.until()) == "end_turn"
    assert model.requests[-1].text == f"[The job {session.log('job.tool_use')[0].id} has ended.]\nbuilt\n"


def test_a_job_ends_a_wait_and_its_limit_is_a_failure(chat, model):
    session = chat(
        [Reply(call("job", command="sleep 600", timeout_ms=300), call("wait", seconds=3600)), DONE], wakeful=OPTIONS
    )
    session.turn("Go")
    assert "has failed.]\n[Timed out after 0.3 s" in model.requests[-1].text


@pytest.mark.parametrize("by_agent", [True, False])
def test_a_job_can_be_stopped(chat, model, by_agent):
    session = chat([Reply(call("job", command=GATED)), DONE], wakeful=OPTIONS)
    session.turn("Go")
    session.wait_for_file("f")
    model.script = [DONE, DONE, Reply(call("job", stop=session.log("job.tool_use")[0].id)), DONE]
    session.turn("Stop it" if by_agent else {"type": "user.interrupt"})
    assert "interrupted" in session.log("job.tool_result")[0].text
    assert session.api.archive(session.id).status == "terminated"
    assert len(model.requests) == (4 if by_agent else 2)


@pytest.mark.slow
def test_a_job_keeps_its_sandbox_and_runs_once_through_a_crash(install, chat, model):
    wakeful = install("session sandbox vault-proxy", "harness", SANDBOX_IDLE_SECONDS="0.5")
    steps = [
        Reply(call("job", command="echo x >> f; sleep 4; echo built")),
        Reply(call("bash", command="true")),
        DONE,
        DONE,
    ]
    session = chat(steps, on=wakeful, wakeful=OPTIONS)
    session.turn("Go")
    wakeful.services[1].kill()
    wakeful.add("harness")
    session.until()
    assert (model.requests[-1].text.splitlines()[1:], session.bash("cat f")) == (["built"], "x\n")


def test_a_long_wait_does_not_release_the_sandbox_of_a_job_that_is_just_starting(chat):
    starting = Reply(call("job", command="cat /proc/$(cat pid)/comm"), call("wait", seconds=3600))
    session = chat([starting, DONE], wakeful=OPTIONS)
    session.bash("sleep 600 & echo $! > pid")
    session.turn("Go")
    (result,) = session.log("job.tool_result")
    assert (result.text, session.log("sandbox.replaced"), session.bash("cat /proc/$(cat pid)/comm")) == (
        "sleep\n",
        [],
        "sleep\n",
    )
