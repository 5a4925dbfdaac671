"""What a sandbox costs on Kubernetes, on the tests' node. `scripts/bench pods` runs it."""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks.report import row, spread, table
from benchmarks.rig import bash, mock_model, parse_options, timed
from tests.cluster import images
from tests.cluster.node import Node
from tests.docker_engine import IMAGE, Engine
from tests.sandbox.sites import KubernetesSite
from tests.support import eventually
from tests.vault.outside import Outside


def megabytes_of_pods(node):
    """Shared pages are split among those who share them."""
    ours = (
        each
        for each in psutil.process_iter()
        if f"{node.name}/kubepods" in Path(f"/proc/{each.pid}/cgroup").read_text()
    )
    return sum(each.memory_full_info().pss for each in ours) / 1e6


def first_calls(site, wakeful, count, pool):
    times = []
    for _ in range(count):
        eventually(lambda: len(site.boxes(wakeful)) == len(times) + pool)
        time.sleep(4 if pool else 0)  # Until the spare has started.
        session_id = wakeful.create_session()
        times.append(timed(bash, wakeful, session_id, "true"))
    return times, session_id


def main(options):
    count = options.scaled(5)
    with ExitStack() as stack:
        engine, node, model = map(stack.enter_context, (Engine(), Node(), mock_model()))
        node.load(engine, IMAGE, images.pause(engine))
        outside = stack.enter_context(Outside(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        site = KubernetesSite(model.url, outside, node)
        table("Pods", "Measure", "Result")
        with site.installation(SANDBOX_POOL="0") as wakeful:
            times, session_id = first_calls(site, wakeful, count, pool=0)
            row("A session's first call, with no pool, ms", spread(times))
            row("A client's later call, ms", spread([timed(bash, wakeful, session_id, "true") for _ in range(50)]))
            row("An idle pod's processes, MB", f"{megabytes_of_pods(node) / count:.0f}")
        with site.installation(SANDBOX_POOL="1") as wakeful:
            row("A session's first call, from the pool, ms", spread(first_calls(site, wakeful, count, pool=1)[0]))


if __name__ == "__main__":
    main(parse_options(__doc__))
