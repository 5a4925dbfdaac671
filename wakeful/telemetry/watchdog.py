"""Measures how late the event loop runs, and logs from a thread where it is while it is stuck."""

import asyncio
import logging
import sys
import threading
import time
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NoReturn

from prometheus_client import Histogram

from wakeful.tasks import vital_jobs
from wakeful.telemetry.metrics import QUICK

logger = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
_CHECK_SECONDS = 1
_STUCK_AFTER_CHECKS = 3
_REPEAT_AFTER_CHECKS = 60

_LAG = Histogram("wakeful_event_loop_lag_seconds", "How late a timer of the event loop fires.", buckets=QUICK)


@asynccontextmanager
async def watching() -> AsyncIterator[None]:
    ticked, ended = threading.Event(), threading.Event()
    threading.Thread(target=_watch, args=(threading.get_ident(), ticked, ended), name="watchdog", daemon=True).start()
    try:
        async with vital_jobs(_tick(ticked, time.monotonic())):
            yield
    finally:
        ended.set()


async def _tick(ticked: threading.Event, due: float) -> NoReturn:
    while True:
        ticked.set()
        _LAG.observe(max(time.monotonic() - due, 0))
        due = time.monotonic() + _TICK_SECONDS
        await asyncio.sleep(_TICK_SECONDS)


def _watch(loop_thread: int, ticked: threading.Event, ended: threading.Event) -> None:
    """Counts checks and not time, so that the loop is not blamed when the whole process was frozen."""
    missed = 0
    while not ended.wait(_CHECK_SECONDS):
        if ticked.is_set():
            ticked.clear()
            if missed >= _STUCK_AFTER_CHECKS:
                logger.warning("The event loop runs again, after about %d s.", missed * _CHECK_SECONDS)
            missed = 0
            continue
        missed += 1
        if missed % _REPEAT_AFTER_CHECKS == _STUCK_AFTER_CHECKS:
            stack = "".join(traceback.format_stack(sys._current_frames()[loop_thread])).rstrip()
            message, seconds = "The event loop has been stuck for %d s.", missed * _CHECK_SECONDS
            logger.handle(logger.makeRecord(logger.name, logging.ERROR, "", 0, message, (seconds,), None, sinfo=stack))
