"""Bearer tokens for MCP servers: one refresh however many callers and replicas, saved before it is used."""

import asyncio
import base64
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal
from urllib.parse import quote_plus

import httpx2
import msgspec

from wakeful.contracts.session import Credential, SessionService
from wakeful.errors import Unavailable
from wakeful.jsontext import Json
from wakeful.tasks import until_available
from wakeful_vault_proxy.client import Record, guarded_client, read_up_to
from wakeful_vault_proxy.guard import Guard, Refused
from wakeful_vault_proxy.secrets import Secrets
from wakeful_vault_proxy.stores import Secret
from wakeful_vault_proxy.swap import Swaps, echoes

REDACTED = "[redacted]"

_EARLY = timedelta(seconds=10)
_REFRESH_SECONDS = 25
_MAX_RESPONSE_BYTES = 2**16
_SHOWN_BYTES = 2000


@dataclass
class RefreshFailed(Exception):
    status: Literal["failed", "connect_error", "no_refresh_token"]
    http_response: Json | None = None


class _Grant(msgspec.Struct):
    access_token: str
    refresh_token: str | None = None
    expires_in: float | None = None


def redactions(*secrets: Secret) -> Swaps:
    values = {value for secret in secrets for name, value in secret.items() if name != "expires_at"}
    return Swaps({form: stand_in for value in values for form, stand_in in echoes(value, REDACTED).items()})


def shown(response: httpx2.Response, body: bytes, redact: Swaps) -> Json:
    """Cut only after redacting, or the cut could leave the start of a secret."""
    body = redact.apply(body)
    return {
        "status_code": response.status_code,
        "content_type": redact.apply(response.headers.get("content-type", "").encode()).decode(errors="replace"),
        "body": body[:_SHOWN_BYTES].decode(errors="replace"),
        "body_truncated": len(body) > _SHOWN_BYTES,
    }


class Tokens:
    def __init__(self, secrets: Secrets, sessions: SessionService, guard: Guard) -> None:
        self._secrets = secrets
        self._sessions = sessions
        self._guard = guard
        self._refreshing: dict[str, asyncio.Task[Secret]] = {}
        self._closing = False

    async def current(self, credential: Credential, record: Record) -> Secret:
        """Its `token` has not expired, as far as we know. Empty if it was revoked. Raises `RefreshFailed`."""
        secret = await self._secrets.get(credential.id)
        expires_at = secret.get("expires_at")
        if expires_at and "refresh_token" in secret and datetime.fromisoformat(expires_at) < datetime.now(UTC) + _EARLY:
            return await self.replace(credential, secret, record)
        return secret

    async def replace(self, credential: Credential, stale: Secret, record: Record) -> Secret:
        # A refresh token may be good for one use, so its successor must be saved even if our caller gives up.
        if credential.id not in self._refreshing:
            if self._closing:
                raise Unavailable("The vault proxy is stopping.")
            refreshing = self._refreshing[credential.id] = asyncio.create_task(self._replace(credential, stale, record))
            refreshing.add_done_callback(
                lambda done: (self._refreshing.pop(credential.id), done.cancelled() or done.exception())
            )
        return await asyncio.shield(self._refreshing[credential.id])

    async def finish_refreshes(self) -> None:
        self._closing = True
        if self._refreshing:
            await asyncio.wait(list(self._refreshing.values()), timeout=_REFRESH_SECONDS + 5)

    async def _replace(self, credential: Credential, stale: Secret, record: Record) -> Secret:
        async with self._secrets.locked(credential.id, "refresh"):
            secret = await self._secrets.get(credential.id)
            if secret != stale:  # Someone else has refreshed or rotated it while we waited.
                return secret
            try:
                grant = await self._exchange(credential, secret, record)
            except RefreshFailed as failure:
                if failure.status != "no_refresh_token":
                    with suppress(Unavailable):
                        await self._sessions.record_refresh_failure(credential.id)
                raise
            secret = secret | {
                "token": grant.access_token,
                "refresh_token": grant.refresh_token or secret["refresh_token"],
            }
            secret.pop("expires_at", None)
            if grant.expires_in and 0 < grant.expires_in < 2**31:
                secret["expires_at"] = (datetime.now(UTC) + timedelta(seconds=grant.expires_in)).isoformat()
            await until_available(lambda: self._secrets.put(credential.id, secret))
        with suppress(Unavailable):  # It is only for show.
            await self._sessions.record_expiry(credential.id, secret.get("expires_at"))
        return secret

    async def _exchange(self, credential: Credential, secret: Secret, record: Record) -> _Grant:
        refresh = credential.auth.get("refresh")
        if not refresh or "refresh_token" not in secret:
            raise RefreshFailed("no_refresh_token")
        form = {"grant_type": "refresh_token", "refresh_token": secret["refresh_token"]}
        form |= {name: refresh[name] for name in ("scope", "resource") if refresh[name]}
        headers = {"accept": "application/json"}
        match refresh["token_endpoint_auth"]["type"]:
            case "client_secret_basic":
                login = f"{quote_plus(refresh['client_id'])}:{quote_plus(secret['client_secret'])}"
                headers["authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
            case "client_secret_post":
                form |= {"client_id": refresh["client_id"], "client_secret": secret["client_secret"]}
            case _:
                form["client_id"] = refresh["client_id"]
        marks = {"has_secret": credential.id}
        try:
            async with (
                asyncio.timeout(_REFRESH_SECONDS),
                guarded_client(self._guard, "mcp", record=record) as client,
                client.stream(
                    "POST", refresh["token_endpoint"], data=form, headers=headers, extensions=marks
                ) as response,
            ):
                body, _ = await read_up_to(response, _MAX_RESPONSE_BYTES)
        except (httpx2.HTTPError, httpx2.InvalidURL, Refused, TimeoutError):
            raise RefreshFailed("connect_error") from None
        if not response.is_success:
            raise RefreshFailed("failed", shown(response, body, redactions(secret)))
        try:
            return msgspec.json.decode(body, type=_Grant, strict=False)
        except ValueError:  # Whatever it is, it may hold new tokens that we would not know to redact.
            raise RefreshFailed("failed", shown(response, b"", redactions(secret))) from None
