"""A real cluster of one node in namespaces of its own. A veth joins it to us, and to nothing beyond."""

import json
import os
import secrets
import subprocess
import tempfile
from pathlib import Path

import httpx

from tests.cluster.policies import Enforcer
from tests.docker_engine import TOOLS, remove_cgroups, write_certificate
from tests.support import eventually

_PATH = ":".join(
    [f"{TOOLS}/kubernetes/bin", f"{TOOLS}/docker/usr/bin", f"{TOOLS}/docker/usr/sbin", "/usr/sbin:/usr/bin:/sbin:/bin"]
)
_CONTAINERD = """\
version = 2
root = "{folder}/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "test.invalid/pause:1"
restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "{folder}/cni"
"""


class Node:
    def __enter__(self):
        assert os.geteuid() == 0, "a Kubernetes node needs root"
        assert (TOOLS / "kubernetes/bin/kubelet").exists(), "scripts/test provides Kubernetes"
        self._folder = tempfile.TemporaryDirectory(prefix="wakeful-node-")
        self.folder, self.name = Path(self._folder.name), f"wk{secrets.token_hex(4)}"
        self._subnets = link, pods, services = _free_subnets()
        self.our_address, self.address, self.pod_subnet = f"{link}.1", f"{link}.2", f"{pods}.0/24"
        self.kubeconfig = self.folder / "kubeconfig"
        token = self._configure(f"{services}.1")
        self.api = httpx.Client(
            base_url=f"https://{self.address}:6443",
            headers={"authorization": f"Bearer {token}"},
            verify=httpx.create_ssl_context(verify=False),
            timeout=60,
            trust_env=False,
        )
        self.policies = None
        _make_cgroups(self.name)
        namespaces = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        with (self.folder / "node.log").open("wb") as log:
            command = [*namespaces, "bash", Path(__file__).with_name("node.sh"), self.folder]
            environment = {"PATH": _PATH, "SUBNETS": " ".join(self._subnets)}
            self._process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        try:
            self._join()
            eventually(self._is_ready, timeout=120)
            self.policies = Enforcer(self)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self.policies:
            self.policies.stop()
        self._process.kill()
        self._process.wait()
        self.api.close()
        subprocess.run(["ip", "link", "delete", self.name], capture_output=True, env={"PATH": _PATH})
        eventually(lambda: remove_cgroups(self.name), timeout=60)
        self._folder.cleanup()

    def inside(self, *command, **options):
        """Runs it as the node's root."""
        return _run("nsenter", "--target", self._init, "--net", "--mount", "--pid", *command, **options)

    def kubectl(self, *arguments, **options):
        return _run("kubectl", "--kubeconfig", self.kubeconfig, "--cache-dir", self.folder, *arguments, **options)

    def get(self, path, **query):
        return self.api.get(path, params=query).raise_for_status().json()

    def pods(self, namespace, labels=""):
        listed = self.get(f"/api/v1/namespaces/{namespace}/pods", labelSelector=labels)["items"]
        return [pod for pod in listed if "deletionTimestamp" not in pod["metadata"]]

    def signal(self, pod, container, how):
        """Raises ValueError if that does not run."""
        statuses = [*pod["status"].get("containerStatuses", ()), *pod["status"].get("initContainerStatuses", ())]
        (id,) = [each["containerID"] for each in statuses if each["name"] == container and "running" in each["state"]]
        task = f"/run/containerd/io.containerd.runtime.v2.task/k8s.io/{id.rpartition('/')[2]}"
        self.inside("bash", "-c", f"kill -s {how.name} $(cat {task}/init.pid) || true")

    def load(self, engine, *images):
        """From a Docker engine, since there is no registry."""
        saved = self.folder / "images.tar"
        engine.docker("save", "--output", saved, *images)
        self.inside("ctr", "--namespace", "k8s.io", "images", "import", saved)
        saved.unlink()

    def _join(self):
        children = Path(f"/proc/{self._process.pid}/task/{self._process.pid}/children")
        self._init = eventually(children.read_text).strip()
        _run("ip", "link", "add", self.name, "type", "veth", "peer", "name", "node0", "netns", self._init)
        _run("ip", "address", "add", f"{self.our_address}/24", "dev", self.name)
        _run("ip", "link", "set", self.name, "up")
        for subnet in self._subnets[1:]:
            _run("ip", "route", "add", f"{subnet}.0/24", "via", self.address)

    def _is_ready(self):
        assert self._process.poll() is None, (self.folder / "node.log").read_text()
        if not (self.folder / "kubelet-pki").exists():
            return False
        nodes = self.get("/api/v1/nodes")["items"]
        return nodes and not nodes[0]["spec"].get("taints")

    def _configure(self, api_service):
        token, folder = secrets.token_hex(), self.folder
        write_certificate(folder, self.address, api_service)
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "clusters": [
                {
                    "name": "test",
                    "cluster": {"server": f"https://{self.address}:6443", "certificate-authority": f"{folder}/ca.pem"},
                }
            ],
        }
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "address": self.address,
            "authentication": {"x509": {"clientCAFile": f"{folder}/ca.pem"}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "cgroupDriver": "cgroupfs",
            "cgroupRoot": f"/{self.name}",
            "clusterDNS": [self.address],
            "clusterDomain": "cluster.local",
            "evictionHard": {"memory.available": "1Mi", "nodefs.available": "1Mi", "imagefs.available": "1Mi"},
            "failCgroupV1": False,
            "failSwapOn": False,
            "imageGCHighThresholdPercent": 100,
            "oomScoreAdj": 0,
            "podPidsLimit": 4096,
            "resolvConf": "",
        }
        addresses = {"type": "host-local", "subnet": self.pod_subnet, "routes": [{"dst": "0.0.0.0/0"}]}
        network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]}
        (folder / "cni").mkdir()
        for name, content in {
            "tokens.csv": f"{token},admin,admin,system:masters\n",
            "kubeconfig": json.dumps(kubeconfig),
            "kubelet.json": json.dumps(kubelet),
            "cni/pods.conflist": json.dumps(network),
            "containerd.toml": _CONTAINERD.format(folder=folder),
            "Corefile": f".:53 {{\nbind {self.address}\n"
            f"kubernetes cluster.local {{\nkubeconfig {self.kubeconfig} test\nnoendpoints\n}}\n}}\n",
        }.items():
            (folder / name).write_text(content)
        return token


def _run(*command, input=None):
    """Its output, as bytes if its input is."""
    is_text = not isinstance(input, bytes)
    done = subprocess.run(command, input=input, capture_output=True, text=is_text, env={"PATH": _PATH})
    assert done.returncode == 0, done.stderr
    return done.stdout


def _free_subnets():
    """From the range that is set aside for testing networks."""
    taken = _run("ip", "route")
    first = next(each for each in secrets.SystemRandom().sample(range(0, 256, 4), 64) if f"198.18.{each}." not in taken)
    return [f"198.18.{first + number}" for number in range(3)]


def _make_cgroups(name):
    root = Path("/sys/fs/cgroup")
    for hierarchy in [root] if (root / "cgroup.controllers").exists() else root.iterdir():
        (hierarchy / name).mkdir(exist_ok=True)
    for inherited in root.glob("cpuset/cpuset.[cm]??s"):
        (inherited.parent / name / inherited.name).write_text(inherited.read_text())
