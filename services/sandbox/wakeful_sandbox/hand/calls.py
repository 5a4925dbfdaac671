"""Runs each call at most once, and keeps its result until the log has it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from . import tools
from .browser import Browser
from .live import Live
from .results import Json, text_result
from .shell import Shell

OUTCOME_UNKNOWN = (
    "The sandbox was replaced while this call was open, so its outcome is unknown: it may have run in full, "
    "in part or not at all. It was not run again. Check its effects before repeating it."
)
NOT_STARTED = "The user interrupted before this call started."
_ALREADY_LOGGED = "This call has run, and its result is in the log."
_MAX_LANES = 256
_KEPT_OUTPUTS = 8  # of calls that are settled, for readers that are a little behind


@dataclass
class _Call:
    position: int
    reads_only: bool
    cancelled: asyncio.Event = field(default_factory=asyncio.Event)
    live: Live = field(default_factory=Live)
    result: asyncio.Future[Json] = field(init=False)


@dataclass
class _Lane:
    shell: Shell
    browser: Browser = field(default_factory=Browser)
    open_calls: list[_Call] = field(default_factory=list)


class Calls:
    """`conclude` gets each result, and whether its call could change files, before the next call may start."""

    def __init__(self, table: dict[str, tools.Tool], conclude: Callable[[Json, bool], Awaitable[Json]]) -> None:
        self._table = table
        self._conclude = conclude
        self._seen: set[str] = set()
        self._calls: dict[str, _Call] = {}
        self._outputs: dict[str, Live] = {}
        self._lanes: dict[str, _Lane] = {}

    @property
    def are_running(self) -> bool:
        return not all(call.result.done() for call in self._calls.values())

    def held(self) -> dict[str, int]:
        return {id: call.position for id, call in self._calls.items()}

    def output(self, call_id: str) -> Live | None:
        return self._calls[call_id].live if call_id in self._calls else self._outputs.get(call_id)

    def cancel_all(self) -> None:
        for call in self._calls.values():
            call.cancelled.set()

    async def handle(self, request: Json) -> Json:
        """Nothing is awaited before a call is recorded, so two copies of it cannot both start."""
        for id, open_call in list(self._calls.items()):
            if open_call.position < request["settled"] and open_call.result.done() and id not in request["jobs"]:
                self._outputs[id] = self._calls.pop(id).live
        while len(self._outputs) > _KEPT_OUTPUTS:
            del self._outputs[next(iter(self._outputs))]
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
        tool = self._table.get(request["name"])
        call = self._calls[request["id"]] = _Call(request["position"], bool(tool and tool.reads_only))
        lane = self._lanes[request["lane"]] = self._lanes.pop(
            request["lane"], _Lane(Shell(request["lane"]))
        )  # The last used comes last.
        # Calls that only read run side by side. Any other keeps its place, since models rely on that.
        lane.open_calls = [each for each in lane.open_calls if not each.result.done()]
        earlier = [each.result for each in lane.open_calls if not (each.reads_only and call.reads_only)]
        lane.open_calls.append(call)
        call.result = asyncio.ensure_future(self._run(request, call, lane, earlier))

    async def _run(self, request: Json, call: _Call, lane: _Lane, earlier: list[asyncio.Future[Json]]) -> Json:
        if earlier:
            await asyncio.wait(earlier)
        await self._close_stale_lane()
        if request["may_have_run"]:
            return await self._conclude(text_result(OUTCOME_UNKNOWN, is_error=True), False)
        if call.cancelled.is_set():
            return await self._conclude(text_result(NOT_STARTED, is_error=True), False)
        context = tools.Context(request["id"], lane.shell, call.cancelled, call.live, lane.browser)
        result = await tools.run(self._table, request["name"], request["input"], context)
        return await self._conclude(result, not call.reads_only)

    async def _close_stale_lane(self) -> None:
        """Each thread and job has a lane, and we are never told that it has ended."""
        if len(self._lanes) > _MAX_LANES:
            quiet = (name for name, lane in self._lanes.items() if all(each.result.done() for each in lane.open_calls))
            if name := next(quiet, None):
                await self._lanes.pop(name).shell.kill()
