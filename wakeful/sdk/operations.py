"""Each SDK call, written once and without I/O.

An operation is a generator. It yields a `Request` and is sent the response, or the transport's
error; `clients.py` drives it with or without `await`.
"""

import json
import uuid
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from wakeful import errors
from wakeful.jsontext import Json
from wakeful.sdk.results import Event, Session, ToolResult, WakeResult

T = TypeVar("T")

ATTEMPTS = 10  # About 16 s of pauses: enough for a restart of the server.
_FOLLOW_SECONDS = 25


@dataclass
class Request:
    method: str
    path: str
    params: Json = field(default_factory=dict)
    content: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    pause: float = 0  # before sending


Outcome = httpx.Response | httpx.TransportError
Call = Generator[Request, Outcome, T]
Listing = Generator[Request | list[T], Outcome, None]


class _Page(msgspec.Struct):
    data: list[Event]
    next_start: int = 0
    stop: int | None = None
    has_more: bool = False


def get_session(session_id: str) -> Call[Session]:
    return (yield from _fetch(Request("GET", _path(session_id)), Session))


def get_events(
    session_id: str,
    start: int | None = None,
    stop: int | None = None,
    *,
    around: str | None = None,
    before: int | None = None,
    after: int | None = None,
    types: Sequence[str] = (),
    follow: bool = False,
) -> Listing[Event]:
    """Yields events of the log, private ones included, fetching pages as they are needed.

    `start` and `stop` slice the log as they would a list. `around` takes an event id instead, and gives
    that event with `before` and `after` neighbours (10 each by default). With `types`, only those events
    are given, and only they count towards neighbours and negative positions. With `follow`, it then waits
    for new events, through any outage, until `stop` or until the session is archived.
    """
    filters = {"types[]": [types] if isinstance(types, str) else list(types)}
    window: Json = {"start": start, "stop": stop, "around": around, "before": before, "after": after}
    while True:
        params = {name: value for name, value in window.items() if value is not None} | filters
        if follow:
            params["wait"] = _FOLLOW_SECONDS
        request = Request("GET", _path(session_id, "/log"), params)
        page = yield from _fetch(request, _Page, attempts=None if follow else ATTEMPTS)
        yield page.data
        if not page.has_more:
            return
        # The server has resolved the window into positions, which new events cannot shift.
        window = {"start": page.next_start, "stop": page.stop}


def emit_event(session_id: str, event: Mapping[str, Any], *, idempotency_key: str | None = None) -> Call[Event | None]:
    """Sends a `user.*` event, or logs a `custom.*` one. None means that the call it answers is closed."""
    request = _post(_path(session_id, "/log"), {"events": [dict(event)]}, idempotency_key)
    accepted = (yield from _fetch(request, _Page)).data
    return accepted[0] if accepted else None


def wake(session_id: str) -> Call[WakeResult]:
    """Resumes a session that gave up or waits to retry. Otherwise the result says why nothing ran."""
    return (yield from _fetch(Request("POST", _path(session_id, "/wake")), WakeResult))


def provision(session_id: str) -> Call[ToolResult]:
    """Starts the session's sandbox now, rather than at its first tool call."""
    return (yield from _fetch(_post(_path(session_id, "/provision"), {}, None), ToolResult))


def execute(
    session_id: str, name: str, input: Mapping[str, Any], *, idempotency_key: str | None = None
) -> Call[ToolResult]:
    """Runs a built-in tool in the session's sandbox, once per key. It is logged; the model does not see it."""
    request = _post(_path(session_id, "/execute"), {"name": name, "input": dict(input)}, idempotency_key)
    return (yield from _fetch(request, ToolResult))


def request(method: Literal["GET", "POST", "DELETE"], path: str, body: Json | None = None) -> Call[Json]:
    """Calls any other route, with the same retries. A POST gets an idempotency key, so it happens once."""
    prepared = _post(path, body or {}, None) if method == "POST" else Request(method, path)
    return (yield from _fetch(prepared, dict))


def _path(session_id: str, suffix: str = "") -> str:
    if not session_id.strip("."):
        raise errors.InvalidRequest("session_id: must be a session's id.")
    return f"/v1/sessions/{quote(session_id, safe='')}{suffix}"


def _post(path: str, body: Json, idempotency_key: str | None) -> Request:
    # The standard encoder escapes an unpaired surrogate, which the server then replaces.
    key = quote(idempotency_key or uuid.uuid4().hex)
    return Request("POST", path, content=json.dumps(body), headers={"idempotency-key": key})


def _fetch(request: Request, result_type: type[T], attempts: int | None = ATTEMPTS) -> Call[T]:
    attempt = 0
    while True:
        outcome = yield request
        if isinstance(outcome, httpx.Response) and outcome.is_success:
            return msgspec.json.decode(outcome.content, type=result_type)
        error = _error(outcome)
        attempt += 1
        if not isinstance(error, errors.Unavailable | errors.RateLimited) or attempt == attempts:
            raise error
        request.pause = min(max(request.pause * 2, 0.1), 3)


_ERRORS = {error.status: error for error in errors.WakefulError.__subclasses__() if error.status < 500}


def _error(outcome: Outcome) -> errors.WakefulError:
    if isinstance(outcome, httpx.TransportError):
        return errors.Unavailable(f"Wakeful did not answer at {outcome.request.url.netloc.decode()}: {outcome!r}")
    error_type = errors.Unavailable if outcome.status_code > 500 else _ERRORS.get(outcome.status_code)
    try:
        message = outcome.json()["error"]["message"]
    except (ValueError, LookupError, TypeError):  # A proxy's own page.
        message = f"HTTP {outcome.status_code} from {outcome.url.netloc.decode()}."
    return (error_type or errors.WakefulError)(message)
