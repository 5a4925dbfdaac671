import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.whole.conftest import outcome
from wakeful.testing import HttpError, Installation, Reply
from wakeful.testing.installation import free_port
from wakeful_session.embedded import embedded_url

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


class StrictCluster(BaseHTTPRequestHandler):
    """An API server with no pods, and a policy that admits none."""

    def do_GET(self):
        found = {"items": [], "metadata": {"name": "default", "uid": "1"}}
        self.answer(*((404, {}) if "/pods/" in self.path else (200, found)))

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.answer(403, {"message": "denied by a policy"})

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


def test_in_a_session_pod_it_blames_only_the_part_that_is_at_fault(start, model, stack, tmp_path):
    api = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), StrictCluster))
    threading.Thread(target=api.serve_forever, daemon=True).start()
    stack.callback(api.shutdown)
    config = {
        "clusters": [{"name": "it", "cluster": {"server": f"http://127.0.0.1:{api.server_port}"}}],
        "users": [{"name": "it", "user": {"token": "none"}}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "current-context": "it",
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    settings = {"SANDBOX": "kubernetes", "KUBERNETES_IMAGE": "any", "SANDBOX_POOL": "0"}
    processes, variables = ["session harness vault-proxy", "sandbox"], {"KUBECONFIG": str(tmp_path / "kubeconfig")}
    wakeful = stack.enter_context(Installation(model.url, processes, settings, variables=variables))
    secrets = tmp_path / "secrets"
    secrets.mkdir()
    (secrets / "WAKEFUL_API_KEY").write_text(wakeful.api_key)
    (secrets / "WAKEFUL_DATABASE_URL").write_text(embedded_url(wakeful.data_dir))
    pod = {f"WAKEFUL_{name}": wakeful.settings[name] for name in ("SANDBOX", "SANDBOX_URL", "VAULT_PROXY_URL")}
    pod |= {"WAKEFUL_URL": wakeful.url, "WAKEFUL_SECRETS_DIR": str(secrets), "WAKEFUL_LOG_FORMAT": "json"}

    model.script = [Reply("OK")]
    status, parts, output = findings(start("doctor", **pod))
    assert (status, parts) == (1, dict.fromkeys(("server", "database", "proxy", "model"), "ok") | {"sandbox": "FAILED"})
    for words in ("commits durably", "denied by a policy", "kubectl -n wakeful-sandboxes get pods"):
        assert words in output
    assert not (tmp_path / "data").exists()  # A pod's root is read-only.

    wakeful.services[1].stop()
    _, parts, output = findings(start("doctor", **pod))
    assert parts == dict.fromkeys(("server", "database", "proxy"), "ok") | {"sandbox": "FAILED"}
    assert f"{pod['WAKEFUL_SANDBOX_URL']}/readyz does not answer" in output

    wakeful.services[0].stop()  # As when Postgres is away, and no pod is ready.
    assert findings(start("doctor", **pod))[1] == {"server": "FAILED", "database": "FAILED"}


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
