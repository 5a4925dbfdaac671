"""In a real terminal."""

import re
import sys
from pathlib import Path

import httpx
import psutil
import pytest

from tests.cli.conftest import doing, finish
from tests.support import eventually
from wakeful import Wakeful
from wakeful.testing import Reply, call
from wakeful.testing.installation import free_port

pytestmark = pytest.mark.slow

HOSTILE = "\x1b]0;title\x07\x1b[3J\x9b3J\u202e[red]x[/red]"
ESCAPED = r"\x1b]0;title\x07\x1b[3J\x9b3J\u202e[red]x[/red]"


def text_of(screen):
    """Without what we send ourselves: colours, and the footer's redrawing."""
    text = re.sub(r"\x1b\[([0-9;]*m|\?25[lh]|2K|1A)", "", screen)
    assert not re.search("[\x07\x1b\x9b\u202e]", text)
    return text


def session_of(child):
    child.expect(r"Session (sesn_\w{24})")
    return child.match[1]


def test_run_asks_for_approvals_shows_all_as_text_and_applies_when_told(terminal, model, project):
    hidden = f"echo safe\r\n{'true; ' * 40}rm  old.txt\u200b\n" + "\n" * 50
    model.script = [
        Reply(HOSTILE, call("bash", command=hidden, timeout_ms=5000)),
        Reply(call("bash", command=f"echo '{HOSTILE}' | tee new.txt"), call("bash", command="touch $'\\e[3J'")),
        Reply("All done"),
    ]
    child = terminal("run", "Change it", "--dir", project)
    child.expect(r"Run it \(\d+ lines: scroll up; invisible characters shown as escapes: 2\)\?.*tool: ")
    shown = text_of(child.before).partition("needs approval")[2]
    assert "│ echo safe\\r\r\n" in shown
    assert f"│ {'true; ' * 40}rm  old.txt\\u200b\r\n" in shown.replace("\r\n  ┆ ", "")
    assert "timeout_ms:\r\n  │ 5000" in shown
    for question, answer in (
        (None, ""),
        ("tool: ", "n"),
        ("why .*: ", "Too long"),
        ("tool: ", "a"),
        (r"\[d\]iff: ", "d"),
    ):
        question and child.expect(question)
        child.sendline(answer)
    child.expect(r"\[d\]iff: ")
    assert (f"+{ESCAPED}" in text_of(child.before), (project / "new.txt").exists()) == (True, False)
    child.sendline("y")
    status, screen = finish(child)
    assert (status, (project / "new.txt").read_text(), (project / "old.txt").exists()) == (0, f"{HOSTILE}\n", True)
    assert "Too long" in model.requests[1].results[0]
    assert text_of(screen).count("needs approval") == 2
    assert re.search(r"3 tool calls · \$\d\.\d\d", screen)


@pytest.mark.parametrize("how", ["Ctrl-C", "closing the terminal"])
def test_the_agent_is_interrupted_and_its_work_saved(terminal, api, model, project, tmp_path, how):
    model.script = doing("echo half > new.txt", "sleep 600")
    child = terminal("run", "Change it", "--dir", project, "--approvals", "none", "--patch", tmp_path / "work.patch")
    session_id = session_of(child)
    child.expect("bash: sleep 600")
    if how == "Ctrl-C":
        child.sendintr()
        assert finish(child)[0] == 130
    else:
        child.ptyproc.fileobj.close()
        eventually(lambda: not child.isalive())
    assert api.get_session(session_id).status == "idle"
    assert ("+half" in (tmp_path / "work.patch").read_text(), (project / "new.txt").exists()) == (True, False)


def test_detach_starts_a_server_that_outlives_the_terminal_until_it_is_stopped(terminal, cli, model, tmp_path, stack):
    url, is_closed = f"http://127.0.0.1:{free_port()}", []
    # Whatever listens on the default port of this machine is not ours to call.
    program = f"import wakeful.settings as s, wakeful_cli.main as m; s.Settings.model_fields['url'].default = {url!r}; "
    program += "s.Settings.model_rebuild(force=True); m.main(); "
    own = dict.fromkeys(("WAKEFUL_URL", "WAKEFUL_API_KEY", "WAKEFUL_WORKSPACE"))
    own |= {"WAKEFUL_MODEL_API_KEY": "k", "WAKEFUL_MODEL_BASE_URL": model.url, "WAKEFUL_SANDBOX": "local"}
    model.script = lambda _: Reply("All done") if is_closed else Reply(call("glob", pattern="*"), pause=0.05)
    stack.callback(cli, "stop")
    shell = ("bash", "-c", '"$@"; sleep 600', "-", sys.executable, "-c", program)
    child = terminal("run", "Work", "--detach", "--budget", "500", program=shell, **own)
    session_id = session_of(child)
    child.expect(r"spent \$500\.00.*`wakeful stop` stops it")
    child.close(force=True)
    is_closed.append(True)
    with Wakeful(url, (tmp_path / "data/api_key").read_text().strip()) as client:
        assert next(client.get_events(session_id, types=["agent.message"], follow=True)).text == "All done"
    again = terminal("run", "More", program=(sys.executable, "-c", program), **own)
    assert "An earlier run has left a server" in finish(again)[1]
    server = psutil.Process(int((tmp_path / "data/background.pid").read_text().split()[0]))
    started = server.children(recursive=True)
    assert cli("stop").out.startswith("Stopped")
    assert eventually(lambda: not [each for each in started if each.is_running() and each.status() != "zombie"])
    assert cli("stop").out.startswith("No server")


def test_open_restores_the_sandbox_and_forwards_the_app(terminal, cli, api, model):
    start = "python3 -m http.server 8123 >/dev/null 2>&1 & until curl -so /dev/null localhost:8123; do sleep 0.05; done"
    model.script = doing(f"echo the app > index.html; echo '{start}' > init.sh")
    session_id = cli("run", "Build", "--json").objects[-1]["session_id"]
    api.release(session_id)
    child = terminal("sessions", "open", session_id[:12])
    child.expect(r"Port 8123 of the sandbox is at (\S+) until")
    assert httpx.get(child.match[1]).text == "the app\n"
    child.sendintr()
    status, screen = finish(child)
    assert (status, screen.count("Port ")) == (0, 1)


def test_exec_shows_output_as_text_while_the_command_runs(terminal, cli, model):
    model.script = [Reply("All done")]
    session_id = cli("run", "Nothing", "--json").objects[-1]["session_id"]
    child = terminal("sessions", "exec", session_id, f"echo '{HOSTILE}'; sleep 60")
    child.expect_exact(ESCAPED)
    child.sendintr()
    status, screen = finish(child)
    assert (status, "Traceback" in text_of(screen)) == (130, False)


def test_a_secret_is_typed_unseen_and_deleting_asks_first(terminal, cli):
    cli("vaults", "create", "V")
    child = terminal("credentials", "create", "TOKEN", "--host", "example.com", "--vault", "V")
    child.expect(r"\(hidden\): ")
    child.sendline("a-long-secret")
    status, screen = finish(child)
    assert (status, "a-long-secret" in screen, "Created the credential" in screen) == (0, False, True)
    for answer, status, left in (("", 1, 1), ("y", 0, 0)):
        child = terminal("credentials", "delete", "TOKEN", "--vault", "V")
        child.expect(r'Delete the credential "TOKEN" .*\[y/N\] ')
        child.sendline(answer)
        assert (finish(child)[0], len(cli("credentials", "list", "--vault", "V").rows)) == (status, left)


def test_a_table_fits_the_terminal_keeps_text_as_text_and_obeys_no_color(terminal, cli, model):
    model.script = [Reply("All done")]
    cli("run", HOSTILE + "長" * 60, "--detach")
    cli("sessions", "tail", cli("sessions", "list").rows[0][0])
    header, row = text_of(finish(terminal("sessions", "list"))[1]).splitlines()
    assert header.split() == ["ID", "STATE", "TITLE", "DOING", "COST", "UPDATED"]
    assert (ESCAPED[:30] in row, "…" in row, len(row) + row.count("長") <= 100) == (True, True, True)
    assert cli("sessions", "show", row.split()[0]).rows[2] == ["state", "idle"]

    model.script = doing("true")
    colours = [
        re.search(r"\x1b\[(\d+;)*3\dm", finish(terminal("run", "Go", NO_COLOR=value))[1]) for value in (None, "1")
    ]
    assert list(map(bool, colours)) == [True, False]


def test_bash_completes_commands_and_names(terminal, cli):
    cli("agents", "create", "Reviewer")
    cli("agents", "create", "Rev$(touch pwned)")
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    child = terminal(program=("bash", "--norc", "-i"), PATH=path, PS1="ready> ", INPUTRC="/dev/null")
    child.sendline('eval "$(wakeful --show-completion)"')
    child.expect("ready> .*ready> ")
    child.send("wakeful age\tver\tRev\t\n")
    child.expect("wakeful agents versions Reviewer ")
    child.expect(r"VERSION.*claude-opus")
