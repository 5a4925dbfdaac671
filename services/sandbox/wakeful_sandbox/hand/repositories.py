"""Clones a session's repositories. Git runs here with no token: the proxy adds it on the way out."""

from __future__ import annotations

import asyncio
import hashlib
import os
import re
import shutil
import subprocess
from contextlib import suppress

from . import processes
from .capture import Capture
from .results import HOME, Json

_GIT_SECONDS = 900
_CLONED = f"{HOME}/.local/state/wakeful/cloned"
_RETRY_PAUSES = (1, 2, 4, 8)  # Enough for the proxy to restart.
_BROKEN_CONNECTION = re.compile(r"EOF|RPC failed|CONNECT|[Cc]onnection|Empty reply|recv|gnutls|SSL|error: 503")


class _GitFailed(Exception):
    pass


async def clone(repository: Json) -> Json | None:
    """The step that failed and git's words, if one did. Once cloned, the folder is the agent's to move or remove."""
    folder = repository["mount_path"]
    done = os.path.join(_CLONED, hashlib.sha256(folder.encode()).hexdigest()[:32])  # A fork's has another id.
    if os.path.exists(done) or (os.path.lexists(folder) and not (os.path.isdir(folder) and not os.listdir(folder))):
        return None
    for pause in (*_RETRY_PAUSES, None):
        failure = await _attempt(repository["url"], folder, repository["checkout"] or {})
        if failure is None:
            with suppress(OSError):
                os.makedirs(done)
        if not (failure and pause and _BROKEN_CONNECTION.search(failure["message"])):
            break
        await asyncio.sleep(pause)
    return failure


async def _attempt(url: str, folder: str, checkout: Json) -> Json | None:
    draft, step = f"{folder}.cloning", "clone"
    try:
        await asyncio.to_thread(shutil.rmtree, draft, ignore_errors=True)
        await _git("clone", "--quiet", *(["--no-checkout"] if checkout else []), "--", url, draft)
        step = "checkout"
        if checkout:
            await _git("-C", draft, "checkout", "--quiet", checkout.get("name") or checkout["sha"], "--")
        os.replace(draft, folder)
        return None
    except (_GitFailed, OSError) as failure:
        await asyncio.to_thread(shutil.rmtree, draft, ignore_errors=True)
        return {"step": step, "message": str(failure).strip()[:2000]}


async def _git(*arguments: str) -> None:
    with Capture.of_pipe(2000) as (output, pipe):
        environment = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
        git = processes.spawn(["git", *arguments], env=environment, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe)
        await processes.first_of([git.exited], _GIT_SECONDS)
        status = git.popen.returncode
        git.kill_session()
    if status != 0:
        raise _GitFailed(output.start() or f"git took longer than {_GIT_SECONDS} s")
