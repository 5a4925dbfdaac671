"""`wakeful build-image`."""

import json
import shlex
import shutil
import subprocess

from wakeful.errors import SetupError
from wakeful.settings import load_settings
from wakeful_sandbox import installers
from wakeful_sandbox.backends.docker.images import dockerfile_of


def build(tag: str, packages: list[str], base: str | None, push: bool) -> int:
    """The `docker` command does it, with the user's own builder and logins."""
    if not shutil.which("docker"):
        raise SetupError("Building an image needs the `docker` command.")
    settings = load_settings()
    dockerfile = b"ARG BASE\nFROM $BASE\nUSER root\n" if base else dockerfile_of(settings)
    if packages:
        script = f"{installers.with_apt(packages, settings.mirrors())}\nrm -rf /var/lib/apt/lists/*"
        dockerfile += f"\nRUN {json.dumps(['bash', '-ec', script])}\n".encode()
    options = [f"--tag={tag}", f"--build-arg=BASE={base or settings.docker_base_image}"]
    options += [f"--network={settings.docker_build_network}"] if settings.docker_build_network else []
    status = subprocess.run(["docker", "build", *options, "-"], input=dockerfile).returncode
    if push and not status:
        status = subprocess.run(["docker", "push", "--", tag]).returncode
    if not status:
        print(f"Name {shlex.quote(tag)} in WAKEFUL_KUBERNETES_IMAGE, or as an environment's `wakeful.image`.")
    return status
