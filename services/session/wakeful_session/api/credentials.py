"""Credentials. A secret goes to the vault proxy as a request's last step, and is stored nowhere here."""

from datetime import UTC, datetime
from typing import Annotated

import fastapi
from asyncpg import Record
from fastapi import APIRouter, Response

from wakeful.errors import Conflict, InvalidRequest, NotFound
from wakeful.ids import new_id
from wakeful.jsontext import Json, loads
from wakeful_session.api import paging
from wakeful_session.api.caller import Caller, HostedRoute, Transaction, json_response
from wakeful_session.api.credential_models import AuthCreate, AuthUpdate, OAuthUpdate, SecretFields, unique_key
from wakeful_session.api.fields import Body, MetadataPatch, Name, merge_metadata
from wakeful_session.api.resources import CREDENTIALS, VAULTS, times
from wakeful_session.log import timestamp

router = APIRouter(prefix="/v1/vaults/{vault_id}/credentials", tags=["vaults"], route_class=HostedRoute)

MAX_CREDENTIALS = 20


class _Labels(Body):
    display_name: Name | None = None
    metadata: MetadataPatch = None

    def applied_to(self, current: Json, auth: Json) -> Json:
        name = self.display_name if "display_name" in self.model_fields_set else current.get("display_name")
        return {
            "display_name": name,
            "metadata": merge_metadata(current.get("metadata", {}), self.metadata),
            "auth": auth,
        }


class CredentialCreate(_Labels):
    auth: AuthCreate


class CredentialUpdate(_Labels):
    auth: AuthUpdate | None = None


def render(credential: Record) -> Json:
    document = loads(credential["document"])
    if document["auth"]["type"] == "mcp_oauth":
        document["auth"]["expires_at"] = credential["expires_at"] and timestamp(credential["expires_at"])
    identity = {"id": credential["id"], "type": "vault_credential", "vault_id": credential["vault_id"]}
    return {**identity, **document, **times(credential)}


@router.post("")
async def create_credential(caller: Caller, vault_id: str, body: CredentialCreate) -> Response:
    async def create(transaction: Transaction) -> Json:
        await VAULTS.lock_unarchived(transaction, vault_id)
        auth, secret = body.auth.split(body.auth.blank())
        active = "SELECT id, document FROM credentials WHERE vault_id = $1 AND archived_at IS NULL"
        others = await transaction.connection.fetch(active, vault_id)
        for other in others:
            if unique_key(loads(other["document"])["auth"]) == unique_key(auth):
                field = "secret_name" if "secret_name" in auth else "mcp_server_url"
                raise Conflict(
                    f"auth.{field}: the credential {other['id']} has it already.", "credential_already_exists"
                )
        if len(others) >= MAX_CREDENTIALS:
            raise InvalidRequest(f"A vault holds at most {MAX_CREDENTIALS} credentials.", "credential_limit_exceeded")
        created = await CREDENTIALS.insert(transaction, new_id("vcrd"), body.applied_to({}, auth), vault_id=vault_id)
        return await _with_secret(caller, transaction, created, secret)

    return await caller.commit_with_peer(create)


@router.get("")
async def list_credentials(
    caller: Caller, vault_id: str, query: Annotated[paging.ResourceQuery, fastapi.Query()]
) -> Response:
    await VAULTS.get(caller, vault_id)
    page = await paging.resource_page(caller, CREDENTIALS.source, query, render, filters=[("vault_id = {}", vault_id)])
    return json_response(page)


@router.get("/{credential_id}")
async def retrieve_credential(caller: Caller, vault_id: str, credential_id: str) -> Response:
    return json_response(render(_in_vault(await CREDENTIALS.get(caller, credential_id), vault_id)))


@router.post("/{credential_id}")
async def update_credential(caller: Caller, vault_id: str, credential_id: str, body: CredentialUpdate) -> Response:
    async def update(transaction: Transaction) -> Json:
        credential = _in_vault(await CREDENTIALS.lock_unarchived(transaction, credential_id), vault_id)
        current = loads(credential["document"])
        if body.auth and body.auth.type != current["auth"]["type"]:
            raise InvalidRequest(f"auth.type: this credential is {current['auth']['type']}, and that cannot change.")
        if isinstance(body.auth, OAuthUpdate):
            body.auth.check_expiry()
        auth, secret = body.auth.split(current["auth"]) if body.auth else (current["auth"], {})
        saved = await CREDENTIALS.save(transaction, credential, body.applied_to(current, auth))
        return await _with_secret(caller, transaction, saved, secret) if secret else render(saved)

    return await caller.commit_with_peer(update)


@router.post("/{credential_id}/archive")
async def archive_credential(caller: Caller, vault_id: str, credential_id: str) -> Response:
    async def archive(transaction: Transaction) -> Json:
        transaction.discarded_secrets.append(credential_id)
        return render(_in_vault(await CREDENTIALS.archive(transaction, credential_id), vault_id))

    return await caller.commit(archive)


@router.delete("/{credential_id}")
async def delete_credential(caller: Caller, vault_id: str, credential_id: str) -> Response:
    async def delete(transaction: Transaction) -> Json:
        _in_vault(await CREDENTIALS.lock(transaction, credential_id), vault_id)
        await transaction.connection.execute("DELETE FROM credentials WHERE id = $1", credential_id)
        transaction.discarded_secrets.append(credential_id)
        return {"id": credential_id, "vault_credential_id": credential_id, "type": "vault_credential_deleted"}

    return await caller.commit(delete)


@router.post("/{credential_id}/mcp_oauth_validate")
async def validate_credential(caller: Caller, vault_id: str, credential_id: str) -> Response:
    credential = _in_vault(await CREDENTIALS.get(caller, credential_id), vault_id)
    if credential["archived_at"] or loads(credential["document"])["auth"]["type"] != "mcp_oauth":
        raise InvalidRequest("Only an mcp_oauth credential that is not archived can be validated.")
    identity = {"type": "vault_credential_validation", "credential_id": credential_id, "vault_id": vault_id}
    outcome = await caller.vault.validate_oauth(credential_id)
    return json_response({**identity, **outcome, "validated_at": timestamp(datetime.now(UTC))})


def _in_vault(credential: Record, vault_id: str) -> Record:
    if credential["vault_id"] != vault_id:
        raise NotFound(f"The credential {credential['id']} does not exist in the vault {vault_id}.")
    return credential


async def _with_secret(caller: Caller, transaction: Transaction, credential: Record, secret: SecretFields) -> Json:
    (touched,) = await transaction.connection.fetch(
        """
        UPDATE credentials
        SET updated_at = now(), expires_at = CASE WHEN $2 THEN $3::text::timestamptz ELSE expires_at END
        WHERE id = $1 RETURNING *
        """,
        credential["id"],
        "expires_at" in secret,
        secret.get("expires_at"),
    )
    await caller.vault.save_secret(credential["id"], secret)
    return render(touched)
