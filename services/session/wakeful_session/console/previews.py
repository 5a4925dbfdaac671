"""The app in a sandbox, at an origin of its own for each session, hand and port.

All that is served there is the sandbox's, so neither the API nor the console is. A one-time link gives the browser a
cookie for that origin alone, which ends with the sign-in or key that asked for the link.
"""

import asyncio
import hmac
import re
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Request, Response, WebSocket
from fastapi.responses import PlainTextResponse, RedirectResponse
from pydantic import Field
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from wakeful.contracts.hands import MAIN
from wakeful.errors import AuthenticationFailed, InvalidRequest, PermissionDenied, WakefulError
from wakeful.tasks import cancel_all
from wakeful_session.api import hands, ports
from wakeful_session.api.caller import Caller, Route, caller_of, json_response
from wakeful_session.api.fields import Body, HandName
from wakeful_session.api.resources import SESSIONS
from wakeful_session.console import browsers, passes, relay
from wakeful_session.keys import sha256
from wakeful_session.service import Sessions

router = APIRouter(tags=["wakeful"], route_class=Route)

_ENTRANCE = "/.wakeful/enter"
_PREVIEW_HOST = re.compile(rb"p\d{1,5}-[0-9a-f]{24}\.", re.IGNORECASE)
_LOCAL_HOST = re.compile(r"(127(\.\d+){3}|\[::1\]|([\w.-]+\.)?localhost)(:\d+)?", re.IGNORECASE)
_OPEN_AGAIN = "Open this preview from its session in the console."


class PreviewCreate(Body):
    port: Annotated[int, Field(ge=1, le=65_535)]
    hand: HandName = MAIN


@router.post("/v1/sessions/{session_id}/previews")
async def create_preview(caller: Caller, session_id: str, body: PreviewCreate) -> Response:
    """A link that opens this port's app in one browser, once, within two minutes."""
    request = caller.request
    hand = await hands.find(caller, await SESSIONS.get(caller, session_id), body.hand)
    subject = f"{session_id} {body.hand} {body.port}"
    origin = f"{browsers.scheme_of(request)}://{_label(request, subject)}.{_domain(caller)}"
    _, writer = await ports.connect(caller, hand["id"], body.port)  # Better to hear now that nothing is there.
    writer.close()
    grant = passes.Grant(caller.key["sha256"], caller.key["id"], browsers.sign_in_of(request), subject)
    link = await passes.issue(caller.sessions.database, "preview_link", grant)
    return json_response({"url": f"{origin}{_ENTRANCE}?link={link}", "origin": origin})


def _domain(caller: Caller) -> str:
    domain = caller.backstage.settings.preview_domain
    if not domain and not _LOCAL_HOST.fullmatch(caller.request.headers.get("host", "")):
        raise InvalidRequest(
            "Previews need a domain of their own. Point a wildcard such as *.preview.example.net at this server, and "
            "set WAKEFUL_PREVIEW_DOMAIN=preview.example.net. Until then, `wakeful forward` reaches the port.",
            "no_preview_domain",
        )
    domain, port = domain or "localhost", browsers.port_of(caller.request)
    return f"{domain}:{port}" if port and ":" not in domain else domain


def _label(request: HTTPConnection, subject: str) -> str:
    digest = hmac.digest(request.app.state.hmac_key, f"preview {subject}".encode(), "sha256")
    return f"p{subject.rpartition(' ')[2]}-{digest.hex()[:24]}"


class Previews:
    """Takes every request for a preview's host away from the routes."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not any(name == b"host" and _PREVIEW_HOST.match(value) for name, value in scope["headers"]):
            return await self._app(scope, receive, send)
        request = (Request if scope["type"] == "http" else WebSocket)(scope, receive, send)
        try:
            if scope["path"] == _ENTRANCE:
                await (await _enter(request))(scope, receive, send)
            else:
                await _serve(request, send)
        except WakefulError as error:
            headers = {"x-content-type-options": "nosniff", "cache-control": "no-store"}
            await PlainTextResponse(error.message, error.status, headers)(scope, receive, send)


async def _enter(request: HTTPConnection) -> Response:
    database = request.app.state.sessions.database
    grant = _for_this_host(request, await passes.spend(database, "preview_link", request.query_params.get("link", "")))
    response = RedirectResponse("/", 303, {"cache-control": "no-store", "referrer-policy": "no-referrer"})
    secret, is_secure = await passes.issue(database, "preview", grant), browsers.scheme_of(request) == "https"
    # Not strict, since the browser arrives from the console's site.
    response.set_cookie(relay.PREVIEW_COOKIE, secret, secure=is_secure, httponly=True, samesite="lax")
    return response


def _for_this_host(request: HTTPConnection, grant: passes.Grant | None) -> passes.Grant:
    if grant is None or not request.headers["host"].lower().startswith(f"{_label(request, grant.subject)}."):
        raise AuthenticationFailed(_OPEN_AGAIN)
    return grant


def _refuse_other_origins(request: HTTPConnection) -> None:
    """Previews under one domain are one site, so their cookies go with each other's requests."""
    headers = request.headers
    is_visit = headers.get("sec-fetch-dest") == "document" and request.scope.get("method") == "GET"
    is_own = headers.get("sec-fetch-site", "same-origin") == "same-origin"
    if not (is_own or is_visit) or headers.get("origin", f"//{headers['host']}").partition("//")[2] != headers["host"]:
        raise PermissionDenied("A preview answers only its own pages.")


async def _serve(request: Request | WebSocket, send: Send) -> None:
    _refuse_other_origins(request)
    sessions: Sessions = request.app.state.sessions
    secret = request.cookies.get(relay.PREVIEW_COOKIE, "")
    grant = _for_this_host(request, await passes.find(sessions.database, "preview", secret))
    key = request.state.key = await sessions.keys.look_up_hash(grant.key_sha256, grant.workspace_id)
    if key is None:
        raise AuthenticationFailed(_OPEN_AGAIN)
    # Counted apart, or the app's scripts could use up the requests that it takes to interrupt their agent.
    sessions.keys.count_request((key["key"], "previews"), key["requests_per_minute"])
    caller, (session_id, hand_name, port) = await caller_of(request), grant.subject.split()
    hand = await hands.find(caller, await SESSIONS.get(caller, session_id), hand_name)
    reader, writer = await ports.connect(caller, hand["id"], int(port))
    relaying = asyncio.create_task(
        relay.relay_socket(request, int(port), writer)
        if isinstance(request, WebSocket)
        else relay.relay_request(request, send, int(port), reader, writer)
    )
    try:
        with sessions.keys.watching(grant.key_sha256, relaying.cancel, sha256(secret)):
            await asyncio.wait([relaying])
        with suppress(asyncio.CancelledError):
            relaying.result()
    finally:
        await cancel_all([relaying])
        writer.close()
