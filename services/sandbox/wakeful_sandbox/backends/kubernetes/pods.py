"""What a box's pod is, and what its status says.

The porter starts first, and the kubelet holds back the rest until the porter opens the wire's port. So nothing of an
environment's image runs before the network is proven closed. The porter has the whole volume, and the box has parts.
"""

import functools
import inspect
import shlex

from wakeful.jsontext import Json
from wakeful.settings import Settings
from wakeful_sandbox.backends import BoxFailed, Limits, cause_of_exit, program
from wakeful_sandbox.backends.kubernetes import porter
from wakeful_sandbox.hand.results import MEMORY, PACKAGES, READ_ONLY_FOLDERS, SAVED_FOLDERS, SCRATCH

INSTALLATION_LABEL, BOX_LABEL = "wakeful.installation", "wakeful.box"
VOLUME = "/box"

_ETC_FILES = [f"/etc/{name}" for name in (*program.ETC_LINES, "hosts")]
_IN_MEMORY = {"scratch": SCRATCH, "var-tmp": "/var/tmp", "memory": MEMORY, "shm": "/dev/shm"}
_DISK_HEADROOM = 4  # The hand ends a box at twice its limit, with a better message. Packages and mounts come on top.
_HOPELESS = {"ErrImageNeverPull", "ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError"}
_UNPRIVILEGED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}, "readOnlyRootFilesystem": True}

_BOOT = f"""\
import _socket, json, os
porter = _socket.socket(_socket.AF_UNIX)
porter.connect({porter.BOOT_ADDRESS!r})
command, variables = json.load(open(porter.fileno(), closefd=False))
of_image = {{name: value for name, value in os.environ.items() if not name.startswith("KUBERNETES_")}}
os.execvpe(command[0], command, {{**of_image, **variables}})"""


def lay_out() -> list[str]:
    """A command that gives the volume its folders, with what the image has in them, and adds our user to /etc."""
    lines = ["set -e", f"cd {VOLUME}", "mkdir -p etc"]
    for folder in (*SAVED_FOLDERS, PACKAGES):
        lines += [f"mkdir -p .{folder}", f"cp -dR --preserve=mode,timestamps {folder}/. .{folder} || true"]
    lines.append(f"mkdir -p {' '.join(f'.{folder}' for folder in READ_ONLY_FOLDERS)}")
    for name, ours in program.ETC_LINES.items():
        others = f"grep -sEv {shlex.quote(program.OUR_ACCOUNT)} /etc/{name} || true"
        lines.append(f"{{ printf %s {shlex.quote(ours)}; {others}; }} > etc/{name}")
    lines.append(f"printf %s {shlex.quote(program.HOSTS)} > etc/hosts")
    return ["bash", "-c", "\n".join(lines)]


def spec(
    settings: Settings, image: str, limits: Limits, secrets: dict[str, str], lays_out: bool, prepares: bool
) -> Json:
    """With `lays_out`, the image fills the volume itself. With `prepares`, the box can write the folder of packages."""
    whole_volume = [{"name": "files", "mountPath": VOLUME}]
    writable = (*SAVED_FOLDERS, PACKAGES) if prepares else SAVED_FOLDERS
    parts = [
        {"name": "files", "mountPath": path, "subPath": path.lstrip("/"), "readOnly": path not in writable}
        for path in (*SAVED_FOLDERS, PACKAGES, *READ_ONLY_FOLDERS, *_ETC_FILES)
    ]
    box_resources = {
        "limits": {"cpu": _cores(limits.cpus), "memory": f"{limits.memory_mb}Mi"},
        "requests": {
            "cpu": _cores(min(settings.kubernetes_request_cpus, limits.cpus)),
            "memory": f"{min(settings.kubernetes_request_memory_mb, limits.memory_mb)}Mi",
        },
    }
    first = _container("porter", str(settings.kubernetes_image), ["python3", "-ISB", "-c", _porter()], whole_volume) | {
        "restartPolicy": "Always",  # This makes it a sidecar, which starts first and stays.
        "startupProbe": {"tcpSocket": {"port": porter.WIRE_PORT}, "periodSeconds": 1, "failureThreshold": 3600},
        "env": [{"name": name, "value": value} for name, value in secrets.items()],
        "resources": {"limits": {"cpu": "1", "memory": "256Mi"}, "requests": {"cpu": "10m", "memory": "16Mi"}},
    }
    second = _container("lay-out", image, lay_out(), whole_volume) | {"resources": box_resources}
    in_memory = [{"name": name, "mountPath": path} for name, path in _IN_MEMORY.items()]
    box = _container("box", image, ["python3", "-ISB", "-c", _BOOT], parts + in_memory) | {"resources": box_resources}
    return {
        **{str(name): value for name, value in settings.kubernetes_scheduling.items()},
        "runtimeClassName": settings.kubernetes_runtime_class,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,  # At 0, the pod would vanish from the API while it still runs.
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "hostname": "sandbox",
        "dnsPolicy": "None",
        "dnsConfig": {"nameservers": ["127.0.0.1"]},  # A lookup then fails at once. The proxy resolves names.
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": program.USER_ID,
            "runAsGroup": program.USER_ID,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "initContainers": [first, second] if lays_out else [first],
        "containers": [box],
        "volumes": [
            {"name": "files", "emptyDir": {"sizeLimit": f"{_DISK_HEADROOM * limits.disk_mb}Mi"}},
            *(
                {"name": name, "emptyDir": {"medium": "Memory", "sizeLimit": str(program.MEMORY_FOLDER_BYTES)}}
                for name in _IN_MEMORY
            ),
        ],
    }


def owned_by(account: Json | None) -> Json:
    """Some network plugins pass over a pod that has no owner, and `kubectl drain` balks at it."""
    if not account:
        raise BoxFailed("its namespace, or the service account `default` in it, does not exist")
    names = {name: account["metadata"][name] for name in ("name", "uid")}
    return {"apiVersion": "v1", "kind": "ServiceAccount", "controller": True, **names}


def why_removed(pod: Json | None) -> str | None:
    """If that was the cluster's doing."""
    if not pod:
        return "its pod is gone"
    status = pod["status"]
    for condition in status.get("conditions", ()):
        if (condition["type"], condition["status"]) == ("DisruptionTarget", "True"):
            return f"its pod was evicted ({condition.get('message', '').rstrip('. ')})"
    if "deletionTimestamp" in pod["metadata"]:
        return "its pod was deleted"
    if status.get("phase") == "Failed" and "reason" in status:
        return f"its node ended its pod ({status.get('message', status['reason']).rstrip('. ')})"
    return None


def why_gone(pod: Json | None) -> str | None:
    if (cause := why_removed(pod)) or not pod:
        return cause
    for container in _containers(pod):
        waiting, ended = (container["state"].get(state, {}) for state in ("waiting", "terminated"))
        if waiting.get("reason") in _HOPELESS:
            return f"the image {container['image']} cannot be run: {waiting.get('message', waiting['reason'])}"
        ended = ended or container["lastState"].get("terminated", {})  # A porter that restarts has lost its key.
        if ended.get("reason") == "StartError":
            return f"{ended.get('message', '')}. The image needs bash and Python 3.9 or newer"
        if ended and (ended["exitCode"] or container["name"] != "lay-out"):
            return cause_of_exit(ended["exitCode"], ended.get("reason") == "OOMKilled", ended.get("message", ""))
    return None


def why_waiting(pod: Json) -> str:
    unmet = (each.get("message") for each in pod["status"].get("conditions", ()) if each["status"] != "True")
    waiting = (each["state"].get("waiting", {}).get("message") for each in _containers(pod))
    return next(filter(None, (*waiting, *unmet)), "no node has started it")


def address(pod: Json | None) -> str | None:
    """None until its porter runs."""
    is_running = pod and any("running" in container["state"] for container in _containers(pod))
    return pod["status"].get("podIP") if pod and is_running else None


def _containers(pod: Json) -> list[Json]:
    """The box first, since its end also ends the porter."""
    return [*pod["status"].get("containerStatuses", ()), *reversed(pod["status"].get("initContainerStatuses", ()))]


def _container(name: str, image: str, command: list[str], mounts: list[Json]) -> Json:
    return {
        "name": name,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": command,
        "workingDir": "/",
        "volumeMounts": mounts,
        "securityContext": _UNPRIVILEGED,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "terminationMessagePath": "/root/.termination-log",  # It is a file of the node that anyone could fill.
    }


def _cores(count: float) -> str:
    return f"{round(count * 1000)}m"


@functools.cache
def _porter() -> str:
    return inspect.getsource(porter)
