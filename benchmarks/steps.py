"""The step benchmark: Wakeful beside DBOS and LangGraph, interleaved, on one Postgres and one mock model.

`scripts/bench steps` runs it. docs/performance.md has the method.
"""

import asyncio
import statistics
import subprocess
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

import asyncpg
import uvloop

from benchmarks.driver import Driver
from benchmarks.mock_model import FILE_CONTENT, FILE_NAME
from benchmarks.report import row, spread, table, verdict
from benchmarks.rig import HERE, LAYOUTS, mock_model, parse_options, some_of, until_quiet
from wakeful import AsyncWakeful
from wakeful.jsontext import dumps
from wakeful.testing import Installation
from wakeful_session.embedded import embedded_postgres


class Workload(NamedTuple):
    sessions: int
    steps: int
    rounds: int
    target: float  # for one process, in times DBOS's speed


WORKLOADS = {"1x20": Workload(1, 20, 9, 2), "50x20": Workload(50, 20, 3, 3), "1x500": Workload(1, 500, 3, 3)}
RUNTIMES = {"dbos": "DBOS", "langgraph": "LangGraph", "wakeful": "Wakeful", "split": "Wakeful, split"}
MOST_STORED = 2.5  # times the transcript
MOST_GROWTH = 2.2  # for twice the steps. Tables grow by whole pages.


class WakefulRuntime:
    def __init__(self, driver: Driver, own: AsyncWakeful) -> None:
        self.driver, self.own = driver, own

    async def measure(self, sessions: int, steps: int) -> float:
        opened = await self.driver.open_many(sessions)
        file = {"file_path": FILE_NAME, "content": FILE_CONTENT}
        await asyncio.gather(*(self.own.execute(session.id, "write", file) for session in opened))
        await asyncio.to_thread(until_quiet)
        start = time.perf_counter()
        results = await asyncio.gather(*(self.driver.turn(session, f"steps={steps}") for session in opened))
        seconds = time.perf_counter() - start
        assert results == [[FILE_CONTENT] * steps] * sessions
        await asyncio.gather(*(session.stream.close() for session in opened))
        await asyncio.gather(*(self.own.release(session.id) for session in opened))
        return seconds


class PeerRuntime:
    def __init__(self, worker: subprocess.Popen) -> None:
        self.worker = worker

    async def measure(self, sessions: int, steps: int) -> float:
        await asyncio.to_thread(until_quiet)
        self.worker.stdin.write(f"{sessions} {steps}\n".encode())
        self.worker.stdin.flush()
        return float(await asyncio.to_thread(self.worker.stdout.readline))


class Contestant(NamedTuple):
    runtime: WakefulRuntime | PeerRuntime
    database: asyncpg.Connection

    async def run(self, sessions: int, steps: int) -> tuple[float, int]:
        """Milliseconds for each step, and the bytes stored in all."""
        size = "SELECT coalesce(sum(pg_total_relation_size(relid)), 0)::bigint FROM pg_stat_user_tables"
        before = await self.database.fetchval(size)
        seconds = await self.runtime.measure(sessions, steps)
        return seconds * 1000 / (sessions * steps), await self.database.fetchval(size) - before


async def start(key: str, url: str, model_url: str, peers: Path, stack: AsyncExitStack) -> Contestant:
    if processes := LAYOUTS.get(RUNTIMES[key]):
        wakeful = stack.enter_context(Installation(model_url, processes, {"DATABASE_URL": url}))
        driver = await stack.enter_async_context(Driver(wakeful))
        runtime = WakefulRuntime(driver, await stack.enter_async_context(AsyncWakeful(wakeful.url, wakeful.api_key)))
    else:
        command = [peers / key / "bin/python", "-m", f"benchmarks.{key}_peer", url, model_url, FILE_CONTENT]
        worker = subprocess.Popen(command, cwd=HERE.parent, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        runtime = PeerRuntime(stack.enter_context(worker))
    database = await asyncpg.connect(url)
    stack.push_async_callback(database.close)
    return Contestant(runtime, database)


def transcript_bytes(steps: int) -> int:
    call = {"type": "tool_use", "id": "toolu_step000001", "name": "read", "input": {"file_path": FILE_NAME}}
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": FILE_CONTENT}
    return len(dumps([{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}] * steps))


async def race(workload: Workload, contestants: dict[str, Contestant]) -> dict[str, float]:
    """Gives the bytes that each stores in a run."""
    sessions, steps, rounds, target = workload
    runs = [{name: await each.run(sessions, steps) for name, each in contestants.items()} for _ in range(rounds)]
    times = {name: [run[name][0] for run in runs] for name in contestants}
    for name, own in times.items():
        median, ratio, outcome = statistics.median(own), "", ""
        if "DBOS" in times:
            speed, least = statistics.median(times["DBOS"]) / median, target if name == "Wakeful" else 1
            ratio, outcome = f"{speed:.2f}", verdict(f"{least}x", speed >= least) if name in LAYOUTS else ""
        row(f"{sessions} x {steps}", name, spread(own), f"{1000 / median:,.0f}", ratio, outcome)
    return {name: statistics.median(run[name][1] for run in runs) for name in contestants}


async def storage(steps: int, stored: dict[str, float], contestants: dict[str, Contestant]) -> None:
    title = f"Stored by {steps} steps, whose transcript has {transcript_bytes(steps) / 1e6:.3f} MB"
    table(title, "Runtime", "MB", "Times the transcript", f"Times what {steps // 2} steps store", "Targets")
    for name, size in stored.items():
        _, half = await contestants[name].run(1, steps // 2)
        multiple, growth = size / transcript_bytes(steps), size / max(half, 1)
        targets = f"{verdict(f'{MOST_STORED}x', multiple <= MOST_STORED)}; {verdict('linear', growth <= MOST_GROWTH)}"
        row(name, f"{size / 1e6:.2f}", f"{multiple:.2f}", f"{growth:.2f}", targets if name in LAYOUTS else "")


async def main(options) -> None:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="wakeful-bench-")))
        server_url = await stack.enter_async_context(embedded_postgres(folder))
        model, admin = stack.enter_context(mock_model()), await asyncpg.connect(server_url)
        stack.push_async_callback(admin.close)
        contestants = {}
        for key in options.runtimes:
            await admin.execute(f"CREATE DATABASE {key}")
            url = server_url.replace("/postgres?", f"/{key}?")
            contestants[RUNTIMES[key]] = await start(key, url, model.url, options.peers, stack)
        for contestant in contestants.values():
            await contestant.run(options.scaled(4), options.scaled(20, least=2))  # warm-up

        table("Steps", "Sessions x steps", "Runtime", "ms per step", "Steps per second", "Times DBOS's speed", "Target")
        stored = {}
        for key in options.workloads:
            sessions, steps, rounds, target = WORKLOADS[key]
            rounds = options.rounds or options.scaled(rounds)
            workload = Workload(options.scaled(sessions), options.scaled(steps, least=2), rounds, target)
            entered = {name: each for name, each in contestants.items() if name != "LangGraph" or key == "50x20"}
            stored[key] = workload.steps, await race(workload, entered)
        if "1x500" in stored:
            await storage(*stored["1x500"], contestants)


if __name__ == "__main__":
    arguments = {
        "peers": {"type": Path, "required": True, "help": "the folder with the environments `dbos` and `langgraph`"},
        "rounds": {"type": int, "help": "default: 9 of the short workload, and 3 of the others"},
        "workloads": some_of(WORKLOADS),
        "runtimes": some_of(RUNTIMES),
    }
    uvloop.run(main(parse_options(__doc__, **arguments)))
