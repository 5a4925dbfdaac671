"""Runs a command's coroutine so that a signal stops it in good order."""

import asyncio
import resource
import signal
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import uvloop

from wakeful.errors import SetupError

T = TypeVar("T")

_WANTED_DESCRIPTORS = 65536  # Each stream, model request and sandbox holds one.


def run_until_signalled(command: Coroutine[Any, Any, T]) -> T | None:
    """The first SIGINT, SIGTERM or SIGHUP cancels `command`, whose clean-up later ones cannot cut short."""

    async def supervise() -> T | None:
        task = asyncio.ensure_future(command)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:  # `nohup` has the last word.
                asyncio.get_running_loop().add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        with suppress(asyncio.CancelledError):
            return await task
        return None

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        allowed = _WANTED_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _WANTED_DESCRIPTORS)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, allowed), hard))
    try:
        return uvloop.run(supervise())
    except OSError as error:
        if not error.filename:
            raise
        raise SetupError(f"Cannot use {error.filename}: {error.strerror}. Check WAKEFUL_DATA_DIR.") from None
