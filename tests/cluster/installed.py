"""The shipped manifests on the test's node, under an overlay such as an operator would write."""

import base64
import json
import os

import anthropic

from tests.docker_engine import IMAGE, ROOT
from tests.support import eventually

SERVICES = ("session", "harness", "sandbox", "vault-proxy")


class Installed:
    def __init__(self, node, model, outside, folder):
        self.node, self.model, self.outside = node, model, outside
        settings = {
            "KUBERNETES_IMAGE": IMAGE,
            "KUBERNETES_REQUEST_CPUS": "0.005",
            "KUBERNETES_REQUEST_MEMORY_MB": "16",
            "SANDBOX_POOL": "1",
            "MODEL_BASE_URL": model.url,
            "EGRESS_ALLOW_PRIVATE": node.our_address,
            "EGRESS_CA_FILE": "/roots/ca.pem",
        }
        (folder / "ca.pem").write_text(outside.ca_file.read_text())
        roots = [
            _added("volumes", {"name": "roots", "configMap": {"name": "roots"}}),
            _added("containers/0/volumeMounts", {"name": "roots", "mountPath": "/roots"}),
        ]
        ours = {"namespace": "wakeful"}
        literals = [f"WAKEFUL_{name}={value}" for name, value in settings.items()]
        overlay = {
            "resources": [os.path.relpath(ROOT / "deploy/kubernetes", folder)],
            "configMapGenerator": [
                ours | {"name": "settings", "behavior": "merge", "literals": literals},
                ours | {"name": "roots", "files": ["ca.pem"]},
            ],
            "secretGenerator": [ours | {"name": "model", "literals": ["WAKEFUL_MODEL_API_KEY=not-a-real-key"]}],
            "patches": [{"target": {"kind": "Deployment"}, "patch": json.dumps(roots)}],
        }
        (folder / "kustomization.yaml").write_text(json.dumps(overlay))
        self._overlay = folder
        self._provide_volume(folder / "volume")
        self.apply()
        self.wait_until_ready()
        service = node.get("/api/v1/namespaces/wakeful/services/session")
        self.url, self.api_key = f"http://{service['spec']['clusterIP']}:8420", self.secret("api-key")
        http = anthropic.DefaultHttpxClient(trust_env=False)
        self.official = anthropic.Anthropic(
            base_url=self.url, api_key=self.api_key, max_retries=30, http_client=http, _strict_response_validation=True
        )

    def kubectl(self, *arguments, **options):
        return self.node.kubectl("--namespace", "wakeful", *arguments, **options)

    def apply(self):
        self.node.kubectl("apply", "--warnings-as-errors", "-k", self._overlay)

    def secret(self, name):
        (value,) = self.node.get(f"/api/v1/namespaces/wakeful/secrets/{name}")["data"].values()
        return base64.b64decode(value).decode()

    def pods(self, service):
        return self.node.pods("wakeful", f"app.kubernetes.io/name={service}")

    def wait_until_ready(self):
        def are_ready():
            deployments = self.node.get("/apis/apps/v1/namespaces/wakeful/deployments")["items"]
            counts = ("replicas", "updatedReplicas", "readyReplicas")
            return all(
                each["status"].get("observedGeneration") == each["metadata"]["generation"]
                and [each["status"].get(count) for count in counts] == [2, 2, 2]
                for each in deployments
            )

        try:
            eventually(are_ready, timeout=240, pause=0.5)
        except AssertionError:
            raise AssertionError(self.kubectl("get", "pods") + self.logs()[-6000:]) from None

    def logs(self):
        return "".join(
            path.read_text() for path in self.node.folder.glob("layers/var/log/upper/pods/wakeful_*/*/*.log")
        )

    def _provide_volume(self, folder):
        """The node has no provisioner."""
        folder.mkdir(mode=0o700)
        os.chown(folder, 10001, 10001)
        spec = {"capacity": {"storage": "20Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": str(folder)}}
        volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "data"}, "spec": spec}
        self.node.kubectl("apply", "-f", "-", input=json.dumps(volume))


def _added(path, value):
    return {"op": "add", "path": f"/spec/template/spec/{path}/-", "value": value}
