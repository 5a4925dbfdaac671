"""A throwaway Wakeful in real processes, with its own database and none of the machine's credentials."""

import itertools
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, Self

import httpx
import psutil

from wakeful.errors import SetupError
from wakeful.jsontext import Json
from wakeful.sdk.clients import Wakeful
from wakeful.toolset import TOOLSET

_START_SECONDS = 60
# pytest-xdist's workers each take a share, so that none is given a port which another is about to bind.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_PORT_RANGE = range(20_000 + _WORKER, 32_000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
_PORTS = itertools.cycle(secrets.SystemRandom().sample(_PORT_RANGE, len(_PORT_RANGE)))
_CALLED_SERVICES = {"session", "sandbox", "vault-proxy"}
_CREDENTIAL_PREFIXES = (
    "ANTHROPIC_",
    "WAKEFUL_",
    "AWS_",
    "GOOGLE_",
    "GCE_",
    "CLOUDSDK_",
    "CLOUD_ML_",
    "AZURE_",
    "OTEL_",
)
# Left to themselves, the clouds' SDKs look in the home folder and then ask the machine's metadata address.
_NO_CLOUD_LOOKUPS = {
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_METADATA_ENDPOINT": "disabled",  # for obstore, which has no such switch, and cannot dial this
    "GOOGLE_APPLICATION_CREDENTIALS": os.devnull,
    "NO_GCE_CHECK": "true",
}


def without_credentials(environment: Mapping[str, str]) -> dict[str, str]:
    kept = {name: value for name, value in environment.items() if not name.startswith(_CREDENTIAL_PREFIXES)}
    return kept | _NO_CLOUD_LOOKUPS


def free_port() -> int:
    """Never the same twice, and not one that the system could give to a connection before a server binds it."""
    for port in itertools.islice(_PORTS, len(_PORT_RANGE)):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise SetupError("There is no free port.")


class Service:
    """One `wakeful serve` process."""

    def __init__(self, command: list[str], environment: dict[str, str], log: Path, internal_port: int) -> None:
        self.log = log
        self.internal_url = f"http://127.0.0.1:{internal_port}"
        self._command = [*command, "--internal-port", str(internal_port)]
        self._environment = environment
        self._offspring: set[psutil.Process] = set()
        self.start()

    def start(self) -> None:
        """Starts it, or starts it again on the same ports."""
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self._command,
                env=self._environment,
                cwd=self.log.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        with httpx.Client(trust_env=False) as http:
            while self.process.poll() is None and time.monotonic() < deadline:
                with suppress(httpx.TransportError):
                    if http.get(f"{self.internal_url}/readyz").is_success:
                        return
                time.sleep(0.02)
        raise SetupError("".join(self.log.read_text().splitlines()[-1:]) or "Wakeful did not start.")

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        if self.process.poll() is None:
            self._offspring.update(psutil.Process(self.process.pid).children(recursive=True))
            self.process.send_signal(how)
            self.process.send_signal(signal.SIGCONT)
        self.process.wait(_START_SECONDS)

    def survivors(self) -> list[psutil.Process]:
        """What it had started and still runs, such as sandboxes, which are meant to outlive it."""
        alive = []
        for process in self._offspring:
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    alive += [process, *process.children(recursive=True)]
        return alive


class Installation:
    """`processes` lists the services of each process, such as `["session sandbox vault-proxy", "harness"]`.

    `settings` are `WAKEFUL_*` variables, without that prefix. `variables` are any others, such as a cloud's.
    """

    empty_postgres: ClassVar[Path | None] = None
    """The files of an embedded Postgres that has stopped. A suite that sets it spares each installation an `initdb`."""

    def __init__(
        self,
        model_url: str,
        processes: Sequence[str] = ("",),
        settings: Mapping[str, str] | None = None,
        command: Sequence[str] = (sys.executable, "-m", "wakeful_cli"),
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self.api_key = (settings or {}).get("API_KEY") or f"wk_{secrets.token_urlsafe()}"
        self.url = f"http://127.0.0.1:{free_port()}"
        self.services: list[Service] = []
        self._processes = processes
        self.command = command
        self._variables = variables or {}
        self.settings = {
            "API_KEY": self.api_key,
            "MODEL_BASE_URL": model_url,
            "MODEL_API_KEY": "not-a-real-key",
            # It needs no image, and so no network.
            "SANDBOX": "local" if sys.platform == "linux" else "docker",
            **(settings or {}),
        }

    def __enter__(self) -> Self:
        self._folder = tempfile.TemporaryDirectory(prefix="wakeful-test-")
        self.data_dir = Path(self.settings.setdefault("DATA_DIR", f"{self._folder.name}/data"))
        self.client = Wakeful(self.url, self.api_key)
        try:
            if self.empty_postgres and "DATABASE_URL" not in self.settings and not self.data_dir.exists():
                self.data_dir.mkdir(mode=0o700, parents=True)
                subprocess.run(["cp", "-a", self.empty_postgres, self.data_dir / "postgres"], check=True)
            ports = [free_port() for _ in self._processes]
            for name in _CALLED_SERVICES:
                hosts = (
                    port for each, port in zip(self._processes, ports, strict=True) if not each or name in each.split()
                )
                url = (
                    f"http://127.0.0.1:{next(hosts, None) or free_port()}"  # Nothing answers for one that is left out.
                )
                self.settings.setdefault(f"{name.upper().replace('-', '_')}_URL", url)
            for service in [self._launch(*each) for each in zip(self._processes, ports, strict=True)]:
                service.wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()
        for service in reversed(self.services):
            service.stop()
        for survivor in [process for service in self.services for process in service.survivors()]:
            with suppress(psutil.NoSuchProcess):
                survivor.kill()
        self._folder.cleanup()

    def add(self, services: str) -> Service:
        """Starts one more process."""
        service = self._launch(services, free_port())
        service.wait_until_ready()
        return service

    def create_environment(
        self, networking: Json | None = None, packages: Json | None = None, **options: object
    ) -> str:
        """Unless `networking` says otherwise, it can reach no host. `options` are those under `wakeful`."""
        config = {"type": "cloud", "networking": networking or {"type": "limited"}, "packages": packages}
        body = {"name": "Test", "config": config, "wakeful": options or None}
        return str(self.client.request("POST", "/v1/environments", body)["id"])

    def create_session(self, networking: Json | None = None, session: Json | None = None, **agent: object) -> str:
        """Makes an agent with the built-in tools and these fields, an environment, and a session of the two.

        `session` has more fields for the session, such as an `environment_id` of your own.
        """
        defaults: Json = {"name": "Scripted agent", "model": "scripted", "tools": [{"type": TOOLSET}]}
        body = {"agent": self.client.request("POST", "/v1/agents", defaults | agent)["id"], **(session or {})}
        if "environment_id" not in body:
            body["environment_id"] = self.create_environment(networking)
        return str(self.client.request("POST", "/v1/sessions", body)["id"])

    def _launch(self, services: str, internal_port: int) -> Service:
        environment = {
            name: value
            for name, value in without_credentials(os.environ).items()
            if not name.lower().endswith("_proxy")
        }
        environment |= self._variables
        environment |= {f"WAKEFUL_{name}": value for name, value in self.settings.items()}
        command = [*self.command, "serve", *services.split(), "--port", self.url.rpartition(":")[2]]
        log = Path(self._folder.name, f"{len(self.services)}-{services.replace(' ', '-') or 'all'}.log")
        self.services.append(Service(command, environment, log, internal_port))
        return self.services[-1]
