"""A session's resources as clients write them: repositories, files and memory stores."""

import itertools
import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from wakeful.contracts.hands import UPLOADS
from wakeful_session.api.fields import Body, Id, Token, Url

LIMITS = {"github_repository": 50, "file": 500, "memory_store": 8}

_WORKSPACE = "/workspace"
_MountPath = Annotated[str, StringConstraints(max_length=1024, pattern=r"^[^\x00]+$")]


class Branch(Body):
    type: Literal["branch"]
    name: Annotated[str, StringConstraints(max_length=255, pattern=r"^[^\x00-\x20\x7f-][^\x00-\x20\x7f]*$")]


class Commit(Body):
    type: Literal["commit"]
    sha: Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{7,64}$")]


class TokenUpdate(Body):
    authorization_token: Token


class Repository(Body):
    type: Literal["github_repository"]
    url: Url
    authorization_token: Token | None = None
    checkout: Annotated[Branch | Commit, Field(discriminator="type")] | None = None
    mount_path: _MountPath | None = None

    @model_validator(mode="after")
    def _is_a_repository(self) -> Self:
        if not re.fullmatch(r"https://[^/]+(/(?!\.+(/|$))[A-Za-z0-9._~+@%-]+)+/?", self.url):
            raise ValueError("`url` must be a repository's https:// address, such as https://github.com/owner/name")
        if ".." in (self.mount_path or "").split("/") or self.folder() == _WORKSPACE:
            raise ValueError(f"`mount_path` must be a folder inside {_WORKSPACE}")
        return self

    def folder(self) -> str:
        name = posixpath.basename(urlsplit(self.url).path.rstrip("/")).removesuffix(".git")
        path = posixpath.normpath("/" + (self.mount_path or name).lstrip("/"))
        is_rooted = (self.mount_path or "").startswith("/") and f"{path}/".startswith(f"{_WORKSPACE}/")
        return path if is_rooted else posixpath.normpath(_WORKSPACE + path)


class File(Body):
    type: Literal["file"]
    file_id: Id
    mount_path: _MountPath | None = None

    @model_validator(mode="after")
    def _stays_inside(self) -> Self:
        parts = (self.mount_path or "").split("/")
        if ".." in parts or self.path() == UPLOADS or any(len(part.encode()) > 255 for part in parts):
            raise ValueError(f"`mount_path` must name a file inside {UPLOADS}, in parts of at most 255 bytes")
        return self

    def path(self) -> str:
        path = posixpath.normpath("/" + (self.mount_path or self.file_id).lstrip("/"))
        return path if f"{path}/".startswith(f"{UPLOADS}/") else posixpath.normpath(UPLOADS + path)


class MemoryStore(Body):
    type: Literal["memory_store"]
    memory_store_id: Id
    access: Literal["read_write", "read_only"] | None = None
    instructions: Annotated[str, StringConstraints(max_length=4096)] | None = None


AnyResource = Repository | File | MemoryStore


def check_apart(paths: Iterable[str]) -> None:
    for outer, inner in itertools.pairwise(sorted(f"{path}/" for path in paths)):
        if inner.startswith(outer):
            raise ValueError(f"the mount paths {outer} and {inner} overlap")


def _fit_together(resources: list[AnyResource]) -> list[AnyResource]:
    for kind, count in Counter(each.type for each in resources).items():
        if count > LIMITS[kind]:
            raise ValueError(f"a session has at most {LIMITS[kind]} resources of the type {kind}")
    check_apart(each.folder() for each in resources if isinstance(each, Repository))
    check_apart(each.path() for each in resources if isinstance(each, File))
    return resources


Resources = Annotated[
    list[Annotated[AnyResource, Field(discriminator="type")]],
    Field(max_length=sum(LIMITS.values())),
    AfterValidator(_fit_together),
]
