"""Claims the sessions that need a harness, runs a loop for each, and keeps their leases alive."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from wakeful import prices
from wakeful.contracts.sandbox import SandboxService
from wakeful.contracts.session import Lease, SessionService
from wakeful.contracts.vault_proxy import VaultProxy
from wakeful.errors import LeaseLost
from wakeful.settings import Settings
from wakeful.tasks import cancel_all, in_background, repeat, until_available, vital_jobs
from wakeful.telemetry import logs
from wakeful_harness import instruments
from wakeful_harness.folded import Folded
from wakeful_harness.loop import Loop, Peers
from wakeful_harness.model import open_model
from wakeful_harness.plan import Config
from wakeful_harness.tools import Tools

logger = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 1
_CLAIM_BATCH = 100
_HAND_OVER_SECONDS = 5
_MAX_CACHED_BYTES = 64 * 2**20
_MAX_CACHED_SESSIONS = 500


class Harness:
    def __init__(self, harness_id: str, peers: Peers) -> None:
        self._id = harness_id
        self._peers = peers
        self._loops: dict[Lease, tuple[Loop, asyncio.Task[None]]] = {}
        self._newest: dict[str, Loop] = {}
        # Spares a session that idles between custom tool calls from being folded anew each time.
        self._cache: OrderedDict[str, Folded] = OrderedDict()
        self._cached_bytes = 0
        self._look_for_work = asyncio.Event()
        self._next_heartbeat = 0.0

    def wake(self, session_id: str | None) -> None:
        """Has the session claimed, folded and continued, or, if we own it, reread. Safe at any time."""
        if session_id in self._newest:
            self._newest[session_id].notice()
        self._look_for_work.set()

    async def follow_hints(self) -> None:
        async for session_id in self._peers.sessions.hints(self._id):
            if session_id is None:  # Perhaps a new connection, and only a harness that has beaten may claim.
                self._next_heartbeat = 0
            self.wake(session_id)

    async def keep_leases(self) -> None:
        """Heartbeats and claims take turns, so that a heartbeat's list is never older than a claim."""
        sessions = self._peers.sessions
        while True:
            self._look_for_work.clear()
            if time.monotonic() >= self._next_heartbeat:
                self._next_heartbeat = time.monotonic() + _HEARTBEAT_SECONDS
                self._align_with(dict(await sessions.heartbeat(self._id)))
            claimed = await sessions.claim(self._id, _CLAIM_BATCH)
            for lease in claimed:
                self._start(lease)
            if len(claimed) < _CLAIM_BATCH:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._next_heartbeat - time.monotonic()):
                        await self._look_for_work.wait()

    async def hand_over(self) -> None:
        """Commands go on in their sandboxes, for a successor to collect. Model requests are repeated."""
        tasks = [task for _, task in self._loops.values()]
        for loop, _ in self._loops.values():
            loop.hand_over()
        if tasks:
            logger.info("Handing over %d sessions.", len(tasks))
            await asyncio.wait(tasks, timeout=_HAND_OVER_SECONDS)
        await cancel_all(tasks)

    def _align_with(self, held: dict[Lease, int]) -> None:
        for lease, (loop, task) in self._loops.items():
            if lease in held:
                loop.notice(held[lease])
            else:
                task.cancel()
        for lease in held.keys() - self._loops.keys():  # The reply to its claim was lost.
            self._start(lease)

    def _start(self, lease: Lease) -> None:
        folded = self._take_cached(lease.session_id) or Folded(lease.session_id)
        loop = self._newest[lease.session_id] = Loop(lease, self._peers, folded)
        task = asyncio.create_task(self._run(lease, loop, folded))
        task.add_done_callback(lambda _: self._forget(lease))
        self._loops[lease] = loop, task

    def _forget(self, lease: Lease) -> None:
        loop, _ = self._loops.pop(lease)
        if self._newest.get(lease.session_id) is loop:
            del self._newest[lease.session_id]

    async def _run(self, lease: Lease, loop: Loop, folded: Folded) -> None:
        logs.session_id.set(lease.session_id)
        try:
            with instruments.LEASES.track_inprogress():
                await loop.run()
            self._remember(lease.session_id, folded)
        except LeaseLost:
            logger.info("The session has another owner now, or is gone.")
        except Exception as error:
            logger.exception("Parking session %s", lease.session_id)
            reason = f"its harness failed with {type(error).__name__} (the server's log has the details)"
            with suppress(LeaseLost):
                await until_available(lambda: self._peers.sessions.park(lease, reason))

    def _remember(self, session_id: str, folded: Folded) -> None:
        self._take_cached(session_id)  # A later lease can have ended first.
        self._cache[session_id] = folded
        self._cached_bytes += folded.size
        while self._cached_bytes > _MAX_CACHED_BYTES or len(self._cache) > _MAX_CACHED_SESSIONS:
            self._take_cached(next(iter(self._cache)))

    def _take_cached(self, session_id: str) -> Folded | None:
        if folded := self._cache.pop(session_id, None):
            self._cached_bytes -= folded.size
        return folded


@asynccontextmanager
async def open_harness(
    harness_id: str, sessions: SessionService, sandbox: SandboxService, vault: VaultProxy, settings: Settings
) -> AsyncIterator[Harness]:
    async with open_model(settings) as model:
        config = Config(
            prices.Prices(settings.model_prices),
            settings.compact_at_tokens,
            model.max_request_bytes,
            settings.model_attempts,
            settings.model_retry_seconds,
            settings.model_outage_hours * 3600,
        )
        harness = Harness(harness_id, Peers(sessions, Tools(sessions, sandbox, vault, model), model, config))
        async with vital_jobs(repeat(harness.follow_hints, pause=0.1)), in_background(asyncio.to_thread(prices.load)):
            try:
                async with vital_jobs(repeat(harness.keep_leases, pause=0.1)):
                    yield harness
            finally:
                await harness.hand_over()
