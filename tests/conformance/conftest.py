"""The server under test: the one at `CONFORMANCE_URL`, or else the test installation."""

import os
import socket
from contextlib import suppress

import anthropic
import pytest

from tests.conformance.obedient import obedient
from tests.conformance.operations import OPERATIONS, operation_of
from tests.conformance.things import Things


@pytest.fixture
def server(request):
    if url := os.environ.get("CONFORMANCE_URL"):
        if not (key := os.environ.get("CONFORMANCE_API_KEY")):
            pytest.exit("Set CONFORMANCE_API_KEY to a key of the server at CONFORMANCE_URL.")
        return {"base_url": url, "api_key": key}
    request.getfixturevalue("model").script = obedient
    wakeful = request.getfixturevalue("wakeful")
    return {"base_url": wakeful.url, "api_key": wakeful.api_key}


@pytest.fixture
def answered():
    """The operations that have succeeded in this test."""
    return set()


@pytest.fixture
def api(server, answered):
    def record(response):
        if response.is_success:
            path = response.request.url.path
            answered.add(operation_of(response.request.method, path[path.rfind("/v1/") :]))

    http = anthropic.DefaultHttpxClient(event_hooks={"response": [record]})
    options = {"http_client": http, "max_retries": 0, "timeout": 100, "_strict_response_validation": True}
    with anthropic.Anthropic(**server, **options) as client:
        yield client.beta


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Ahead of the clean-up, whose calls prove nothing."""
    outcome = yield
    if resources := getattr(item.function, "drives", ()):
        missed = {each for each in OPERATIONS if each.resource in resources} - item.funcargs["answered"]
        assert not missed, f"The SDK has operations that this test does not drive: {sorted(map(str, missed))}"
    return outcome


@pytest.fixture
def make(api):
    things = Things(api, os.environ.get("CONFORMANCE_MODEL", "claude-haiku-4-5"))
    yield things
    for remove, id in reversed(things.made):
        with suppress(anthropic.APIStatusError):  # The test may have removed it.
            remove(id)


@pytest.fixture
def outside_url():
    """For webhooks and MCP servers. By default, a port of ours where nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield os.environ.get("CONFORMANCE_OUTSIDE_URL") or f"https://127.0.0.1:{held.getsockname()[1]}/owner/name"
