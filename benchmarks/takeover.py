"""From SIGKILL of a harness until the model has a request from each of its sessions again.

`scripts/bench takeover` runs it. Each service has a process. The sessions have taken some steps, have a stream each,
and wait for the model. The successor has just started, and has run none before.
"""

import asyncio
import statistics
import time

import uvloop

from benchmarks.driver import Driver
from benchmarks.report import row, spread, table, verdict
from benchmarks.rig import LAYOUTS, check_logs, mock_model, parse_options, until_quiet
from tests.support import eventually
from wakeful.testing import Installation

STEPS = 10
MOST_MILLISECONDS = 1000


async def take_over(wakeful, model, driver, count):
    """Milliseconds until each session moved. The newest process is the only harness, before and after."""

    async def until_held(requests):
        await asyncio.to_thread(eventually, lambda: model.held() == requests, timeout=120, pause=0.1)

    owner, sessions = wakeful.services[-1], await driver.open_many(count)
    order = f"steps={STEPS} tool=get_events end=hold tag="
    turns = asyncio.gather(*(driver.turn(session, order + session.id) for session in sessions))
    await until_held(count)
    await asyncio.to_thread(wakeful.add, "harness")
    await asyncio.to_thread(until_quiet)
    killed_at = time.monotonic()
    owner.process.kill()
    await until_held(2 * count)
    model.release()
    assert [len(results) for results in await turns] == [STEPS] * count
    await asyncio.gather(*(session.stream.close() for session in sessions))
    visits = model.visits()
    assert all(len(visits[session.id]) == STEPS + 2 for session in sessions), "Only the last request is repeated."
    delays = [(visits[session.id][-1][0] - killed_at) * 1000 for session in sessions]
    assert min(delays) > 0
    return delays


async def main(options):
    count = options.scaled(200)
    with mock_model() as model, Installation(model.url, LAYOUTS["Wakeful, split"]) as wakeful:
        async with Driver(wakeful, connections=2 * count) as driver:
            rounds = [await take_over(wakeful, model, driver, count) for _ in range(options.scaled(5, least=2))]
        check_logs(wakeful)
    first, half, last = ([pick(delays) for delays in rounds] for pick in (min, statistics.median, max))
    table("Takeover", "Sessions", "The first moves, ms", "Half move, ms", "All move, ms", "Target")
    target = verdict(f"{MOST_MILLISECONDS:,} ms in every round", max(last) <= MOST_MILLISECONDS)
    row(count, spread(first, 0), spread(half, 0), spread(last, 0), target)


if __name__ == "__main__":
    uvloop.run(main(parse_options(__doc__)))
