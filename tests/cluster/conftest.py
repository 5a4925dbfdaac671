import ssl
from pathlib import Path

import pytest

from tests.docker_engine import IMAGE, ROOT

SERVICES_IMAGE = "wakeful:0.1.0"


@pytest.fixture(scope="session")
def services_image(engine, tmp_path_factory):
    """The shipped Dockerfile, on a base that trusts what this machine trusts, so that it can install from PyPI."""
    folder = tmp_path_factory.mktemp("base")
    (folder / "roots.crt").write_bytes(Path(ssl.get_default_verify_paths().cafile).read_bytes())
    (folder / "Dockerfile").write_text(f"FROM {IMAGE}\nCOPY roots.crt /etc/ssl/certs/ca-certificates.crt\n")
    engine.docker("build", "--tag=test.invalid/python:1", folder)
    options = ["--network=host", "--build-arg=BASE=test.invalid/python:1", "--file=deploy/Dockerfile"]
    engine.docker("build", *options, f"--tag={SERVICES_IMAGE}", ".", cwd=ROOT)
    return SERVICES_IMAGE
