"""What only the Kubernetes backend has. The rest of this folder is the contract that it shares."""

import json
import re
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.sandbox.conftest import REGISTRIES
from tests.sandbox.sites import Box, KubernetesSite
from tests.support import box_of, eventually
from tests.vault.outside import API
from wakeful.errors import SetupError
from wakeful.ids import new_id
from wakeful_sandbox.backends.kubernetes.porter import ERRAND_PORT, WIRE_PORT

pytestmark = pytest.mark.slow

ANY_IMAGE = {"DOCKER_ALLOWED_IMAGES": "*"}


@pytest.fixture
def site(kubernetes_site):
    return kubernetes_site


def connects(box, host, port):
    return not box.bash(f"timeout 1 bash -c ': > /dev/tcp/{host}/{port}'").is_error


def test_a_pod_has_no_token_and_reaches_neither_the_cluster_nor_another_pod(site, box):
    neighbour = site.box()
    neighbour.bash("true")
    address = site.pod(site.wakeful, neighbour.session_id)["status"]["podIP"]
    socket.create_connection((address, WIRE_PORT)).close()
    assert (connects(box, "127.0.0.1", WIRE_PORT), connects(box, address, WIRE_PORT)) == (True, False)
    assert not connects(box, site.node.address, 6443)
    assert box.bash("ls /var/run/secrets /box").text.count("No such file") == 2


@pytest.mark.parametrize("port", [ERRAND_PORT, WIRE_PORT])
def test_a_pods_own_certificate_opens_no_pod(site, box, port, tmp_path):
    box.bash("true")
    pod = site.pod(site.wakeful, box.session_id)
    variables = {each["name"]: each["value"] for each in pod["spec"]["initContainers"][0]["env"]}
    (tmp_path / "identity").write_text(variables["IDENTITY"])
    for identity in (None, tmp_path / "identity"):
        tls = ssl.create_default_context(cadata=variables["AUTHORITY"])
        tls.verify_flags = ssl.VERIFY_DEFAULT
        if identity:
            tls.load_cert_chain(identity)
        plain = socket.create_connection((pod["status"]["podIP"], port), timeout=10)
        connection = tls.wrap_socket(plain, server_hostname=pod["metadata"]["name"], suppress_ragged_eofs=False)
        with connection, pytest.raises((ssl.SSLError, ConnectionError)):
            connection.recv(1)  # Admitted, it would wait for us to speak.
    assert box.bash("true").notice is None


def test_a_cluster_that_ignores_the_policy_gets_no_sandbox_and_runs_nothing(site, model_server, node, stack):
    node.policies.ignored_namespaces.add("open")
    careless = KubernetesSite(model_server.url, site.outside, node, "open")
    wakeful = stack.enter_context(careless.installation(SANDBOX_POOL="0"))
    result = careless.box(on=wakeful).bash("true")
    for words in ("its pod can open connections", "The namespace open needs a NetworkPolicy", "did not run"):
        assert words in result.text
    assert careless.boxes(wakeful) == set()
    started = node.get("/api/v1/namespaces/open/events", fieldSelector="reason=Started")["items"]
    assert {event["involvedObject"]["fieldPath"] for event in started} == {"spec.initContainers{porter}"}

    node.policies.ignored_namespaces.remove("open")
    assert careless.box(on=wakeful).bash("echo closed").text == "closed\n"


def test_an_eviction_is_an_ordinary_loss(site, box):
    box.bash("echo kept > a")
    name = box_of(site.wakeful, box.session_id)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    site.node.api.post(f"/api/v1/namespaces/{site.namespace}/pods/{name}/eviction", json=eviction).raise_for_status()
    result = eventually(lambda: (ran := box.bash("sleep 0.2")).notice and ran)
    assert "its pod was evicted" in result.notice or "its pod is gone" in result.notice
    assert box.bash("cat a").text == "kept\n"


def test_replicas_prepare_a_recipe_once_and_serve_each_others_pods(site, stack):
    site.outside.reset()
    wakeful = stack.enter_context(site.installation("session vault-proxy", "sandbox", "harness", SANDBOX_POOL="0"))
    first_replica, first_harness = wakeful.services[1:]
    wakeful.settings["SANDBOX_URL"] = wakeful.add("sandbox").internal_url
    setup = f"sleep 3; curl -sS {site.outside.urls[API]}/page?prepared > page # {new_id('x')}"
    fields = {"environment_id": wakeful.create_environment(REGISTRIES, {"pip": ["owl"]}, setup=setup)}
    first, second = (Box(wakeful, wakeful.create_session(session=fields)) for _ in range(2))
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(first.bash, "cd /tmp; python3 -m owl")]
        eventually(lambda: site.boxes(wakeful))
        wakeful.add("harness")  # It calls the second replica, and takes over while the first still prepares.
        first_harness.kill()
        waiting.append(pool.submit(second.bash, "cd /tmp; python3 -m owl"))
    assert [each.result().text for each in waiting] == ["hoot\n"] * 2
    assert [path for _, path, _, _ in site.outside.requests].count("/page?prepared") == 1
    first_replica.kill()
    assert [box.bash("pwd").text for box in (first, second)] == ["/tmp\n"] * 2


def test_calls_go_on_while_the_api_server_is_away(site, box):
    box.bash("true")
    table = "table ip outage { chain input { type filter hook input priority 0; iif node0 tcp dport 6443 drop; }; }"
    site.node.inside("nft", table)
    try:
        assert box.bash("echo alive").text == "alive\n"
    finally:
        site.node.inside("nft", "delete table ip outage")


def test_system_packages_come_from_an_image_that_one_command_builds(site, owl_image, stack):
    wakeful = stack.enter_context(site.installation(SANDBOX_POOL="0", **ANY_IMAGE))
    lacking, having, missing = (
        site.box(REGISTRIES, packages, on=wakeful, **image)
        for packages, image in (
            ({"apt": ["git", "owl"]}, {}),
            ({"apt": ["git", "owl"]}, {"image": owl_image}),
            (None, {"image": "test.invalid/absent:1"}),
        )
    )
    with ThreadPoolExecutor() as pool:
        results = list(
            pool.map(
                lambda box: box.bash("owl; echo too >> from-image; cat from-image; whoami").text,
                (lacking, having, missing),
            )
        )
    assert "wakeful build-image --push REGISTRY/NAME:TAG git owl" in results[0]
    assert results[1] == "hoot\nmine\ntoo\nagent\n"
    assert "the image test.invalid/absent:1 cannot be run" in results[2]


def test_a_pod_gets_the_operators_placement_is_made_again_if_taken_away_and_says_why_it_waits(site, stack):
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "plain"}, "handler": "runc"}
    site.node.kubectl("apply", "-f", "-", input=json.dumps(runtime))
    settings = {"KUBERNETES_RUNTIME_CLASS": "plain", "KUBERNETES_SCHEDULING": '{"nodeSelector": {"pool": "spot"}}'}
    wakeful = stack.enter_context(site.installation(SANDBOX_POOL="0", KUBERNETES_START_SECONDS="6", **settings))
    box = site.box(on=wakeful)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(box.bash, "echo placed")
        (pod,) = eventually(lambda: site.node.pods(site.namespace, site.label(wakeful)["label"]))
        assert (pod["spec"]["runtimeClassName"], pod["status"]["phase"]) == ("plain", "Pending")
        site.node.api.delete(f"/api/v1/namespaces/{site.namespace}/pods/{pod['metadata']['name']}").raise_for_status()
    assert "did not start in 6 s: 0/1 nodes are available" in waiting.result().text


def test_a_call_waits_for_a_while_when_the_quota_is_full(site, model_server, node, stack):
    cramped = KubernetesSite(model_server.url, site.outside, node, "cramped")
    node.kubectl("create", "quota", "none", "--namespace=cramped", "--hard=pods=0")
    eventually(lambda: node.get("/api/v1/namespaces/cramped/resourcequotas/none")["status"], pause=0.1)
    box = cramped.box(on=stack.enter_context(cramped.installation(SANDBOX_POOL="0")))
    hasty = stack.enter_context(cramped.installation(SANDBOX_POOL="0", KUBERNETES_START_SECONDS="2"))
    assert re.search("no room for it in 2 s.*exceeded quota", cramped.box(on=hasty).bash("true").text)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(box.bash, "echo admitted")
        assert not wait([waiting], timeout=2).done
        node.kubectl("delete", "quota", "none", "--namespace=cramped")
    assert waiting.result().text == "admitted\n"


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"KUBERNETES_IMAGE": ""}, "Set WAKEFUL_KUBERNETES_IMAGE"),
        ({"variables": {"KUBECONFIG": "/nonexistent"}}, "There is no cluster"),
        ({"KUBERNETES_SCHEDULING": "{nodeSelector"}, "WAKEFUL_KUBERNETES_SCHEDULING is not valid"),
        ({"KUBERNETES_SCHEDULING": '{"hostNetwork": true}'}, "WAKEFUL_KUBERNETES_SCHEDULING is not valid"),
    ],
)
def test_a_wrong_setting_is_named(site, settings, complaint):
    with pytest.raises(SetupError, match=complaint), site.installation(**settings):
        pass
