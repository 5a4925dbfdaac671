"""Files that cannot be saved or fetched are tried for as long as it takes. Meanwhile, calls must hear why they wait.

Such a call ends with `Unavailable`. Its harness sends it again, and tells the client if that goes on.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

from wakeful.errors import Unavailable
from wakeful.tasks import until_available

T = TypeVar("T")

_TELL_AFTER_SECONDS = 5.0  # A restart of the session service is over by then.


class Stalls:
    def __init__(self) -> None:
        self._calls: dict[str, dict[asyncio.Timeout, str]] = {}  # by hand, each with the cause once it is told

    async def wait_out(self, hand_id: str, call: Callable[[], Awaitable[T]]) -> T:
        """Like `until_available`."""
        tell_at = time.monotonic() + _TELL_AFTER_SECONDS

        async def attempt() -> T:
            try:
                return await call()
            except Unavailable as outage:
                if time.monotonic() >= tell_at:
                    self._tell(hand_id, outage.message)
                raise

        return await until_available(attempt)

    @asynccontextmanager
    async def ending_call(self, hand_id: str) -> AsyncIterator[None]:
        calls = self._calls.setdefault(hand_id, {})
        calls[alarm := asyncio.timeout(None)] = ""
        try:
            async with alarm:
                yield
        except TimeoutError:
            if alarm.expired():
                raise Unavailable(calls[alarm]) from None
            raise
        finally:
            del calls[alarm]
            if not calls:
                del self._calls[hand_id]

    def _tell(self, hand_id: str, cause: str) -> None:
        calls = self._calls.get(hand_id, {})
        for alarm in [each for each, told in calls.items() if not told]:
            calls[alarm] = f"The sandbox's files cannot be saved or fetched. {cause}"
            alarm.reschedule(0)
