"""The two ways in which services keep going while a peer is away."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager
from typing import Any, NoReturn, TypeVar

from wakeful.errors import Unavailable

logger = logging.getLogger(__name__)

T = TypeVar("T")

dead_jobs: list[BaseException] = []  # What each vital job that has died, died of.


async def until_available(call: Callable[[], Awaitable[T]], warn_after: float = math.inf) -> T:
    """Repeats a call that is safe to repeat until its service answers."""
    pause = 0.02
    while True:
        try:
            return await call()
        except Unavailable as outage:
            if warn_after <= 0:
                logger.warning("%s Trying again until it answers.", outage)
                warn_after = math.inf
        await asyncio.sleep(pause)
        warn_after -= pause
        pause = min(pause * 2, 0.5)


async def repeat(job: Callable[[], Awaitable[object]], pause: float) -> NoReturn:
    """Runs `job` for good. An outage is logged once, not on every round."""
    failing = False
    while True:
        try:
            await job()
            failing = False
        except Unavailable as outage:
            if not failing:
                logger.warning("%s Trying again until it answers.", outage)
            failing = True
        except Exception:
            logger.exception("%s failed, and will run again", job)
        await asyncio.sleep(pause)


@asynccontextmanager
async def in_background(*jobs: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        yield
    finally:
        await cancel_all(tasks)


@asynccontextmanager
async def vital_jobs(*jobs: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Like `in_background`, for jobs that a service cannot do without. If one dies, `/healthz` fails for good."""
    is_leaving = False

    def check(task: "asyncio.Task[object]") -> None:
        try:
            task.result()
        except BaseException as error:
            if not is_leaving:
                dead_jobs.append(error)
                logger.critical("A vital job has died. This process needs a restart.", exc_info=error)

    tasks = [asyncio.create_task(job) for job in jobs]
    for task in tasks:
        task.add_done_callback(check)
    try:
        yield
    finally:
        is_leaving = True
        await cancel_all(tasks)


async def cancel_all(tasks: Iterable["asyncio.Future[Any]"]) -> None:
    cancelled = list(tasks)
    for task in cancelled:
        task.cancel()
    await asyncio.gather(*cancelled, return_exceptions=True)


def start_in(running: set["asyncio.Task[None]"], job: Coroutine[Any, Any, None]) -> None:
    """The task is in `running` for as long as it runs, so that it can be cancelled and is not collected."""
    task = asyncio.create_task(job)
    running.add(task)
    task.add_done_callback(running.discard)
