"""The images that the node runs. Each builder returns a tag."""

import os
import ssl
import subprocess
import sys
from pathlib import Path

from tests.docker_engine import IMAGE, ROOT, TOOLS
from tests.vault.outside import Outside


def pause(engine):
    return engine.build("test.invalid/pause:1", 'ENTRYPOINT ["sleep", "infinity"]')


def services(engine, folder):
    """The shipped Dockerfile, on a base that trusts what this machine trusts, so that it can install from PyPI."""
    (folder / "roots.crt").write_bytes(Path(ssl.get_default_verify_paths().cafile).read_bytes())
    (folder / "Dockerfile").write_text(f"FROM {IMAGE}\nCOPY roots.crt /etc/ssl/certs/ca-certificates.crt\n")
    engine.docker("build", "--tag=test.invalid/python:1", folder)
    options = ["--network=host", "--build-arg=BASE=test.invalid/python:1", "--file=deploy/Dockerfile"]
    engine.docker("build", *options, "--tag=wakeful:0.1.0", ".", cwd=ROOT)
    return "wakeful:0.1.0"


def with_owl(engine, folder):
    """What `wakeful build-image` makes of an apt package, and of a base with a file in /workspace."""
    flat = "RUN echo 'deb [trusted=yes] http://deb.debian.org/debian ./' > /etc/apt/sources.list"
    base = engine.build("test.invalid/flat:1", f"{flat}; mkdir /workspace; echo mine > /workspace/from-image")
    with Outside(folder) as mirror:
        variables = {
            "PATH": f"{TOOLS}/docker/usr/bin",
            "DOCKER_HOST": engine.socket_url,
            "WAKEFUL_PACKAGE_MIRRORS": f"apt={mirror.plain_url}",
            "WAKEFUL_DOCKER_BUILD_NETWORK": "host",
        }
        command = [sys.executable, "-m", "wakeful_cli", "build-image", "--base", base, "test.invalid/owl:1", "owl"]
        built = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert built.returncode == 0, built.stdout + built.stderr
    return "test.invalid/owl:1"
