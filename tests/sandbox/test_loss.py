"""Boxes that die, fall silent, idle or lose their owner."""

import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import docker
import pytest

from tests.sandbox.sites import Box
from tests.support import box_of, eventually, only, sql
from tests.vault.outside import API
from wakeful import Conflict
from wakeful.contracts.session import LEASE_SECONDS
from wakeful.testing import Reply, call
from wakeful_sandbox.hand.results import READ_ONLY_FOLDERS, SAVED_FOLDERS

DONE = Reply("Done")


def bash(command):
    return Reply(call("bash", command=command))


def losses(session):
    errors = [event.data["error"] for event in session.log("session.error")]
    return [error["message"] for error in errors if error["wakeful"] == {"code": "sandbox_lost", "hand": "main"}]


def test_case_31_a_killed_box_is_replaced_and_both_model_and_client_are_told(site, chat, model):
    script = [bash("echo kept > a; cd /tmp"), bash("echo started; sleep 600"), bash("pwd; cat a"), DONE]
    session = chat(script, on=site.wakeful)
    session.send("Go")
    eventually(lambda: len(session.log("agent.tool_use")) == 2)
    next(site.wakeful.client.follow_output(session.id, session.log("agent.tool_use")[1].id))
    site.signal(site.wakeful, session.id)
    events = session.until()

    (told,), (restored,) = model.requests[2].results, model.requests[3].results
    for words in ("was lost: it was killed", "processes, shell state", "outcome is unknown"):
        assert words in told
    assert restored == "/workspace\nkept\n"
    assert (
        [each.error.message for each in only("session.error", events)]
        == losses(session)
        == [told[1:].partition("]")[0]]
    )


def test_the_model_is_told_even_if_a_client_found_the_loss_first(site, chat, model):
    session = chat([bash("touch a"), DONE, bash("ls"), bash("ls"), DONE], on=site.wakeful)
    session.turn("Go")
    site.signal(site.wakeful, session.id)
    eventually(lambda: box_of(site.wakeful, session.id) is None)
    found = site.wakeful.client.execute(session.id, "bash", {"command": "ls"})
    assert (found.text, found.notice) == ("a\n", *losses(session))
    session.turn("Again")
    assert (model.requests[3].results, model.requests[4].results) == ([f"[{found.notice}]\n\na\n"], ["a\n"])


def test_a_box_that_runs_out_of_memory_says_so(site):
    box = site.box(resources={"memory_mb": 64})
    box.bash("touch kept")
    result = box.bash("head -c 200M /dev/zero > /dev/shm/fill")
    for number in range(20):  # The kernel takes the commands first, so the hand itself must ask for more.
        if not result.notice:
            result = box.use("write", file_path=f"/dev/shm/{number}", content="x" * 8_000_000)
    assert "ran out of memory" in result.notice
    assert box.bash("ls").text == "kept\n"


@pytest.mark.slow
def test_killing_the_box_at_random_points_loses_no_logged_write_and_repeats_no_command(site, chat):
    site.outside.reset()
    witness = f"curl -sS -o /dev/null {site.outside.plain_url}/page?$WAKEFUL_CALL_ID"
    step = bash(f"{witness}; id=$WAKEFUL_CALL_ID; echo $id >> log; head -c 300000 /dev/urandom > $id; sha256sum $id")
    networking = {"type": "limited", "allowed_hosts": [API]}
    session = chat(lambda request: step if request.turn < 100 else DONE, on=site.wakeful, networking=networking)
    session.send("Go")
    chance, kills = random.Random(4), 0
    while (done := len(session.log("agent.tool_result"))) < 100 and kills < (8 if site.has_image else 20):
        time.sleep(chance.uniform(0, 0.5 if site.has_image else 0.15))
        with suppress(ValueError, OSError, docker.errors.APIError):  # It has no box just now.
            site.signal(site.wakeful, session.id)
            kills += 1
        if chance.random() < 0.8:  # Otherwise the next one may hit the restore.
            eventually(lambda done=done: len(session.log("agent.tool_result")) > min(done, 99), pause=0.05)
    results = only("agent.tool_result", session.until())

    sums = [result.content[-1].text for result in results if not result.is_error]
    eventually(lambda: session.bash("echo ready") == "ready\n")
    assert (kills >= 8, len(losses(session)) >= 4, len(sums) >= 30) == (True, True, True), (kills, len(sums))
    assert set(sums) <= set(session.bash("sha256sum sevt_*").splitlines(keepends=True))
    written = Counter(session.bash("cat log").split())
    assert set(written.values()) == {1}
    assert {line.split()[1] for line in sums} <= written.keys()
    assert set(Counter(path for _, path, _, _ in site.outside.requests).values()) == {1}


@pytest.mark.slow
def test_case_31_a_box_that_is_merely_unreachable_is_not_replaced(site, stack):
    box = site.box(on=stack.enter_context(site.installation("session vault-proxy harness", "sandbox")))
    box.bash("cd /tmp; sleep 600 &")
    before = box_of(box.wakeful, box.session_id)
    site.signal(box.wakeful, box.session_id, signal.SIGSTOP)
    box.wakeful.services[1].kill()
    box.wakeful.services[1].start()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(box.bash, "pwd; jobs")
        time.sleep(5)  # Two sweeps.
        assert not waiting.done()
        site.signal(box.wakeful, box.session_id, signal.SIGCONT)
    assert (waiting.result().text.split()[:3], waiting.result().notice) == (["/tmp", "[1]+", "Running"], None)
    assert box_of(box.wakeful, box.session_id) == before


@pytest.mark.slow
def test_a_hand_that_stays_silent_is_destroyed_before_it_is_replaced(site, stack):
    box = site.box(on=stack.enter_context(site.installation(SANDBOX_SILENCE_SECONDS="1.5")))
    box.bash("touch kept")
    before = box_of(box.wakeful, box.session_id)
    site.signal(box.wakeful, box.session_id, signal.SIGSTOP)
    result = box.bash("touch maybe")
    assert ("did not answer for 1.5 s" in result.notice, "outcome is unknown" in result.text) == (True, True)
    assert before not in site.boxes(box.wakeful)
    assert box.bash("ls").text == "kept\n"


@pytest.mark.slow
def test_a_hand_that_falls_silent_while_it_stops_is_replaced(local_site, stack):
    wakeful = stack.enter_context(local_site.installation(SANDBOX_SILENCE_SECONDS="1.5", SANDBOX_IDLE_SECONDS="1"))
    box = local_site.box(on=wakeful)
    box.bash("touch kept; (trap 'touch ending' TERM; while :; do sleep 0.05; done) &")
    eventually(lambda: local_site.workspaces(wakeful, "ending"))
    local_site.signal(wakeful, box.session_id, signal.SIGSTOP)
    eventually(lambda: box_of(wakeful, box.session_id) is None)
    result = box.bash("ls")
    assert (result.text, "did not answer" in result.notice) == ("kept\n", True)


def test_a_box_that_stops_before_any_call_does_not_hide_the_loss_of_the_one_before(local_site, chat, model):
    wakeful = local_site.wakeful
    slow = Reply(call("write", file_path="a", content="x" * 3000), pause=0.03)
    session = chat([slow, DONE], on=wakeful)
    session.bash("sleep 600 &")
    local_site.signal(wakeful, session.id)
    eventually(lambda: box_of(wakeful, session.id) is None)
    session.send("Go")
    eventually(lambda: box_of(wakeful, session.id))  # It was started ahead of the call.
    assert not wakeful.client.release(session.id).running
    session.until()
    assert ("was lost: it was killed" in model.requests[1].results[0], len(losses(session))) == (True, 1)


def test_a_result_that_is_too_long_does_not_cost_the_box(box):
    box.bash("cd /tmp; p=$(printf %0250d 0); p=$p/$p/$p/$p/$p; mkdir -p $p; (cd $p; touch $(seq 200))")
    results = [box.use("glob", pattern="**/*", path="/tmp"), box.use("read", file_path="x" * 300_000)]
    assert [(each.is_error, each.notice) for each in results] == [(False, None), (True, None)]
    assert ("characters left out" in results[0].text, results[1].text.endswith("too long")) == (True, True)
    assert box.bash("pwd").text == "/tmp\n"


@pytest.mark.slow
def test_case_30_an_idle_box_is_released_and_the_model_is_told_which_processes_ended(site, stack, chat, model):
    wakeful = stack.enter_context(site.installation(SANDBOX_IDLE_SECONDS="1", SANDBOX_POOL="0"))
    job = "(trap 'echo late > b; exit' TERM; sleep 777 & wait) &"
    session = chat([bash(f"echo early > a; sleep 2; {job}"), DONE, bash("cat a b"), DONE], on=wakeful)
    session.turn("Go")
    assert model.requests[1].results == ["(no output)"]
    eventually(lambda: not site.boxes(wakeful))
    session.turn("Again")
    (result,) = model.requests[3].results
    assert ("because it was idle" in result, "`sleep 777`" in result, result.endswith("early\nlate\n")) == (True,) * 3
    assert session.log("session.error") == []


@pytest.mark.slow
def test_an_idle_box_keeps_a_result_until_the_log_has_it(local_site, stack, chat):
    wakeful = stack.enter_context(
        local_site.installation("session sandbox vault-proxy", "harness", SANDBOX_IDLE_SECONDS="0.5")
    )
    session = chat([bash("echo started; sleep 1; echo done"), DONE], on=wakeful)
    session.send("Go")
    next(wakeful.client.follow_output(session.id, session.until("agent.tool_use")[-1].id))
    wakeful.services[1].kill()
    time.sleep(3)
    wakeful.add("harness")
    assert only("agent.tool_result", session.until())[0].content[0].text == "started\ndone\n"


def test_a_box_is_not_released_under_a_running_call(site, chat):
    session = chat([bash("echo started; until [ -e go ]; do sleep 0.02; done"), DONE], on=site.wakeful)
    session.send("Go")
    next(site.wakeful.client.follow_output(session.id, session.until("agent.tool_use")[-1].id))
    with pytest.raises(Conflict, match="in use"):
        site.wakeful.client.release(session.id)
    session.bash("touch go")
    assert not only("agent.tool_result", session.until())[0].is_error


@pytest.mark.slow
def test_a_clean_stop_saves_what_background_jobs_wrote_and_leaves_no_box(site, stack):
    box = site.box(on=stack.enter_context(site.installation()))
    box.bash("(sleep 0.3; echo late > a; sleep 600) &")
    eventually(lambda: box.use("read", file_path="a").text == "late\n")
    assert site.boxes(box.wakeful)
    box.wakeful.services[0].stop()
    assert site.boxes(box.wakeful) == set()
    box.wakeful.services[0].start()
    result = box.bash("cat a")
    assert (result.text, "Wakeful was shut down" in result.notice) == ("late\n", True)


@pytest.mark.slow
def test_case_30_a_sweep_removes_this_installations_orphans_and_nothing_else(site, stack):
    neighbour = site.box()
    neighbour.bash("cd /tmp")
    if site.engine:
        stranger = site.engine.api.create_container("test.invalid/base:1", ["true"], name="wakeful-box-0-0")
        stack.callback(site.engine.api.remove_container, stranger)
    wakeful = stack.enter_context(site.installation())
    boxes = [Box(wakeful) for _ in range(50)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda box: box.bash("cd /tmp"), boxes[:12]))
        for box in boxes[:6] + boxes[40:]:
            box.delete()
        starting = [pool.submit(box.client.provision, box.session_id) for box in boxes[12:20]]
        eventually(starting[0].done)
        wakeful.services[0].kill()
        wakeful.services[0].start()
    assert [each.result().is_error for each in starting] == [False] * 8

    def unowned():
        return site.boxes(wakeful) - {row[0] for row in sql(wakeful, "SELECT box FROM hands WHERE holder IS NOT NULL")}

    wakeful.services[0].wait_until_ready()
    (newest,) = sql(wakeful, "SELECT id FROM sandbox_services ORDER BY beat_at DESC LIMIT 1")[0]
    eventually(lambda: len(spares := unowned()) == 2 and all(newest in spare for spare in spares))
    assert len(site.boxes(wakeful)) == 6 + 8 + 2
    assert [box.bash("pwd").text for box in (*boxes[6:12], neighbour)] == ["/tmp\n"] * 7
    if site.engine:
        assert (
            len(site.engine.api.volumes(site.label(wakeful))["Volumes"]) == len(SAVED_FOLDERS + READ_ONLY_FOLDERS) * 16
        )
        assert site.engine.api.inspect_container(stranger)


def test_the_pool_serves_boxes_that_were_started_earlier_and_have_served_nobody(site):
    wakeful = site.wakeful

    def spares():
        return site.boxes(wakeful) - {row[0] for row in sql(wakeful, "SELECT box FROM hands")}

    served = []
    for _ in range(3):
        site.box().delete()
        time.sleep(1.5)
        waiting, box = spares(), site.box()
        assert box.bash("ls -A; touch mine").text == ""
        served.append(box_of(wakeful, box.session_id))
        assert served[-1] in waiting
        box.delete()
    assert len(set(served)) == 3


def test_a_box_is_started_while_the_model_is_still_writing_its_call(site, chat):
    session = chat([Reply(call("write", file_path="a", content="x" * 1500), pause=0.03), DONE], on=site.wakeful)
    session.send("Go")
    eventually(lambda: box_of(site.wakeful, session.id))
    assert session.log("agent.tool_use") == []
    session.until()


@pytest.mark.slow
def test_a_hand_that_can_no_longer_be_set_up_is_replaced(local_site, stack):
    box = local_site.box(on=stack.enter_context(local_site.installation("session vault-proxy harness", "sandbox")))
    box.bash("touch kept; mkdir /run/wakeful/ca-bundle.pem.new")
    box.wakeful.services[1].kill()
    box.wakeful.services[1].start()
    eventually(lambda: box_of(box.wakeful, box.session_id) is None)
    result = box.bash("ls")
    assert (result.text, "its hand failed with IsADirectoryError" in result.notice) == ("kept\n", True)


@pytest.mark.slow
def test_the_first_service_back_from_an_outage_spares_the_boxes_of_one_that_is_a_little_later(local_site, stack):
    wakeful = stack.enter_context(local_site.installation("session vault-proxy", "sandbox", "sandbox"))
    session, _, later = (service.process for service in wakeful.services)
    spares = eventually(lambda: len(boxes := local_site.boxes(wakeful)) == 4 and boxes)
    for process in (session, later):
        process.send_signal(signal.SIGSTOP)
    time.sleep(LEASE_SECONDS - 1)
    session.send_signal(signal.SIGCONT)
    time.sleep(3)
    assert local_site.boxes(wakeful) == spares
    eventually(lambda: len(local_site.boxes(wakeful)) == 2)  # It does not come back after all.
