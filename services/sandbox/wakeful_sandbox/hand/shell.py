"""A bash that lasts between calls.

The shell reads our wrapper, never the command: it sources the command from a file, with no input and with
two named pipes of its own for output. So a syntax error or an open quote cannot swallow the wrapper, `cat`
cannot swallow the next command, and a background job's later output never reaches another call's result.
"""

from __future__ import annotations

import asyncio
import os
import re
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress

from . import processes
from .capture import Capture
from .live import Live
from .results import SCRATCH, WORKSPACE, Json, text_result

MAX_TIMEOUT_MS = 295_000
MAX_OUTPUT_BYTES = 30_000

_SAVED_OUTPUT = "/tmp/wakeful-output"
_FRESH_SHELL = f"The next call gets a new shell, in {WORKSPACE}."
_TERMINAL_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")

# `&& :` keeps `set -e` from acting on the status of `source` itself. Behind `builtin`, it still acts inside.
_WRAPPER = (
    "\\builtin export WAKEFUL_CALL_ID={call_id}\n"
    "\\builtin source {folder}/command </dev/null >|{folder}/stdout 2>|{folder}/stderr && \\builtin :\n"
    '\\builtin echo "{call_id} $?"\n'
)


class Shell:
    def __init__(self, name: str, saves_long_output: bool = True) -> None:
        self._name = name
        self._saves_long_output = saves_long_output
        self._bash: _Bash | None = None
        self._ended: list[processes.Process] = []  # Shells that have exited, whose jobs may run on.

    async def run(self, command: str, call_id: str, timeout: float, cancelled: asyncio.Event, live: Live) -> Json:
        if complaint := _open_substitution(command):
            return text_result(complaint, is_error=True)
        notice = ""
        if self._bash and self._bash.process.exited.is_set():
            notice = "[The shell had ended since the last call. This ran in a new one.]\n"
            self._discard()
        bash = self._bash = self._bash or _Bash(self._name)
        folder = tempfile.mkdtemp(dir=SCRATCH)
        try:
            with open(f"{folder}/command", "wb") as file:
                file.write(command.encode() + b"\n")
            save_as = f"{_SAVED_OUTPUT}/{call_id}" if self._saves_long_output else None
            stdout, stderr = (_capture(folder, name, save_as, live) for name in ("stdout", "stderr"))
            bash.send(call_id, _WRAPPER.format(call_id=call_id, folder=folder))
            await processes.first_of([bash.answered, bash.process.exited, cancelled], timeout)
            status, footer = await self._conclude(bash, timeout, cancelled)
            for name in ("stdout", "stderr"):
                # If the shell never opened the pipe, this is what lets its reader see an end.
                _open_and_close(f"{folder}/{name}")
            await stdout.finish_soon()
            stderr.finish()
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        output = _joined((stdout, stderr) if status == 0 else (stderr, stdout)).replace(f"{folder}/command", "bash")
        if footer and output and not output.endswith("\n"):
            output += "\n"
        return text_result(notice + output + footer, is_error=status != 0)

    async def kill(self) -> None:
        if self._bash:
            self._bash.process.kill_session()
            await self._bash.process.exited.wait()
            self._discard()
        while self._ended:
            self._ended.pop().kill_session()

    async def _conclude(self, bash: _Bash, timeout: float, cancelled: asyncio.Event) -> tuple[int | None, str]:
        if bash.answered.is_set():
            hint = ": killed, as happens at the memory limit" if bash.status == 128 + signal.SIGKILL else ""
            return bash.status, f"[Exit status {bash.status}{hint}]" if bash.status else ""
        if bash.process.exited.is_set():
            code = bash.process.popen.returncode
            self._discard()
            how = f"exited with status {code}" if code >= 0 else f"was killed by signal {-code}"
            return code, f"[The shell {how}. {_FRESH_SHELL}]"
        cause = "The user interrupted this command" if cancelled.is_set() else f"Timed out after {timeout:g} s"
        await self.kill()
        return None, f"[{cause}. The shell and its background jobs were ended. {_FRESH_SHELL}]"

    def _discard(self) -> None:
        if self._bash:
            self._bash.close()
            self._ended = [each for each in (*self._ended, self._bash.process) if each.session()]
        self._bash = None


class _Bash:
    def __init__(self, name: str) -> None:
        self.process = processes.spawn(
            processes.BASH,
            cwd=WORKSPACE,
            env={**os.environ, "WAKEFUL_SHELL": name},
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        assert self.process.popen.stdin
        assert self.process.popen.stdout
        self._wrappers, self._statuses = self.process.popen.stdin, self.process.popen.stdout
        self.answered = asyncio.Event()
        self.status = 0
        self._call_id = ""
        self._heard = b""
        asyncio.get_running_loop().add_reader(self._statuses, self._read_status)

    def send(self, call_id: str, wrapper: str) -> None:
        self._call_id = call_id
        self.answered.clear()
        self._wrappers.write(wrapper.encode())

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._statuses)
        self._statuses.close()
        self._wrappers.close()

    def _read_status(self) -> None:
        data = self._statuses.read(65536)
        if not data:
            asyncio.get_running_loop().remove_reader(self._statuses)
        # A trap that a command has set can write here too.
        self._heard = self._heard[-200:] + data
        if line := re.search(rb"%b (\d+)\n" % self._call_id.encode(), self._heard):
            self.status = int(line[1])
            self.answered.set()


def _open_substitution(command: str) -> str:
    """A here-document left open inside `$(` corrupts bash 5.2, which then crashes in the next command."""
    if "$(" not in command or "<<" not in command:
        return ""
    check = subprocess.run(["bash", "-n", "-O", "extglob"], input=command.encode(), capture_output=True)
    return check.stderr.decode(errors="replace")[:MAX_OUTPUT_BYTES] if check.returncode else ""


def _capture(folder: str, name: str, save_as: str | None, live: Live) -> Capture:
    os.mkfifo(f"{folder}/{name}")
    descriptor = os.open(f"{folder}/{name}", os.O_RDONLY | os.O_NONBLOCK)
    return Capture(descriptor, MAX_OUTPUT_BYTES, save_as and f"{save_as}.{name}", live)


def _open_and_close(pipe: str) -> None:
    with suppress(OSError):
        os.close(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK))


def _joined(captures: tuple[Capture, Capture]) -> str:
    """The two share the limit, and one that needs less than half leaves the rest to the other."""
    texts = [
        capture.text(MAX_OUTPUT_BYTES - min(other.size, MAX_OUTPUT_BYTES // 2))
        for capture, other in (captures, captures[::-1])
    ]
    separator = "\n" if all(texts) and not texts[0].endswith("\n") else ""
    return _TERMINAL_ESCAPES.sub("", separator.join(texts))
