"""Claims the sessions that name a harness, runs a turn for each, and keeps their leases alive."""

import asyncio
import logging
from contextlib import suppress
from typing import NoReturn

from wakeful.contracts.session import Lease
from wakeful.errors import WakefulError
from wakeful.ids import new_id
from wakeful.sdk import harness_operations
from wakeful.sdk.turn import Handler, Perform, Turn
from wakeful.tasks import cancel_all

logger = logging.getLogger(__name__)

_LEAVE_SECONDS = 2


async def serve(perform: Perform, harness: str, handler: Handler, max_sessions: int) -> NoReturn:
    worker = {"harness": harness, "worker_id": new_id("worker")}
    turns: dict[Lease, tuple[Turn, asyncio.Task[None]]] = {}
    held: list[harness_operations.Held] = []
    try:
        while True:
            held = await perform(harness_operations.claim(worker, max_sessions, held))
            interrupted = {Lease(each.session_id, each.epoch): each.is_interrupted for each in held}
            for lease, (turn, task) in list(turns.items()):
                if task.done():
                    del turns[lease]
                    if error := task.exception():  # If its lease lasts, it is begun again below.
                        logger.error("The session %s could not go idle: %s", lease.session_id, error)
                elif lease not in interrupted:
                    turn._end()
            for lease, is_interrupted in interrupted.items():
                if lease not in turns:
                    turn = Turn(perform, lease)
                    turns[lease] = turn, asyncio.create_task(turn._run(handler))
                if is_interrupted:
                    turns[lease][0]._end()
    finally:
        # Commands go on in their sandboxes, for a successor to collect.
        await cancel_all(task for _, task in turns.values())
        with suppress(WakefulError, TimeoutError):  # Then our silence ends the leases.
            await asyncio.wait_for(perform(harness_operations.leave(worker)), _LEAVE_SECONDS)
