"""The shipped Compose file on a real engine."""

import json

import pytest

from tests.docker_engine import IMAGE, ROOT, TOOLS
from tests.support import eventually
from wakeful import Wakeful
from wakeful.testing import Reply, ScriptedModel, call
from wakeful.testing.installation import free_port
from wakeful.toolset import TOOLSET

pytestmark = pytest.mark.slow

SCRIPT = [
    Reply(call("bash", command="echo kept > notes")),
    Reply("Saved"),
    Reply(call("bash", command="cat notes")),
    Reply("Read"),
]


def test_compose_serves_a_session_that_outlives_down_and_up(engine, services_image, tmp_path, stack):
    port = free_port()
    (tmp_path / "compose.yaml").write_text((ROOT / "deploy/compose.yaml").read_text())
    variables = {"WAKEFUL_PORT": str(port), "WAKEFUL_MODEL_API_KEY": "not-a-real-key"}

    def compose(*arguments):
        return engine.docker(
            *arguments, program=TOOLS / "kubernetes/bin/docker-compose", variables=variables, cwd=tmp_path
        )

    def turn():
        client.emit_event(session_id, {"type": "user.message", "content": [{"type": "text", "text": "Go"}]})
        eventually(lambda: client.get_session(session_id).status == "idle", 90, pause=0.1)
        return list(client.get_events(session_id, types=["agent.tool_result"]))[-1]

    # The model needs an address on the containers' network, which must outlive them.
    (tmp_path / "compose.override.yaml").write_text("networks: {default: {name: shared, external: true}}")
    network = engine.api.create_network("shared")["Id"]
    stack.callback(engine.api.remove_network, network)
    gateway = engine.api.inspect_network(network)["IPAM"]["Config"][0]["Subnet"].replace("0/24", "1")
    model = stack.enter_context(ScriptedModel(SCRIPT, host=gateway))
    (tmp_path / "settings.env").write_text(f"WAKEFUL_MODEL_BASE_URL={model.url}\nWAKEFUL_DOCKER_IMAGE={IMAGE}\n")
    stack.callback(compose, "down", "--volumes", "--timeout=1")
    compose("up", "--detach", "--wait")

    key = compose("exec", "-T", "session", "cat", "/secrets/api-key/WAKEFUL_API_KEY").strip()
    client = stack.enter_context(Wakeful(f"http://127.0.0.1:{port}", key))
    agent = client.request("POST", "/v1/agents", {"name": "Test", "model": "scripted", "tools": [{"type": TOOLSET}]})
    environment = client.request("POST", "/v1/environments", {"name": "Test"})
    session_id = client.request("POST", "/v1/sessions", {"agent": agent["id"], "environment_id": environment["id"]})[
        "id"
    ]
    assert not turn().data["is_error"]
    assert compose("exec", "-T", "harness", "bash", "-c", "id -u; ls /secrets").split() == ["10001", "internal-token"]
    lines = compose("logs", "--no-log-prefix", "session").splitlines()
    assert {json.loads(line)["service"] for line in lines} == {"session"}

    compose("down")
    compose("up", "--detach", "--wait")
    assert turn().text.endswith("kept\n")
