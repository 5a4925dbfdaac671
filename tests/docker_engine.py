"""A private Docker engine that shares no files with us, reached over TCP with TLS or through its own socket."""

import datetime
import ipaddress
import json
import os
import secrets
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import docker
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support import eventually
from wakeful.testing.installation import free_port

ROOT = Path(__file__).parent.parent
TOOLS = ROOT / ".tools"
IMAGE = "test.invalid/base:1"

# Its own folder and programs move to /mnt. The places where we keep anything are then covered.
_ISOLATE = """
set -e
mount -t tmpfs none /mnt; mkdir /mnt/own /mnt/tools; mount --bind "$1" /mnt/own; mount --bind "$2" /mnt/tools
cd /; for place in "$3" /tmp /dev/shm /run /opt; do mount -t tmpfs none "$place"; done
export PATH=/mnt/tools/usr/sbin:/mnt/tools/usr/bin:/usr/sbin:/usr/bin:/sbin:/bin
ln -s /mnt/own/docker.sock /run/docker.sock
dockerd --config-file /mnt/own/config.json & wait
"""


class Engine:
    def __enter__(self):
        assert os.geteuid() == 0, "a Docker engine needs root"
        assert (TOOLS / "base-image.tar").exists(), "scripts/test provides Docker and its image"
        self._folder = tempfile.TemporaryDirectory(prefix="wakeful-docker-")
        self.folder, self.port = Path(self._folder.name), free_port()
        self.socket_url = f"unix://{self.folder}/docker.sock"
        self._cgroup = f"wakeful-test-{secrets.token_hex(4)}"
        write_certificate(self.folder, "127.0.0.1")
        (self.folder / "config.json").write_text(json.dumps(self._config()))
        namespaces = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        with (self.folder / "log").open("wb") as log:
            command = [*namespaces, "sh", "-c", _ISOLATE, "sh", self.folder, TOOLS / "docker", ROOT]
            self._process = subprocess.Popen(command, stdout=log, stderr=log, env={"PATH": os.environ["PATH"]})
        try:
            self.api = eventually(self._client)
            repository, _, tag = IMAGE.partition(":")
            self.api.import_image_from_file(f"{TOOLS}/base-image.tar", repository, tag, changes=["ENV FROM_IMAGE=yes"])
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if hasattr(self, "api"):
            self.api.close()
        self._process.kill()
        self._process.wait()
        eventually(lambda: remove_cgroups(self._cgroup))
        self._folder.cleanup()

    def variables(self, port=None):
        """For a process that is to find the engine over TCP."""
        host = f"tcp://127.0.0.1:{port or self.port}"
        return {"DOCKER_HOST": host, "DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": str(self.folder)}

    def docker(self, *arguments, program=TOOLS / "docker/usr/bin/docker", variables=None, **options):
        environment = {"DOCKER_HOST": self.socket_url, "DOCKER_CONFIG": str(self.folder), **(variables or {})}
        done = subprocess.run([program, *arguments], env=environment, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    def build(self, tag, *steps):
        self.docker("build", "--network=none", f"--tag={tag}", "-", input="\n".join([f"FROM {IMAGE}", *steps]))
        return tag

    def _config(self):
        own = "/mnt/own"
        return {
            "hosts": [f"unix://{own}/docker.sock", f"tcp://127.0.0.1:{self.port}"],
            "data-root": f"{own}/data",
            "deprecated-key-path": f"{own}/key.json",
            "cgroup-parent": f"/{self._cgroup}",
            "bridge": "none",
            "default-address-pools": [{"base": f"198.19.{self.port % 256}.0/24", "size": 24}],
            "iptables": False,
            "ip-forward": False,
            "ip-masq": False,
            "tlsverify": True,
            "tlscacert": f"{own}/ca.pem",
            "tlscert": f"{own}/cert.pem",
            "tlskey": f"{own}/key.pem",
            "runtimes": {"runsc": {"path": "/mnt/tools/usr/bin/runsc", "runtimeArgs": ["--network=none"]}},
        }

    def _client(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()[-2000:]
        if (self.folder / "docker.sock").exists():
            return docker.APIClient(self.socket_url, version="auto", timeout=120)
        return None


def remove_cgroups(name):
    groups = [*Path("/sys/fs/cgroup").glob(f"*/{name}"), *Path("/sys/fs/cgroup").glob(name)]
    for folder in (folder for group in groups for folder, _, _ in os.walk(group, topdown=False)):
        with suppress(OSError):
            os.rmdir(folder)
    return not groups


def write_certificate(folder, *addresses):
    """One certificate is the authority, the server's and the client's."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(each)) for each in addresses]),
            critical=False,
        )
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    for file in ("ca.pem", "cert.pem"):
        (folder / file).write_bytes(certificate.public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    )
