"""An environment as clients write it, its stored document, and the recipe that sandboxes are made from."""

import hashlib
from typing import Annotated, Literal

import msgspec
from pydantic import AfterValidator, Field, StringConstraints

from wakeful.contracts.hands import Recipe
from wakeful.errors import InvalidRequest
from wakeful.jsontext import Json, dumps
from wakeful_session.api.fields import (
    Body,
    Description,
    HostPattern,
    MetadataPatch,
    Name,
    VariableName,
    merge_metadata,
)

MAX_ENV_BYTES = 100_000

_WITHOUT_NUL = r"^[^\x00]*$"
# Each becomes one argument of its installer, so it must not look like an option.
_Package = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=512, pattern=r"^[^\x00-\x20-][^\x00-\x1f]*$")
]
_PackageList = Annotated[list[_Package], Field(max_length=500)] | None


def _unix_text(script: str) -> str:
    return script.removeprefix("\ufeff").replace("\r\n", "\n")


def _small_enough(env: dict[str, str]) -> dict[str, str]:
    if len(dumps(env)) > MAX_ENV_BYTES:
        raise ValueError(f"must be at most {MAX_ENV_BYTES:,} bytes in all")
    return env


class Packages(Body):
    type: Literal["packages"] = "packages"
    apt: _PackageList = None
    cargo: _PackageList = None
    gem: _PackageList = None
    go: _PackageList = None
    npm: _PackageList = None
    pip: _PackageList = None


class Unrestricted(Body):
    type: Literal["unrestricted"]


class Limited(Body):
    type: Literal["limited"]
    allowed_hosts: Annotated[list[HostPattern], Field(max_length=1000)] | None = None
    allow_mcp_servers: bool | None = None
    allow_package_managers: bool | None = None


class Config(Body):
    type: Literal["cloud", "anthropic_cloud"]  # The official examples use both.
    networking: Annotated[Unrestricted | Limited, Field(discriminator="type")] | None = None
    packages: Packages | None = None

    def applied_to(self, current: Json) -> Json:
        config = dict(current)
        if self.networking:
            kind = self.networking.type
            kept = current["networking"] if current["networking"]["type"] == kind else _NETWORKING[kind]
            config["networking"] = kept | self.networking.model_dump(exclude_none=True)
        if self.packages:
            given = self.packages.model_dump(exclude_unset=True)
            config["packages"] = current["packages"] | {manager: names or [] for manager, names in given.items()}
        if _packages(config) and not config["networking"].get("allow_package_managers", True):
            raise InvalidRequest("config.packages: with limited networking, `allow_package_managers` must be true.")
        return config


class SelfHosted(Body):
    type: Literal["self_hosted"]

    def applied_to(self, _: Json) -> Json:
        return {"type": self.type}


def is_self_hosted(document: Json) -> bool:
    return bool(document["config"]["type"] == "self_hosted")


def networking_of(document: Json) -> Json:
    """A worker's network is its own business. This then binds only the tools that run on the server."""
    return dict(document["config"].get("networking", _NETWORKING["unrestricted"]))


class SandboxResources(Body):
    cpus: Annotated[float, Field(ge=0.1, le=1024)] | None = None
    memory_mb: Annotated[int, Field(ge=64, le=2**24)] | None = None
    processes: Annotated[int, Field(ge=32, le=2**22)] | None = None
    disk_mb: Annotated[int, Field(ge=16, le=2**30)] | None = None


class SandboxOptions(Body):
    backend: Annotated[str, StringConstraints(pattern=r"^[\w.-]{1,64}$")] | None = None
    image: (
        Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[a-z0-9][A-Za-z0-9._:/@-]{0,400}$")] | None
    ) = None
    resources: SandboxResources | None = None
    env: (
        Annotated[
            dict[VariableName, Annotated[str, StringConstraints(pattern=_WITHOUT_NUL)]], AfterValidator(_small_enough)
        ]
        | None
    ) = None
    setup: (
        Annotated[str, StringConstraints(max_length=100_000, pattern=_WITHOUT_NUL), AfterValidator(_unix_text)] | None
    ) = None

    def applied_to(self, current: Json) -> Json:
        """Each option is kept if it is left out, and otherwise replaced whole. The document lacks those not set."""
        given = dict.fromkeys(self.model_fields_set) | self.model_dump(exclude_none=True)
        return {name: value for name, value in (current | given).items() if value}


_NETWORKING: dict[str, Json] = {
    "unrestricted": {"type": "unrestricted"},
    "limited": {"type": "limited", "allowed_hosts": [], "allow_mcp_servers": False, "allow_package_managers": False},
}

BLANK: Json = {
    "name": None,
    "description": None,
    "metadata": {},
    "scope": "organization",
    "config": {
        "type": "cloud",
        "networking": _NETWORKING["unrestricted"],
        "packages": {manager: [] for manager in Packages.model_fields} | {"type": "packages"},
    },
}


class EnvironmentUpdate(Body):
    name: Name | None = None
    description: Description | None = None
    metadata: MetadataPatch = None
    scope: Literal["organization"] | None = None
    config: Annotated[Config | SelfHosted, Field(discriminator="type")] | None = None
    wakeful: SandboxOptions | None = None

    def applied_to(self, current: Json) -> Json:
        emptied_keys_removed = {key: value or None for key, value in (self.metadata or {}).items()}
        document = current | {
            "name": self.name or current["name"],
            "metadata": merge_metadata(current["metadata"], emptied_keys_removed),
        }
        if "description" in self.model_fields_set:
            document["description"] = self.description
        if self.config:
            if current["name"] and isinstance(self.config, SelfHosted) != is_self_hosted(current):
                raise InvalidRequest("config.type: cannot be changed.", "invalid_config_type_change")
            document["config"] = self.config.applied_to(current["config"])
        if self.wakeful and is_self_hosted(document):
            raise InvalidRequest("wakeful: a self-hosted environment has no sandbox options.")
        if self.wakeful:
            document["wakeful"] = self.wakeful.applied_to(current.get("wakeful", {}))
        return document


class EnvironmentCreate(EnvironmentUpdate):
    name: Name


def recipe_of(document: Json, workspace: int) -> Recipe:
    recipe = msgspec.convert({**document.get("wakeful", {}), "packages": _packages(document["config"])}, Recipe)
    if recipe.packages or recipe.setup:
        # All that a preparation's result can depend on. Workspaces never share one.
        inputs = workspace, recipe.image, recipe.packages, recipe.setup, recipe.env, document["config"]["networking"]
        recipe.key = hashlib.sha256(dumps(inputs)).hexdigest()[:32]
    return recipe


def _packages(config: Json) -> dict[str, list[str]]:
    return {manager: names for manager, names in config.get("packages", {}).items() if names and manager != "type"}
