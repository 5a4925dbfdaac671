"""The step benchmark: Wakeful beside DBOS, interleaved, on one Postgres and one mock model.

`scripts/bench steps` runs it. docs/performance.md has the method.
"""

import argparse
import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

import anthropic
import asyncpg
import uvloop

from benchmarks.mock_model import FILE_CONTENT, FILE_NAME
from wakeful import AsyncWakeful
from wakeful.testing import Installation
from wakeful.testing.installation import free_port
from wakeful.toolset import TOOLSET
from wakeful_session.embedded import embedded_postgres

HERE = Path(__file__).parent
WORKLOADS = {"1 x 20": (1, 20), "50 x 20": (50, 20), "1 x 500": (1, 500)}


class WakefulRuntime:
    """Driven as a user would: through the official SDK and its event stream."""

    def __init__(self, installation: Installation, stack: AsyncExitStack) -> None:
        self.official = anthropic.AsyncAnthropic(base_url=installation.url, api_key=installation.api_key)
        self.own = AsyncWakeful(installation.url, installation.api_key)
        stack.push_async_callback(self.official.close)
        stack.push_async_callback(self.own.close)

    async def measure(self, sessions: int, steps: int) -> float:
        beta = self.official.beta
        agent = await beta.agents.create(name="Bench", model="mock", tools=[{"type": TOOLSET}])
        environment = await beta.environments.create(name="Bench")
        streams = {}
        for _ in range(sessions):
            session = await beta.sessions.create(agent=agent.id, environment_id=environment.id)
            await self.own.execute(session.id, "write", {"file_path": FILE_NAME, "content": FILE_CONTENT})
            streams[session.id] = await beta.sessions.events.stream(session.id)
        start = time.perf_counter()
        taken = await asyncio.gather(*(self._turn(id, stream, steps) for id, stream in streams.items()))
        seconds = time.perf_counter() - start
        assert taken == [steps] * sessions
        for session_id, stream in streams.items():
            await stream.close()
            await beta.sessions.archive(session_id)
        await asyncio.sleep(2.5 + sessions / 50)  # The sweep of these sandboxes must not disturb the next run.
        return seconds

    async def _turn(self, session_id: str, stream: anthropic.AsyncStream, steps: int) -> int:
        message = {"type": "user.message", "content": [{"type": "text", "text": f"steps={steps}"}]}
        await self.official.beta.sessions.events.send(session_id, events=[message])
        results = 0
        async for event in stream:
            results += event.type == "agent.tool_result" and event.content[0].text == FILE_CONTENT
            if event.type == "session.status_idle":
                break
        return results


class DbosRuntime:
    def __init__(self, python: str, database_url: str, model_url: str, stack: AsyncExitStack) -> None:
        command = [python, str(HERE / "dbos_peer.py"), database_url, model_url, FILE_CONTENT]
        self.worker = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))

    async def measure(self, sessions: int, steps: int) -> float:
        self.worker.stdin.write(f"{sessions} {steps}\n".encode())
        self.worker.stdin.flush()
        return float(await asyncio.to_thread(self.worker.stdout.readline))


async def stored_bytes(database_url: str) -> int:
    connection = await asyncpg.connect(database_url)
    size = await connection.fetchval("SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables")
    await connection.close()
    return size


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f}-{max(values):.2f})"


async def main(options: argparse.Namespace) -> None:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="wakeful-bench-")))
        server_url = await stack.enter_async_context(embedded_postgres(folder))
        admin = await asyncpg.connect(server_url)
        urls = {}
        for name, database in {"DBOS": "peer", "Wakeful": "together", "Wakeful, split": "split"}.items():
            await admin.execute(f"CREATE DATABASE {database}")
            urls[name] = server_url.replace("/postgres?", f"/{database}?")
        await admin.close()

        port = free_port()
        mock = stack.enter_context(subprocess.Popen([sys.executable, str(HERE / "mock_model.py"), str(port)]))
        stack.callback(mock.terminate)
        model_url = f"http://127.0.0.1:{port}"
        runtimes = {"DBOS": DbosRuntime(options.peer_python, urls["DBOS"], model_url, stack)}
        for name, processes in {
            "Wakeful": [""],
            "Wakeful, split": ["session", "sandbox", "vault-proxy", "harness"],
        }.items():
            installation = stack.enter_context(Installation(model_url, processes, {"DATABASE_URL": urls[name]}))
            runtimes[name] = WakefulRuntime(installation, stack)

        print("| Sessions x steps | Runtime | ms per step | Times DBOS's speed | Stored bytes per step |")
        print("|---|---|---|---|---|")
        for workload in options.workloads:
            sessions, steps = WORKLOADS[workload]
            for runtime in runtimes.values():
                await runtime.measure(sessions, 20)  # warm-up
            sizes = {name: await stored_bytes(url) for name, url in urls.items()}
            times = {name: [] for name in runtimes}
            for _ in range(options.rounds):
                for name, runtime in runtimes.items():
                    times[name].append(await runtime.measure(sessions, steps) * 1000 / (sessions * steps))
            for name, own in times.items():
                ratio = statistics.median(times["DBOS"]) / statistics.median(own)
                stored = (await stored_bytes(urls[name]) - sizes[name]) // (options.rounds * sessions * steps)
                print(f"| {workload} | {name} | {spread(own)} | {ratio:.2f} | {stored:,} |", flush=True)


if __name__ == "__main__":
    for variable in [name for name in os.environ if name.startswith("ANTHROPIC_")]:
        del os.environ[variable]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="a Python that has DBOS")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    uvloop.run(main(parser.parse_args()))
