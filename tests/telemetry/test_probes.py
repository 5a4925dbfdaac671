"""What a kubelet and an operator see of one process when something is wrong."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support import eventually, postmaster
from tests.telemetry.collector import get, log_lines, logged, samples, total
from wakeful.testing import Installation, Reply
from wakeful.testing.installation import Service, free_port

pytestmark = pytest.mark.slow

WAKEFUL = (sys.executable, "-m", "wakeful_cli")


@pytest.fixture(scope="module")
def faulty(model_server):
    command = (sys.executable, str(Path(__file__).with_name("faulty_server.py")))
    with Installation(model_server.url, settings={"LOG_FORMAT": "json", "SANDBOX_POOL": "0"}, command=command) as made:
        yield made


def statuses(service):
    return [get(service, path).status_code for path in ("/healthz", "/readyz")]


def test_a_stuck_event_loop_fails_the_probe_and_the_log_says_where_it_is(faulty):
    (service,) = faulty.services
    assert httpx.get(f"{faulty.url}/healthz", timeout=60).is_success  # Starting up is over.
    ticks = total(samples(service), "wakeful_event_loop_lag_seconds_count")
    eventually(lambda: total(samples(service), "wakeful_event_loop_lag_seconds_count") > ticks)
    service.process.send_signal(signal.SIGUSR1)
    try:
        eventually(lambda: any("wait_for_the_test" in line.get("stack", "") for line in log_lines(service)))
        assert logged(service, "has been stuck")["level"] == "error"
        with pytest.raises(httpx.TimeoutException):
            get(service, "/healthz", timeout=0.3)
    finally:
        (service.log.parent / "go").touch()
    assert logged(service, "runs again")
    assert statuses(service) == [200, 200]
    assert total(samples(service), "wakeful_event_loop_lag_seconds_sum") > 2


def test_with_a_frozen_database_it_is_alive_and_unready_and_still_gives_metrics(faulty):
    (service,) = faulty.services
    postgres = psutil.Process(postmaster(faulty)[0])
    postgres.suspend()
    backends = postgres.children()
    try:
        for each in backends:
            each.suspend()
        assert statuses(service) == [200, 503]
        scraped = eventually(lambda: total(read := samples(service), "wakeful_database_up") == 0 and read)
        assert "wakeful_harnesses" not in {each.name for each in scraped}
        assert httpx.get(f"{faulty.url}/healthz").status_code == 200
    finally:
        for each in (*backends, postgres):
            each.resume()
    eventually(lambda: statuses(service) == [200, 200] and total(samples(service), "wakeful_database_up") == 1)


def test_a_dead_job_fails_the_probe_and_all_that_is_printed_is_json(faulty, chat):
    (service,) = faulty.services
    chat([Reply("Done")], faulty).turn("Go")
    service.process.send_signal(signal.SIGUSR2)
    assert "CancelledError" in logged(service, "vital job has died", level="critical")["exception"]
    assert [*statuses(service), httpx.get(f"{faulty.url}/healthz").status_code] == [503, 503, 529]

    assert logged(service, "The SDK is loaded")["message"].endswith("False")
    assert logged(service, "Serving")["public_url"] == faulty.url
    assert logged(service, "library's\nwarning", logger="library")["service"] == "harness,sandbox,session,vault-proxy"
    assert logged(service, "A Python warning")
    assert "ZeroDivisionError" in logged(service, "A thread failed")["exception"]
    service.stop()
    assert [words for words in ("chatter", "its secret", "arguments") if words in str(log_lines(service))] == []


def test_a_service_that_waits_for_its_peers_is_alive_and_unready(tmp_path):
    nowhere = f"http://127.0.0.1:{free_port()}"
    settings = {"DATA_DIR": str(tmp_path), "SESSION_URL": nowhere, "VAULT_PROXY_URL": nowhere, "SANDBOX": "local"}
    environment = os.environ | {f"WAKEFUL_{name}": value for name, value in settings.items()}
    environment |= {"OTEL_EXPORTER_OTLP_ENDPOINT": nowhere, "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
    service = Service([*WAKEFUL, "serve", "sandbox"], environment, tmp_path / "log", free_port())

    def answers():
        with suppress(httpx.TransportError):
            return statuses(service)

    try:
        assert eventually(answers) == [200, 503]
        eventually(lambda: "WARNING wakeful.telemetry.tracing: Tracing is off" in service.log.read_text())
    finally:
        service.stop()


def test_a_bad_setting_is_reported_as_json(tmp_path):
    settings = {"WAKEFUL_LOG_FORMAT": "JSON", "WAKEFUL_LOG_LEVEL": "loud", "WAKEFUL_DATA_DIR": str(tmp_path)}
    ended = subprocess.run([*WAKEFUL, "serve"], env=os.environ | settings, capture_output=True, text=True, timeout=60)
    line = json.loads(ended.stdout + ended.stderr)
    assert (ended.returncode, line["level"]) == (1, "critical")
    assert line["message"].startswith("WAKEFUL_LOG_LEVEL is not valid")
