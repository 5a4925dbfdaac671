"""The contract of a backend: a test that uses `site` or `box` runs on every one."""

import pytest

from tests.conftest import TIDY
from tests.sandbox.sites import Box, DockerSite, KubernetesSite, LocalSite
from tests.vault.outside import Outside

REGISTRIES = {"type": "limited", "allow_package_managers": True}


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    with Outside(tmp_path_factory.mktemp("registry")) as servers:
        yield servers


def _opened(site, **settings):
    with site.installation(**TIDY, **settings) as site.wakeful:
        yield site
        log = site.wakeful.services[0].log.read_text()
        assert "Traceback" not in log, log


@pytest.fixture(scope="session")
def local_site(model_server, registry):
    yield from _opened(LocalSite(model_server.url, registry))


@pytest.fixture(scope="session")
def docker_site(model_server, registry, engine):
    yield from _opened(DockerSite(model_server.url, registry, engine))


@pytest.fixture(scope="session")
def kubernetes_site(model_server, registry, node):
    yield from _opened(KubernetesSite(model_server.url, registry, node), SANDBOX_POOL="4")  # Pods are slow to start.


@pytest.fixture(params=["local", *(pytest.param(each, marks=pytest.mark.slow) for each in ("docker", "kubernetes"))])
def site(request):
    return request.getfixturevalue(f"{request.param}_site")


@pytest.fixture
def box(site):
    made = Box(site.wakeful)
    yield made
    made.delete()


@pytest.fixture
def tidied_box(site):
    """One box for many tests of the tools, since a container takes longer to start than most of them to run."""
    if not hasattr(site, "tidied"):
        site.tidied = Box(site.wakeful)
    site.tidied.use("bash", restart=True)
    assert not site.tidied.bash("chmod -R u+rwx /workspace/* /tmp/*; find /workspace /tmp -mindepth 1 -delete").is_error
    site.tidied.use("bash", restart=True)
    return site.tidied
