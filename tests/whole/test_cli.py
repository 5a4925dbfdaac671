import re
import shutil
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from tests.support import eventually
from tests.whole.conftest import outcome
from wakeful.testing import HttpError, Reply, call

pytestmark = pytest.mark.slow

SCRIPT = [Reply("On it [bold]\x1b[2J", call("bash", command=r"printf 'title\e]0;x\a'")), Reply("All done")]
ANY_PORTS = ("--port", "0", "--internal-port", "0")


def test_the_demo_survives_its_crash_and_says_that_it_is_scripted(start):
    status, output, complaints = outcome(start("demo"))
    assert (status, complaints) == (0, "")
    assert re.search(
        "SCRIPTED.*FAIL: test_even.*harness .*SIGKILL.*OK.*Killed the sandbox.*was lost.*OK.*ran once.*tests pass",
        output,
        re.DOTALL,
    )


def test_run_starts_a_server_of_its_own_shows_text_as_text_and_stops_it(start, model, tmp_path):
    model.script = SCRIPT
    status, output, complaints = outcome(start("run", "Do it", ANTHROPIC_API_KEY="k", WAKEFUL_MODEL_BASE_URL=model.url))
    assert (status, complaints) == (0, "")
    assert r"On it [bold]\x1b[2J" in output
    assert r"title\x1b]0;x\x07" in output
    assert output.endswith("All done\n")
    assert model.requests[0].headers["x-api-key"] == "k"
    assert not (tmp_path / "data/postgres/data/postmaster.pid").exists()


def test_run_uses_the_running_server_and_fails_when_the_model_does(start, model, wakeful):
    model.inject(HttpError(404, "not_found_error", "No such model"))
    status, output, _ = outcome(
        start("run", "Do it", "--model", "x", WAKEFUL_URL=wakeful.url, WAKEFUL_API_KEY=wakeful.api_key)
    )
    assert (status, "No such model" in output, model.requests[0].body["model"]) == (1, True, "x")


def test_ctrl_c_interrupts_the_agent(start, model, wakeful):
    model.script = [Reply(call("bash", command="sleep 600"))]
    process = start("run", "Do it", WAKEFUL_URL=wakeful.url, WAKEFUL_API_KEY=wakeful.api_key)
    session_id = process.stdout.readline().split()[1]
    eventually(lambda: list(wakeful.client.get_events(session_id, types=["agent.tool_use"])))
    process.send_signal(signal.SIGINT)
    assert outcome(process)[0] == 130
    assert wakeful.client.get_session(session_id).status == "idle"


def test_serve_prints_a_snippet_that_works_and_never_the_key(start, model, tmp_path):
    model.script = SCRIPT
    model_settings = {"ANTHROPIC_API_KEY": "k", "WAKEFUL_MODEL_BASE_URL": model.url}
    server = start("serve", *ANY_PORTS, ANTHROPIC_BASE_URL=f"{model.url}/never-read", **model_settings)
    welcome = ""
    while not welcome.endswith("break\n"):
        welcome += server.stdout.readline() or pytest.fail(server.stderr.read())
    key_file = tmp_path / "data/api_key"
    assert str(key_file) in welcome
    assert key_file.read_text().strip() not in welcome
    assert key_file.stat().st_mode & 0o777 == 0o600

    snippet = welcome[welcome.index("import anthropic") :]
    assert (
        "All done" in subprocess.run([sys.executable, "-c", snippet], capture_output=True, text=True, check=True).stdout
    )


def test_without_a_model_key_it_serves_and_says_so_at_start_and_in_the_session(install, chat):
    wakeful = install(MODEL_API_KEY="")
    (error,) = [event for event in chat(on=wakeful).turn("Go") if event.type == "session.error"]
    assert "set ANTHROPIC_API_KEY" in error.error.message
    assert wakeful.services[0].log.read_text().count("set ANTHROPIC_API_KEY") == 1


@pytest.mark.parametrize(
    ("arguments", "variables", "advice"),
    [
        (["run", "Do it"], {}, "set ANTHROPIC_API_KEY"),
        (["run", "Do it"], {"ANTHROPIC_API_KEY": "wk_meant_for_wakeful_itself"}, "set ANTHROPIC_API_KEY"),
        (["run", " "], {}, "task is empty"),
        (["serve", "harness", *ANY_PORTS], {}, "Set WAKEFUL_SESSION_URL"),
        (["serve", *ANY_PORTS], {"WAKEFUL_SANDBOX": "none"}, "WAKEFUL_SANDBOX is not valid"),
        (["serve", *ANY_PORTS], {"WAKEFUL_DATABASE_URL": "mysql://u:hunter2@/d"}, "Check WAKEFUL_DATABASE_URL"),
        (
            ["serve", *ANY_PORTS],
            {"WAKEFUL_DATABASE_URL": "postgresql://u:hunter2@/d?host=/nowhere"},
            "WAKEFUL_DATABASE_URL",
        ),
        (["serve", *ANY_PORTS], {"WAKEFUL_DATA_DIR": "/dev/null/data"}, "check WAKEFUL_DATA_DIR"),
    ],
)
def test_a_fault_of_set_up_gets_one_line_that_says_what_to_do(start, arguments, variables, advice):
    status, _, complaints = outcome(start(*arguments, **variables))
    assert (status, complaints.count("\n"), advice in complaints, "hunter2" in complaints) == (1, 1, True, False), (
        complaints
    )


@pytest.mark.parametrize(
    ("bwrap", "advice"),
    [
        (None, "install bubblewrap"),
        ("#!/bin/sh\necho 'bwrap: setting up uid map: denied' >&2; exit 1", "uid map: denied"),
    ],
    ids=["missing", "blocked"],
)
def test_a_backend_that_cannot_start_a_box_gets_one_line(start, tmp_path, bwrap, advice):
    for program in ("unshare", "setpriv", "chmod", "rm", "prlimit"):
        (tmp_path / program).symlink_to(shutil.which(program))
    if bwrap:
        (tmp_path / "bwrap").write_text(bwrap)
        (tmp_path / "bwrap").chmod(0o755)
    status, _, complaints = outcome(start("serve", *ANY_PORTS, PATH=str(tmp_path)))
    (line,) = complaints.splitlines()
    assert (status, advice in line) == (1, True)


def test_a_port_in_use_gets_one_line(start):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        _, _, complaints = outcome(start("serve", "--port", str(taken.getsockname()[1])))
    assert re.fullmatch(r"Cannot listen on .*Choose another --port.*\n", complaints)


def test_closing_runs_output_interrupts_the_agent(start, model, wakeful):
    model.script = lambda _: Reply(call("bash", command="sleep 0.1"))
    process = start("run", "Do it", WAKEFUL_URL=wakeful.url, WAKEFUL_API_KEY=wakeful.api_key)
    session_id = process.stdout.readline().split()[1]
    process.stdout.close()
    process.wait()
    assert wakeful.client.get_session(session_id).status == "idle"


def test_the_demo_leaves_nothing_running_when_its_terminal_closes(start):
    process = start("demo")
    while "bash:" not in (process.stdout.readline() or pytest.fail("the demo ended")):
        pass
    started = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGHUP)
    outcome(process)
    assert len(started) > 5
    assert psutil.wait_procs(started, timeout=10)[1] == []


@pytest.mark.timeout(400)
def test_the_long_demo_builds_ten_features_in_chromium_and_catches_each_misdeed(start):
    process = start("demo", "--long")
    output, complaints = process.communicate(timeout=380)
    assert (process.returncode, complaints) == (0, "")
    story = [
        "SCRIPTED",
        *("claims a pass", "Chromium does not show '1 left of 1'", "Feature 3 was marked as passing, but fails"),
        *("deletes a feature", "which was undone: removed: 10"),
        *("leaves its work uncommitted", "Harness: This is not committed"),
        *("declares that all", "and so set back: 7, 8", "Feature 9 was marked as passing, but fails", "6 of 10 pass"),
        *("breaks the first feature", "Feature 1 has regressed", "feature 1: The page has a heading"),
        *("unable to start", "rolled back, and is kept on the branch wakeful/discarded-"),
        *("Chromium shows '0 left of 0'", "All 10 features pass"),
    ]
    assert re.search(".*".join(map(re.escape, story)), output, re.DOTALL), output


def test_run_long_takes_prompts_as_editors_save_them_and_stops_at_its_budget(start, model, wakeful, tmp_path):
    (tmp_path / "initializer.md").write_bytes("\ufeffPlan {it}\r\nwell\r\n".encode())
    (tmp_path / "._initializer.md").write_bytes(b"\x00\x05\x16\x07\xff")
    model.script = lambda _: Reply("x" * 5000, call("bash", command="true"))
    server = {"WAKEFUL_URL": wakeful.url, "WAKEFUL_API_KEY": wakeful.api_key}
    status, output, _ = outcome(start("run", "Do it", "--long", "--budget", "0.01", "--prompts", tmp_path, **server))
    assert (status, len(model.requests), model.requests[0].system[:15]) == (1, 1, "Plan {it}\nwell\n")
    assert re.search(r"Context 1, planning.*reached its budget.*\$0\.\d\d so far", output, re.DOTALL)

    (tmp_path / "coder.md").write_text("Code", encoding="utf-16")
    assert "coder.md cannot be read as UTF-8" in outcome(start("run", "Do it", "--prompts", tmp_path, **server))[2]
