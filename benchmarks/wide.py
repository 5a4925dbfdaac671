"""Features off the usual path, small and large, through each client, with the longest stall of the server's loop.

`scripts/bench wide` runs it, on one process. What is large runs once. `hands.py` has commands, restores and forks.
"""

import asyncio
import filecmp
import json
import os
import subprocess
import tarfile
import tempfile
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import uvloop

from benchmarks.mock_model import DELTA
from benchmarks.report import row, spread, table, verdict
from benchmarks.rig import bash, check_logs, mock_model, parse_options, some_of, timed, tree_of
from benchmarks.stalls import pinging
from tests.support import http_client, message, official_client
from wakeful.testing import Installation

LONGEST_STALL = 100  # ms: what a step may add in a crowd
PATIENCE = 600  # seconds
IDLE = b'"type":"session.status_idle"'


class Bench:
    def __init__(self, options, stack):
        self.scaled = options.scaled
        self.wakeful = stack.enter_context(Installation(stack.enter_context(mock_model()).url))
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="wakeful-bench-")))
        self.own, self.http = self.wakeful.client, stack.enter_context(http_client(self.wakeful))
        self.official = stack.enter_context(official_client(self.wakeful))
        self.http.timeout = self.official.timeout = PATIENCE
        self._pinging = stack.enter_context(ExitStack())
        self._longest_stall = self._pinging.enter_context(pinging(self.wakeful.url))

    def cli(self, *arguments):
        variables = {"URL": self.wakeful.url, "API_KEY": self.wakeful.api_key, "DATA_DIR": str(self.folder)}
        environment = os.environ | {f"WAKEFUL_{name}": value for name, value in variables.items()}
        command = [*self.wakeful.command, *arguments]
        done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def measure(self, what, client, job, check, is_small=False):
        """`check` is given what `job` returns, and is not timed."""
        times, stalls, outcomes = [], [], []
        for _ in range(self.scaled(3) if is_small else 1):
            self._longest_stall()
            times.append(timed(lambda: outcomes.append(job())))
            stalls.append(self._longest_stall())
            assert check(outcomes[-1]), f"{what}, through {client}"
        shown = spread(times, 0) if len(times) > 1 else f"{times[0]:,.0f}"
        row(what, client, shown, f"{max(stalls):,.0f}", verdict(f"{LONGEST_STALL} ms", max(stalls) < LONGEST_STALL))
        return outcomes[-1]

    def download(self, path, file):
        with self.http.stream("GET", path) as response, file.open("wb") as saved:
            saved.writelines(response.raise_for_status().iter_bytes())

    def stop_pinging(self):
        self._pinging.close()


async def watch_over_http(bench, order, watchers, deltas):
    """All that each watcher of a new session is sent in one turn."""

    async def frames_of(response):
        received = bytearray()
        while IDLE not in received[-2000:]:
            part = await response.content.readany()
            assert part, "The stream ended before the turn."
            received += part
        response.close()
        return received

    url = f"{bench.wakeful.url}/v1/sessions/{bench.wakeful.create_session()}/events"
    params = {"event_deltas[]": "agent.message"} if deltas else {}
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(
        headers=bench.http.headers.items(), connector=connector, raise_for_status=True
    ) as http:
        streams = [await http.get(f"{url}/stream", params=params) for _ in range(watchers)]
        await http.post(url, json={"events": [message(order)]})
        return await asyncio.gather(*map(frames_of, streams))


def replies(bench, count, is_small):
    what, order, whole = f"A reply of {count:,} deltas", f"steps=0 deltas={count}", DELTA * count

    def official():
        session_id, events, pieces = bench.wakeful.create_session(), bench.official.beta.sessions.events, []
        with events.stream(session_id, event_deltas=["agent.message"]) as stream:
            events.send(session_id, events=[message(order)])
            while (event := next(stream)).type != "session.status_idle":
                pieces += [event.delta.content.text] if event.type == "event_delta" else []
        return "".join(pieces)

    def own():
        bench.own.emit_event(session_id := bench.wakeful.create_session(), message(order))
        return next(bench.own.get_events(session_id, types=["agent.message"], follow=True)).text

    def cli():
        bench.own.emit_event(session_id := bench.wakeful.create_session(), message(order))
        return bench.cli("sessions", "tail", session_id)

    def watch(watchers):
        return lambda: uvloop.run(watch_over_http(bench, order, watchers, deltas=True))

    def all_have_it_twice(streams):
        return all(each.count(DELTA.encode()) == 2 * count for each in streams)

    bench.measure(what, "HTTP", watch(1), all_have_it_twice, is_small)
    bench.measure(what, "Official SDK", official, whole.__eq__, is_small)
    bench.measure(what, "Wakeful's SDK, whole", own, whole.__eq__, is_small)
    bench.measure(what, "CLI, whole", cli, lambda shown: shown.count(DELTA.strip()) == count, is_small)
    bench.measure(
        f"{what}, {bench.scaled(100)} watchers", "HTTP", watch(bench.scaled(100)), all_have_it_twice, is_small
    )


def watchers(bench, count, is_small):
    def watch():
        return uvloop.run(watch_over_http(bench, "steps=100 tool=get_events", count, deltas=False))

    def all_have_all(streams):
        return [each.count(b'"type":"agent.tool_result"') for each in streams] == [100] * count

    bench.measure(f"100 steps, watched by {count}", "HTTP", watch, all_have_all, is_small)


def files(bench, size, is_small):
    """Each upload has content of its own, or the server would have nothing to store."""
    source, copy, api = bench.folder / "source", bench.folder / "copy", bench.official.beta.files

    def upload_over_http():
        with source.open("rb") as file:
            return bench.http.post("/v1/files", files={"file": file}).raise_for_status().json()["id"]

    def upload_officially():
        with source.open("rb") as file:
            return api.upload(file=file).id

    def download_officially(id):
        with api.with_streaming_response.download(id) as response:
            response.stream_to_file(copy)

    clients = {
        "HTTP": (upload_over_http, lambda id: bench.download(f"/v1/files/{id}/content", copy)),
        "Official SDK": (upload_officially, download_officially),
        "Wakeful's SDK": (
            lambda: bench.own.upload("/v1/files", source)["id"],
            lambda id: bench.own.download(f"/v1/files/{id}/content", copy),
        ),
        "CLI": (
            lambda: json.loads(bench.cli("files", "create", source, "--json"))["id"],
            lambda id: bench.cli("files", "download", id, "--output", copy),
        ),
    }

    def is_same(_):
        filecmp.clear_cache()
        same = filecmp.cmp(source, copy, shallow=False)
        copy.unlink()
        return same

    def through(client, upload, download):
        with source.open("wb") as file:
            file.writelines(os.urandom(min(2**20, size - start)) for start in range(0, size, 2**20))
        shown = f"{size / 1e6:,g} MB"
        id = bench.measure(
            f"Uploading {shown}", client, upload, lambda id: api.retrieve_metadata(id).size_bytes == size
        )
        bench.measure(f"Downloading {shown}", client, lambda: download(id), is_same, is_small)

    for client, calls in clients.items():
        through(client, *calls)


def trees(bench, count, is_small):
    session_id, tar, own = bench.wakeful.create_session(), bench.folder / "out.tar", bench.own
    what, route = f"{count:,} files", f"/v1/sessions/{session_id}"

    def listed(id):
        return sum(each.type == "file" for each in own.list_files(id, recursive=True))

    def list_over_http():
        found, params = 0, {"recursive": True, "limit": 10_000}
        while True:
            page = bench.http.get(f"{route}/files", params=params).raise_for_status().json()
            found += sum(each["type"] == "file" for each in page["data"])
            if not page["next_page"]:
                return found
            params["page"] = page["next_page"]

    def is_whole(_):
        with tarfile.open(tar) as archive:
            return sum(member.size for member in archive) == count * 1000

    def is_export(_):
        return tar.stat().st_size > count * 500  # Its import shows that it is whole.

    def has_all(id):
        return id != session_id and listed(id) == count

    bash(bench.wakeful, session_id, "true")
    writing = f"{tree_of(count)}; echo done"
    bench.measure(
        f"Writing and saving {what}",
        "Wakeful's SDK",
        lambda: bash(bench.wakeful, session_id, writing),
        lambda said: said.strip() == "done",
    )
    bench.measure(f"Listing {what}, the first time", "HTTP", list_over_http, count.__eq__)
    bench.measure(f"Listing {what}", "Wakeful's SDK", lambda: listed(session_id), count.__eq__, is_small)
    bench.measure(
        f"Archiving {what}", "Wakeful's SDK", lambda: own.download_archive(session_id, tar), is_whole, is_small
    )
    transfers = {
        "CLI": (
            lambda: bench.cli("sessions", "export", session_id, tar),
            lambda: bench.cli("sessions", "import", tar).strip(),
        ),
        "Wakeful's SDK": (lambda: own.export_session(session_id, tar), lambda: own.import_session(tar).id),
    }
    for client, (export, import_) in list(transfers.items())[: None if is_small else 1]:  # The CLI calls the SDK.
        bench.measure(f"Exporting {what}", client, export, is_export, is_small)
        bench.measure(f"Importing {what}", client, import_, has_all, is_small)


def start_up(bench):
    """It comes last, since nothing answers `/healthz` meanwhile."""
    session_id = bench.wakeful.create_session()
    bench.measure("`wakeful --help`", "CLI", lambda: bench.cli("--help"), lambda shown: "serve" in shown, True)
    listing = "sessions", "list", "--limit", "200"
    bench.measure(
        "`wakeful sessions list`", "CLI", lambda: bench.cli(*listing), lambda shown: session_id in shown, True
    )
    bench.stop_pinging()
    (service,), times = bench.wakeful.services, []
    for _ in range(bench.scaled(3)):
        service.stop()
        times.append(timed(lambda: (service.start(), service.wait_until_ready())))
        assert bench.own.get_session(session_id).status == "idle"
    row("`wakeful serve`, with its Postgres, until ready", "CLI", spread(times, 0), "", "")
    with ExitStack() as stack:
        first = timed(stack.enter_context, Installation("http://unused.invalid"))
    row("The same, the first time", "CLI", f"{first:,.0f}", "", "")


# Each with its small size and its large one.
SIZED = {
    "replies": (replies, 10, 5000),
    "watchers": (watchers, 1, 100),
    "files": (files, 1000, 500_000_000),
    "trees": (trees, 10, 100_000),
}


def main(options):
    with ExitStack() as stack:
        bench = Bench(options, stack)
        table("Wide", "What", "Through", "ms", "Longest stall, ms", "Target for stalls")
        for name, (measure, small, large) in SIZED.items():
            if name in options.measures:
                measure(bench, small, is_small=True)
                measure(bench, options.scaled(large, least=small), is_small=False)
        if "start-up" in options.measures:
            start_up(bench)
        check_logs(bench.wakeful)


if __name__ == "__main__":
    main(parse_options(__doc__, measures=some_of([*SIZED, "start-up"])))
