"""One session's connection to one MCP server. It adds the token here and keeps it out of all that comes back."""

import asyncio
import contextvars
import logging
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError
from mcp.types import CONNECTION_CLOSED

from wakeful import hosts
from wakeful.contracts.session import Credential, Policy, SessionService
from wakeful.errors import Unavailable
from wakeful.events import error_object
from wakeful.jsontext import Json, loads
from wakeful.tasks import until_available
from wakeful_vault_proxy.audit import Audit
from wakeful_vault_proxy.client import guarded_client
from wakeful_vault_proxy.egress.access import barred
from wakeful_vault_proxy.guard import Guard, Refused
from wakeful_vault_proxy.oauth import RefreshFailed, Tokens, redactions
from wakeful_vault_proxy.stores import Secret

# It logs what servers send, before we could redact it.
logging.getLogger("mcp").propagate = False
logging.getLogger("mcp").addHandler(logging.NullHandler())

T = TypeVar("T")

IDEMPOTENCY_KEY = "wakeful/idempotency-key"
CALL_SECONDS = 600

_CONNECT_SECONDS = 20
_IDLE_SECONDS = 600
_MAX_RESPONSE_BYTES = 32 * 2**20


@dataclass
class Failure(Exception):
    message: str
    is_authentication: bool = False
    may_have_run: bool = False

    def as_error(self, server: str) -> Json:
        kind = "mcp_authentication_failed_error" if self.is_authentication else "mcp_connection_failed_error"
        return error_object(kind, f"MCP server {server}: {self.message}", mcp_server_name=server)


@dataclass
class McpPeers:
    sessions: SessionService
    tokens: Tokens
    guard: Guard
    audit: Audit


class _Capped(httpx2.AsyncByteStream):
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncGenerator[bytes, None]:
        size = 0
        async for part in self._stream:
            if (size := size + len(part)) > _MAX_RESPONSE_BYTES:
                raise Refused(f"Its response is larger than {_MAX_RESPONSE_BYTES // 2**20} MiB.")
            yield part

    async def aclose(self) -> None:
        await self._stream.aclose()


class Connection(httpx2.Auth):
    """Kept between calls, because a server may keep state for it. It is also its own HTTP client's auth."""

    def __init__(self, peers: McpPeers, session_id: str, policy: Policy, url: str) -> None:
        self.policy = policy
        self.last_used = time.monotonic()
        self.rejected: dict[str | None, int] = {}  # The HTTP status of failed requests, by idempotency key.
        self._may_have_run: set[str | None] = set()  # Keys that have gone out and were not turned away.
        self._peers = peers
        self._session_id = session_id
        self._url = url
        self._secrets_used: list[Secret] = []
        self._ready: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        # It outlasts the call that opens it, so it must not stay in that call's trace.
        self.holder = asyncio.create_task(self._hold(), context=contextvars.Context())

    async def use(self, action: Callable[[Client], Awaitable[T]], key: str | None) -> T:
        """Raises `Failure`, or `MCPError` for the server's own answer."""
        either: list[asyncio.Future[Any]] = [self._ready, self.holder]
        await asyncio.wait(either, timeout=_CONNECT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if self.holder.done() or not self._ready.done():
            raise self._failure(self._cause_of_end() or TimeoutError(), None, key)
        self.last_used = time.monotonic() + CALL_SECONDS
        try:
            async with asyncio.timeout(CALL_SECONDS if key else _CONNECT_SECONDS):
                return await action(self._ready.result())
        except Exception as error:
            await asyncio.wait([self.holder], timeout=0.05)  # A broken transport ends it, with the real cause.
            if (
                isinstance(error, MCPError)
                and key not in self.rejected
                and not self.holder.done()
                and error.code != CONNECTION_CLOSED
            ):
                raise
            raise self._failure(self._cause_of_end() or error, key, key) from None
        finally:
            self._may_have_run.discard(key)
            self.last_used = time.monotonic()

    @property
    def is_ready(self) -> bool:
        return self._ready.done()

    def redact(self, value: T) -> T:
        swaps = redactions(*self._secrets_used)

        def redacted(each: Any) -> Any:
            if isinstance(each, dict):
                return {redacted(name): redacted(inner) for name, inner in each.items()}
            if isinstance(each, list):
                return [redacted(inner) for inner in each]
            return (
                swaps.apply(each.encode(errors="replace")).decode(errors="replace") if isinstance(each, str) else each
            )

        result: T = redacted(value)
        return result

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        key = _idempotency_key(request)
        if key:
            request.headers["idempotency-key"] = key
        request.headers["accept-encoding"] = "identity"
        credential, tokens = self._credential(), self._peers.tokens
        secret = await until_available(lambda: tokens.current(credential, self._record)) if credential else {}
        for may_refresh in (bool(credential and "refresh_token" in secret), False):
            self._may_have_run.add(key)
            response = yield self._signed(request, credential, secret)
            if response.is_client_error:  # It was not acted on, so sending it again repeats nothing.
                self._may_have_run.discard(key)
            if not (credential and may_refresh and response.status_code == 401):
                break
            secret = await tokens.replace(credential, secret, self._record)
        if response.is_error and request.method == "POST":
            self.rejected[key] = response.status_code
        elif request.method == "POST":
            self.rejected.pop(key, None)
        if response.headers.get("content-encoding", "identity") != "identity":
            raise Refused("It compressed its response although it was asked not to.")
        response.stream = _Capped(response.stream)

    def _cause_of_end(self) -> Exception | None:
        return self.holder.result() if self.holder.done() and not self.holder.cancelled() else None

    def _credential(self) -> Credential | None:
        wanted = hosts.normal_url(self._url)
        with_url = (each for each in self.policy.credentials if "mcp_server_url" in each.auth)
        return next((each for each in with_url if hosts.normal_url(each.auth["mcp_server_url"]) == wanted), None)

    def _signed(self, request: httpx2.Request, credential: Credential | None, secret: Secret) -> httpx2.Request:
        if credential and secret:
            if secret not in self._secrets_used:
                self._secrets_used = [*self._secrets_used[-20:], secret]
            request.headers["authorization"] = f"Bearer {secret['token']}"
            request.extensions["has_secret"] = credential.id
        return request

    async def _hold(self) -> Exception:
        """The `mcp` client must be entered and left by one task. Returns what ended it."""
        client = guarded_client(self._peers.guard, "mcp", self._permit, self._record, self, CALL_SECONDS)
        try:
            transport = streamable_http_client(self._url, http_client=client, max_sse_event_size=_MAX_RESPONSE_BYTES)
            async with client, Client(transport, cache=None, validate_tool_results=False) as connected:
                self._ready.set_result(connected)
                while (remaining := self.last_used + _IDLE_SECONDS - time.monotonic()) > 0:
                    await asyncio.sleep(min(remaining, _IDLE_SECONDS))
        except Exception as error:
            return error
        return TimeoutError()

    def _permit(self, _: httpx2.Request, host: str) -> None:
        if not hosts.allows(self.policy.networking, host, self.policy.mcp_servers.values()):
            raise barred(host)

    def _record(self, request: httpx2.Request, host: str, port: int, refusal: Refused | None) -> None:
        used = [request.extensions["has_secret"]] if "has_secret" in request.extensions and not refusal else []
        path = self.redact(request.url.path)
        self._peers.audit.record(
            self._session_id, "mcp", host, port, method=request.method, path=path, refusal=refusal, credential_ids=used
        )

    def _failure(self, error: BaseException, request_key: str | None, call_key: str | None) -> Failure:
        """`error` may be a sibling call's, which ended the connection. So it says nothing of whether this one ran."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        may_have_run = call_key in self._may_have_run
        if isinstance(error, RefreshFailed):
            return Failure(f"its OAuth token could not be refreshed ({error.status}).", True, may_have_run)
        if status := self.rejected.get(request_key):
            return Failure(f"it answered HTTP {status}.", status in (401, 403), may_have_run)
        cause = str(error) if isinstance(error, Refused | Unavailable | MCPError) else f"{type(error).__name__} {error}"
        return Failure(self.redact(cause.strip())[:500], False, may_have_run)


def _idempotency_key(request: httpx2.Request) -> str | None:
    if request.method != "POST" or IDEMPOTENCY_KEY.encode() not in request.content:
        return None
    key = loads(request.content).get("params", {}).get("_meta", {}).get(IDEMPOTENCY_KEY)
    return str(key) if key else None
