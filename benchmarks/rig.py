"""What the benchmarks share: options, the mock model, taking turns, and watching processes."""

import argparse
import os
import resource
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from tests.support import eventually
from wakeful.testing.installation import free_port, without_credentials

HERE = Path(__file__).parent
LAYOUTS = {"Wakeful": [""], "Wakeful, split": ["session", "sandbox", "vault-proxy", "harness"]}


class Options(argparse.Namespace):
    def scaled(self, count, least=1):
        return max(round(count * self.scale), least)


def parse_options(description, **arguments):
    """Also drops the machine's credentials, and its Docker engine. Each argument has `add_argument`'s keywords."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the sizes; targets are set for 1")
    for name, keywords in arguments.items():
        parser.add_argument(f"--{name}", **keywords)
    options = parser.parse_args(namespace=Options())
    kept = without_credentials(os.environ)
    os.environ.clear()
    os.environ.update(
        {name: value for name, value in kept.items() if not name.startswith(("DOCKER_", "LANGSMITH_", "LANGCHAIN_"))},
        DOCKER_HOST="unix:///nonexistent/docker.sock",
        DOCKER_CONFIG="/nonexistent",
        NO_PROXY="*",
        no_proxy="*",
    )
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 10_240), most_files))
    return options


def some_of(choices):
    return {"nargs": "+", "choices": list(choices), "default": list(choices)}


class MockModel:
    """`mock_model.py`, in a process of its own."""

    def __init__(self, url, http):
        self.url, self._http = url, http

    def visits(self):
        """For each tag, when each request came and when it was answered, on the clock of `time.monotonic`."""
        return self._http.get("/visits").raise_for_status().json()

    def held(self):
        """How many requests have come to be held since the last release."""
        return self._http.get("/held").raise_for_status().json()

    def release(self):
        self._http.delete("/held").raise_for_status()

    def is_up(self):
        with suppress(httpx.ConnectError):
            return self.held() == 0
        return False


@contextmanager
def mock_model():
    port = free_port()
    url, command = f"http://127.0.0.1:{port}", [sys.executable, HERE / "mock_model.py", str(port)]
    with subprocess.Popen(command) as process, httpx.Client(base_url=url, timeout=60) as http:
        try:
            model = MockModel(url, http)
            eventually(model.is_up, timeout=60)
            yield model
        finally:
            process.kill()


def timed(job, *arguments):
    """In milliseconds."""
    start = time.perf_counter()
    job(*arguments)
    return (time.perf_counter() - start) * 1000


def in_turns(rounds, contestants):
    """What each gives in each round, after one to warm up."""
    results = [{name: contestant() for name, contestant in contestants.items()} for _ in range(rounds + 1)]
    return {name: [each[name] for each in results[1:]] for name in contestants}


def until_quiet():
    """Lets what the last run left behind come to an end, such as the filling of a pool of sandboxes."""
    deadline = time.monotonic() + 2
    while psutil.cpu_percent(0.1) * psutil.cpu_count() > 30 and time.monotonic() < deadline:
        pass


def processes_of(wakeful):
    """Its services, without Postgres or sandboxes."""
    return [psutil.Process(service.process.pid) for service in wakeful.services]


def megabytes(processes):
    return sum(process.memory_info().rss for process in processes) / 1e6


def cpu_seconds(processes):
    """With that of their children that have ended."""
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def check_logs(wakeful):
    for service in wakeful.services:
        assert "Traceback" not in (log := service.log.read_text()), log[log.find("Traceback") :][:5000]


def bash(wakeful, session_id, command):
    result = wakeful.client.execute(session_id, "bash", {"command": command})
    assert not result.is_error, result.text
    return result.text


def tree_of(files):
    """A command that writes so many files of 1 KB."""
    return f"""python3 -c '
import os
for number in range({files}):
    os.makedirs(folder := f"tree/{{number // 1000}}/{{number // 50}}", exist_ok=True)
    open(f"{{folder}}/{{number}}.txt", "w").write(os.urandom(500).hex())'"""
