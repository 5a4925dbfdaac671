"""The loop that works on one leased session: plan, commit, bring the effects in line, wait."""

import asyncio
import functools
import itertools
import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from wakeful.contracts.session import Append, Lease, Preview, SessionService, SessionView
from wakeful.errors import Outdated, Unavailable
from wakeful.jsontext import Json
from wakeful.tasks import cancel_all, until_available
from wakeful_harness import instruments, rules
from wakeful_harness.folded import Folded
from wakeful_harness.model import Model
from wakeful_harness.plan import Attempt, Config, Effect, Plan, Result, Situation
from wakeful_harness.requests import Request
from wakeful_harness.tools import Tools
from wakeful_harness.warming import Warming

_LONGEST_SLEEP_SECONDS = 30  # Our timers stand still while a laptop sleeps. The time of day does not.


@dataclass
class Peers:
    sessions: SessionService
    tools: Tools
    model: Model
    config: Config


class Loop:
    def __init__(self, lease: Lease, peers: Peers, folded: Folded) -> None:
        self._lease = lease
        self._peers = peers
        self._folded = folded
        self._session: SessionView | None = None
        self._effects: dict[Effect, asyncio.Task[Result]] = {}
        self._attempts: dict[str, Attempt] = {}
        self._warming = Warming(peers.tools.sandbox)
        self._progress = instruments.Progress(lease.session_id)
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
                plan = rules.decide(self._folded.state, self._situation(self._session))
                wanted, wake_in = rules.effects(plan), rules.wake_in(plan)
                try:
                    just_started = await self._commit(plan, release=not wanted, wake_in=wake_in)
                except Outdated:
                    self._has_news = True
                    continue
                if not wanted:
                    return
                for effect in [each for each in self._effects if each in plan.situation.finished or each not in wanted]:
                    self._effects.pop(effect).cancel()
                    self._attempts.pop(effect.id, None)
                for effect in wanted:
                    if effect not in self._effects:
                        await self._start(effect, self._session, effect.id in just_started)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stirred.wait(), wake_in and min(wake_in, _LONGEST_SLEEP_SECONDS))
        finally:
            await cancel_all([*self._effects.values(), *self._warming.tasks])

    def _situation(self, session: SessionView) -> Situation:
        finished = {effect: task.result() for effect, task in self._effects.items() if task.done()}
        config, position = self._peers.config, self._folded.position
        return Situation(session, config, time.time(), position, self._attempts, finished, self._leaving)

    async def _catch_up(self) -> SessionView:
        session = await self._peers.sessions.get_session(self._lease)
        await self._folded.catch_up(self._peers.sessions, session)
        state = self._folded.state
        self._progress.caught_up(session.turn_start, state.status != "idle" or state.stop_reason == "requires_action")
        return session

    async def _commit(self, plan: Plan, release: bool, wake_in: float | None) -> set[str]:
        """Returns the calls that this commit started: the only ones that nobody can have sent before."""
        if not (release or plan.entries):
            return set()
        session = plan.session
        append = Append(self._lease, session.revision, plan.entries, release, wake_in if release else None)
        began = time.monotonic()
        end = await until_available(lambda: self._peers.sessions.append(append))
        self._progress.committed(plan.entries, end, time.monotonic() - began)
        self._folded.committed(plan.state, plan.entries, end)
        session.revision += 1
        session.inbox = plan.inbox
        return plan.state.stamp_started(end - 1)

    async def _start(self, effect: Effect, session: SessionView, first_attempt: bool) -> None:
        if effect.kind == "request":
            work = await self._request(effect, session)
        else:
            work = self._peers.tools.perform(effect, self._lease, session, self._folded.state, first_attempt)
        task = self._effects[effect] = asyncio.create_task(work)
        task.add_done_callback(lambda _: self._stirred.set())

    async def _request(self, effect: Effect, session: SessionView) -> Coroutine[Any, Any, Result]:
        folded, thread = self._folded, self._folded.state.threads[effect.thread]
        transcript = await until_available(lambda: folded.transcript(self._peers.sessions, thread))
        request = Request(self._peers.model, session, folded.state, thread, transcript)
        request.attempt.reply.see_call = functools.partial(self._warming.see, session.hands, thread.tool_names)
        self._attempts[effect.id] = request.attempt
        return request.run(functools.partial(self._preview, effect, itertools.count()))

    async def _preview(self, effect: Effect, numbers: "itertools.count[int]", events: list[Json]) -> None:
        with suppress(Unavailable):
            preview = Preview(self._lease.session_id, effect.id, next(numbers), events, effect.thread)
            await self._peers.sessions.preview(preview)
