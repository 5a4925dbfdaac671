import asyncio
import os
import threading
from contextlib import AsyncExitStack, ExitStack

import asyncpg
import pytest

from tests.cluster import images
from tests.cluster.node import Node
from tests.docker_engine import IMAGE, Engine
from tests.seaweed import running_seaweed
from tests.support import Chat, http_client, official_client
from wakeful.ids import new_id
from wakeful.testing import Installation, ScriptedModel
from wakeful.testing.installation import without_credentials
from wakeful_session.embedded import embedded_postgres

harmless = {name: value for name, value in without_credentials(os.environ).items() if not name.startswith("DOCKER_")}
os.environ.clear()
os.environ.update(harmless)
# An engine of this machine is not ours to call, nor are its logins ours to use.
os.environ["DOCKER_HOST"], os.environ["DOCKER_CONFIG"] = "unix:///nonexistent/docker.sock", "/nonexistent"
os.environ["KUBECONFIG"] = "/nonexistent"
os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1,localhost"

IMPATIENT = {
    "MODEL_ATTEMPTS": "3",
    "MODEL_OUTAGE_HOURS": "0",
    "MODEL_RETRY_SECONDS": "0.05",
}
TIDY = {"SANDBOX_IDLE_SECONDS": "120"}  # For a shared installation, or the boxes of hundreds of tests pile up.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker takes all that needs the cluster and one all else that needs Docker, so each is started once."""
    for item in items:
        needs = {*item.fixturenames, getattr(item, "callspec", None) and item.callspec.params.get("site")}
        if needs & {"node", "kubernetes", "services_image"}:
            group = "kubernetes"
        else:
            group = "docker" if needs & {"engine", "docker"} else item.nodeid.partition("::")[0]
        item.add_marker(pytest.mark.xdist_group(group))
        if group == "kubernetes":  # Whichever is first waits for the images.
            item.add_marker(pytest.mark.timeout(900))


@pytest.fixture(scope="session")
def _empty_postgres(tmp_path_factory):
    async def start_and_stop(folder):
        async with embedded_postgres(folder):
            return folder / "postgres"

    Installation.empty_postgres = asyncio.run(start_and_stop(tmp_path_factory.mktemp("empty")))


@pytest.fixture(scope="session")
def model_server(_empty_postgres):
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def model(model_server):
    """Every test that uses it also shows that the harness kept to the Messages API's rules."""
    model_server.reset()
    yield model_server
    assert model_server.violations == []


@pytest.fixture(scope="session")
def wakeful(model_server):
    with Installation(model_server.url, settings=IMPATIENT | TIDY) as installation:
        yield installation
        assert "Traceback" not in installation.services[0].log.read_text()


@pytest.fixture(scope="session")
def official(wakeful):
    with official_client(wakeful) as client:
        yield client


@pytest.fixture
def http(wakeful):
    with http_client(wakeful) as client:
        yield client


@pytest.fixture
def stack():
    with ExitStack() as cleanup:
        yield cleanup


@pytest.fixture
def chat(wakeful, official, model, stack):
    """Makes a session whose model follows `script`, on the shared installation unless `on` names another."""

    def start(script=(), on=None, **agent):
        model.script = script
        client = stack.enter_context(official_client(on)) if on else official
        started = Chat(on or wakeful, client, **agent)
        stack.callback(started.stream.close)
        return started

    return start


@pytest.fixture
def install(model, stack):
    """Makes an installation for one test, with these processes and settings."""

    def start(*processes, **settings):
        shared = {"ENCRYPTION_KEY": "the same for installations that share a database", "SANDBOX_POOL": "0"}
        return stack.enter_context(Installation(model.url, processes or [""], shared | settings))

    return start


@pytest.fixture(scope="session")
def engine():
    with Engine() as running:
        yield running


@pytest.fixture(scope="session")
def services_image(engine, tmp_path_factory):
    return images.services(engine, tmp_path_factory.mktemp("base"))


@pytest.fixture(scope="session")
def owl_image(engine, tmp_path_factory):
    return images.with_owl(engine, tmp_path_factory.mktemp("mirror"))


@pytest.fixture(scope="session")
def node(engine, request):
    """It gets all the images that this run needs at once, since each loading copies their large base again."""
    needed = {name for item in request.session.items for name in item.fixturenames} & {"services_image", "owl_image"}
    with Node() as running:
        running.load(engine, IMAGE, images.pause(engine), *map(request.getfixturevalue, needed))
        yield running


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    with running_seaweed(tmp_path_factory.mktemp("seaweed")) as running:
        yield running


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    starting = stack.enter_async_context(embedded_postgres(tmp_path_factory.mktemp("pg")))
    yield asyncio.run_coroutine_threadsafe(starting, loop).result()
    asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture
async def database_url(postgres):
    name = new_id("test").lower()
    admin = await asyncpg.connect(postgres)
    await admin.execute(f"CREATE DATABASE {name}")
    await admin.close()
    return postgres.replace("/postgres?", f"/{name}?")
