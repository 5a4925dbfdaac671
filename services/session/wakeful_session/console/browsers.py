"""How a request from a browser shows whose it is.

A sign-in's secret is cut in two. One half is an HttpOnly cookie, which no script can read. The other, the proof, is in
the page's storage, which belongs to one origin. Cookies ignore ports, so any server on this host is sent the cookie:
a sandbox's forwarded app, for one. Without the proof it can neither use that nor have the browser use it. A WebSocket
cannot carry the proof, so a sign-in opens none.
"""

from fastapi import Response
from starlette.requests import HTTPConnection

from wakeful.errors import AuthenticationFailed, PermissionDenied
from wakeful_session.console import passes
from wakeful_session.keys import sha256

PROOF_HEADER = "x-wakeful-proof"
COOKIE_PREFIX = "wakeful_console_"
ENDED = "This sign-in has ended. Sign in again."


def scheme_of(request: HTTPConnection) -> str:
    """Wakeful has no TLS of its own, so only the browser or a proxy in front can tell."""
    forwarded = request.headers.get("x-forwarded-proto", "").partition(",")[0].strip()
    return "https" if forwarded in ("https", "wss") or request.headers.get("origin", "")[:6] == "https:" else "http"


def refuse_other_origins(request: HTTPConnection) -> None:
    if request.scope["type"] != "http" or request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise PermissionDenied("A sign-in works only from the console's own pages.")


def secret_of(request: HTTPConnection) -> str:
    return request.cookies.get(_cookie_name(request), "") + request.headers.get(PROOF_HEADER, "")


async def signed_in(request: HTTPConnection) -> passes.Grant:
    refuse_other_origins(request)
    secret = secret_of(request)
    grant = await passes.find(request.app.state.sessions.database, "sign_in", secret)
    if grant is None:
        raise AuthenticationFailed(ENDED)
    request.state.sign_in = sha256(secret)
    return grant


def sign_in_of(request: HTTPConnection) -> bytes | None:
    """None for a request that came with a key."""
    return getattr(request.state, "sign_in", None)


def set_cookie(request: HTTPConnection, response: Response, value: str) -> None:
    """An empty value removes it."""
    seconds = int(passes.LIFETIMES["sign_in"].total_seconds()) if value else 0
    is_secure = scheme_of(request) == "https"
    response.set_cookie(_cookie_name(request), value, seconds, secure=is_secure, httponly=True, samesite="strict")
    response.headers["cache-control"] = "no-store"


def port_of(request: HTTPConnection) -> str:
    """The one that the browser dialled, or empty for the scheme's own."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return port if port.isascii() and port.isdigit() else ""


def _cookie_name(request: HTTPConnection) -> str:
    """Installations on two ports of one host must not overwrite each other's."""
    return COOKIE_PREFIX + port_of(request)
