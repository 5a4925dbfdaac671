"""Each SDK call, written once and without I/O.

An operation is a generator. It yields a `Request` and is sent the response, or the transport's
error; `clients.py` drives it with or without `await`.
"""

import json
import time
import uuid
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Literal, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from wakeful import errors
from wakeful.contracts.hands import MAIN
from wakeful.jsontext import Json
from wakeful.sdk.results import Event, Hand, Session, ToolResult, WakeResult

T = TypeVar("T")

ATTEMPTS = 10  # About 16 s of pauses: enough for a restart of the server.
_FOLLOW_SECONDS = 25
_INTERRUPT_SECONDS = 15


@dataclass
class Request:
    method: str
    path: str
    params: Json = field(default_factory=dict)
    content: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    pause: float = 0  # before sending
    upload: Path | None = None  # the body, in place of `content`
    form: dict[str, tuple[str, BinaryIO]] | None = None  # or these files, with their names
    download: Path | None = None  # where a successful response's body goes


Outcome = httpx.Response | httpx.TransportError
Call = Generator[Request, Outcome, T]
Listing = Generator[Request | list[T], Outcome, None]


class _Page(msgspec.Struct):
    data: list[Event]
    next_start: int = 0
    stop: int | None = None
    has_more: bool = False


class _Output(msgspec.Struct):
    text: str
    cursor: str
    skipped: int
    has_more: bool


def get_session(session_id: str) -> Call[Session]:
    return (yield from fetch(Request("GET", session_path(session_id)), Session))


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
        request = Request("GET", session_path(session_id, "/log"), params)
        page = yield from fetch(request, _Page, attempts=None if follow else ATTEMPTS)
        yield page.data
        if not page.has_more:
            return
        # The server has resolved the window into positions, which new events cannot shift.
        window = {"start": page.next_start, "stop": page.stop}


def all_events(session_id: str, start: int, types: Sequence[str]) -> Call[list[Event]]:
    """`get_events` as one list."""
    found: list[Event] = []
    pages = get_events(session_id, start, types=types)
    for step in pages:
        while isinstance(step, Request):
            step = pages.send((yield step))
        found += step
    return found


def emit_event(session_id: str, event: Mapping[str, Any], *, idempotency_key: str | None = None) -> Call[Event | None]:
    """Sends a `user.*` event or a `signal`, or logs a `custom.*` one. None means that the call it answers is closed."""
    request = post(session_path(session_id, "/log"), {"events": [dict(event)]}, idempotency_key)
    accepted = (yield from fetch(request, _Page)).data
    return accepted[0] if accepted else None


def interrupt(session_id: str) -> Call[bool]:
    """Stops the agent, and any messages that wait for it. Returns whether it came to rest within 15 seconds."""
    deadline = time.monotonic() + _INTERRUPT_SECONDS
    yield from emit_event(session_id, {"type": "user.interrupt"})
    while time.monotonic() < deadline:
        session = yield from fetch(Request("GET", session_path(session_id), pause=0.05), Session)
        if session.status in ("idle", "terminated"):
            return True
        if not session.wakeful.queued_events:  # The interrupt overtook a message, which now runs.
            yield from emit_event(session_id, {"type": "user.interrupt"})
    return False


def wake(session_id: str) -> Call[WakeResult]:
    """Resumes a session that gave up or waits to retry. Otherwise the result says why nothing ran."""
    return (yield from fetch(Request("POST", session_path(session_id, "/wake")), WakeResult))


def compact(session_id: str) -> Call[bool]:
    """Has the context summarised. True if that begins now; otherwise it does before the next model request."""
    return bool((yield from request("POST", session_path(session_id, "/compact")))["started"])


def set_budget(session_id: str, usd: float | None) -> Call[Session]:
    """Gives a session a limit, or changes or removes it. One that had stopped at its limit goes on."""
    return (yield from fetch(post(session_path(session_id), {"budget": budget_of(usd)}, None), Session))


def budget_of(usd: float | None) -> Json | None:
    return None if usd is None else {"type": "limit", "max_list_cost": money_of(usd)}


def money_of(usd: float) -> Json:
    if not 0.01 <= usd < 1e10:
        raise errors.InvalidRequest("An amount must be at least 0.01 US dollars, and under 10 billion.")
    return {"amount": str(round(usd * 100)), "currency": "USD"}


def fork(
    session_id: str,
    event_id: str | None = None,
    *,
    agent: str | Json | None = None,
    model: str | Json | None = None,
    idempotency_key: str | None = None,
) -> Call[Session]:
    """A new, idle session with the context and the files of this one as of that event, or as of now."""
    body = {"event_id": event_id, "agent": agent, "model": model}
    return (yield from fetch(post(session_path(session_id, "/fork"), body, idempotency_key), Session))


def export_session(session_id: str, path: str | Path) -> Call[None]:
    """Writes the session, with its files, to a file. That appears only once it is whole."""
    yield from answer(Request("GET", session_path(session_id, "/export"), download=Path(path)), ATTEMPTS)


def import_session(
    path: str | Path,
    *,
    environment_id: str | None = None,
    vault_ids: Sequence[str] = (),
    idempotency_key: str | None = None,
) -> Call[Session]:
    """A new, idle session from an export. Its `wakeful.left_out` says what did not come along."""
    params: Json = {"vault_ids[]": list(vault_ids)} | ({"environment_id": environment_id} if environment_id else {})
    headers = once(idempotency_key) | {"content-type": "application/x-tar"}
    return (yield from fetch(Request("POST", "/v1/sessions/import", params, None, headers, upload=Path(path)), Session))


def provision(session_id: str, *, hand: str = MAIN) -> Call[ToolResult]:
    """Starts the session's sandbox now, rather than at its first tool call."""
    return (yield from fetch(post(session_path(session_id, "/provision"), {"hand": hand}, None), ToolResult))


def execute(
    session_id: str, name: str, input: Mapping[str, Any], *, hand: str = MAIN, idempotency_key: str | None = None
) -> Call[ToolResult]:
    """Runs a tool in the session's sandbox, once per key. It is logged; the model does not see it."""
    request = post(
        session_path(session_id, "/execute"), {"name": name, "input": dict(input), "hand": hand}, idempotency_key
    )
    return (yield from fetch(request, ToolResult))


def follow_output(session_id: str, call_id: str) -> Listing[str]:
    """Yields what a call prints while it runs, and what preparing its sandbox prints before that."""
    path, cursor = session_path(session_id, f"/calls/{quote(call_id, safe='')}/output"), ""
    while True:
        page = yield from fetch(Request("GET", path, {"cursor": cursor, "wait": _FOLLOW_SECONDS}), _Output)
        gap = f"\n[{page.skipped:,} bytes are left out here.]\n" if page.skipped else ""
        yield [gap + page.text] if page.text else []
        if not page.has_more:
            return
        cursor = page.cursor


def add_hand(session_id: str, name: str, environment_id: str) -> Call[Hand]:
    """Gives an idle session one more sandbox."""
    body = {"name": name, "environment_id": environment_id}
    return (yield from fetch(post(session_path(session_id, "/hands"), body, None), Hand))


def pass_hand(session_id: str, hand: str, to_session_id: str, *, name: str | None = None) -> Call[Hand]:
    """Gives a sandbox, with its files and processes, to another session. Both must be idle."""
    body = {"session_id": to_session_id, "name": name}
    return (yield from fetch(post(hand_path(session_id, hand, "/pass"), body, None), Hand))


def release(session_id: str, *, hand: str = MAIN) -> Call[Hand]:
    """Saves the sandbox's files and ends its processes now, as idling would."""
    return (yield from fetch(Request("POST", hand_path(session_id, hand, "/release")), Hand))


def request(method: Literal["GET", "POST", "DELETE"], path: str, body: Json | None = None) -> Call[Json]:
    """Calls any other route, with the same retries. A POST gets an idempotency key, so it happens once."""
    prepared = post(path, body or {}, None) if method == "POST" else Request(method, path)
    return (yield from fetch(prepared, dict))


def session_path(session_id: str, suffix: str = "") -> str:
    if not session_id.strip("."):
        raise errors.InvalidRequest("session_id: must be a session's id.")
    return f"/v1/sessions/{quote(session_id, safe='')}{suffix}"


def hand_path(session_id: str, hand: str, suffix: str) -> str:
    if not hand.strip("."):
        raise errors.InvalidRequest("hand: must be the name of a hand.")
    return session_path(session_id, f"/hands/{quote(hand, safe='')}{suffix}")


def post(path: str, body: Json, idempotency_key: str | None) -> Request:
    # The standard encoder escapes an unpaired surrogate, which the server then replaces.
    return Request("POST", path, content=json.dumps(body), headers=once(idempotency_key))


def once(idempotency_key: str | None) -> dict[str, str]:
    return {"idempotency-key": quote(idempotency_key or uuid.uuid4().hex)}


def fetch(request: Request, result_type: type[T], attempts: int | None = ATTEMPTS) -> Call[T]:
    response = yield from answer(request, attempts)
    return msgspec.json.decode(response.content, type=result_type)


def answer(request: Request, attempts: int | None) -> Call[httpx.Response]:
    attempt = 0
    while True:
        outcome = yield request
        if isinstance(outcome, httpx.Response) and outcome.is_success:
            return outcome
        error = _error(outcome)
        attempt += error.code != "call_unfinished"  # Preparing an environment can outlast many requests.
        if not isinstance(error, errors.Unavailable | errors.RateLimited) or attempt == attempts:
            raise error
        request.pause = min(max(request.pause * 2, 0.1), 3)


_ERRORS = {error.status: error for error in errors.WakefulError.__subclasses__() if error.status < 500}


def _error(outcome: Outcome) -> errors.WakefulError:
    if isinstance(outcome, httpx.TransportError):
        return errors.Unavailable(f"Wakeful did not answer at {outcome.request.url.netloc.decode()}: {outcome!r}")
    return error_of(outcome.status_code, outcome.content, outcome.url.netloc.decode())


def error_of(status: int, body: bytes, source: str) -> errors.WakefulError:
    error_type = (errors.Unavailable if status > 500 else _ERRORS.get(status)) or errors.WakefulError
    try:
        described = json.loads(body)["error"]
        error = error_type(described["message"])
        error.code = described.get("details", {}).get("error_code")
    except (ValueError, LookupError, TypeError):  # A proxy's own page.
        error = error_type(f"HTTP {status} from {source}.")
    return error
