"""A program that uses only the official SDK gets a task done, however Wakeful was installed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from wakeful.testing import Installation, Reply, call

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

ROOT = Path(__file__).parents[2]

SCRIPT = [
    Reply("Writing it.", call("write", file_path="add.py", content="print(2 - 3)\n")),
    Reply(call("edit", file_path="add.py", old_string="-", new_string="+")),
    Reply(call("bash", command="python3 add.py")),
]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def installed(source, folder):
    """In an environment of its own, with the newest dependencies, as a user would get them."""
    run("uv", "venv", "--python", sys.executable, folder / "venv")
    run("uv", "pip", "install", "--python", folder / "venv", source, cwd=folder)
    return [folder / "venv/bin/wakeful"]


def from_the_checkout(_):
    return [ROOT / "scripts/start"]


def from_a_wheel(folder):
    run("uv", "build", "--out-dir", folder, ROOT)
    return installed(next(folder.glob("*.whl")), folder)


def from_git(folder):
    return installed(f"git+{ROOT.as_uri()}@{run('git', 'rev-parse', 'HEAD', cwd=ROOT).strip()}", folder)


@pytest.mark.parametrize("get_wakeful", [from_the_checkout, from_a_wheel, from_git])
def test_the_official_sdk_gets_a_task_done(model, tmp_path, get_wakeful):
    model.script = lambda request: (
        SCRIPT[request.turn] if request.turn < 3 else Reply(f"It prints {request.results[0]}")
    )
    with Installation(model.url, command=get_wakeful(tmp_path)) as wakeful:
        environment = os.environ | {"WAKEFUL_URL": wakeful.url, "WAKEFUL_API_KEY": wakeful.api_key}
        output = run(sys.executable, ROOT / "examples/official_sdk.py", "Add 2 and 3", env=environment)
    assert output.strip().endswith("It prints 5")
