"""Beyond the hosted API: what was sent to a webhook endpoint, and sending it again."""

from typing import Annotated, Literal

import fastapi
from asyncpg import Record
from fastapi import APIRouter, Response

from wakeful.errors import InvalidRequest, NotFound
from wakeful.jsontext import Json, loads
from wakeful_session.api import paging, webhooks
from wakeful_session.api.caller import Caller, Route, Transaction, json_response
from wakeful_session.api.resources import Resource
from wakeful_session.api.webhooks import ENDPOINTS
from wakeful_session.log import timestamp
from wakeful_session.queries import SQL

router = APIRouter(
    prefix=webhooks.router.prefix + "/{webhook_endpoint_id}/deliveries", tags=["webhooks"], route_class=Route
)

_DELIVERIES = Resource("delivery", SQL["webhook_deliveries"])


class DeliveryQuery(paging.ResourceQuery):
    status: Literal["pending", "delivered", "failed"] | None = None


def event_of(delivery: Record) -> Json:
    created_at = timestamp(delivery["created_at"])
    return {"id": delivery["event_id"], "type": "event", "created_at": created_at, "data": loads(delivery["data"])}


def _render(delivery: Record) -> Json:
    return {
        "id": delivery["id"],
        "type": "webhook_delivery",
        "webhook_endpoint_id": delivery["endpoint_id"],
        "status": delivery["status"],
        "event": event_of(delivery),
        "attempts": loads(delivery["attempts"]),
        "next_attempt_at": delivery["due_at"] and timestamp(delivery["due_at"]),
        "created_at": timestamp(delivery["created_at"]),
    }


@router.get("")
async def list_deliveries(
    caller: Caller, webhook_endpoint_id: str, query: Annotated[DeliveryQuery, fastapi.Query()]
) -> Response:
    await ENDPOINTS.get(caller, webhook_endpoint_id)
    filters = [("endpoint_id = {}", webhook_endpoint_id), ("status = {}", query.status)]
    return json_response(await paging.resource_page(caller, _DELIVERIES.source, query, _render, filters=filters))


@router.post("/{delivery_id}/redeliver")
async def redeliver(caller: Caller, webhook_endpoint_id: str, delivery_id: str) -> Response:
    """Sends the same event at once, with a new day of retries."""

    async def queue(transaction: Transaction) -> Json:
        endpoint = await ENDPOINTS.lock(transaction, webhook_endpoint_id, "SHARE")
        if (await _DELIVERIES.reread(transaction, delivery_id))["endpoint_id"] != webhook_endpoint_id:
            raise NotFound(f"The delivery {delivery_id} does not exist for the endpoint {webhook_endpoint_id}.")
        if endpoint["disabled_reason"] is not None:
            raise InvalidRequest(f"The webhook endpoint {webhook_endpoint_id} is disabled. Enable it first.")
        await transaction.connection.execute(SQL["redeliver"], delivery_id)
        return _render(await _DELIVERIES.reread(transaction, delivery_id))

    return await caller.commit(queue)
