"""Runs a program of `programs/`, with packages of its own. Each prints what it saw as JSON, for its test to judge."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

PROGRAMS = Path(__file__).parent / "programs"

_NO_TELEMETRY = {"ANTHROPIC_OPEN_TELEMETRY": "false", "OTEL_SDK_DISABLED": "true"}


def python_program(wakeful, name, *arguments):
    """uv installs what the program's first lines ask for, apart from Wakeful's own packages."""
    return _report(wakeful, "uv", "run", "--quiet", "--python", sys.executable, "--script", PROGRAMS / name, *arguments)


def node_program(wakeful, name, folder):
    for file in (name, "package.json", "package-lock.json"):
        shutil.copy(PROGRAMS / file, folder)
    quietly = ("--no-audit", "--no-fund", "--no-update-notifier")
    _run("npm", "ci", "--ignore-scripts", "--prefer-offline", *quietly, cwd=folder)
    return _report(wakeful, "node", folder / name)


def _report(wakeful, *command):
    # The address and the key are all that a program for the hosted service is told.
    aimed = {"ANTHROPIC_BASE_URL": wakeful.url, "ANTHROPIC_API_KEY": wakeful.api_key}
    return json.loads(_run(*command, env=os.environ | aimed | _NO_TELEMETRY))


def _run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=110, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout
