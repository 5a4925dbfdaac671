"""Vaults: named sets of credentials."""

from typing import Annotated

import fastapi
from asyncpg import Record
from fastapi import APIRouter, Response

from wakeful.ids import new_id
from wakeful.jsontext import Json, loads
from wakeful_session.api import paging
from wakeful_session.api.caller import Caller, HostedRoute, Transaction, json_response
from wakeful_session.api.fields import Body, MetadataPatch, Name, merge_metadata
from wakeful_session.api.resources import VAULTS, times

router = APIRouter(prefix="/v1/vaults", tags=["vaults"], route_class=HostedRoute)


class VaultUpdate(Body):
    display_name: Name | None = None
    metadata: MetadataPatch = None

    def applied_to(self, current: Json) -> Json:
        metadata = merge_metadata(current["metadata"], self.metadata)
        return {"display_name": self.display_name or current["display_name"], "metadata": metadata}


class VaultCreate(VaultUpdate):
    display_name: Name


def render(vault: Record) -> Json:
    return {"id": vault["id"], "type": "vault", **loads(vault["document"]), **times(vault)}


@router.post("")
async def create_vault(caller: Caller, body: VaultCreate) -> Response:
    async def create(transaction: Transaction) -> Json:
        return render(await VAULTS.insert(transaction, new_id("vlt"), body.applied_to({"metadata": {}})))

    return await caller.commit(create)


@router.get("")
async def list_vaults(caller: Caller, query: Annotated[paging.ResourceQuery, fastapi.Query()]) -> Response:
    return json_response(await paging.resource_page(caller, VAULTS.source, query, render))


@router.get("/{vault_id}")
async def retrieve_vault(caller: Caller, vault_id: str) -> Response:
    return json_response(render(await VAULTS.get(caller, vault_id)))


@router.post("/{vault_id}")
async def update_vault(caller: Caller, vault_id: str, body: VaultUpdate) -> Response:
    async def update(transaction: Transaction) -> Json:
        vault = await VAULTS.lock_unarchived(transaction, vault_id)
        return render(await VAULTS.save(transaction, vault, body.applied_to(loads(vault["document"]))))

    return await caller.commit(update)


@router.post("/{vault_id}/archive")
async def archive_vault(caller: Caller, vault_id: str) -> Response:
    async def archive(transaction: Transaction) -> Json:
        await _revoke_credentials(transaction, vault_id)
        return render(await VAULTS.archive(transaction, vault_id))

    return await caller.commit(archive)


@router.delete("/{vault_id}")
async def delete_vault(caller: Caller, vault_id: str) -> Response:
    async def delete(transaction: Transaction) -> Json:
        await _revoke_credentials(transaction, vault_id)
        await transaction.connection.execute("DELETE FROM vaults WHERE id = $1", vault_id)
        return {"id": vault_id, "vault_id": vault_id, "type": "vault_deleted"}

    return await caller.commit(delete)


async def _revoke_credentials(transaction: Transaction, vault_id: str) -> None:
    await VAULTS.lock(transaction, vault_id)
    revoke = "UPDATE credentials SET archived_at = now() WHERE vault_id = $1 AND archived_at IS NULL RETURNING id"
    transaction.discarded_secrets += [row["id"] for row in await transaction.connection.fetch(revoke, vault_id)]
