"""Runs each call at most once, and keeps its result until the log has it."""

from __future__ import annotations

import asyncio
import os
from dataclasses import dataclass, field

from . import tools
from .results import Json, text_result, with_notice
from .shell import Shell

OUTCOME_UNKNOWN = (
    "The sandbox restarted while this call was open, so its outcome is unknown: it may have run in full, "
    "in part or not at all. It was not run again. Check its effects before repeating it."
)
_RESTARTED = "The sandbox restarted. Its files were kept; its processes and shell state were not."
_NOT_STARTED = "The user interrupted before this call started."
_ALREADY_LOGGED = "This call has run, and its result is in the log."


@dataclass
class _Call:
    position: int
    reads_only: bool
    cancelled: asyncio.Event = field(default_factory=asyncio.Event)
    result: asyncio.Future[Json] = field(init=False)


@dataclass
class _Lane:
    shell: Shell = field(default_factory=Shell)
    open_calls: list[_Call] = field(default_factory=list)
    told_of_restart: bool = False


class Calls:
    def __init__(self) -> None:
        self._boot_id = os.urandom(12).hex()
        self._fence = 0
        self._seen: set[str] = set()
        self._calls: dict[str, _Call] = {}
        self._lanes: dict[str, _Lane] = {}

    async def handle(self, request: Json) -> Json:
        """Nothing is awaited before a call is recorded, so two copies of it cannot both start."""
        self._fence = max(self._fence, request["fence"])
        if request["op"] == "hello":
            return {"boot_id": self._boot_id}
        if request["fence"] < self._fence:
            return {"fenced": True}
        self._calls = {
            id: call
            for id, call in self._calls.items()
            if call.position >= request["settled"] or not call.result.done()
        }
        if request["id"] not in self._seen:
            self._seen.add(request["id"])
            self._admit(request)
        call = self._calls.get(request["id"])
        if call is None:
            return text_result(_ALREADY_LOGGED, is_error=True)
        if request["op"] == "cancel":
            call.cancelled.set()
        return await call.result

    def _admit(self, request: Json) -> None:
        call = self._calls[request["id"]] = _Call(request["position"], tools.reads_only(request["name"]))
        if request["lane"] not in self._lanes:
            self._lanes[request["lane"]] = _Lane()
        lane = self._lanes[request["lane"]]
        # Calls that only read run side by side. Any other keeps its place, since models rely on that.
        lane.open_calls = [each for each in lane.open_calls if not each.result.done()]
        earlier = [each.result for each in lane.open_calls if not (each.reads_only and call.reads_only)]
        lane.open_calls.append(call)
        call.result = asyncio.ensure_future(self._run(request, call, lane, earlier))

    async def _run(self, request: Json, call: _Call, lane: _Lane, earlier: list[asyncio.Future[Json]]) -> Json:
        if earlier:
            await asyncio.wait(earlier)
        if request["may_have_run"]:
            result = text_result(OUTCOME_UNKNOWN, is_error=True)
        elif call.cancelled.is_set():
            result = text_result(_NOT_STARTED, is_error=True)
        else:
            context = tools.Context(request["id"], lane.shell, call.cancelled)
            result = await tools.run(request["name"], request["input"], context)
        if request["restarted"] and not lane.told_of_restart:
            lane.told_of_restart = True
            return with_notice(_RESTARTED, result)
        return result
