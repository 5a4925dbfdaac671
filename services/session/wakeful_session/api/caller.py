"""What every route shares: the key check, the body's limits, and transactions that honour `Idempotency-Key`."""

import codecs
import hmac
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Annotated, Any

from asyncpg import Record
from fastapi import Depends, Request, Response
from fastapi.routing import APIRoute
from starlette.requests import HTTPConnection

from wakeful import handoff
from wakeful.contracts.sandbox import Port, SandboxService
from wakeful.contracts.vault_proxy import VaultProxy
from wakeful.database import Connection
from wakeful.errors import AuthenticationFailed, InvalidRequest, NotFound, PermissionDenied, TooLarge, Unavailable
from wakeful.jsontext import dumps, loads, loads_untrusted
from wakeful.settings import Settings
from wakeful_session import idempotency
from wakeful_session.api import roles
from wakeful_session.blob_store import BlobStore
from wakeful_session.console import browsers
from wakeful_session.log import Event, Write
from wakeful_session.service import Sessions

BETA = "managed-agents-2026-04-01"
MAX_BODY_BYTES = 32 * 2**20
MAX_BODY_VALUES = 50_000  # Each can cost a validation error, and those are built on the event loop.
_MAX_KEY_LENGTH = 255
# A key that uses up the limit must not keep anyone from revoking it, or from raising the limit.
_UNCOUNTED_ROUTES = (roles.WORKSPACE_ROUTES, roles.KEY_ROUTES)


def json_response(body: object) -> Response:
    return Response(dumps(body), media_type="application/json")


@dataclass
class Peers:
    vault: VaultProxy
    sandbox: SandboxService
    ports: handoff.Connect[Port]


@dataclass
class Backstage:
    """What routes work with, and so do the jobs that act for a workspace when no request does."""

    sessions: Sessions
    peers: Peers
    settings: Settings

    @asynccontextmanager
    async def transaction(self, workspace: int, is_snapshot: bool = False) -> AsyncIterator["Transaction"]:
        async with self.sessions.database.transaction(is_snapshot) as connection:
            transaction = Transaction(connection, workspace, self.peers, self.settings, self.sessions.blobs)
            yield transaction
        self.sessions.announcer.pace.stir()
        for write, logged in transaction.appended:
            self.sessions.announcer.appended(write, logged)
        if transaction.discarded_secrets:
            with suppress(Unavailable):  # No policy names them any more, and the proxy's sweep will find them.
                await self.peers.vault.discard_secrets(transaction.discarded_secrets)


@dataclass
class Transaction:
    connection: Connection
    workspace: int
    peers: Peers
    settings: Settings
    blobs: BlobStore
    appended: list[tuple[Write, list[Event]]] = field(default_factory=list)
    discarded_secrets: list[str] = field(default_factory=list)  # Wiped once it has committed.

    async def append(self, write: Write) -> list[Event]:
        logged = await write.run_locked(self.connection)
        self.appended.append((write, logged))
        return logged


@dataclass
class _Caller:
    request: HTTPConnection
    backstage: Backstage
    sessions: Sessions
    vault: VaultProxy
    sandbox: SandboxService
    key: Record

    @property
    def workspace(self) -> int:
        return int(self.key["key"])

    async def commit(self, change: Callable[[Transaction], Awaitable[object]], upload: bytes = b"") -> Response:
        """Runs `change`, which returns the response's body, unless this request has been made before.

        `upload` stands for a body that was too large to keep.
        """
        key = await self._idempotency_key(upload)
        async with self.backstage.transaction(self.workspace) as transaction:
            connection = transaction.connection
            response = await key.reserve(connection) if key else None
            if response is None:
                body = await change(transaction)
                response = dumps(body)
                if key:
                    is_session = isinstance(body, dict) and body.get("type") == "session"
                    quoted = loads(response)["id"] if is_session else self.request.path_params.get("session_id")
                    await key.record(connection, response, quoted)
        return Response(response, media_type="application/json")

    async def commit_with_peer(self, change: Callable[[Transaction], Awaitable[object]]) -> Response:
        """For a change that waits on another service. Only a few may, or a slow one would take the whole pool."""
        async with self.request.app.state.peer_slots:
            return await self.commit(change)

    async def _idempotency_key(self, upload: bytes) -> idempotency.Key | None:
        value = self.request.headers.get("idempotency-key")
        if value is None or not isinstance(self.request, Request) or self.request.method != "POST":
            return None
        if not 0 < len(value) <= _MAX_KEY_LENGTH:
            raise InvalidRequest(f"Idempotency-Key: must have 1 to {_MAX_KEY_LENGTH} characters.")
        # Keyed, because the body may hold a secret that a plain hash would let someone guess at.
        asked = self.request.scope["raw_path"] + b"\n" + (upload or await self.request.body())
        return idempotency.Key(self.workspace, value, hmac.digest(self.request.app.state.hmac_key, asked, "sha256"))


async def caller_of(request: HTTPConnection) -> _Caller:
    state = request.app.state
    return _Caller(request, state.backstage, state.sessions, state.peers.vault, state.peers.sandbox, request.state.key)


Caller = Annotated[_Caller, Depends(caller_of)]


class _JsonRequest(Request):
    async def read_within_limits(self) -> None:
        too_large = TooLarge(f"The request body is larger than {MAX_BODY_BYTES // 2**20} MiB.")
        if int(self.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            raise too_large
        body = bytearray()
        async for chunk in self.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise too_large
        self._body = bytes(body)
        if not body:
            return
        if not self.headers.get("content-type", "").lower().startswith("application/json"):
            raise InvalidRequest("content-type: must be application/json.")
        try:
            self._json = loads_untrusted(self._body.removeprefix(codecs.BOM_UTF8), MAX_BODY_VALUES)
        except ValueError as error:
            raise InvalidRequest(f"The request body cannot be read as UTF-8 JSON: {error}.") from None


class Route(APIRoute):
    """One of our own routes. The key is checked before any of the body is read."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(original: Request) -> Response:
            request = _JsonRequest(original.scope, original.receive)
            await admit(request, request.method, self.path, self.check_headers)
            return await self.with_body(request, handle) if request.method == "POST" else await handle(request)

        return guarded

    async def with_body(self, request: "_JsonRequest", handle: Callable[[Request], Awaitable[Response]]) -> Response:
        await request.read_within_limits()
        return await handle(request)

    def check_headers(self, request: HTTPConnection) -> None:
        pass


class HostedRoute(Route):
    """A route of the hosted API, which asks for the same headers, in the same order."""

    beta: str | None = BETA

    def check_headers(self, request: HTTPConnection) -> None:
        betas = ",".join(request.headers.getlist("anthropic-beta")).replace(" ", "").split(",")
        if self.beta and self.beta not in betas:
            raise NotFound(f"anthropic-beta: this route needs the header `anthropic-beta: {self.beta}`.")
        if not request.headers.get("anthropic-version"):
            raise InvalidRequest("anthropic-version: this header is required.")


class StreamRoute(Route):
    """Its handler reads the body, which may be too large to keep."""

    async def with_body(self, request: _JsonRequest, handle: Callable[[Request], Awaitable[Response]]) -> Response:
        return await handle(request)


class UploadRoute(StreamRoute, HostedRoute):
    """Files and skills, for which newer SDKs send no beta. A POST is a form, which its handler reads by `form_of`."""

    beta = None


async def admit(
    request: HTTPConnection, method: str, route: str, check_headers: Callable[[HTTPConnection], None] | None = None
) -> None:
    key = request.state.key = await _authenticate(request)
    if check_headers:
        check_headers(request)
    roles.check(key["role"], method, route)
    if not route.startswith(_UNCOUNTED_ROUTES):
        request.app.state.sessions.keys.count_request(key["key"], key["requests_per_minute"])
    if b"%00" in request.scope["raw_path"] + request.scope["query_string"]:
        raise InvalidRequest("The URL contains a NUL character.")
    if key["environment_id"]:
        await roles.check_reach(request.app.state.sessions.database, key, method, request.path_params)


async def _authenticate(request: HTTPConnection) -> Record:
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    offered = request.headers.get("x-api-key") or (bearer.strip() if scheme.lower() == "bearer" else "")
    workspace_id = request.headers.get("anthropic-workspace-id")
    sessions: Sessions = request.app.state.sessions
    if offered:
        key = await sessions.keys.look_up(offered, workspace_id)
    elif browsers.PROOF_HEADER in request.headers:
        grant = await browsers.signed_in(request)
        key = await sessions.keys.look_up_hash(grant.key_sha256, workspace_id or grant.workspace_id)
    else:
        raise AuthenticationFailed("x-api-key: send the key in this header, or as `Authorization: Bearer`.")
    if key is None:
        raise AuthenticationFailed("The API key is not valid." if offered else browsers.ENDED)
    if workspace_id not in (None, key["id"]):
        raise PermissionDenied("anthropic-workspace-id: the key cannot act in this workspace.")
    return key
