"""The part that the peers' workers share. It needs only the standard library."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable


async def take_orders(agent: Callable[[str], Awaitable[int]]) -> None:
    """Each line of input is "SESSIONS STEPS", and is answered with seconds. `agent` gives the steps that it took."""
    while line := await asyncio.to_thread(sys.stdin.readline):
        sessions, steps = map(int, line.split())
        start = time.perf_counter()
        taken = await asyncio.gather(*(agent(f"steps={steps}") for _ in range(sessions)))
        seconds = time.perf_counter() - start
        assert taken == [steps] * sessions
        print(seconds, flush=True)
