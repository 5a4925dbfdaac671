"""Environments: the templates that sandboxes are made from."""

from typing import Annotated, Literal

import fastapi
from asyncpg import Record
from fastapi import APIRouter, Response
from pydantic import Field

from wakeful.errors import InvalidRequest
from wakeful.ids import new_id
from wakeful.jsontext import Json, loads
from wakeful_session.api import paging
from wakeful_session.api.caller import Caller, HostedRoute, Transaction, json_response
from wakeful_session.api.fields import (
    Body,
    Description,
    HostPattern,
    MetadataPatch,
    Name,
    merge_metadata,
    unsupported,
    unsupported_types,
)
from wakeful_session.api.resources import ENVIRONMENTS, times

router = APIRouter(prefix="/v1/environments", tags=["environments"], route_class=HostedRoute)

_NoPackages = Annotated[list[str] | None, unsupported("installing packages")]


class Packages(Body):
    type: Literal["packages"] = "packages"
    apt: _NoPackages = None
    cargo: _NoPackages = None
    gem: _NoPackages = None
    go: _NoPackages = None
    npm: _NoPackages = None
    pip: _NoPackages = None


class Unrestricted(Body):
    type: Literal["unrestricted"]


class Limited(Body):
    type: Literal["limited"]
    allowed_hosts: Annotated[list[HostPattern], Field(max_length=1000)] | None = None
    allow_mcp_servers: bool | None = None
    allow_package_managers: bool | None = None


class Config(Body):
    type: Literal["cloud"]
    networking: Annotated[Unrestricted | Limited, Field(discriminator="type")] | None = None
    packages: Packages | None = None


_NETWORKING: dict[str, Json] = {
    "unrestricted": {"type": "unrestricted"},
    "limited": {"type": "limited", "allowed_hosts": [], "allow_mcp_servers": False, "allow_package_managers": False},
}

_BLANK: Json = {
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
    config: Annotated[Config | None, unsupported_types({"self_hosted": "self-hosted environments"})] = None

    def applied_to(self, current: Json) -> Json:
        emptied_keys_removed = {key: value or None for key, value in (self.metadata or {}).items()}
        document = current | {
            "name": self.name or current["name"],
            "metadata": merge_metadata(current["metadata"], emptied_keys_removed),
        }
        if "description" in self.model_fields_set:
            document["description"] = self.description
        if self.config and self.config.networking:
            kind, networking = self.config.networking.type, current["config"]["networking"]
            kept = networking if networking["type"] == kind else _NETWORKING[kind]
            document["config"] = current["config"] | {
                "networking": kept | self.config.networking.model_dump(exclude_none=True)
            }
        return document


class EnvironmentCreate(EnvironmentUpdate):
    name: Name


def render(environment: Record) -> Json:
    identity = {"id": environment["id"], "type": "environment"}
    return {**identity, **loads(environment["document"]), **times(environment)}


@router.post("")
async def create_environment(caller: Caller, body: EnvironmentCreate) -> Response:
    async def create(transaction: Transaction) -> Json:
        return render(await ENVIRONMENTS.insert(transaction, new_id("env"), body.applied_to(_BLANK)))

    return await caller.commit(create)


@router.get("")
async def list_environments(caller: Caller, query: Annotated[paging.ResourceQuery, fastapi.Query()]) -> Response:
    return json_response(await paging.resource_page(caller, ENVIRONMENTS.source, query, render))


@router.get("/{environment_id}")
async def retrieve_environment(caller: Caller, environment_id: str) -> Response:
    return json_response(render(await ENVIRONMENTS.get(caller, environment_id)))


@router.post("/{environment_id}")
async def update_environment(caller: Caller, environment_id: str, body: EnvironmentUpdate) -> Response:
    async def update(transaction: Transaction) -> Json:
        environment = await ENVIRONMENTS.lock_unarchived(transaction, environment_id)
        return render(
            await ENVIRONMENTS.save(transaction, environment, body.applied_to(loads(environment["document"])))
        )

    return await caller.commit(update)


@router.post("/{environment_id}/archive")
async def archive_environment(caller: Caller, environment_id: str) -> Response:
    async def archive(transaction: Transaction) -> Json:
        return render(await ENVIRONMENTS.archive(transaction, environment_id))

    return await caller.commit(archive)


@router.delete("/{environment_id}")
async def delete_environment(caller: Caller, environment_id: str) -> Response:
    async def delete(transaction: Transaction) -> Json:
        await ENVIRONMENTS.lock(transaction, environment_id)
        connection = transaction.connection
        if user := await connection.fetchval(
            "SELECT id FROM sessions WHERE environment_id = $1 LIMIT 1", environment_id
        ):
            raise InvalidRequest(
                f"The environment {environment_id} is used by sessions, such as {user}. "
                "Delete those first, or archive the environment."
            )
        await connection.execute("DELETE FROM environments WHERE id = $1", environment_id)
        return {"id": environment_id, "environment_id": environment_id, "type": "environment_deleted"}

    return await caller.commit(delete)
