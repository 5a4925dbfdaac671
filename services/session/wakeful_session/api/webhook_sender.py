"""Empties the webhooks' outbox, which triggers fill. The statements are in `sql/webhooks.sql`.

A replica claims a delivery for longer than an attempt can take, so there is one attempt at a time, and the claim of a
replica that dies runs out by itself. Each endpoint has its own few attempts under way, and waits for no other.
"""

import asyncio
import random
from collections.abc import Coroutine
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from asyncpg import Record

from wakeful.contracts.vault_proxy import WEBHOOK_SECONDS
from wakeful.database import Database
from wakeful.errors import Unavailable
from wakeful.jsontext import dumps, loads
from wakeful.tasks import cancel_all, repeat
from wakeful_session.api.caller import Backstage
from wakeful_session.api.webhook_deliveries import event_of
from wakeful_session.log import timestamp
from wakeful_session.queries import SQL

_ATTEMPTS_AT_ONCE = 8  # for each endpoint
_POLL_SECONDS = 0.25
_CLAIM = timedelta(seconds=2 * WEBHOOK_SECONDS)
_FIRST_WAIT, _LONGEST_WAIT = timedelta(seconds=5), timedelta(hours=1)
_RETRY_FOR = timedelta(days=1)
_KEEP_FOR = timedelta(days=30)


def jobs(backstage: Backstage) -> list[Coroutine[Any, Any, object]]:
    return [_Sender(backstage).run(), repeat(partial(_forget_old, backstage.sessions.database), pause=600)]


class _Sender:
    def __init__(self, backstage: Backstage) -> None:
        self._database = backstage.sessions.database
        self._pace = backstage.sessions.announcer.pace
        self._vault = backstage.peers.vault
        self._endpoints: dict[asyncio.Task[None], str] = {}  # by attempt under way

    async def run(self) -> None:
        try:
            await repeat(self._start_due, pause=0.01)
        finally:
            await cancel_all(self._endpoints)

    async def _start_due(self) -> None:
        if self._endpoints:
            ended, _ = await asyncio.wait(self._endpoints, timeout=_POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            for attempt in ended:
                del self._endpoints[attempt]
                attempt.result()
        else:
            await asyncio.sleep(_POLL_SECONDS)
            await self._pace.rest()
        busy = list(self._endpoints.values())
        for delivery in await self._database.fetch(SQL["claim_deliveries"], busy, _ATTEMPTS_AT_ONCE, _CLAIM):
            self._endpoints[asyncio.create_task(self._attempt(delivery))] = delivery["endpoint_id"]

    async def _attempt(self, delivery: Record) -> None:
        endpoint_id, url, began = delivery["endpoint_id"], loads(delivery["endpoint"])["url"], datetime.now(UTC)
        # An outage of our own is not held against the endpoint. The claim runs out, and it is tried again.
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(_CLAIM.total_seconds()):
                sent = await self._vault.send_webhook(endpoint_id, url, delivery["event_id"], dumps(event_of(delivery)))
            attempt = {"attempted_at": timestamp(began), "status_code": sent.status_code, "error": sent.error}
            is_given_up = await self._database.fetchval(
                SQL["record_attempt"],
                delivery["id"],
                delivery["claimed_until"],
                dumps([attempt]).decode(),
                _wait_after(delivery["failures"]) if sent.error else None,
                _RETRY_FOR,
            )
            if is_given_up:
                reason = f"No delivery succeeded for a day. {sent.error}"
                await self._database.fetch(SQL["disable_dead_endpoint"], endpoint_id, _RETRY_FOR, reason)


def _wait_after(earlier_failures: int) -> timedelta:
    """Spread out, so that a receiver that comes back is not met by all that it has missed at once."""
    return min(_FIRST_WAIT * (1 << min(earlier_failures, 20)), _LONGEST_WAIT) * random.uniform(0.8, 1)


async def _forget_old(database: Database) -> None:
    while await database.fetch(SQL["forget_deliveries"], _KEEP_FOR):
        pass
