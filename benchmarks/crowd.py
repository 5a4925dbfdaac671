"""Many running sessions, each with a stream, and a model that takes its time.

`scripts/bench crowd` runs it. The tool is `get_events`, which the harness answers from the log, with no sandbox.
A step's added time is measured at the model: from the end of its reply to the next request.
"""

import asyncio
import itertools
import sys
import time

import psutil
import uvloop

from benchmarks.driver import Driver
from benchmarks.report import percentile, row, table, verdict
from benchmarks.rig import LAYOUTS, check_logs, cpu_seconds, megabytes, mock_model, parse_options, processes_of, some_of
from tests.support import postmaster
from wakeful.tasks import in_background
from wakeful.testing import Installation

MODEL_SECONDS = 5
STAGGER_SECONDS = 30  # A multiple of the model's time, so that the replies are spread evenly.
STEPS = 9
MOST_MILLISECONDS, MOST_MEGABYTES = 100, 1000
RUNTIMES = dict(zip(("wakeful", "split"), LAYOUTS, strict=True))


def parts_of(wakeful):
    """Each service's process, and then all of Postgres's."""
    postgres = psutil.Process(postmaster(wakeful)[0])
    return [*([each] for each in processes_of(wakeful)), [postgres, *postgres.children()]]


async def watch(wakeful, samples):
    parts = parts_of(wakeful)
    while True:
        samples.append((time.monotonic(), list(map(cpu_seconds, parts)), list(map(megabytes, parts[:-1]))))
        await asyncio.sleep(0.5)


async def run(wakeful, count, steps, stagger):
    """Gives the errors, and samples of the services' use of the machine."""

    async def turn(number, session):
        await asyncio.sleep(stagger * number / count)
        results = await driver.turn(session, f"steps={steps} tool=get_events pause={MODEL_SECONDS} tag={session.id}")
        assert [session.id in each for each in results] == [True] * steps, results

    async with Driver(wakeful, connections=2 * count) as driver:
        sessions, samples = await driver.open_many(count), []
        async with in_background(watch(wakeful, samples)), asyncio.timeout(300):
            outcomes = await asyncio.gather(*itertools.starmap(turn, enumerate(sessions)), return_exceptions=True)
        await asyncio.gather(*(session.stream.close() for session in sessions))
    return [outcome for outcome in outcomes if outcome], samples


async def measure(name, count, steps, stagger):
    with mock_model() as model, Installation(model.url, LAYOUTS[name]) as wakeful:
        resting = [megabytes([each]) for each in processes_of(wakeful)]
        errors, samples = await run(wakeful, count, steps, stagger)
        visits = list(model.visits().values())
        check_logs(wakeful)
    for error in errors[:3]:
        print(repr(error), file=sys.stderr)
    assert errors or [len(own) for own in visits] == [steps + 1] * count
    all_started, first_ended = max(own[0][0] for own in visits), min(own[-1][-1] for own in visits)
    gaps = [(last[-1], (next[0] - last[-1]) * 1000) for own in visits for last, next in itertools.pairwise(own)]
    added = [gap for moment, gap in gaps if all_started <= moment <= first_ended]
    assert added, "The sessions never all ran at once."
    (start, cpu_before, _), *_, (end, cpu_after, _) = (
        each for each in samples if all_started <= each[0] <= first_ended
    )
    p99, memory = percentile(added, 99), max(sum(each[2]) for each in samples)
    targets = [
        verdict("no error", not errors),
        verdict(f"{MOST_MILLISECONDS} ms", p99 < MOST_MILLISECONDS),
        verdict(f"{MOST_MEGABYTES:,} MB", memory < MOST_MEGABYTES),
    ]
    times = (percentile(added, 50), p99, max(added), percentile([gap for _, gap in gaps], 99))
    cores = [(after - before) / (end - start) for before, after in zip(cpu_before, cpu_after, strict=True)]
    usage = f"{memory:,.0f}", f"{sum(cores[:-1]):.0%}"
    row(name, f"{len(added):,}", len(errors), *(f"{each:,.1f}" for each in times), *usage, "; ".join(targets))
    peaks = map(max, zip(*(each[2] for each in samples), strict=True))
    sizes = [f"{at_rest:,.0f} / {peak:,.0f}" for at_rest, peak in zip(resting, peaks, strict=True)]
    parts = [each or "all four" for each in LAYOUTS[name]]
    return [
        (name, *each)
        for each in zip([*parts, "Postgres"], (f"{each:.0%}" for each in cores), [*sizes, ""], strict=True)
    ]


async def main(options):
    count = options.scaled(2000)
    added = "Added p50, ms", "p99", "Most", "p99, with the ramps"
    usage = "Services' peak MB", "Services' CPU, of a core"
    table(f"{count:,} running sessions", "Runtime", "Steps while all ran", "Errors", *added, *usage, "Targets")
    steps, stagger, parts = options.scaled(STEPS, least=1), min(options.scale, 1) * STAGGER_SECONDS, []
    for key in options.runtimes:
        parts += await measure(RUNTIMES[key], count, steps, stagger)
    table("By process", "Runtime", "Process", "CPU, of a core", "MB at rest / at the peak")
    for part in parts:
        row(*part)


if __name__ == "__main__":
    uvloop.run(main(parse_options(__doc__, runtimes=some_of(RUNTIMES))))
