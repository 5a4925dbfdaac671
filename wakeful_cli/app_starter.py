"""Runs in a sandbox, for `wakeful sessions open`: starts init.sh, and prints the ports that then listen.

It gets the project's folder, whether to run init.sh, and the port to wait for, or 0. Any Python from 3.9 runs it.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

_LOG = Path("/tmp/wakeful-init.log")
_LISTENING = "0A"
_INIT_SECONDS, _PORT_SECONDS, _SETTLE_SECONDS = 270, 10, 3


def _ports(wanted: int) -> list[int]:
    tables = (table.read_text() for table in Path("/proc/net").glob("tcp*"))
    rows = (line.split() for table in tables for line in table.splitlines()[1:])
    ports = {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == _LISTENING}
    proxy = urlsplit(os.environ.get("http_proxy", "")).port
    return sorted(port for port in ports if port != proxy and wanted in (0, port))


def _run_init(script: Path, wanted: int) -> int:
    """Returns its status, or 0 if it is the app itself and so does not end."""
    command = (
        [str(script)] if os.access(script, os.X_OK) and script.read_bytes()[:2] == b"#!" else ["bash", str(script)]
    )
    with _LOG.open("wb") as log:
        init = subprocess.Popen(command, cwd=script.parent, stdout=log, stderr=log, start_new_session=True)
    deadline = time.monotonic() + _INIT_SECONDS
    while init.poll() is None and time.monotonic() < deadline:
        time.sleep(0.05)
        if _ports(wanted):
            deadline = min(deadline, time.monotonic() + _SETTLE_SECONDS)
    return init.returncode or 0


def main(folder: str, runs_init: str, wanted: str) -> None:
    below = list(Path(folder).glob("*/init.sh"))
    script = next((each for each in [Path(folder, "init.sh"), *below[: len(below) == 1]] if each.is_file()), None)
    has_run = bool(script and runs_init == "yes")
    status = _run_init(script, int(wanted)) if script and has_run else 0
    deadline = time.monotonic() + _PORT_SECONDS * (has_run and not status)
    while not _ports(int(wanted)) and time.monotonic() < deadline:
        time.sleep(0.05)
    output = _LOG.read_bytes()[-2000:].decode(errors="replace") if has_run else ""
    print(json.dumps({"has_run": has_run, "status": status, "output": output, "ports": _ports(int(wanted))}))


if __name__ == "__main__":
    main(*sys.argv[1:])
