"""Gets a call's output from whichever service runs it, through that service's restarts."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from wakeful import outputs
from wakeful.contracts.sandbox import RunsCalls, SandboxService, ToolCall, ToolOutput, error_output, mounts_version
from wakeful.contracts.session import Lease, SessionService, SessionView
from wakeful.contracts.vault_proxy import VaultProxy
from wakeful.errors import Conflict, Unavailable
from wakeful_harness import instruments, offer, recall
from wakeful_harness.calls import Call
from wakeful_harness.model import Model
from wakeful_harness.plan import Effect, Result
from wakeful_harness.state import State
from wakeful_harness.thread import Thread
from wakeful_harness.web_search import web_search

T = TypeVar("T")

_REPORT_OUTAGE_AFTER_SECONDS = 60


@dataclass
class Tools:
    sessions: SessionService
    sandbox: SandboxService
    vault: VaultProxy
    model: Model

    def perform(
        self, effect: Effect, lease: Lease, session: SessionView, state: State, first_attempt: bool
    ) -> Coroutine[Any, Any, Result]:
        """A long outage is returned, so that it can be logged. The call stays open."""
        thread = state.threads.get(effect.thread, state.primary)  # A job can outlast its own.
        if effect.kind == "list":
            return _patiently(lambda: self.vault.list_mcp_tools(lease.session_id, thread.agent_id, effect.id))
        if effect.kind == "release":
            # A job may not have reached its hand yet, which would then not know that it is in use.
            with_jobs = {job.hand for job in state.side_calls("job")}
            return self._release([hand.id for hand in session.hands if hand.name not in with_jobs])
        call = _as_sent(state.calls[effect.id], lease, session, state, thread)
        call.first_attempt = first_attempt
        if state.calls[effect.id].hand and not call.hand_id:
            return _no_such_hand(session)
        if effect.kind == "cancel":
            return self._cancel(call)
        return instruments.tool_call(
            call, lambda: _patiently(lambda: outputs.usable(call, self._execute(call, session, thread)))
        )

    async def _execute(self, call: ToolCall, session: SessionView, thread: Thread) -> ToolOutput:
        try:
            if call.hand_id and call.lane == "client" and call.name == "provision":
                return await self.sandbox.provision(call.hand_id)
            if not _runs_here(call):
                return await self._runner(call).execute(call)
            if call.name == "web_search":
                return await web_search(self.model, offer.agent_of(session, thread), session.networking, call.input)
            window = call.position, thread.max_result_characters
            return await recall.get_events(self.sessions, call.lease.session_id, thread.id, call.input, *window)
        finally:
            call.first_attempt = False

    async def _cancel(self, call: ToolCall) -> ToolOutput:
        if _runs_here(call):
            return error_output("The user interrupted this search.")
        return await outputs.of_cancelling(self._runner(call), call)

    async def _release(self, hand_ids: list[str]) -> None:
        """One that is in use, or cannot be reached, is released when it has been idle for long enough."""
        for hand_id in hand_ids:
            with suppress(Conflict, Unavailable):
                await self.sandbox.release(hand_id)

    def _runner(self, call: ToolCall) -> RunsCalls:
        return self.sandbox if call.hand_id else self.vault


def _as_sent(call: Call, lease: Lease, session: SessionView, state: State, thread: Thread) -> ToolCall:
    jobs = tuple(job.id for job in state.side_calls("job"))
    unsettled = [each.position for each in state.calls.values() if each.position is not None and each.id not in jobs]
    return ToolCall(
        lease,
        call.id,
        call.name,
        call.input,
        lane=call.lane or ("check" if thread.is_helper else call.thread or session.thread.id),
        position=call.position or 0,
        settled=min(unsettled, default=call.position or 0),
        first_attempt=False,
        mcp_server=call.mcp_server,
        hand_id=next((hand.id for hand in session.hands if hand.name == call.hand), ""),
        agent_id=thread.agent_id,
        jobs=jobs,
        mounts=mounts_version([each["id"] for each in session.resources]),
    )


def _runs_here(call: ToolCall) -> bool:
    return call.name in ("web_search", "get_events") and not (call.mcp_server or call.hand_id)


async def _no_such_hand(session: SessionView) -> ToolOutput:
    return outputs.no_such_hand([hand.name for hand in session.hands])


async def _patiently(attempt: Callable[[], Awaitable[T]]) -> T | Unavailable:
    report_at = None
    while True:
        try:
            return await attempt()
        except Unavailable as outage:
            report_at = report_at or time.monotonic() + _REPORT_OUTAGE_AFTER_SECONDS
            if time.monotonic() > report_at:
                return outage
            await asyncio.sleep(0.1)
