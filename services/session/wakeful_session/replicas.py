"""Finds the other replicas in the database, and subscribes to the `Relay` of each."""

import asyncio
import hmac
import logging
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from datetime import timedelta

from wakeful import rpc
from wakeful.contracts.session import LEASE_SECONDS
from wakeful.database import Database
from wakeful.errors import Unavailable
from wakeful.ids import new_id
from wakeful.tasks import cancel_all, in_background, repeat
from wakeful_session.announcer import Announcer
from wakeful_session.feed import Feed, Interest
from wakeful_session.queries import SQL
from wakeful_session.relay import News, Replica

logger = logging.getLogger(__name__)

ROUTE = "/rpc/replica"

_BEAT_SECONDS = 1
_REDIAL_SECONDS = 0.5
_WARN_AFTER_SECONDS = LEASE_SECONDS + 3  # By then, one that has died is no longer listed.
_WATCH_SECONDS = 0.25
_LEAVE_SECONDS = 1


def token_of(replica_id: str, internal_token: str) -> str:
    """A dead replica's address can pass to anything, which must not be handed the internal token."""
    return hmac.digest(internal_token.encode(), replica_id.encode(), "sha256").hex()


class _Subscription:
    def __init__(self, interests: dict[str, Interest]) -> None:
        self.next_told = asyncio.Event()  # Set once the other replica knows all that is unsent now.
        self._unsent = interests
        self._has_unsent = asyncio.Event()
        self._has_unsent.set()

    def change(self, session_id: str, interest: Interest) -> None:
        self._unsent[session_id] = interest
        self._has_unsent.set()

    async def keep_telling(self, replica: Replica, subscriber: str) -> None:
        while True:
            await self._has_unsent.wait()
            self._has_unsent.clear()
            changes, told, self._unsent, self.next_told = self._unsent, self.next_told, {}, asyncio.Event()
            await replica.watch(subscriber, changes)
            told.set()


class Replicas:
    def __init__(self, database: Database, feed: Feed, announcer: Announcer) -> None:
        self.id = new_id("replica")
        self._database = database
        self._feed = feed
        self._announcer = announcer
        self._listeners: dict[str, asyncio.Task[None]] = {}
        self._subscriptions: set[_Subscription] = set()
        feed.on_change = self._tell

    @asynccontextmanager
    async def joined(self, url: str, internal_token: str) -> AsyncIterator[None]:
        """`url` must serve our relay at `ROUTE`, under our own `token_of`."""
        try:
            async with in_background(repeat(lambda: self._keep_in_touch(url, internal_token), pause=0.05)):
                yield
        finally:
            await cancel_all(self._listeners.values())
            with suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(_LEAVE_SECONDS):
                    await self._database.fetch(SQL["forget_replica"], self.id)

    async def until_watching(self) -> None:
        """Call it straight after `Feed.follow`, to miss no preview. A slow replica is not waited for."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_WATCH_SECONDS):
                for told in [each.next_told for each in self._subscriptions]:
                    await told.wait()

    def _tell(self, session_id: str, interest: Interest) -> None:
        for subscription in self._subscriptions:
            subscription.change(session_id, interest)

    async def _keep_in_touch(self, url: str, internal_token: str) -> None:
        has_newcomer = self._announcer.relay.has_newcomer
        has_newcomer.clear()
        rows = await self._database.fetch(SQL["beat_as_replica"], self.id, url, timedelta(seconds=LEASE_SECONDS))
        others = {row["id"]: row["url"] for row in rows}
        await cancel_all([self._listeners.pop(gone) for gone in self._listeners.keys() - others.keys()])
        for new in others.keys() - self._listeners.keys():
            self._listeners[new] = asyncio.create_task(self._listen(others[new], token_of(new, internal_token)))
        with suppress(TimeoutError):
            async with asyncio.timeout(_BEAT_SECONDS):
                await has_newcomer.wait()

    async def _listen(self, url: str, token: str) -> None:
        warn_at: float | None = time.monotonic() + _WARN_AFTER_SECONDS

        async def subscribe() -> None:
            nonlocal warn_at
            try:
                async with aclosing(replica.news(self.id)) as stream:
                    await anext(stream)
                    try:
                        await self._follow(replica, stream)
                    finally:
                        warn_at = time.monotonic() + _WARN_AFTER_SECONDS
            except Unavailable as outage:
                if warn_at and time.monotonic() > warn_at:
                    warn_at = None
                    logger.warning(
                        "%s That replica's events arrive up to a second late, and its deltas not at all. "
                        "Check its WAKEFUL_ADVERTISE_URL and --host.",
                        outage,
                    )

        async with rpc.connect(Replica, url + ROUTE, token) as replica:
            await repeat(subscribe, pause=_REDIAL_SECONDS)

    async def _follow(self, replica: Replica, stream: AsyncIterator[News]) -> None:
        self._subscriptions.add(subscription := _Subscription(self._feed.interests()))
        try:
            async with in_background(subscription.keep_telling(replica, self.id)):
                async for news in stream:
                    self._announcer.heard(news)
        finally:
            self._subscriptions.remove(subscription)
