"""`mcp_oauth_validate`: probes the server with the token, and refreshes it on a 401."""

import asyncio

import httpx2

from wakeful.contracts.session import Credential
from wakeful.jsontext import Json
from wakeful_vault_proxy.client import guarded_client, read_up_to
from wakeful_vault_proxy.guard import Guard, Refused
from wakeful_vault_proxy.oauth import RefreshFailed, Tokens, redactions, shown
from wakeful_vault_proxy.stores import Secret

_INITIALIZE = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "Wakeful", "version": "1"}},
}


async def validate(credential: Credential, secret: Secret, tokens: Tokens, guard: Guard) -> Json:
    refresh: Json | None = None
    failed_probe = await _probe(credential, secret, guard)
    verdict = failed_probe
    if failed_probe and _status_code(failed_probe) == 401:
        try:
            secret = await tokens.replace(credential, secret, lambda *_: None)
            refresh = {"status": "succeeded", "http_response": None}
            verdict = failed_probe = await _probe(credential, secret, guard)
        except RefreshFailed as failure:
            refresh = {"status": failure.status, "http_response": failure.http_response}
            if failure.status != "no_refresh_token":
                verdict = refresh
    code = verdict and _status_code(verdict)
    status = "valid" if not verdict else "invalid" if code and 400 <= code < 500 and code != 429 else "unknown"
    return {
        "status": status,
        "mcp_probe": failed_probe,
        "refresh": refresh,
        "has_refresh_token": "refresh_token" in secret,
    }


def _status_code(step: Json) -> int | None:
    return int(step["http_response"]["status_code"]) if step["http_response"] else None


async def _probe(credential: Credential, secret: Secret, guard: Guard) -> Json | None:
    """The step that failed, if one did."""
    headers = {"authorization": f"Bearer {secret.get('token')}", "accept": "application/json, text/event-stream"}
    url, marks = credential.auth["mcp_server_url"], {"has_secret": credential.id}
    try:
        async with (
            asyncio.timeout(20),
            guarded_client(guard, "mcp") as client,
            client.stream("POST", url, json=_INITIALIZE, headers=headers, extensions=marks) as response,
        ):
            if response.is_success:
                return None
            body, _ = await read_up_to(response, 2**16)
            return {"method": "initialize", "http_response": shown(response, body, redactions(secret))}
    except (httpx2.HTTPError, httpx2.InvalidURL, Refused, TimeoutError):
        return {"method": "initialize", "http_response": None}
