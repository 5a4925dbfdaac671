"""Slows the polls that only a request or an event can give work to, while there is neither."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

_QUIET_AFTER_SECONDS = 5
_REST_SECONDS = 3


class Pace:
    def __init__(self) -> None:
        self._stirred = asyncio.Event()
        self.stir()

    def stir(self) -> None:
        self._quiet_at = time.monotonic() + _QUIET_AFTER_SECONDS
        self._stirred.set()

    async def rest(self) -> None:
        if time.monotonic() > self._quiet_at:
            self._stirred.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stirred.wait(), _REST_SECONDS)

    def slowed(self, job: Callable[[], Awaitable[object]]) -> Callable[[], Awaitable[object]]:
        async def after_rest() -> object:
            await self.rest()
            return await job()

        return after_rest
