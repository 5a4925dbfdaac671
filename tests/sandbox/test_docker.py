"""What only the Docker backend has. The rest of this folder is the contract that it shares."""

import asyncio
import hashlib
import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.docker_engine import IMAGE
from tests.sandbox.conftest import REGISTRIES
from tests.support import box_of, eventually
from wakeful import InvalidRequest
from wakeful.errors import SetupError
from wakeful.testing.installation import free_port

pytestmark = pytest.mark.slow


class Cable:
    """Carries TCP to the engine, until it is pulled."""

    def __init__(self, target):
        self.port, self._target, self.is_pulled, self._writers = free_port(), target, False, []
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._carry, "127.0.0.1", self.port))
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()

    def pull(self):
        self.is_pulled = True
        for writer in self._writers:
            self._loop.call_soon_threadsafe(writer.transport.abort)

    def close(self):
        self.pull()
        self._loop.call_soon_threadsafe(self._server.close)
        self._loop.call_soon_threadsafe(self._loop.call_later, 0.2, self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _carry(self, reader, writer):
        async def copy(source, sink):
            with suppress(OSError):
                while data := await source.read(65536):
                    sink.write(data)
            sink.close()

        if self.is_pulled:
            return writer.close()
        upstream = await asyncio.open_connection("127.0.0.1", self._target)
        self._writers += [writer, upstream[1]]
        return await asyncio.gather(copy(reader, upstream[1]), copy(upstream[0], writer))


def test_a_container_has_no_network_privileges_or_bind_mounts_and_the_engine_cannot_see_our_files(docker_site, engine):
    box = docker_site.box()
    box.bash("true")
    container = engine.api.inspect_container(f"wakeful-{box_of(box.wakeful, box.session_id)}")
    host = container["HostConfig"]
    assert (host["NetworkMode"], host["CapDrop"], host["CapAdd"], host["ReadonlyRootfs"]) == (
        "none",
        ["ALL"],
        None,
        True,
    )
    assert ({mount["Type"] for mount in container["Mounts"]}, container["Config"]["User"]) == ({"volume"}, "1000:1000")

    peek = engine.api.create_host_config(binds={str(box.wakeful.data_dir): {"bind": "/data"}}, network_mode="none")
    peeking = engine.api.create_container(IMAGE, ["test", "-e", "/data/internal_token"], host_config=peek)
    engine.api.start(peeking)
    assert (engine.api.wait(peeking)["StatusCode"], (box.wakeful.data_dir / "internal_token").exists()) == (1, True)
    engine.api.remove_container(peeking)


def test_a_command_cannot_pass_for_the_service(docker_site):
    knock = "import socket; s = socket.socket(1); s.connect('\\0wakeful-hand'); s.send(b'0' * 32); print(s.recv(9))"
    assert docker_site.box().bash(f'python3 -c "{knock}"').text == "b''\n"


def test_an_environments_image_keeps_its_variables_and_gives_the_agent_its_files(docker_site, engine):
    steps = ["RUN mkdir -p /workspace/app && echo code > /workspace/app/main && useradd -u 1000 other"]
    steps += ["ENV PATH=/own/bin:$PATH OWN=1", "USER other", 'ENTRYPOINT ["false"]', "WORKDIR /nowhere"]
    box = docker_site.box(image=engine.build("own:1", *steps))
    assert (
        box.bash("echo more >> app/main; cat app/main; whoami; echo $OWN; echo $PATH | grep -c /own/bin").text
        == "code\nmore\nagent\n1\n1\n"
    )
    engine.build("own:1", "ENV OWN=2")
    assert docker_site.box(image="own:1").bash("echo $OWN").text == "2\n"


def test_apt_packages_come_from_the_operators_mirror_and_the_box_is_still_not_root(docker_site, engine):
    sources = "RUN echo 'deb [trusted=yes] http://deb.debian.org/debian ./' > /etc/apt/sources.list"
    box = docker_site.box(
        REGISTRIES, {"apt": ["owl"]}, image=engine.build("flat:1", sources), setup="owl > said; id -u >> said"
    )
    assert box.bash("owl; cat said; id -u").text == "hoot\nhoot\n1000\n1000\n"
    assert (
        "Unable to locate package heron"
        in docker_site.box(REGISTRIES, {"apt": ["heron"]}, image="flat:1").bash("true").text
    )


def test_an_image_that_cannot_serve_gets_a_reason(docker_site, engine):
    assert (
        "needs bash and Python"
        in docker_site.box(image=engine.build("bare:1", "RUN rm /usr/bin/python3")).bash("true").text
    )
    with pytest.raises(InvalidRequest, match=r"allows only images that match docker\.io"):
        docker_site.box(image="127.0.0.1:1/private")


def test_no_environment_can_start_from_what_another_prepared(docker_site, engine):
    docker_site.box(setup="echo private > a").bash("true")
    image = max(engine.api.images(filters=docker_site.label(docker_site.wakeful)), key=lambda each: each["Created"])
    for name in (image["RepoTags"][0], image["Id"][7:19], engine.api.inspect_image(IMAGE)["Id"][7:19]):
        assert "cannot be used" in docker_site.box(image=name).bash("cat a").text


def test_the_default_image_is_built_once_with_its_progress_shown(docker_site, stack, tmp_path):
    (tmp_path / "Dockerfile").write_text("ARG BASE\nFROM $BASE\nRUN echo baking && sleep 3 && date +%N > /built\n")
    settings = {"DOCKER_IMAGE": "", "DOCKER_FILE": str(tmp_path / "Dockerfile"), "DOCKER_BASE_IMAGE": IMAGE}
    box = docker_site.box(on=stack.enter_context(docker_site.installation(**settings)))
    with ThreadPoolExecutor() as pool:
        first = pool.submit(box.bash, "cat /built")
        use = next(box.client.get_events(box.session_id, follow=True))
        assert "baking" in "".join(box.client.follow_output(box.session_id, use.id))
    assert "Building the sandbox image. Step 3/3" in box.wakeful.services[0].log.read_text()
    again = stack.enter_context(docker_site.installation(**settings))
    assert docker_site.box(on=again).bash("cat /built").text == first.result().text
    assert "Building" not in again.services[0].log.read_text()


def test_a_failed_build_shows_its_output(docker_site, stack, tmp_path):
    (tmp_path / "Dockerfile").write_text(f"FROM {IMAGE}\nRUN echo out of $((6 * 7)) && false\n")
    wakeful = stack.enter_context(docker_site.installation(DOCKER_IMAGE="", DOCKER_FILE=str(tmp_path / "Dockerfile")))
    assert "out of 42" in docker_site.box(on=wakeful).bash("true").text


def test_auto_finds_the_engine_through_the_docker_context_and_runs_gvisor(docker_site, engine, stack, tmp_path):
    context = tmp_path / "contexts/meta" / hashlib.sha256(b"colima").hexdigest()
    context.mkdir(parents=True)
    endpoints = {"docker": {"Host": engine.socket_url, "SkipTLSVerify": False}}
    (context / "meta.json").write_text(json.dumps({"Name": "colima", "Metadata": {}, "Endpoints": endpoints}))
    proxies = {"default": {"ftpProxy": "http://me:hunter2@proxy.invalid"}}
    (tmp_path / "config.json").write_text(json.dumps({"currentContext": "colima", "proxies": proxies}))
    variables = {"DOCKER_HOST": "", "DOCKER_CONFIG": str(tmp_path)}
    box = docker_site.box(
        on=stack.enter_context(docker_site.installation(variables=variables, SANDBOX="auto", DOCKER_RUNTIME="runsc"))
    )
    assert "gVisor" in box.bash("echo kept > a; dmesg").text
    assert "hunter2" not in box.bash("env").text
    assert box.fork().bash("cat a").text == "kept\n"


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"variables": {"DOCKER_HOST": "unix:///nonexistent"}}, "Docker does not answer"),
        ({"variables": {"DOCKER_HOST": "ssh://me@host.invalid"}}, "forward its socket"),
        ({"DOCKER_RUNTIME": "kata"}, "no runtime named kata"),
    ],
)
def test_an_engine_that_will_not_do_gets_one_line(docker_site, options, advice):
    with pytest.raises(SetupError, match=advice), docker_site.installation(**options):
        pass


def test_case_31_a_box_is_waited_for_while_its_engine_is_unreachable(docker_site, engine, stack):
    cable = Cable(engine.port)
    stack.callback(cable.close)
    installation = docker_site.installation(variables=engine.variables(cable.port), SANDBOX_SILENCE_SECONDS="2")
    box = docker_site.box(on=stack.enter_context(installation))
    box.bash("cd /tmp")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(box.bash, "echo x >> f; echo started; sleep 1; pwd; cat f")
        use = eventually(lambda: list(box.client.get_events(box.session_id, types=["client.tool_use"]))[1:])[0]
        next(box.client.follow_output(box.session_id, use.id))
        cable.pull()
        time.sleep(5)
        cable.is_pulled = False
    assert (running.result().text, running.result().notice) == ("started\n/tmp\nx\n", None)


@pytest.mark.parametrize(
    ("harm", "cause"), [("restart", "was killed|restarted from outside"), ("remove_container", "is gone|was killed")]
)
def test_a_container_that_was_restarted_or_removed_is_replaced(docker_site, engine, harm, cause):
    box = docker_site.box()
    box.bash("touch kept")
    name = f"wakeful-{box_of(box.wakeful, box.session_id)}"
    engine.api.restart(name, timeout=0) if harm == "restart" else engine.api.remove_container(name, v=True, force=True)
    result = box.bash("ls")
    assert result.text == "kept\n"
    assert re.search(cause, result.notice)


def test_an_images_volumes_neither_lose_files_nor_add_writable_folders(docker_site, engine):
    steps = ["RUN mkdir -m 777 /data /workspace && echo one > /data/a && echo two > /workspace/b"]
    steps += ["ENV OWN='a $b'", "VOLUME /data /workspace /tmp"]
    box = docker_site.box(image=engine.build("volumes:1", *steps), setup="echo three > c; echo four > /tmp/d")
    assert box.bash("cat /data/a b c /tmp/d; echo $OWN").text == "one\ntwo\nthree\nfour\na $b\n"
    assert "Read-only" in box.bash("touch /data/more").text


def test_pip_packages_work_in_an_image_whose_python_is_a_virtual_environment(docker_site, engine):
    steps = ["RUN python3 -m venv --without-pip /venv && cp -r /usr/lib/python3/dist-packages/pip /venv/lib/*/site-*/"]
    image = engine.build("venv:1", *steps, "ENV PATH=/venv/bin:$PATH")
    assert docker_site.box(REGISTRIES, {"pip": ["owl"]}, image=image).bash("python3 -m owl").text == "hoot\n"


@pytest.mark.parametrize("name", ["myOrg/app", "python:", "python::3", "a//b", "python@sha256:1", "python:3/"])
def test_a_name_that_no_image_can_have_is_refused_when_the_environment_is_made(docker_site, name):
    with pytest.raises(InvalidRequest, match="not the name of an image"):
        docker_site.wakeful.create_environment(image=name)


@pytest.mark.parametrize(
    "name", ["python", "python:3.13-slim", "ghcr.io/a-b/c__d.e:V_1", f"quay.io/a/b:1@sha256:{'0' * 64}"]
)
def test_the_usual_names_of_images_are_accepted(docker_site, name):
    docker_site.wakeful.create_environment(image=name)


def test_apt_can_work_as_its_own_user_and_gets_security_updates_from_the_mirror_too(docker_site, engine):
    sources = "RUN echo 'deb [trusted=yes] http://security.debian.org/debian ./' > /etc/apt/sources.list"
    hook = 'APT::Update::Pre-Invoke {"setpriv --reuid=_apt mktemp";};'  # As it does to check a signature.
    image = engine.build("security:1", sources, f"RUN echo '{hook}' > /etc/apt/apt.conf.d/hook")
    assert docker_site.box(REGISTRIES, {"apt": ["owl"]}, image=image).bash("owl").text == "hoot\n"


@pytest.mark.parametrize("offered", ["cargo", "cargo cargo-web"])
def test_apt_adds_the_newest_cargo_that_it_has(docker_site, engine, offered):
    repository = (
        f"RUN mkdir /repo && cd /repo && for name in {offered}; do mkdir -p $name/DEBIAN $name/usr/bin;"
        r" printf 'Package: %s\nVersion: 1\nArchitecture: all\nMaintainer: Test\nDescription: Test\n' $name"
        " | tee $name/DEBIAN/control >> Packages; echo echo $name > $name/usr/bin/cargo; chmod +x $name/usr/bin/cargo;"
        r" dpkg-deb --build $name; printf 'Filename: ./%s.deb\nSize: %s\nSHA256: %.64s\n\n'"
        ' $name $(stat -c %s $name.deb) "$(sha256sum $name.deb)" >> Packages; done'
    )
    sources = "RUN echo 'deb [trusted=yes] file:/repo ./' > /etc/apt/sources.list"
    newest = offered.split()[-1]
    box = docker_site.box(REGISTRIES, {"cargo": ["owl"]}, image=engine.build(f"{newest}:1", repository, sources))
    assert box.bash("cargo").text == f"{newest}\n"
