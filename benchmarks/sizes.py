"""Whether reading and waking cost more in a long log, or listing among many sessions, and what idle sessions cost.

`scripts/bench sizes` runs it, on a small installation and a large one, which take turns.
"""

import functools
import statistics
import time
from contextlib import ExitStack

import psutil

from benchmarks import seeding
from benchmarks.mock_model import FILE_CONTENT, FILE_NAME
from benchmarks.report import row, spread, table, verdict
from benchmarks.rig import (
    check_logs,
    cpu_seconds,
    in_turns,
    megabytes,
    mock_model,
    parse_options,
    processes_of,
    timed,
    until_quiet,
)
from tests.support import message, official_client, postmaster
from wakeful.testing import Installation

SMALL = 1000  # events, and sessions
CONTEXT_STEPS = 70  # between two compactions. Two such contexts and the open one make about `SMALL` events.
OPEN_STEPS = 50
MOST_RATIO = 2
MOST_IDLE_SHARE, MOST_MORE_MEGABYTES = 0.01, 5  # Two starts of the same services differ by a few MB.


class Site:
    """An installation whose harness has a process of its own, so that it can be made to forget."""

    def __init__(self, model, stack):
        self.model = model
        self.wakeful = stack.enter_context(Installation(model.url, ["session sandbox vault-proxy", "harness"]))
        self.client = self.wakeful.client
        self.official = stack.enter_context(official_client(self.wakeful)).beta.sessions
        self.short_id = self.wakeful.create_session(tools=[])
        self.turn(self.short_id, "steps=0")

    def length(self, session_id):
        return self.client.get_session(session_id).wakeful.log_length

    def until_idle(self, session_id, start, reason):
        idle = next(self.client.get_events(session_id, start, types=["session.status_idle"], follow=True))
        assert idle.data["stop_reason"]["type"] == reason, idle

    def turn(self, session_id, order, reason="end_turn"):
        start = self.length(session_id)
        self.client.emit_event(session_id, message(order))
        self.until_idle(session_id, start, reason)

    def restart(self, services):
        for service in reversed(services):
            service.stop()
        for service in services:
            service.start()
        for service in services:
            service.wait_until_ready()

    def add_sessions(self, count):
        seeding.copy_session(self.wakeful, self.short_id, count - 1)
        seeding.settle(self.wakeful)
        assert self.client.request("GET", "/v1/fleet")["counts"]["idle"] == count

    def add_long_session(self, events):
        """It ends in a context of some steps and a request that failed, which `wake` repeats."""
        self.id = self.wakeful.create_session()
        self.client.execute(self.id, "write", {"file_path": FILE_NAME, "content": FILE_CONTENT})
        for _ in range(2):
            start = self.length(self.id)
            self.turn(self.id, f"steps={CONTEXT_STEPS} tool=read")
            compacted_from = self.length(self.id)
            assert self.client.compact(self.id)
            self.until_idle(self.id, compacted_from, "end_turn")
        assert len(list(self.client.get_events(self.id, start, types=["context.summary", "state.snapshot"]))) == 2
        seeding.repeat_end_of_log(self.wakeful, self.id, start, (events - SMALL) // (self.length(self.id) - start))
        self.turn(self.id, f"steps={OPEN_STEPS} tool=read end=refuse tag={self.id}", "retries_exhausted")
        seeding.settle(self.wakeful)
        self.events = self.length(self.id)
        (self.middle,) = self.client.get_events(self.id, self.events // 2, self.events // 2 + 1)

    def read(self, *window, **options):
        return list(self.client.get_events(self.id, *window, **options))

    def wake(self):
        """Milliseconds until the model has the request, from a harness that has never seen this session."""
        self.restart(self.wakeful.services[1:])
        self.turn(self.short_id, "steps=0")
        until_quiet()
        start, requests = self.length(self.id), len(self.model.visits()[self.id])
        woken_at = time.monotonic()
        assert self.client.wake(self.id).woken
        self.until_idle(self.id, start, "retries_exhausted")  # The model refuses only if it is shown all the steps.
        ((arrived_at,),) = self.model.visits()[self.id][requests:]
        return (arrived_at - woken_at) * 1000


RESULTS = ["agent.tool_result"]
# How many items each must give, and the call.
READS = {
    "100 events from the middle": (100, lambda site: site.read(site.middle.position, site.middle.position + 100)),
    "The last 100 events": (100, lambda site: site.read(-100)),
    "20 tool results after the middle": (
        20,
        lambda site: site.read(around=site.middle.id, before=0, after=20, types=RESULTS)[-20:],
    ),
    "The last 20 tool results": (20, lambda site: site.read(-20, types=RESULTS)),
    "The last 3 user messages": (3, lambda site: site.read(-3, types=["user.message"])),
    "The last of a type that only the start has": (1, lambda site: site.read(-1, types=["client.tool_use"])),
    "The last of a type that is not there": (0, lambda site: site.read(-1, types=["custom.note"])),
    "Official SDK: the last 20 events": (
        20,
        lambda site: site.official.events.list(site.id, order="desc", limit=20).data,
    ),
    "Official SDK: the first 20 tool results": (
        20,
        lambda site: site.official.events.list(site.id, types=RESULTS, limit=20).data,
    ),
    "Official SDK: the session": (1, lambda site: [site.official.retrieve(site.id)]),
}
LISTS = {
    "Official SDK: 20 sessions": (20, lambda site: site.official.list(limit=20).data),
    "Official SDK: those that run": (0, lambda site: site.official.list(statuses=["running"]).data),
    "`/v1/fleet`, 50 sessions": (50, lambda site: site.client.request("GET", "/v1/fleet")["data"]),
}


def compare(name, rounds, sites, measure):
    small, large = in_turns(rounds, {site: functools.partial(measure, site) for site in sites}).values()
    ratio = statistics.median(large) / statistics.median(small)
    row(name, spread(small), spread(large), f"{ratio:.2f}", verdict(f"{MOST_RATIO}x", ratio <= MOST_RATIO))


def compare_calls(calls, rounds, sites):
    def check(site, count, call):
        assert len(found := call(site)) == count, len(found)

    for name, (count, call) in calls.items():
        compare(name, rounds, sites, lambda site, count=count, call=call: timed(check, site, count, call))


def idle(empty, full, sessions, seconds):
    """Both have just started, so that whatever a start loads is counted."""
    for site in (empty, full):
        site.restart(site.wakeful.services)
    time.sleep(min(seconds, 3))  # Some of the start goes on in the background.

    def cpu(site):
        postgres = psutil.Process(postmaster(site.wakeful)[0])
        return cpu_seconds(processes_of(site.wakeful)), cpu_seconds([postgres, *postgres.children()])

    before = [cpu(empty), cpu(full)]
    time.sleep(seconds)
    after = [cpu(empty), cpu(full)]
    shares = [[(b - a) / seconds for a, b in zip(*pair, strict=True)] for pair in zip(before, after, strict=True)]
    memory = [megabytes(processes_of(site.wakeful)) for site in (empty, full)]
    targets = (
        verdict("no more memory", memory[1] - memory[0] <= MOST_MORE_MEGABYTES),
        verdict(f"{MOST_IDLE_SHARE:.0%} more", sum(shares[1]) - sum(shares[0]) < MOST_IDLE_SHARE),
        verdict(f"{MOST_IDLE_SHARE:.0%} in all", sum(shares[1]) < MOST_IDLE_SHARE),
    )
    columns = "Services' MB", "Services' CPU, of a core", "Postgres's", "Both", "Targets"
    table(f"At rest for {seconds} s", "Idle sessions", *columns)
    for count, size, own, outcome in zip((1, sessions), memory, shares, ("", "; ".join(targets)), strict=True):
        row(f"{count:,}", f"{size:.1f}", *(f"{share:.2%}" for share in (*own, sum(own))), outcome)


def main(options):
    sessions, events = options.scaled(100_000, least=SMALL), options.scaled(1_000_000, least=SMALL)
    rounds = options.scaled(25, least=7)
    with ExitStack() as stack:
        model = stack.enter_context(mock_model())
        sites = small, large = Site(model, stack), Site(model, stack)
        large.add_sessions(sessions)
        idle(small, large, sessions, options.scaled(15))

        small.add_sessions(SMALL)
        table("Many sessions", "Call", f"ms among {SMALL:,}", f"ms among {sessions:,}", "Ratio", "Target")
        compare_calls(LISTS, rounds, sites)

        small.add_long_session(SMALL)
        large.add_long_session(events)
        table("A long log", "Call", *(f"ms at {site.events:,} events" for site in sites), "Ratio", "Target")
        compare_calls(READS, rounds, sites)
        compare("`wake`, until the model has the request", options.scaled(5), sites, Site.wake)
        for site in sites:
            check_logs(site.wakeful)


if __name__ == "__main__":
    main(parse_options(__doc__))
