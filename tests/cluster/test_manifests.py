"""`kubectl apply -k` on a real cluster, driven by the official SDK."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import anthropic
import httpx2
import pytest
import yaml

from tests.cluster.installed import SERVICES, Installed
from tests.docker_engine import ROOT
from tests.support import eventually, message, only
from tests.vault.conftest import canary, limited, variable
from tests.vault.outside import Outside
from wakeful.ids import new_id
from wakeful.testing import Reply, ScriptedModel, call
from wakeful.toolset import TOOLSET

pytestmark = pytest.mark.slow

DONE = Reply("Done")
SANDBOXES = "wakeful-sandboxes"


@pytest.fixture(scope="module")
def cluster(node, services_image, tmp_path_factory):
    with (
        ScriptedModel(host=node.our_address) as model,
        Outside(tmp_path_factory.mktemp("outside"), [node.our_address]) as outside,
    ):
        installed = Installed(node, model, outside, tmp_path_factory.mktemp("overlay"))
        yield installed
        installed.official.close()
        node.kubectl("delete", "namespace", "wakeful", SANDBOXES, "--wait=false")
        assert model.violations == []


class Watched:
    """A session, and all that its stream has shown through any number of reconnections."""

    def __init__(self, cluster, **fields):
        self.api = cluster.official.beta.sessions
        self.id = self.api.create(**fields).id
        self.streamed, self.acknowledged = [], []
        self._stream = self.api.events.stream(self.id, timeout=20)

    def send(self, words):
        once = {"Idempotency-Key": new_id("send")}
        self.acknowledged += self.api.events.send(self.id, events=[message(words)], extra_headers=once, timeout=20).data

    def follow_until_idle(self):
        while True:
            with suppress(httpx2.TransportError, anthropic.APIConnectionError), self._stream:
                for event in self._stream:
                    self.streamed.append(event)
                    if event.type == "session.status_idle":
                        return
            resume = {"Last-Event-ID": self.streamed[-1].id}
            self._stream = self.api.events.stream(self.id, extra_headers=resume, timeout=20)

    def results(self):
        return only("agent.tool_result", self.streamed)

    def bash(self, cluster, command):
        body = {"name": "bash", "input": {"command": command}}
        done = cluster.official.post(f"/v1/sessions/{self.id}/execute", body=body, cast_to=object)
        return "".join(block["text"] for block in done["content"])


def session_fields(cluster, secret):
    api, hosts = cluster.official.beta, limited(cluster.node.our_address)
    vault = api.vaults.create(display_name="Test")
    api.vaults.credentials.create(vault.id, auth=variable(secret, hosts))
    return {
        "agent": api.agents.create(name="Worker", model="scripted", tools=[{"type": TOOLSET}]).id,
        "environment_id": api.environments.create(name="Test", config={"type": "cloud", "networking": hosts}).id,
        "vault_ids": [vault.id],
    }


def test_each_secret_is_generated_once_and_given_only_to_those_who_need_it(cluster):
    def mounted(pod):
        return {volume["secret"]["secretName"] for volume in pod["spec"]["volumes"] if "secret" in volume}

    assert {name: mounted(cluster.pods(name)[0]) for name in (*SERVICES, "postgres")} == {
        "session": {"internal-token", "api-key", "database"},
        "harness": {"internal-token"},
        "sandbox": {"internal-token"},
        "vault-proxy": {"internal-token", "encryption-key", "vault-database"},
        "postgres": {"database", "vault-database"},
    }
    with_token = {
        name for name in SERVICES if any("projected" in each for each in cluster.pods(name)[0]["spec"]["volumes"])
    }
    assert with_token == {"sandbox"}
    for namespace, expected in {"wakeful": [], SANDBOXES: ["pods", "serviceaccounts"]}.items():
        rights = cluster.kubectl(
            "auth", "can-i", "--list", "-n", namespace, "--as=system:serviceaccount:wakeful:sandbox"
        )
        assert [line.split()[0] for line in rights.splitlines()[1:] if not line.startswith((" ", "self"))] == expected

    before = cluster.secret("encryption-key")
    cluster.apply()
    cluster.kubectl("wait", "--for=delete", "job/generate-secrets", "--timeout=90s")
    assert cluster.secret("encryption-key") == before


def test_the_production_overlay_is_accepted_by_the_api_server(cluster):
    rendered = cluster.node.kubectl("kustomize", ROOT / "deploy/production")
    cluster.node.kubectl("apply", "--dry-run=server", "--warnings-as-errors", "-f", "-", input=rendered)
    kinds = Counter(thing["kind"] for thing in yaml.safe_load_all(rendered))
    assert [kinds[kind] for kind in ("Deployment", "Ingress", "StatefulSet", "Secret")] == [4, 1, 0, 0]
    assert "image: wakeful" not in rendered


def test_twenty_sessions_outlive_the_loss_of_every_kind_of_pod_and_a_rolling_restart(cluster):
    secret, outside, is_over = canary(), cluster.outside, False
    url = f"{outside.urls[cluster.node.our_address]}/echo?$WAKEFUL_CALL_ID"
    step = f'curl -sS -m 20 -o /dev/null -H "Authorization: Bearer $KEY" {url}; echo $WAKEFUL_CALL_ID >> log; sleep 3'
    cluster.model.script = lambda _: DONE if is_over else Reply(call("bash", command=step))
    fields = session_fields(cluster, secret)
    sessions = [Watched(cluster, **fields) for _ in range(20)]

    def all_move_on():
        """Also sends each session a message, which must not be lost."""
        before = [len(session.results()) for session in sessions]
        for session in sessions:
            session.send("Go on")
        eventually(lambda: all(len(each.results()) > count for each, count in zip(sessions, before, strict=True)), 180)

    with ThreadPoolExecutor(20) as pool:
        following = [pool.submit(session.follow_until_idle) for session in sessions]
        try:
            all_move_on()
            doomed = [cluster.pods(name)[0]["metadata"]["name"] for name in SERVICES]
            cluster.kubectl("delete", "pod", *doomed, "--grace-period=1", "--wait=false")
            in_use = "--command=SELECT max(box) FROM hands WHERE holder IS NOT NULL"
            sandbox = cluster.kubectl("exec", "postgres-0", "--", "psql", "-tA", in_use, "wakeful").strip()
            cluster.node.kubectl("delete", "pod", "--namespace", SANDBOXES, sandbox, "--wait=false")
            all_move_on()
            cluster.wait_until_ready()
            cluster.kubectl("delete", "pod", "postgres-0")
            all_move_on()
            old = {pod["metadata"]["name"] for name in SERVICES for pod in cluster.pods(name)}
            cluster.kubectl("rollout", "restart", "deployment")
            all_move_on()
            cluster.wait_until_ready()
            assert not old & {pod["metadata"]["name"] for name in SERVICES for pod in cluster.pods(name)}
            all_move_on()
        finally:
            is_over = True
    for each in following:
        each.result()

    reached = Counter(path.partition("?")[2] for _, path, _, _ in outside.requests)
    assert set(reached.values()) == {1}
    assert {headers["authorization"] for _, _, headers, _ in outside.requests} == {f"Bearer {secret}"}
    losses = 0
    for session in sessions:
        history = list(session.api.events.list(session.id))
        assert [event.id for event in session.streamed] == [event.id for event in history]
        assert history[-1].stop_reason.type == "end_turn"
        assert [each.id for each in only("user.message", history)] == [each.id for each in session.acknowledged]
        assert [each.tool_use_id for each in session.results()] == [each.id for each in only("agent.tool_use", history)]
        succeeded = [each.tool_use_id for each in session.results() if not each.is_error]
        written = session.bash(cluster, "cat log").split()
        assert (len(set(written)), [id for id in written if id in succeeded]) == (len(written), succeeded)
        lost = sum("was lost" in each.error.message for each in only("session.error", history))
        assert len(session.results()) - len(succeeded) <= lost
        assert len(reached.keys() & written) >= 2
        losses += lost
        session.api.delete(session.id)
    assert losses == 1

    logs = cluster.logs()
    assert (secret in logs, cluster.api_key in logs, "Traceback" in logs) == (False, False, False)
    assert "Serving vault-proxy" in logs
    lines = cluster.kubectl("logs", "deployment/session").splitlines()
    assert {json.loads(line)["service"] for line in lines} == {"session"}


def test_the_documented_backup_brings_back_a_session_with_its_files_and_its_credential(cluster):
    secret = canary()
    session = Watched(cluster, **session_fields(cluster, secret))
    session.bash(cluster, "echo kept > notes")
    dump = cluster.kubectl("exec", "postgres-0", "--", "pg_dump", "--format=custom", "wakeful", input=b"")
    key = cluster.kubectl(
        "exec", "deployment/vault-proxy", "--", "cat", "/secrets/encryption-key/WAKEFUL_ENCRYPTION_KEY"
    )
    session.bash(cluster, "echo later >> notes")

    cluster.kubectl("scale", "deployment", "--all", "--replicas=0")
    cluster.kubectl("wait", "--for=delete", "pod", "--selector=app.kubernetes.io/component=service", "--timeout=90s")
    cluster.node.kubectl("--namespace", SANDBOXES, "delete", "pod", "--all", "--wait=false")
    empty = ["--command=DROP DATABASE wakeful", "--command=CREATE DATABASE wakeful"]  # As in a new installation.
    cluster.kubectl("exec", "postgres-0", "--", "psql", *empty)
    cluster.kubectl("patch", "secret", "encryption-key", '--patch={"stringData": {"WAKEFUL_ENCRYPTION_KEY": "new"}}')
    restore = ["pg_restore", "--clean", "--create", "--exit-on-error", "--dbname=postgres"]
    cluster.kubectl("exec", "--stdin", "postgres-0", "--", *restore, input=dump)
    cluster.kubectl("delete", "secret", "encryption-key")
    cluster.kubectl(
        "create", "secret", "generic", "encryption-key", "--from-file=WAKEFUL_ENCRYPTION_KEY=/dev/stdin", input=key
    )
    cluster.kubectl("scale", "deployment", "--all", "--replicas=2")
    cluster.wait_until_ready()

    url = f"{cluster.outside.urls[cluster.node.our_address]}/echo"
    cluster.model.script = [
        Reply(call("bash", command=f'cat notes; curl -so /dev/null -H "Authorization: $KEY" {url}')),
        DONE,
    ]
    session.send("Go")
    eventually(lambda: session.api.retrieve(session.id).status == "idle", 120, pause=0.2)
    (result,) = only("agent.tool_result", session.api.events.list(session.id))
    assert result.content[-1].text.endswith("kept\n")
    assert cluster.outside.requests[-1][2]["authorization"] == secret


def test_doctor_passes_in_a_pod_and_names_the_policy_once_that_is_gone(cluster):
    cluster.model.script = lambda _: DONE
    report = cluster.kubectl("exec", "deployment/session", "--", "wakeful", "doctor", "--model=scripted")
    assert ("FAILED" in report, "sandbox" in report.lower()) == (False, True)

    cluster.node.kubectl("--namespace", SANDBOXES, "delete", "networkpolicy", "closed")
    fields = session_fields(cluster, canary())
    unpooled = {"wakeful": {"resources": {"cpus": 1}}}
    cluster.official.beta.environments.update(fields["environment_id"], extra_body=unpooled)
    assert "its pod can open connections" in Watched(cluster, **fields).bash(cluster, "true")
