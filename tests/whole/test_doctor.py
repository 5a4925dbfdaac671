import re

import pytest

from tests.whole.conftest import outcome
from wakeful.testing import HttpError, Reply
from wakeful.testing.installation import free_port

pytestmark = pytest.mark.slow


def findings(process):
    status, output, complaints = outcome(process)
    assert "Traceback" not in complaints
    return status, {part: word for word, part in re.findall(r"^(ok|FAILED) +(\w+):", output, re.MULTILINE)}, output


def test_it_tries_a_running_server_and_leaves_no_session(start, model, install):
    wakeful = install()
    there = {"WAKEFUL_URL": wakeful.url, "WAKEFUL_API_KEY": wakeful.api_key}
    model.script = [Reply("OK")]
    well = dict.fromkeys(("server", "database", "sandbox", "proxy", "model"), "ok")
    assert findings(start("doctor", **there))[:2] == (0, well)

    model.script = lambda request: HttpError(529, "overloaded_error", "Too busy")
    status, parts, output = findings(start("doctor", **there))
    assert (status, parts, "Too busy" in output) == (1, well | {"model": "FAILED"}, True)
    left = [wakeful.client.request("GET", f"/v1/{kind}")["data"] for kind in ("sessions", "environments", "agents")]
    assert left == [[], [], []]


def test_without_a_server_it_finds_a_lost_encryption_key_a_missing_backend_and_a_missing_model_key(start, install):
    wakeful = install()
    wakeful.services[0].stop()
    status, parts, output = findings(start("doctor", WAKEFUL_DATA_DIR=str(wakeful.data_dir)))
    assert (status, parts) == (1, {"database": "FAILED", "sandbox": "ok", "proxy": "ok", "model": "FAILED"})
    assert ("encryption key that is missing" in output, "ANTHROPIC_API_KEY" in output) == (True, True)
    assert not (wakeful.data_dir / "encryption_key").exists()

    status, parts, output = findings(start("doctor", WAKEFUL_SANDBOX="docker"))
    assert (status, parts, "Docker" in output) == (1, {"database": "ok", "server": "FAILED"}, True)


def test_it_names_a_server_or_a_database_that_is_away_and_shows_no_password(start):
    assert findings(start("doctor", WAKEFUL_URL=f"http://127.0.0.1:{free_port()}", WAKEFUL_API_KEY="k"))[:2] == (
        1,
        {"server": "FAILED"},
    )
    away = f"postgresql://me:hunter2@127.0.0.1:{free_port()}/db"
    _, parts, output = findings(start("doctor", WAKEFUL_DATABASE_URL=away, WAKEFUL_SANDBOX="docker"))
    assert (parts["database"], "hunter2" in output) == ("FAILED", False)
