"""Each backend, with the means to look at its boxes and to harm them from outside."""

import json
import os
import signal
import sys

from tests.docker_engine import IMAGE
from tests.support import box_of, eventually, local_hand, sql
from tests.vault.outside import API
from wakeful.testing import Installation


class Box:
    def __init__(self, wakeful, session_id=None):
        self.wakeful, self.client = wakeful, wakeful.client
        self.session_id = session_id or wakeful.create_session()

    def use(self, name, /, **input):
        return self.client.execute(self.session_id, name, input)

    def bash(self, command, **options):
        return self.use("bash", command=command, **options)

    def put(self, name, data):
        self.bash(f"printf '{''.join(f'{chr(92)}x{byte:02x}' for byte in data)}' > {name}")

    def get(self, name):
        return bytes.fromhex(self.bash(f"od -An -v -tx1 {name}").text)

    def fork(self, event_id=None):
        return Box(self.wakeful, self.client.fork(self.session_id, event_id).id)

    def delete(self):
        self.client.request("DELETE", f"/v1/sessions/{self.session_id}")


class Site:
    engine = node = None
    has_image = True

    def __init__(self, model_url, outside):
        self.outside, self._model_url = outside, model_url
        self.settings, self.variables = {}, {}

    def installation(self, *processes, variables=None, **settings):
        registry = self.outside.urls[API]
        settings = {
            "EGRESS_ALLOW_PRIVATE": API,
            "EGRESS_CA_FILE": str(self.outside.ca_file),
            "PACKAGE_MIRRORS": f"pip={registry}/simple npm={registry}/npm/ apt={registry}",
            **self.settings,
            **settings,
        }
        command = ["env", *map("=".join, (variables or self.variables).items()), sys.executable, "-m", "wakeful_cli"]
        return Installation(self._model_url, processes or [""], settings, command)

    def box(self, networking=None, packages=None, on=None, **options):
        wakeful = on or self.wakeful
        environment_id = wakeful.create_environment(networking, packages, **options)
        return Box(wakeful, wakeful.create_session(session={"environment_id": environment_id}))

    def label(self, wakeful):
        wakeful.id = getattr(wakeful, "id", None) or sql(wakeful, "SELECT id FROM installation")[0][0]
        return {"label": f"wakeful.installation={wakeful.id}"}


class LocalSite(Site):
    has_image = False

    def boxes(self, wakeful):
        return {path.name for path in wakeful.data_dir.glob("sandboxes/*/boxes/box-*")}

    def templates(self, wakeful):
        return list(wakeful.data_dir.glob("sandboxes/*/templates/*"))

    def workspaces(self, wakeful, name):
        """Each file of this name in a box's /workspace, as the host sees it."""
        return list(wakeful.data_dir.glob(f"sandboxes/*/boxes/*/files/workspace/{name}"))

    def signal(self, wakeful, session_id, how=signal.SIGKILL):
        os.kill(local_hand(wakeful, session_id), how)


class DockerSite(Site):
    def __init__(self, model_url, outside, engine):
        super().__init__(model_url, outside)
        self.engine, self.variables = engine, engine.variables()
        self.settings = {"SANDBOX": "docker", "DOCKER_IMAGE": IMAGE}

    def boxes(self, wakeful):
        containers = self.engine.api.containers(all=True, filters=self.label(wakeful))
        return {each["Names"][0].removeprefix("/wakeful-") for each in containers}

    def templates(self, wakeful):
        tags = (tag for image in self.engine.api.images(filters=self.label(wakeful)) for tag in image["RepoTags"])
        return [tag for tag in tags if "plain" not in tag]

    def workspaces(self, wakeful, name):
        return list(self.engine.folder.glob(f"data/volumes/*/_data/{name}"))

    def signal(self, wakeful, session_id, how=signal.SIGKILL):
        self.engine.api.kill(f"wakeful-{box_of(wakeful, session_id)}", how.name)


class KubernetesSite(Site):
    """The services run outside the node, which routes between them and the pods."""

    def __init__(self, model_url, outside, node, namespace="contract"):
        super().__init__(model_url, outside)
        self.node, self.namespace, self.variables = node, namespace, {"KUBECONFIG": str(node.kubeconfig)}
        self.settings = {
            "SANDBOX": "kubernetes",
            "KUBERNETES_IMAGE": IMAGE,
            "KUBERNETES_NAMESPACE": namespace,
            "KUBERNETES_PROBE_PORT": "0",
            "KUBERNETES_REQUEST_CPUS": "0.001",
            "KUBERNETES_REQUEST_MEMORY_MB": "16",
        }
        level = {"pod-security.kubernetes.io/enforce": "restricted"}
        from_us = [{"from": [{"ipBlock": {"cidr": node.our_address + "/32"}}]}]
        policy = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"], "ingress": from_us}
        things = [
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": level}},
            {
                "apiVersion": "networking.k8s.io/v1",
                "kind": "NetworkPolicy",
                "metadata": {"name": "closed"},
                "spec": policy,
            },
        ]
        node.kubectl("apply", "-n", namespace, "-f", "-", input="\n".join(map(json.dumps, things)))
        node.kubectl("wait", "-n", namespace, "--for=create", "serviceaccount/default")

    def boxes(self, wakeful):
        pods = self.node.pods(self.namespace, self.label(wakeful)["label"])
        return {pod["metadata"]["labels"]["wakeful.box"] for pod in pods}

    def templates(self, wakeful):
        return sql(wakeful, "SELECT id FROM files WHERE kind = 'template'")

    def workspaces(self, wakeful, name):
        return list(self.node.folder.glob(f"kubelet/pods/*/volumes/*empty-dir/files/workspace/{name}"))

    def pod(self, wakeful, session_id):
        (pod,) = self.node.pods(self.namespace, f"wakeful.box={box_of(wakeful, session_id) or 'none'}")
        return pod

    def signal(self, wakeful, session_id, how=signal.SIGKILL):
        def reported_running():  # A pod serves a moment before its status says so.
            pod = self.pod(wakeful, session_id)
            return "waiting" not in pod["status"]["containerStatuses"][0]["state"] and pod

        self.node.signal(eventually(reported_running, pause=0.05), "box", how)
