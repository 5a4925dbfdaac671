"""The loop that works on one leased session: plan, commit, bring the effects in line, wait."""

import asyncio
import functools
import itertools
import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from wakeful.contracts.sandbox import ToolCall, ToolOutput, error_output
from wakeful.contracts.session import Append, Lease, Preview, SessionService, SessionView
from wakeful.errors import Outdated, Unavailable
from wakeful.jsontext import Json
from wakeful.tasks import cancel_all, until_available
from wakeful_harness.model import Model
from wakeful_harness.outcomes import RetryPolicy
from wakeful_harness.plan import Effect, Outcome, Plan, Situation
from wakeful_harness.reply import Reply
from wakeful_harness.state import State
from wakeful_harness.tools import Tools
from wakeful_harness.transcript import Transcript
from wakeful_harness.warming import Warming


@dataclass
class Peers:
    sessions: SessionService
    tools: Tools
    model: Model
    retries: RetryPolicy


@dataclass
class Folded:
    """The log up to `position`. It holds nothing uncommitted, so it stays true when the lease ends."""

    position: int = 0
    state: State = field(default_factory=State)
    transcript: Transcript = field(default_factory=Transcript)


class Loop:
    def __init__(self, lease: Lease, peers: Peers, folded: Folded) -> None:
        self._lease = lease
        self._peers = peers
        self._folded = folded
        self._session: SessionView | None = None
        self._effects: dict[Effect, asyncio.Task[Outcome]] = {}
        self._reply: Reply | None = None
        self._warming = Warming(peers.tools.sandbox)
        self._has_news = False
        self._leaving = False
        self._stirred = asyncio.Event()

    def notice(self, revision: int | None = None) -> None:
        """A client may have changed the session. If the hint is lost, our next append is refused."""
        if revision is None or (self._session and revision > self._session.revision):
            self._has_news = True
            self._stirred.set()

    def hand_over(self) -> None:
        self._leaving = True
        self._stirred.set()

    async def run(self) -> None:
        """Returns once the lease is given up. Raises `LeaseLost`."""
        try:
            while True:
                self._stirred.clear()
                if self._has_news or self._session is None:
                    self._has_news = False
                    self._session = await until_available(self._catch_up)
                finished = {effect: task.result() for effect, task in self._effects.items() if task.done()}
                situation = Situation(
                    self._session, self._peers.retries, time.time(), self._reply, finished, self._leaving
                )
                plan = Plan(self._folded.state, situation)
                try:
                    just_started = await self._commit(plan, self._session)
                except Outdated:
                    self._has_news = True
                    continue
                if not plan.effects:
                    return
                for effect in [each for each in self._effects if each in finished or each not in plan.effects]:
                    self._effects.pop(effect).cancel()
                for effect in plan.effects:
                    if effect not in self._effects:
                        self._start(effect, self._session, effect.id in just_started)
                await self._wait(plan.wake_in)
        finally:
            await cancel_all([*self._effects.values(), *self._warming.tasks])

    async def _wait(self, timeout: float | None) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stirred.wait(), timeout)

    async def _catch_up(self) -> SessionView:
        sessions, folded = self._peers.sessions, self._folded
        session = await sessions.get_session(self._lease)
        while folded.position < session.length:
            for entry in await sessions.get_events(self._lease.session_id, folded.position, session.length):
                folded.state.fold(entry)
                folded.transcript.fold(entry)
                folded.position += 1
        folded.state.usage = session.usage
        return session

    async def _commit(self, plan: Plan, session: SessionView) -> set[str]:
        """Returns the calls that this commit started: the only ones that nobody can have sent before."""
        if plan.effects and not plan.entries:
            return set()
        append = Append(self._lease, session.revision, plan.entries)
        if not plan.effects:
            append.release, append.wake_in = True, plan.wake_in
        folded = self._folded
        folded.position = await until_available(lambda: self._peers.sessions.append(append))
        folded.state = plan.state
        for entry in plan.entries:
            folded.transcript.fold(entry)
        session.revision += 1
        session.inbox = plan.inbox
        return folded.state.stamp_started(folded.position - 1)

    def _start(self, effect: Effect, session: SessionView, first_attempt: bool) -> None:
        task = self._effects[effect] = asyncio.create_task(self._perform(effect, session, first_attempt))
        task.add_done_callback(lambda _: self._stirred.set())

    def _perform(self, effect: Effect, session: SessionView, first_attempt: bool) -> Coroutine[Any, Any, Outcome]:
        tools = self._peers.tools
        if effect.kind == "request":
            see_call = functools.partial(self._warming.see, session.hands, self._folded.state.tool_names)
            self._reply = Reply(effect.id, see_call)
            preview = functools.partial(self._preview, effect.id, itertools.count())
            conversation = self._folded.transcript.conversation()
            return self._peers.model.stream(session.agent["model"], conversation, self._reply, preview)
        if effect.kind == "list":
            return tools.list_mcp_tools(self._lease.session_id, effect.id)
        calls = self._folded.state.calls
        call = calls[effect.id]
        hand_id = next((hand.id for hand in session.hands if hand.name == call.hand), "")
        if call.hand and not hand_id:
            return _no_such_hand(session)
        sent = ToolCall(
            self._lease,
            call.id,
            call.name,
            call.input,
            lane="client" if call.by_client else session.thread.id,
            position=call.position or 0,
            settled=min(each.position for each in calls.values() if each.position is not None),
            first_attempt=first_attempt,
            mcp_server=call.mcp_server,
            hand_id=hand_id,
        )
        return tools.cancel(sent) if effect.kind == "cancel" else tools.execute(sent, session)

    async def _preview(self, request_id: str, numbers: "itertools.count[int]", events: list[Json]) -> None:
        with suppress(Unavailable):
            await self._peers.sessions.preview(Preview(self._lease.session_id, request_id, next(numbers), events))


async def _no_such_hand(session: SessionView) -> ToolOutput:
    return error_output(f"hand: must be one of {', '.join(hand.name for hand in session.hands)}.")
