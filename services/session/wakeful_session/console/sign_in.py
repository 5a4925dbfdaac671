"""Signing in to the console, by key or by one-time link, and out again."""

from typing import Annotated

from fastapi import APIRouter, Request, Response
from pydantic import Field

from wakeful.errors import AuthenticationFailed, PermissionDenied
from wakeful_session.api.caller import Caller, Route, json_response
from wakeful_session.api.fields import Body
from wakeful_session.api.roles import LINK_ROUTE, SIGN_IN_ROUTE
from wakeful_session.console import browsers, passes
from wakeful_session.service import Sessions

router = APIRouter(tags=["wakeful"], route_class=Route)
keyless_router = APIRouter(include_in_schema=False)

_LINK_HEADER = "x-wakeful-link"  # A header, so that a page of another origin cannot send one.


class LinkCreate(Body):
    path: Annotated[str, Field(max_length=1000, pattern=r"^/console(/[A-Za-z0-9_-]+)*/?$")] = "/console"


@router.post(LINK_ROUTE)
async def create_console_link(caller: Caller, body: LinkCreate | None = None) -> Response:
    """A link that signs one browser in with this key's role, once, within ten minutes."""
    origin = f"{browsers.scheme_of(caller.request)}://{caller.request.base_url.netloc}"
    secret = await passes.issue(caller.sessions.database, "link", _grant_of_key(caller))
    # A browser sends no fragment, so the secret reaches no proxy's log.
    return json_response({"url": f"{origin}{(body or LinkCreate()).path}#link={secret}"})


@router.post(SIGN_IN_ROUTE, include_in_schema=False)
async def sign_in_by_key(caller: Caller, request: Request) -> Response:
    browsers.refuse_other_origins(request)
    return await _begin(request, _grant_of_key(caller))


@keyless_router.post(f"{SIGN_IN_ROUTE}/link")
async def sign_in_by_link(request: Request) -> Response:
    browsers.refuse_other_origins(request)
    sessions: Sessions = request.app.state.sessions
    secret = request.headers.get(_LINK_HEADER, "")
    await _refuse_change_of_key(request, await passes.find(sessions.database, "link", secret))
    grant = await passes.spend(sessions.database, "link", secret)
    if not (grant and await sessions.keys.look_up_hash(grant.key_sha256, grant.workspace_id)):
        raise AuthenticationFailed("This link has been used, or has expired.")
    return await _begin(request, grant)


@keyless_router.post("/console/sign-out")
async def sign_out(request: Request) -> Response:
    await browsers.signed_in(request)
    await _end(request)
    response = json_response({})
    browsers.set_cookie(request, response, "")
    return response


async def _refuse_change_of_key(request: Request, link: passes.Grant | None) -> None:
    """Any site can send a browser to a link, and what is typed next would go to the workspace of whoever made it."""
    sessions: Sessions = request.app.state.sessions
    held = await passes.find(sessions.database, "sign_in", browsers.secret_of(request))
    is_change = link and held and link.key_sha256 != held.key_sha256
    if held and is_change and await sessions.keys.look_up_hash(held.key_sha256, held.workspace_id):
        raise PermissionDenied("This link is for another key. To use it, sign out and open it again.")


def _grant_of_key(caller: Caller) -> passes.Grant:
    if browsers.sign_in_of(caller.request):
        raise PermissionDenied("This needs a key: a sign-in cannot make another that would outlast it.")
    return passes.Grant(caller.key["sha256"], caller.key["id"])


async def _begin(request: Request, grant: passes.Grant) -> Response:
    await _end(request)
    secret = await passes.issue(request.app.state.sessions.database, "sign_in", grant)
    half = len(secret) // 2
    response = json_response({"proof": secret[half:]})
    browsers.set_cookie(request, response, secret[:half])
    return response


async def _end(request: Request) -> None:
    await passes.spend(request.app.state.sessions.database, "sign_in", browsers.secret_of(request))
