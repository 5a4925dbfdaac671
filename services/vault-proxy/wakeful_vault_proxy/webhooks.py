"""Signs a webhook event by Standard Webhooks, and posts it once."""

import asyncio
from datetime import UTC, datetime

import httpx2
from standardwebhooks import Webhook

from wakeful.contracts.vault_proxy import WEBHOOK_SECONDS, WebhookOutcome
from wakeful_vault_proxy.client import guarded_client
from wakeful_vault_proxy.guard import Guard, Refused
from wakeful_vault_proxy.stores import Secret


async def send_webhook(guard: Guard, secret: Secret, url: str, event_id: str, body: bytes) -> WebhookOutcome:
    """Nothing of the answer is kept but its status, so an endpoint is no way to read a private server."""
    if "signing_secret" not in secret:
        return WebhookOutcome(error="The endpoint has no signing secret. Regenerate it.")
    now = datetime.now(UTC).replace(microsecond=0)
    headers = {
        "content-type": "application/json",
        "webhook-id": event_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret["signing_secret"]).sign(event_id, now, body.decode()),
    }
    marks = {"has_secret": event_id}  # Whoever read the signature could replay the event.
    try:
        async with (
            asyncio.timeout(WEBHOOK_SECONDS),
            guarded_client(guard, "webhooks") as client,
            client.stream("POST", url, content=body, headers=headers, extensions=marks) as response,
        ):
            status = response.status_code
    except Refused as refusal:
        return WebhookOutcome(error=str(refusal))
    except (TimeoutError, httpx2.TimeoutException):
        return WebhookOutcome(error="The endpoint did not answer in time.")
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, UnicodeError) as error:
        return WebhookOutcome(error=f"The request failed ({type(error).__name__}).")
    if response.is_success:
        return WebhookOutcome(status)
    redirect = ", and redirects are not followed" if 300 <= status < 400 else ""
    return WebhookOutcome(status, f"The endpoint answered {status}{redirect}.")
