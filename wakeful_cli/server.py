"""The server that `wakeful run` starts when none answers. It is a process apart, so it can outlive the terminal."""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from urllib.parse import urlsplit

import httpx
import psutil

from wakeful.errors import SetupError
from wakeful.settings import NO_MODEL_KEY, Settings

_RECORD, _LOG = "background.pid", "background.log"


def has_server(settings: Settings) -> bool:
    """One that the user has named counts, even if it is down."""
    return "url" in settings.model_fields_set or _answers(settings.url)


def _answers(url: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/healthz", trust_env=False, verify=False).is_success  # Plain HTTP, on loopback.
    return False


def start(settings: Settings) -> str:
    """Returns its URL, which is the usual one unless another program has that port."""
    if settings.lacks_model_key():
        raise SetupError(NO_MODEL_KEY)
    port, log = _free_port(urlsplit(settings.url).port or 0), settings.data_dir / _LOG
    url = f"http://127.0.0.1:{port}"
    # With -P, nothing is imported from the folder that the user is in.
    command = [sys.executable, "-P", "-m", "wakeful_cli", "serve", "--port", str(port), "--internal-port", "0"]
    try:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(log, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as output:
            start_of_output = output.tell()
            process = psutil.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
    except OSError as error:
        raise SetupError(f"Cannot use {error.filename}: {error.strerror}. Check WAKEFUL_DATA_DIR.") from None
    try:
        while not _answers(url):
            if process.poll() is not None:
                said = log.read_bytes()[start_of_output:].decode(errors="replace").strip()
                raise SetupError(said.rpartition("\n")[2] or f"The server did not start. See {log}.")
            time.sleep(0.05)
        (settings.data_dir / _RECORD).write_text(f"{process.pid} {port}\n")
    except BaseException:
        _end(process)
        raise
    return url


def in_background(settings: Settings) -> psutil.Process | None:
    with suppress(FileNotFoundError, NotADirectoryError, psutil.NoSuchProcess, psutil.AccessDenied):
        if found := re.fullmatch(r"(\d+) (\d+)\n", (settings.data_dir / _RECORD).read_text()):
            process = psutil.Process(int(found[1]))
            # After a reboot, the number may be another program's.
            if f"wakeful_cli serve --port {found[2]} " in " ".join(process.cmdline()):
                return process
    return None


def stop(settings: Settings) -> bool:
    """Whether there was one to stop."""
    if process := in_background(settings):
        _end(process)
    (settings.data_dir / _RECORD).unlink(missing_ok=True)
    return process is not None


def _end(process: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        process.terminate()
        while process.status() != psutil.STATUS_ZOMBIE:  # Whoever adopted it may never collect it.
            time.sleep(0.05)


def _free_port(wanted: int) -> int:
    try:
        with socket.create_server(("127.0.0.1", wanted)) as probe:
            return int(probe.getsockname()[1])
    except OSError:
        if not wanted:
            raise
        return _free_port(0)
