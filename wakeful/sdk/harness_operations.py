"""The calls that a harness makes, in the manner of `operations.py`. They wait out any outage."""

from typing import TypeVar

import msgspec
from msgspec import Struct

from wakeful.contracts.session import Lease
from wakeful.jsontext import Json
from wakeful.sdk.operations import Call, fetch, post, session_path
from wakeful.sdk.results import Event, ToolResult, ToolUse

T = TypeVar("T")

_CLAIM_SECONDS = 2  # Each claim is a heartbeat.


class Held(Struct, frozen=True):
    session_id: str
    epoch: int
    is_interrupted: bool


class TurnView(Struct, frozen=True):
    revision: int
    agent: Json
    inbox: list[Event]
    calls: list[ToolUse]
    is_over_budget: bool


class _Claimed(Struct):
    data: list[Held]


def claim(worker: Json, max_sessions: int, known: list[Held]) -> Call[list[Held]]:
    body = worker | {"max_sessions": max_sessions, "known": msgspec.to_builtins(known)}
    request = post("/v1/harness/claim", body, None)
    request.params = {"wait": _CLAIM_SECONDS}
    return (yield from fetch(request, _Claimed, attempts=None)).data


def leave(worker: Json) -> Call[None]:
    yield from fetch(post("/v1/harness/leave", worker, None), dict, attempts=1)


def read(lease: Lease) -> Call[TurnView]:
    return _under(lease, "read", {}, TurnView)


def append(lease: Lease, revision: int, step: Json) -> Call[Json]:
    return _under(lease, "append", {"revision": revision, "step": step}, dict)


def run(lease: Lease, call_id: str, cancel: bool) -> Call[ToolResult]:
    return _under(lease, "run", {"call_id": call_id, "cancel": cancel}, ToolResult)


def _under(lease: Lease, verb: str, body: Json, result_type: type[T]) -> Call[T]:
    request = post(session_path(lease.session_id, f"/turn/{verb}"), {"epoch": lease.epoch, **body}, None)
    return fetch(request, result_type, attempts=None)
