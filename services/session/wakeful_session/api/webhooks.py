"""Webhook endpoints. A signing secret goes to the vault proxy and into one response, and is stored nowhere here."""

import base64
import secrets
from collections.abc import Awaitable, Callable
from typing import Annotated, Literal

import fastapi
from asyncpg import Record
from fastapi import APIRouter, Response
from pydantic import Field, StringConstraints

from wakeful.errors import InvalidRequest, not_supported
from wakeful.ids import new_id
from wakeful.jsontext import Json, dumps, loads
from wakeful_session.api import paging
from wakeful_session.api.caller import Caller, HostedRoute, Transaction, json_response
from wakeful_session.api.fields import Body, Description, Url
from wakeful_session.api.resources import Resource
from wakeful_session.log import timestamp
from wakeful_session.queries import SQL


class _WebhookRoute(HostedRoute):
    beta = "webhooks-2026-10-07"


router = APIRouter(prefix="/v1/organizations/webhooks", tags=["webhooks"], route_class=_WebhookRoute)

ENDPOINTS = Resource("webhook_endpoint", "SELECT * FROM webhook_endpoints")

MAX_ENDPOINTS = 32
_DEFAULT_LIMIT = 20

_EventTypes = Annotated[list[Annotated[str, StringConstraints(max_length=100)]], Field(max_length=100)]


class _EndpointFields(Body):
    url: Url | None = None
    name: Annotated[str, StringConstraints(max_length=256)] | None = None
    description: Description | None = None
    enabled_events: _EventTypes | None = None

    def applied_to(self, current: Json) -> Json:
        return current | self.model_dump(include={"url", "name", "description"}, exclude_none=True)


class EndpointCreate(_EndpointFields):
    url: Url
    enabled_events: Annotated[_EventTypes, Field(min_length=1)]


class EndpointUpdate(_EndpointFields):
    state: Literal["enabled", "disabled"] | None = None


class EndpointQuery(paging.Query):
    limit: int = Field(0, ge=0, le=100)
    order: paging.Order = "desc"
    after_id: str | None = None
    before_id: str | None = None


def render(endpoint: Record) -> Json:
    return {
        "id": endpoint["id"],
        **loads(endpoint["document"]),
        "state": "enabled" if endpoint["disabled_reason"] is None else "disabled",
        "disabled_reason": endpoint["disabled_reason"] or "",
        # The official SDK types this for an organization's events alone, and we have none of those.
        "enabled_events": [],
        "created_at": timestamp(endpoint["created_at"]),
        "updated_at": timestamp(endpoint["updated_at"]),
        "wakeful": {"enabled_events": endpoint["event_types"]},
    }


@router.post("")
async def create_webhook_endpoint(caller: Caller, body: EndpointCreate) -> Response:
    endpoint_id = new_id("whep")

    async def create(transaction: Transaction) -> Json:
        connection, workspace = transaction.connection, transaction.workspace
        await connection.execute("SELECT pg_advisory_xact_lock(hashtext('webhook_endpoints'), $1)", workspace)
        count = await connection.fetchval("SELECT count(*) FROM webhook_endpoints WHERE workspace = $1", workspace)
        if count >= MAX_ENDPOINTS:
            raise InvalidRequest(f"A workspace has at most {MAX_ENDPOINTS} webhook endpoints.")
        document = body.applied_to({"name": "", "description": ""})
        event_types = await _known(transaction, body.enabled_events)
        return render(await ENDPOINTS.insert(transaction, endpoint_id, document, event_types=event_types))

    return await _commit_with_new_secret(caller, endpoint_id, create)


@router.get("")
async def list_webhook_endpoints(caller: Caller, query: Annotated[EndpointQuery, fastapi.Query()]) -> Response:
    for edge in filter(None, (query.after_id, query.before_id)):
        await ENDPOINTS.get(caller, edge)
    limit, direction = query.limit or _DEFAULT_LIMIT, 1 if query.order == "asc" else -1
    rows = await caller.sessions.database.fetch(
        SQL["webhook_endpoints_between"], caller.workspace, direction, query.after_id, query.before_id, limit + 1
    )
    data = [render(row) for row in rows[:limit]]
    first_id, last_id = (data[0]["id"], data[-1]["id"]) if data else (None, None)
    return json_response({"data": data, "has_more": len(rows) > limit, "first_id": first_id, "last_id": last_id})


@router.get("/{webhook_endpoint_id}")
async def retrieve_webhook_endpoint(caller: Caller, webhook_endpoint_id: str) -> Response:
    return json_response(render(await ENDPOINTS.get(caller, webhook_endpoint_id)))


@router.post("/{webhook_endpoint_id}")
async def update_webhook_endpoint(caller: Caller, webhook_endpoint_id: str, body: EndpointUpdate) -> Response:
    async def update(transaction: Transaction) -> Json:
        endpoint = await ENDPOINTS.lock(transaction, webhook_endpoint_id)
        reason = endpoint["disabled_reason"]
        await transaction.connection.execute(
            SQL["update_webhook_endpoint"],
            webhook_endpoint_id,
            dumps(body.applied_to(loads(endpoint["document"]))),
            await _known(transaction, body.enabled_events) if body.enabled_events else endpoint["event_types"],
            {None: reason, "enabled": None, "disabled": reason or ""}[body.state],
        )
        return render(await ENDPOINTS.reread(transaction, webhook_endpoint_id))

    return await caller.commit(update)


@router.delete("/{webhook_endpoint_id}")
async def delete_webhook_endpoint(caller: Caller, webhook_endpoint_id: str) -> Response:
    async def delete(transaction: Transaction) -> Json:
        connection = transaction.connection
        await ENDPOINTS.lock(transaction, webhook_endpoint_id)
        await connection.execute("DELETE FROM webhook_endpoints WHERE id = $1", webhook_endpoint_id)
        await connection.execute("DELETE FROM webhook_deliveries WHERE endpoint_id = $1", webhook_endpoint_id)
        transaction.discarded_secrets.append(webhook_endpoint_id)
        return {
            "id": webhook_endpoint_id,
            "webhook_endpoint_id": webhook_endpoint_id,
            "type": "webhook_endpoint_deleted",
        }

    return await caller.commit(delete)


@router.post("/{webhook_endpoint_id}/regenerate_signing_secret")
async def regenerate_signing_secret(caller: Caller, webhook_endpoint_id: str) -> Response:
    async def touch(transaction: Transaction) -> Json:
        await ENDPOINTS.lock(transaction, webhook_endpoint_id)
        update = "UPDATE webhook_endpoints SET updated_at = now() WHERE id = $1"
        await transaction.connection.execute(update, webhook_endpoint_id)
        return {}

    return await _commit_with_new_secret(caller, webhook_endpoint_id, touch)


async def _commit_with_new_secret(
    caller: Caller, endpoint_id: str, change: Callable[[Transaction], Awaitable[Json]]
) -> Response:
    """The secret joins the response after that is recorded, so a repeated request gets an empty one."""
    secret = ""

    async def change_and_save(transaction: Transaction) -> Json:
        nonlocal secret
        response = await change(transaction)
        secret = f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
        await caller.vault.save_secret(endpoint_id, {"signing_secret": secret})
        return response

    recorded = loads(bytes((await caller.commit_with_peer(change_and_save)).body))
    return json_response({**recorded, "signing_secret": secret})


async def _known(transaction: Transaction, event_types: list[str]) -> list[str]:
    known = {row["type"] for row in await transaction.connection.fetch("SELECT type FROM webhook_event_types")}
    for index, event_type in enumerate(event_types):
        if event_type not in known:
            raise InvalidRequest(f"enabled_events.{index}: {not_supported(f'the webhook event {event_type}')}.")
    return list(dict.fromkeys(event_types))
