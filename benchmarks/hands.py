"""The sandbox benchmark, on a private Docker engine. Each pair of contestants takes turns.

`scripts/bench hands` runs it. docs/performance.md has the method.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.steps import spread
from tests.docker_engine import IMAGE, Engine
from tests.support import box_of, eventually, message
from wakeful.testing import Installation
from wakeful.testing.installation import free_port

HERE = Path(__file__).parent
CALLS = 50
TREE = """python3 -c '
import os
for number in range(20_000):
    os.makedirs(folder := f"tree/{number // 1000}/{number // 50}", exist_ok=True)
    open(f"{folder}/{number}.txt", "w").write(os.urandom(500).hex())'"""


def timed(job):
    start = time.perf_counter()
    job()
    return (time.perf_counter() - start) * 1000


def bash(wakeful, session_id, command):
    result = wakeful.client.execute(session_id, "bash", {"command": command})
    assert not result.is_error, result.text
    return result.text


def call_times(wakeful, session_id, tool):
    """Has the agent make calls, and gives the time from each one's event to its result's."""
    client = wakeful.client
    start = client.get_session(session_id).wakeful.log_length
    done = len(list(client.get_events(session_id, types=["agent.tool_use"])))
    client.emit_event(session_id, message(f"steps={done + CALLS} tool={tool}"))
    next(client.get_events(session_id, start, types=["session.status_idle"], follow=True))
    events = list(client.get_events(session_id, start, types=["agent.tool_use", "agent.tool_result"]))
    assert [event.data["is_error"] for event in events[1::2]] == [False] * CALLS
    pairs = zip(events[::2], events[1::2], strict=True)
    return statistics.median((result.processed_at - use.processed_at).total_seconds() * 1000 for use, result in pairs)


def compare(measure, rounds, contestants):
    """The first contestant is the baseline."""
    times = {name: [] for name in contestants}
    for round in range(rounds + 1):
        for name, contestant in contestants.items():
            milliseconds = contestant()
            times[name] += [milliseconds] if round else []  # The first round warms up.
    baseline = statistics.median(next(iter(times.values())))
    for name, own in times.items():
        print(f"| {measure} | {name} | {spread(own)} | {baseline / statistics.median(own):.1f} |", flush=True)


def warm_call(engine, wakeful, rounds):
    session_id = wakeful.create_session()
    bash(wakeful, session_id, "true")
    container = f"wakeful-{box_of(wakeful, session_id)}"

    def docker_exec():
        made = engine.api.exec_create(container, ["bash", "-c", "echo hi"])
        assert engine.api.exec_start(made) == b"hi\n"
        assert engine.api.exec_inspect(made)["ExitCode"] == 0

    contestants = {
        "`docker exec`": lambda: statistics.median(timed(docker_exec) for _ in range(10)),
        "The agent's call": lambda: call_times(wakeful, session_id, "bash"),
        "A client's `execute`": lambda: statistics.median(
            timed(lambda: bash(wakeful, session_id, "echo hi")) for _ in range(CALLS)
        ),
    }
    compare("A warm `bash` call", rounds, contestants)


def first_call(engine, cold, pooled, rounds):
    def first(wakeful):
        time.sleep(3)  # The pool fills, and the last round's box is swept.
        session_id = wakeful.create_session()
        milliseconds = timed(lambda: bash(wakeful, session_id, "echo hi"))
        wakeful.client.request("DELETE", f"/v1/sessions/{session_id}")
        return milliseconds

    def bare():
        time.sleep(3)
        start = time.perf_counter()
        container = engine.api.create_container(IMAGE, ["sleep", "60"], host_config={"NetworkMode": "none"})
        engine.api.start(container)
        assert engine.api.exec_start(engine.api.exec_create(container, ["bash", "-c", "echo hi"])) == b"hi\n"
        milliseconds = (time.perf_counter() - start) * 1000
        engine.api.remove_container(container, force=True)
        return milliseconds

    contestants = {
        "A bare container, and `docker exec`": bare,
        "No pool": lambda: first(cold),
        "The pool": lambda: first(pooled),
    }
    compare("A session's first call", rounds, contestants)


def checkpoint(wakeful, rounds):
    session_id, beside = wakeful.create_session(), wakeful.create_session()
    bash(wakeful, session_id, TREE)
    bash(wakeful, beside, f"{TREE}; git init -q; git config gc.auto 0; git add -A; git commit -qm First")
    commit = "date +%N > tree/7/150/7500.txt; TIMEFORMAT=%R; time (git add -A && git commit -qm Next)"
    contestants = {
        "`git add -A && git commit`": lambda: statistics.median(
            float(bash(wakeful, beside, commit)) * 1000 for _ in range(5)
        ),
        "The agent's `write`, checkpoint included": lambda: call_times(wakeful, session_id, "write"),
    }
    compare("One changed file of 20,000", rounds, contestants)


def fork(wakeful, rounds):
    fillers = {
        "1 KB of files": "head -c 1K /dev/urandom > a",
        "500 MB": "head -c 500M /dev/urandom > a",
        "20,000 files": TREE,
    }
    sessions = {name: wakeful.create_session() for name in fillers}
    for name, filler in fillers.items():
        bash(wakeful, sessions[name], filler)
    contestants = {
        name: lambda id=id: statistics.median(timed(lambda: wakeful.client.fork(id)) for _ in range(10))
        for name, id in sessions.items()
    }
    compare("A fork", rounds, contestants)


def bulk(wakeful):
    print("\n| Files | Writing them, ms | Their checkpoint, ms | Restoring them, ms |\n|---|---|---|---|")
    fillers = {
        "500 MB, random": "head -c 500M /dev/urandom > a",
        "20,000 of 1 KB": TREE,
        "100,000 of 1 KB": TREE.replace("20_", "100_"),
    }
    for name, filler in fillers.items():
        session_id, output = wakeful.create_session(), []
        bash(wakeful, session_id, "true")
        total = timed(lambda: output.append(bash(wakeful, session_id, f"TIMEFORMAT=%R; time {filler}")))  # noqa: B023
        forked, writing = wakeful.client.fork(session_id).id, float(output[0]) * 1000
        restoring = timed(lambda: bash(wakeful, forked, "true"))  # noqa: B023
        print(f"| {name} | {writing:,.0f} | {total - writing:,.0f} | {restoring:,.0f} |", flush=True)


def main(options):
    with ExitStack() as stack:
        engine, port = stack.enter_context(Engine()), free_port()
        os.environ["DOCKER_HOST"] = engine.socket_url
        mock = stack.enter_context(subprocess.Popen([sys.executable, str(HERE / "mock_model.py"), str(port)]))
        stack.callback(mock.terminate)

        def install(**settings):
            settings = {"SANDBOX": "docker", "DOCKER_IMAGE": IMAGE, **settings}
            return stack.enter_context(Installation(f"http://127.0.0.1:{port}", settings=settings))

        wakeful = install()
        eventually(lambda: len(engine.api.containers()) == 2)
        measures = {
            "warm": lambda: warm_call(engine, wakeful, options.rounds),
            "first": lambda: first_call(engine, install(SANDBOX_POOL="0"), wakeful, options.rounds),
            "checkpoint": lambda: checkpoint(wakeful, options.rounds),
            "fork": lambda: fork(wakeful, options.rounds),
            "bulk": lambda: bulk(wakeful),
        }
        print("| Measure | Contestant | ms | Times the first's speed |\n|---|---|---|---|")
        for name in options.measures or measures:
            measures[name]()


if __name__ == "__main__":
    for variable in [name for name in os.environ if name.startswith(("ANTHROPIC_", "DOCKER_"))]:
        del os.environ[variable]
    os.environ["DOCKER_CONFIG"] = "/nonexistent"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--measures", nargs="+", choices=["warm", "first", "checkpoint", "fork", "bulk"])
    main(parser.parse_args())
