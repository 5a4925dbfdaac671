"""The sandbox benchmark, on a private Docker engine. Each pair of contestants takes turns.

`scripts/bench hands` runs it. docs/performance.md has the method.
"""

import statistics
import time
from contextlib import ExitStack

from benchmarks.containers import bare_container, on_docker
from benchmarks.report import spread
from benchmarks.rig import bash, in_turns, mock_model, parse_options, some_of, timed, tree_of
from tests.docker_engine import Engine
from tests.support import box_of, eventually, message

CALLS = 50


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
    times = in_turns(rounds, contestants)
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
        return bare_container(engine)

    contestants = {
        "A bare container, and `docker exec`": bare,
        "No pool": lambda: first(cold),
        "The pool": lambda: first(pooled),
    }
    compare("A session's first call", rounds, contestants)


def checkpoint(wakeful, rounds, scaled):
    tree = tree_of(files := scaled(20_000))
    session_id, beside = wakeful.create_session(), wakeful.create_session()
    bash(wakeful, session_id, tree)
    bash(wakeful, beside, f"{tree}; git init -q; git config gc.auto 0; git add -A; git commit -qm First")
    commit = (
        "mkdir -p tree/7/150; date +%N > tree/7/150/7500.txt; TIMEFORMAT=%R; time (git add -A && git commit -qm Next)"
    )
    contestants = {
        "`git add -A && git commit`": lambda: statistics.median(
            float(bash(wakeful, beside, commit)) * 1000 for _ in range(5)
        ),
        "The agent's `write`, checkpoint included": lambda: call_times(wakeful, session_id, "write"),
    }
    compare(f"One changed file of {files:,}", rounds, contestants)


def fork(wakeful, rounds, scaled):
    fillers = {
        "1 KB of files": "head -c 1K /dev/urandom > a",
        f"{scaled(500)} MB": f"head -c {scaled(500)}M /dev/urandom > a",
        f"{scaled(20_000):,} files": tree_of(scaled(20_000)),
    }
    sessions = {name: wakeful.create_session() for name in fillers}
    for name, filler in fillers.items():
        bash(wakeful, sessions[name], filler)
    contestants = {
        name: lambda id=id: statistics.median(timed(lambda: wakeful.client.fork(id)) for _ in range(10))
        for name, id in sessions.items()
    }
    compare("A fork", rounds, contestants)


def bulk(wakeful, scaled):
    print("\n| Files | Writing them, ms | Their checkpoint, ms | Restoring them, ms |\n|---|---|---|---|")
    fillers = {
        f"{scaled(500)} MB, random": f"head -c {scaled(500)}M /dev/urandom > a",
        **{f"{files:,} of 1 KB": tree_of(files) for files in map(scaled, (20_000, 100_000))},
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
        engine, model = stack.enter_context(Engine()), stack.enter_context(mock_model())

        def install(**settings):
            return stack.enter_context(on_docker(engine, model, **settings))

        wakeful = install()
        eventually(lambda: len(engine.api.containers()) == 2)
        measures = {
            "warm": lambda: warm_call(engine, wakeful, options.rounds),
            "first": lambda: first_call(engine, install(SANDBOX_POOL="0"), wakeful, options.rounds),
            "checkpoint": lambda: checkpoint(wakeful, options.rounds, options.scaled),
            "fork": lambda: fork(wakeful, options.rounds, options.scaled),
            "bulk": lambda: bulk(wakeful, options.scaled),
        }
        print("| Measure | Contestant | ms | Times the first's speed |\n|---|---|---|---|")
        for name in options.measures:
            measures[name]()


if __name__ == "__main__":
    names = some_of(["warm", "first", "checkpoint", "fork", "bulk"])
    main(parse_options(__doc__, rounds={"type": int, "default": 7}, measures=names))
