"""The contract of a backend: a test that uses `site` or `box` runs on every one."""

import os
import signal
import sys

import pytest

from tests.docker_engine import IMAGE
from tests.support import box_of, local_hand, sql
from tests.vault.outside import API, Outside
from wakeful.testing import Installation

REGISTRIES = {"type": "limited", "allow_package_managers": True}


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
    """A backend, with the means to look at its boxes and to harm them from outside."""

    def __init__(self, model_url, outside, engine):
        self.engine, self.outside, self._model_url = engine, outside, model_url

    def installation(self, *processes, variables=None, **settings):
        registry = self.outside.urls[API]
        settings = {
            "EGRESS_ALLOW_PRIVATE": API,
            "EGRESS_CA_FILE": str(self.outside.ca_file),
            "PACKAGE_MIRRORS": f"pip={registry}/simple npm={registry}/npm/ apt={registry}",
            **({"SANDBOX": "docker", "DOCKER_IMAGE": IMAGE} if self.engine else {}),
            **settings,
        }
        variables = variables or (self.engine.variables() if self.engine else {})
        command = ["env", *map("=".join, variables.items()), sys.executable, "-m", "wakeful_cli"]
        return Installation(self._model_url, processes or [""], settings, command)

    def box(self, networking=None, packages=None, on=None, **options):
        wakeful = on or self.wakeful
        environment_id = wakeful.create_environment(networking, packages, **options)
        return Box(wakeful, wakeful.create_session(session={"environment_id": environment_id}))

    def boxes(self, wakeful):
        if not self.engine:
            return {path.name for path in wakeful.data_dir.glob("sandboxes/*/boxes/box-*")}
        containers = self.engine.api.containers(all=True, filters=self.label(wakeful))
        return {each["Names"][0].removeprefix("/wakeful-") for each in containers}

    def label(self, wakeful):
        wakeful.id = getattr(wakeful, "id", None) or sql(wakeful, "SELECT id FROM installation")[0][0]
        return {"label": f"wakeful.installation={wakeful.id}"}

    def workspaces(self, wakeful, name):
        """Each file of this name in a box's /workspace, as the host sees it."""
        if self.engine:
            return list(self.engine.folder.glob(f"data/volumes/*/_data/{name}"))
        return list(wakeful.data_dir.glob(f"sandboxes/*/boxes/*/files/workspace/{name}"))

    def signal(self, wakeful, session_id, how=signal.SIGKILL):
        if self.engine:
            self.engine.api.kill(f"wakeful-{box_of(wakeful, session_id)}", how.name)
        else:
            os.kill(local_hand(wakeful, session_id), how)


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    with Outside(tmp_path_factory.mktemp("registry")) as servers:
        yield servers


def _open_site(model_server, registry, engine):
    site = Site(model_server.url, registry, engine)
    with site.installation() as site.wakeful:
        yield site
        log = site.wakeful.services[0].log.read_text()
        assert "Traceback" not in log, log


@pytest.fixture(scope="session")
def local_site(model_server, registry):
    yield from _open_site(model_server, registry, None)


@pytest.fixture(scope="session")
def docker_site(model_server, registry, engine):
    yield from _open_site(model_server, registry, engine)


@pytest.fixture(params=["local", pytest.param("docker", marks=pytest.mark.slow)])
def site(request):
    return request.getfixturevalue(f"{request.param}_site")


@pytest.fixture
def box(site):
    made = Box(site.wakeful)
    yield made
    made.delete()
