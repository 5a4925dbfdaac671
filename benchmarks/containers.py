"""Contestants on a private Docker engine."""

import time

from tests.docker_engine import IMAGE
from wakeful.testing import Installation


def on_docker(engine, model, **settings):
    settings = {"SANDBOX": "docker", "DOCKER_IMAGE": IMAGE, **settings}
    return Installation(model.url, settings=settings, variables={"DOCKER_HOST": engine.socket_url})


def bare_container(engine):
    """Milliseconds until a new container, with no network and nothing of Wakeful's, has run a command."""
    start = time.perf_counter()
    container = engine.api.create_container(IMAGE, ["sleep", "60"], host_config={"NetworkMode": "none"})
    engine.api.start(container)
    assert engine.api.exec_start(engine.api.exec_create(container, ["bash", "-c", "echo hi"])) == b"hi\n"
    milliseconds = (time.perf_counter() - start) * 1000
    engine.api.remove_container(container, force=True)
    return milliseconds
