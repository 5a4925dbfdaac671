"""A real S3-compatible server on loopback, with made-up keys."""

import json
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from obstore.exceptions import BaseError
from obstore.store import S3Store

from tests.support import eventually
from wakeful.testing.installation import free_port

BUCKET, KEY_ID, KEY = "wakeful", "made-up", "made-up-secret"


class Seaweed:
    def __init__(self, port):
        self.port = port
        self.variables = self.variables_for(port)

    @staticmethod
    def variables_for(port):
        """With keys at hand, `obstore` looks for none elsewhere."""
        keys = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": KEY}
        return keys | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "AWS_ALLOW_HTTP": "true"}

    def store(self, prefix):
        keys = {"access_key_id": KEY_ID, "secret_access_key": KEY, "endpoint": f"http://127.0.0.1:{self.port}"}
        return S3Store(
            BUCKET, prefix=prefix, client_options={"allow_http": True}, retry_config={"max_retries": 0}, **keys
        )

    def objects(self, prefix):
        store = self.store(prefix)
        return {each["path"]: bytes(store.get(each["path"]).bytes()) for each in store.list().collect()}


@contextmanager
def running_seaweed(folder):
    assert shutil.which("weed"), "scripts/test provides SeaweedFS"
    identity = {"name": "test", "credentials": [{"accessKey": KEY_ID, "secretKey": KEY}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    options = ports | {
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 64,
        "master.raftHashicorp": "true",  # It elects itself sooner.
        "master.electionTimeout": "200ms",
        "master.heartbeatInterval": "100ms",
        "volume.max": 100,
        "volume.minFreeSpace": 0,
        "filer.localSocket": "filer.sock",
        "s3.localSocket": "s3.sock",
        "s3.config": "s3.json",
        "s3.port.iceberg": 0,
    }
    command = ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
    seaweed = Seaweed(ports["s3.port"])

    def takes_objects():
        assert server.poll() is None, (folder / "log").read_text()[-2000:]
        with suppress(httpx.TransportError, BaseError, OSError):
            httpx.post(f"http://127.0.0.1:{ports['filer.port']}/buckets/{BUCKET}/", trust_env=False)
            return seaweed.store("probe").put("probe", b"probe")

    with (folder / "log").open("wb") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server:
        try:
            eventually(takes_objects, timeout=60)
            yield seaweed
        finally:
            server.kill()
            for part in parts:  # No option moves these.
                Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)
