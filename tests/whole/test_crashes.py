"""Each service in a process of its own, and each killed in turn."""

import asyncio
import os
import signal
import time

import psutil
import pytest

from tests.support import (
    ASKING_TOOLSET,
    LOOKUP,
    confirm,
    eventually,
    local_hand,
    only,
    postmaster,
    result_for,
    sql,
    types_of,
)
from wakeful import rpc
from wakeful.contracts.sandbox import SandboxService, ToolCall
from wakeful.contracts.session import Append, Lease, SessionService
from wakeful.errors import LeaseLost
from wakeful.events import entry
from wakeful.testing import HttpError, Reply, Stall, call, thinking

pytestmark = pytest.mark.slow

APART = ("session", "sandbox", "vault-proxy", "harness")
DONE = Reply("Done")
SLOW = [Reply(call("bash", command="echo x >> f; sleep 5; echo done")), DONE]
GATED = call("bash", command="echo x >> f; until [ -e go ]; do sleep 0.02; done; echo done")


def lease_of(wakeful, session):
    return sql(wakeful, "SELECT owner, epoch, revision FROM sessions WHERE id = $1", session.id)[0]


def in_mid_command(session):
    session.send("Go")
    session.until("span.model_request_end")
    session.wait_for_file("f")


def finished(session):
    """The history at the next idle, followed through any outage."""
    next(session.wakeful.client.get_events(session.id, types=["session.status_idle"], follow=True))
    return session.history()


def assert_ran_once(session):
    events = finished(session)
    assert [result.content[0].text for result in only("agent.tool_result", events)] == ["done\n"]
    assert types_of(only("session.error", events)) == []
    assert (events[-1].stop_reason.type, session.bash("cat f")) == ("end_turn", "x\n")
    assert [event.position for event in session.log()] == list(range(len(session.log())))


def owner_with_standby(wakeful):
    """The harness that will own the next session, and a function that lets the second one take part."""
    owner, standby = wakeful.services[-1], wakeful.add("harness")
    standby.process.send_signal(signal.SIGSTOP)
    return owner, lambda: standby.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["SIGKILL", "SIGTERM"])
def test_case_22_the_other_harness_takes_over_without_waiting_for_the_lease(install, chat, how, record_property):
    wakeful = install(*APART)
    owner, release_standby = owner_with_standby(wakeful)
    session = chat(SLOW, on=wakeful)
    in_mid_command(session)
    release_standby()
    before = lease_of(wakeful, session)

    signalled_at = time.monotonic()
    owner.process.send_signal(how)
    after = eventually(lambda: (lease := lease_of(wakeful, session))["epoch"] > before["epoch"] and lease)
    record_property("takeover_seconds", time.monotonic() - signalled_at)

    # The command still runs, which it would not if the successor had waited out 10 s of silence.
    assert after["owner"] not in (None, before["owner"])
    assert session.log("agent.tool_result") == []
    assert_ran_once(session)
    session.until()
    assert session.seen == session.history()


def test_case_22_a_frozen_owner_is_replaced_and_can_neither_append_nor_execute(install, chat, model):
    wakeful = install(*APART, INTERNAL_TOKEN="token")
    owner, release_standby = owner_with_standby(wakeful)
    session = chat([Reply(GATED), DONE], on=wakeful)
    in_mid_command(session)
    release_standby()
    old = lease_of(wakeful, session)
    owner.process.send_signal(signal.SIGSTOP)
    eventually(lambda: lease_of(wakeful, session)["epoch"] > old["epoch"])
    session.bash("true")

    ((hand_id,),) = sql(wakeful, "SELECT id FROM hands")

    async def act_as_the_old_owner():
        lease = Lease(session.id, old["epoch"])
        urls = [f"{wakeful.services[index].internal_url}/rpc/{APART[index]}" for index in (0, 1)]
        async with (
            rpc.connect(SessionService, urls[0], "token") as sessions,
            rpc.connect(SandboxService, urls[1], "token") as sandbox,
        ):
            revision = (await asyncio.to_thread(lease_of, wakeful, session))["revision"]
            with pytest.raises(LeaseLost):
                await sessions.append(Append(lease, revision, [entry("context.note", text="Late")]))
            with pytest.raises(LeaseLost):
                await sandbox.execute(
                    ToolCall(lease, "new", "bash", {"command": "echo x >> f"}, "l", 999, 0, True, None, hand_id)
                )

    asyncio.run(act_as_the_old_owner())
    session.bash("touch go")
    assert_ran_once(session)
    log = session.log()
    owner.process.send_signal(signal.SIGCONT)  # It now gets the command's result too, and tries to log it.
    eventually(lambda: len(sql(wakeful, "SELECT FROM harnesses")) == 2)
    owner.stop()
    assert (session.log(), len(model.requests)) == (log, 2)


def test_case_22_a_command_that_outlasts_the_lease_keeps_its_owner(install, chat):
    wakeful = install(*APART, "harness")
    session = chat([Reply(call("bash", command="echo x >> f; sleep 13; echo done")), DONE], on=wakeful)
    in_mid_command(session)
    epoch = lease_of(wakeful, session)["epoch"]
    finished(session)
    assert lease_of(wakeful, session)["epoch"] == epoch
    assert_ran_once(session)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["SIGKILL", "SIGTERM"])
@pytest.mark.parametrize("victim", ["session", "sandbox"])
def test_restarting_another_service_loses_nothing(install, chat, victim, how):
    wakeful = install(*APART, "harness")
    session = chat(SLOW, on=wakeful)
    in_mid_command(session)
    service = wakeful.services[APART.index(victim)]
    service.stop(how)
    service.start()
    assert_ran_once(session)
    assert not [log for each in wakeful.services if "Traceback" in (log := each.log.read_text())]


def test_killing_postgres_loses_nothing_and_streams_stay_open(install, chat):
    wakeful = install(*APART, "harness")
    session = chat(SLOW, on=wakeful)
    in_mid_command(session)
    server = psutil.Process(postmaster(wakeful)[0])
    for process in [server, *server.children()]:
        process.kill()
    assert_ran_once(session)
    session.until()
    assert session.seen == session.history()


def test_killing_postgres_under_load_loses_no_acknowledged_event_and_repeats_no_command(install, chat):
    wakeful = install(*APART)
    step = Reply(call("bash", command="echo $WAKEFUL_CALL_ID >> f"))
    sessions = [chat(lambda request: step if request.turn < 60 else DONE, on=wakeful) for _ in range(3)]
    for session in sessions:
        session.send("Go")
    for _ in range(3):
        for _ in range(10):
            sessions[0].until("agent.tool_result")
        pid = postmaster(wakeful)[0]
        os.kill(pid, signal.SIGKILL)
        eventually(lambda pid=pid: not psutil.pid_exists(pid) and wakeful.client.get_session(sessions[0].id))
    for session in sessions:
        session.until()
        assert session.seen == session.history()
        assert session.bash("cat f").split() == [event.id for event in only("agent.tool_use", session.seen)]
        assert len(only("agent.tool_result", session.seen)) == 60


def test_a_killed_one_process_installation_collects_the_result_when_it_is_started_again(install, chat):
    wakeful = install()
    session = chat(SLOW, on=wakeful)
    in_mid_command(session)
    wakeful.services[0].kill()
    wakeful.services[0].start()
    assert_ran_once(session)


def test_case_1_open_calls_get_their_results_before_a_message_that_came_meanwhile(install, chat, model):
    wakeful = install(*APART)
    session = chat([Reply(call("bash", command="echo first"), GATED), DONE], on=wakeful)
    session.send("Go")
    session.until("agent.tool_result")
    wakeful.services[-1].kill()
    session.send("Meanwhile")
    wakeful.add("harness")
    session.bash("touch go")
    session.until()
    assert (model.requests[1].results, model.requests[1].text) == (["first\n", "done\n"], "Meanwhile")
    assert session.bash("cat f") == "x\n"


@pytest.mark.parametrize("with_service", [False, True], ids=["alone", "with its service"])
def test_case_22_a_call_whose_sandbox_dies_is_unknown_and_never_rerun(install, chat, model, with_service):
    wakeful = install(*APART)
    session = chat([Reply(GATED), Reply(call("bash", command="cat f")), DONE], on=wakeful)
    in_mid_command(session)
    sandbox = wakeful.services[1]
    if with_service:
        sandbox.process.send_signal(signal.SIGSTOP)
    os.kill(local_hand(wakeful, session.id), signal.SIGKILL)
    if with_service:
        sandbox.kill()
        sandbox.start()
    session.until()
    (unknown,), (files,) = model.requests[1].results, model.requests[2].results
    assert "outcome is unknown" in unknown
    assert "The sandbox was lost: it was killed" in unknown
    assert files == "x\n"


def test_a_call_approved_after_a_restart_does_run(install, chat, model):
    wakeful = install()
    session = chat([Reply(call("bash", command="cat kept")), DONE], on=wakeful, tools=[ASKING_TOOLSET])
    session.bash("echo still here > kept")
    (asked,) = only("agent.tool_use", session.turn("Go"))
    wakeful.services[0].stop()
    wakeful.services[0].start()
    wakeful.client.emit_event(session.id, confirm(asked))
    eventually(lambda: len(model.requests) == 2)
    assert model.requests[1].results[0].endswith("]\n\nstill here\n")


def test_a_request_in_flight_is_repeated_and_a_retry_timer_outlives_its_harness(install, chat, model):
    wakeful = install(*APART)
    session = chat([DONE], on=wakeful)
    model.inject(Stall(pings=True), HttpError(headers={"retry-after": "3"}))
    session.send("Go")
    eventually(lambda: model.requests)
    for last_event in ("session.status_rescheduled", "session.status_idle"):
        wakeful.services[-1].kill()
        wakeful.add("harness")
        session.until(last_event)
    ends, starts = only("span.model_request_end", session.seen), only("span.model_request_start", session.seen)
    assert [end.is_error for end in ends] == [True, True, False]
    assert (starts[2].processed_at - ends[1].processed_at).total_seconds() > 2.9
    assert model.requests[0].body == model.requests[2].body


REWORDED = """
import wakeful_cli.main, wakeful_harness.texts as texts
texts.text = lambda name: "Reworded by an upgrade, on {date}."
texts.TOOLS["bash"]["description"] = "Reworded too."
wakeful_cli.main.main()
"""


def test_cases_3_and_4_an_upgraded_harness_replays_everything_as_first_sent(install, chat, model):
    wakeful = install(*APART)
    blocks = [
        thinking("") | {"unknown_field": [1, {"z": 1, "a": 2}]},
        {"type": "redacted_thinking", "data": "opaque"},
        {"type": "text", "text": "Between", "citations": None},
        {"type": "block_from_the_future", "payload": 1},
        thinking("More"),
        call("lookup", zebra=1, a=2**70) | {"caller": {"type": "direct"}},
    ]
    session = chat([Reply(*blocks), DONE], on=wakeful, tools=[{"type": "agent_toolset_20260401"}, LOOKUP])
    (lookup,) = only("agent.custom_tool_use", session.turn("Go"))
    wakeful.services[-1].stop()
    wakeful.command = [wakeful.command[0], "-c", REWORDED]
    wakeful.add("harness")
    session.turn(result_for(lookup, "Found"))
    chat([DONE], on=wakeful).turn("A new session")

    first, resumed, new = (request.body for request in model.requests)
    assert (resumed["system"], resumed["tools"]) == (first["system"], first["tools"])
    assert "Reworded" in new["system"][0]["text"]
    replayed = resumed["messages"][1]["content"]
    assert [{name: each[name] for name in block} for block, each in zip(blocks, replayed, strict=True)] == blocks
    assert list(replayed[-1]["input"]) == ["zebra", "a"]


def test_a_log_that_the_harness_cannot_fold_parks_its_session_alone_and_visibly(install, chat):
    wakeful = install()
    broken = chat([DONE], on=wakeful)
    sql(
        wakeful,
        """
        WITH session AS (UPDATE sessions SET length = 1 WHERE id = $1 RETURNING key, workspace)
        INSERT INTO events SELECT key, 0, now(), workspace, 1, 'id', 'model.reply', NULL, '{}' FROM session
        """,
        broken.id,
    )
    events = broken.turn("Go")
    assert "parked" in only("session.error", events)[0].error.message
    assert wakeful.client.execute(broken.id, "bash", {"command": "true"}).is_error
    assert wakeful.client.wake(broken.id).reason == "resumed"
    assert chat([DONE], on=wakeful).turn("Go")[-1].stop_reason.type == "end_turn"
