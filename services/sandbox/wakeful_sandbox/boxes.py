"""Boxes that no hand has yet: those being made, those that prepare a recipe, and the warm pool.

A box's id names the service that made it. So long as that service is alive, others leave the box to it.
"""

import asyncio
import logging
import secrets
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from wakeful.errors import Unavailable
from wakeful.settings import Settings
from wakeful.tasks import cancel_all, start_in
from wakeful_sandbox import instruments
from wakeful_sandbox.backends import Backend, BoxFailed, Limits
from wakeful_sandbox.link import Link, first_dial

logger = logging.getLogger(__name__)

_MAX_POOLED_KINDS = 8
_RETRY_AFTER_SECONDS = 60
_REFILL_AFTER_SECONDS = 0.3  # Starting a box would slow the first calls in the one that was just taken.


class Kind(NamedTuple):
    backend: Backend
    template: str
    limits: Limits


@dataclass
class _Pool:
    is_permanent: bool = False
    taken_at: float = 0
    refill_at: float = 0
    starting: set[asyncio.Task[None]] = field(default_factory=set)
    spares: deque[Link] = field(default_factory=deque)


class Boxes:
    def __init__(self, settings: Settings) -> None:
        self.service_id = secrets.token_hex(6)
        self.unassigned: set[str] = set()
        self._settings = settings
        self._pools: dict[Kind, _Pool] = {}
        instruments.POOL.set_function(lambda: sum(len(pool.spares) for pool in list(self._pools.values())))

    @staticmethod
    def maker_of(box_id: str) -> str:
        return box_id.removeprefix("box-").partition("-")[0]

    @asynccontextmanager
    async def temporary(self, backend: Backend) -> AsyncIterator[str]:
        box_id = self._new_id()
        try:
            yield box_id
        finally:
            await self._discard(backend, box_id)

    @asynccontextmanager
    async def unused(self, kind: Kind) -> AsyncIterator[Link]:
        """A box that has served nobody. Unless a hand has it by the exit, the next sweep removes it."""
        pool = self._pools.get(kind, _Pool())
        self._drop_dead(pool)
        instruments.POOL_REQUESTS.count("hit" if pool.spares else "miss")
        link = pool.spares.popleft() if pool.spares else await self._start(kind)
        pool.taken_at = time.monotonic()
        pool.refill_at = pool.taken_at + _REFILL_AFTER_SECONDS
        self._pools[kind] = self._pools.pop(kind, pool)  # The most recently used come last.
        try:
            yield link
        except BaseException:
            link.close()
            raise
        finally:
            self.unassigned.discard(link.box_id)

    def keep_warm(self, kind: Kind) -> None:
        self._pools.setdefault(kind, _Pool()).is_permanent = True

    async def tend_pools(self) -> None:
        now = time.monotonic()
        for kind, pool in list(self._pools.items()):
            is_stale = now - pool.taken_at > self._settings.sandbox_idle_seconds or len(self._pools) > _MAX_POOLED_KINDS
            if is_stale and not pool.is_permanent:
                if not pool.starting:
                    self._drain(kind)
            elif now > pool.refill_at:
                self._drop_dead(pool)
                for _ in range(self._settings.sandbox_pool - len(pool.spares) - len(pool.starting)):
                    start_in(pool.starting, self._add_spare(kind, pool))

    async def close(self) -> None:
        await cancel_all(task for pool in self._pools.values() for task in pool.starting)
        spares = [link for kind in list(self._pools) for link in self._drain(kind)]
        await asyncio.gather(*(self._discard(link.backend, link.box_id) for link in spares))

    async def _add_spare(self, kind: Kind, pool: _Pool) -> None:
        try:
            pool.spares.append(await self._start(kind))
        except (BoxFailed, Unavailable) as failure:  # The next session to ask gets the reason.
            logger.warning("The warm pool cannot start a sandbox: %s", failure)
            pool.refill_at = time.monotonic() + _RETRY_AFTER_SECONDS

    def _drop_dead(self, pool: _Pool) -> None:
        for link in [link for link in pool.spares if link.wire.closed]:
            pool.spares.remove(link)
            self.unassigned.discard(link.box_id)

    def _drain(self, kind: Kind) -> deque[Link]:
        spares = self._pools.pop(kind).spares
        for link in spares:
            link.close()
            self.unassigned.discard(link.box_id)
        return spares

    def _new_id(self) -> str:
        self.unassigned.add(box_id := f"box-{self.service_id}-{secrets.token_hex(6)}")
        return box_id

    async def _start(self, kind: Kind) -> Link:
        box_id = self._new_id()
        creating = asyncio.ensure_future(kind.backend.create(box_id, kind.template, kind.limits))
        try:
            await asyncio.shield(creating)
            await kind.backend.until_started(box_id, kind.template)
            return await first_dial(kind.backend, box_id)
        except BaseException:
            await asyncio.gather(creating, return_exceptions=True)  # It must be there to be destroyed.
            await self._discard(kind.backend, box_id)
            raise

    async def _discard(self, backend: Backend, box_id: str) -> None:
        try:
            with suppress(Unavailable):
                await backend.destroy(box_id)
        finally:
            self.unassigned.discard(box_id)
