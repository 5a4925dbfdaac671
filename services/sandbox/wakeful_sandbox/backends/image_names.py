"""Which images an environment may name."""

import fnmatch
import re
from contextlib import suppress

from docker.auth import resolve_repository_name
from docker.errors import DockerException

from wakeful.errors import InvalidRequest
from wakeful.settings import Settings

# Docker's grammar. A first part with capitals and no dot would be a registry to the engine, but not to its SDK.
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_NAME = re.compile(
    rf"(?:{_PART}:\d+/)?{_PART}(?:/{_PART})*(?::\w[\w.-]{{0,127}})?(?:@sha\d+:[0-9a-f]{{64,128}})?", re.ASCII
)


def check_allowed(image: str, settings: Settings) -> None:
    """Images are pulled from outside the proxy, so the operator says where from."""
    registry = path = None
    with suppress(DockerException):
        registry, path = resolve_repository_name(image)
    if not (registry and _NAME.fullmatch(image)):
        raise InvalidRequest("wakeful.image: this is not the name of an image.")
    patterns = settings.docker_allowed_images.replace(",", " ").split()
    if not any(fnmatch.fnmatchcase(f"{registry}/{path}", pattern) for pattern in patterns):
        raise InvalidRequest(f"wakeful.image: this server allows only images that match {', '.join(patterns)}.")
