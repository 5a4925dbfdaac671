"""The example harness, in processes of its own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import IDLE, RUN, eventually, only, request_of, sql, stop_reason, types_of
from wakeful import Conflict
from wakeful.testing import Reply, Stall, call, thinking

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples/own_harness.py"
MINIMAL = {"harness": "minimal"}
INTERRUPT = {"type": "user.interrupt"}


@pytest.fixture
def start_harness(wakeful, model, stack):
    def start():
        settings = {"WAKEFUL_URL": wakeful.url, "WAKEFUL_API_KEY": wakeful.api_key}
        settings |= {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": "not-a-real-key"}
        process = subprocess.Popen([sys.executable, EXAMPLE], env=os.environ | settings)
        stack.callback(process.wait, 10)
        stack.callback(process.kill)  # In a background job, it would ignore SIGINT.
        return process

    return start


def wait_until_running(session):
    (use,) = only("agent.tool_use", session.until("agent.tool_use"))
    assert "begun" in next(session.wakeful.client.follow_output(session.id, use.id))
    return use


def test_it_is_short():
    assert len(EXAMPLE.read_text().splitlines()) < 80


def test_it_runs_a_turn_is_interrupted_and_is_forked_onto_the_built_in_harness(wakeful, chat, model, start_harness):
    start_harness()
    script = [
        Reply(thinking("Hm."), "Writing.", call("bash", command="echo kept > note; cat note")),
        Reply("Done."),
        Reply(call("bash", command="echo begun; sleep 60"), call("bash", command="touch never")),
        Reply("Still here."),
    ]
    session = chat(script, wakeful=MINIMAL, system="Be brief.\x00")
    turn = session.turn("Write a note")
    assert types_of(turn) == [
        *(*RUN, "user.message"),
        *request_of("agent.thinking", "agent.message", "agent.tool_use"),
        *("agent.tool_result", *request_of("agent.message"), *IDLE),
    ]
    assert model.requests[-1].results == ["kept\n"]
    assert wakeful.client.get_session(session.id).wakeful.cost_usd > 0

    session.send("Sleep")
    wait_until_running(session)
    stopped = session.turn(INTERRUPT)
    assert [result.is_error for result in only("agent.tool_result", stopped)] == [True, True]
    assert (types_of(stopped)[-4:], stop_reason(stopped)) == (["user.interrupt", *IDLE], "end_turn")

    model.inject(Stall())
    asked = len(model.requests)
    session.send("Think")
    eventually(lambda: len(model.requests) > asked)
    assert not only("agent.message", session.turn(INTERRUPT))
    assert only("agent.message", session.turn("Hello?"))[0].content[0].text == "Still here."

    built_in = wakeful.client.get_session(wakeful.create_session()).agent["id"]
    fork = wakeful.client.fork(session.id, turn[-1].id, agent=built_in)
    model.inject(Reply(call("bash", command="cat note")), Reply("Read."))
    wakeful.client.emit_event(fork.id, {"type": "user.message", "content": [{"type": "text", "text": "Read it"}]})
    eventually(lambda: wakeful.client.get_session(fork.id).status == "idle")
    assert model.requests[-1].results[0].endswith("kept\n")

    back = wakeful.client.fork(fork.id, agent=wakeful.client.get_session(session.id).agent["id"])
    model.inject(Reply("Back."))
    wakeful.client.emit_event(back.id, {"type": "user.message", "content": [{"type": "text", "text": "And now?"}]})
    eventually(lambda: wakeful.client.get_session(back.id).status == "idle")
    assert (model.requests[-1].turn, model.requests[-1].system) == (4, "Be brief.\x00")


def test_after_a_kill_or_a_freeze_the_command_runs_once_and_the_old_owner_is_fenced(wakeful, chat, start_harness):
    """Both at once, since each takes a lease's length."""
    script = [
        Reply(call("bash", command="echo begun; echo ran >> runs; sleep 13; echo first run")),
        Reply(call("bash", command="cat runs")),
        Reply("Done."),
    ]
    owners = []
    for how in (signal.SIGKILL, signal.SIGSTOP):
        process, session = start_harness(), chat(script, wakeful=MINIMAL)
        session.send("Go")
        use = wait_until_running(session)
        process.send_signal(how)
        (old,) = sql(wakeful, "SELECT epoch, owner FROM sessions WHERE id = $1", session.id)
        owners.append((process, session, use, old))
    start_harness()

    for _, session, use, old in owners:
        query = "SELECT revision FROM sessions WHERE id = $1 AND epoch > $2"
        (now,) = eventually(lambda: sql(wakeful, query, session.id, old["epoch"]))  # noqa: B023
        attempts = {"append": {"revision": now["revision"], "step": {"type": "take"}}, "run": {"call_id": use.id}}
        for verb, body in attempts.items():
            with pytest.raises(Conflict, match="has ended"):
                wakeful.client.request(
                    "POST", f"/v1/sessions/{session.id}/turn/{verb}", {"epoch": old["epoch"], **body}
                )
    frozen = owners[-1][0]
    frozen.send_signal(signal.SIGCONT)
    for _, session, _, _ in owners:
        rest = session.until()
        results = [result.content[0].text for result in only("agent.tool_result", rest)]
        assert (results, len(only("agent.message", rest))) == (["begun\nfirst run\n", "ran\n"], 1)
    assert frozen.poll() is None
