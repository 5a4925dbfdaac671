import io
import json
import os
import signal
import subprocess
import sys
from dataclasses import dataclass

import pexpect
import pytest
from typer.testing import CliRunner

from wakeful import Wakeful
from wakeful.ids import new_id
from wakeful.testing import Reply, call
from wakeful_cli.main import app


@dataclass
class Result:
    status: int
    out: str
    err: str
    raw: bytes

    @property
    def rows(self):
        return [line.split("\t") for line in self.out.splitlines()]

    @property
    def objects(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def variables(wakeful, tmp_path, monkeypatch):
    """Of a user who has a workspace of their own on the shared installation."""
    workspace = wakeful.client.request("POST", "/v1/wakeful/workspaces", {"name": new_id("cli")})
    own = {
        "WAKEFUL_URL": wakeful.url,
        "WAKEFUL_API_KEY": wakeful.api_key,
        "WAKEFUL_WORKSPACE": workspace["id"],
        "WAKEFUL_DATA_DIR": str(tmp_path / "data"),
        "HOME": str(tmp_path),
        "XDG_CONFIG_HOME": str(tmp_path),
        "TERM": "xterm",
    }
    for name, value in own.items():
        monkeypatch.setenv(name, value)
    for name in ("NO_COLOR", "FORCE_COLOR", "COLUMNS", "LINES", "DISPLAY", "WAYLAND_DISPLAY", "BROWSER"):
        monkeypatch.delenv(name, raising=False)
    return own


@pytest.fixture
def api(variables):
    with Wakeful(workspace_id=variables["WAKEFUL_WORKSPACE"]) as client:
        yield client


@pytest.fixture
def cli(variables):
    """Runs a command in this process, as if in a pipe."""

    def run(*arguments, input=None, status=0):
        ran = CliRunner().invoke(app, list(map(str, arguments)), input=input, catch_exceptions=False)
        assert ran.exit_code == status, ran.output
        return Result(ran.exit_code, ran.stdout, ran.stderr, ran.stdout_bytes)

    return run


@pytest.fixture
def terminal(variables, stack):
    """Starts a command in a real terminal. All that it has shown is in `screen`."""

    def spawn(*arguments, program=(sys.executable, "-m", "wakeful_cli"), **more):
        environment = {name: value for name, value in (os.environ | more).items() if value is not None}
        child = pexpect.spawn(
            program[0],
            [*program[1:], *map(str, arguments)],
            env=environment,
            encoding="utf-8",
            timeout=30,
            dimensions=(40, 100),
            # A background job, or one under `nohup`, ignores these.
            preexec_fn=lambda: [signal.signal(each, signal.SIG_DFL) for each in (signal.SIGINT, signal.SIGHUP)],
        )
        child.logfile_read = child.screen = io.StringIO()
        child.delaybeforesend = None
        stack.callback(child.close, force=True)
        return child

    return spawn


def finish(child):
    child.expect(pexpect.EOF)
    child.close()
    return child.exitstatus, child.screen.getvalue()


def git(folder, *arguments):
    command = ["git", "-c", "user.name=Tester", "-c", "user.email=tester@example.com", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


@pytest.fixture
def project(tmp_path, variables):
    lines = "".join(f"line {number}\n" for number in range(1, 21))
    folder = write(tmp_path / "my project", {"app.txt": lines, "old.txt": "old\n", ".gitignore": "build/\n"})
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "The first commit")
    return folder


def doing(*commands):
    """A script that runs these, and ends."""
    return [*(Reply(call("bash", command=command)) for command in commands), Reply("All done")]
