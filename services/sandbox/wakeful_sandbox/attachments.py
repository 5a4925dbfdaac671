"""Finds a hand's box, or gives it a new one, and removes the boxes that nobody has.

A box is replaced only once it is known to have ended. One that merely does not answer is waited for, and
after the operator's limit is destroyed first.
"""

import asyncio
import logging
import math
import time
from contextlib import suppress

from wakeful.contracts.hands import Hand, Origin
from wakeful.contracts.session import LEASE_SECONDS
from wakeful.errors import InvalidRequest, LeaseLost, Unavailable, WakefulError
from wakeful.tasks import cancel_all, in_background, start_in, until_available
from wakeful.telemetry import logs, tracing
from wakeful_sandbox import instruments, notices
from wakeful_sandbox.attachment import Attachment, Peers
from wakeful_sandbox.backends import Backend, BoxFailed, NoRoom
from wakeful_sandbox.boxes import Boxes
from wakeful_sandbox.hand.wire import StreamClosed
from wakeful_sandbox.link import ANSWER_SECONDS, Broken, Gone, Link, Silent, dial
from wakeful_sandbox.recipes import Recipes

logger = logging.getLogger(__name__)

_ATTEMPTS = 4
_SHUTDOWN_SECONDS = 45
_SECONDS_TO_RETURN = LEASE_SECONDS / 2


class Attachments:
    def __init__(self, peers: Peers, recipes: Recipes, boxes: Boxes) -> None:
        self._peers = peers
        self._recipes = recipes
        self._boxes = boxes
        self._attached: dict[str, Attachment] = {}
        self._attaching: dict[str, asyncio.Task[Attachment | None]] = {}
        self._silent_since: dict[str, float] = {}
        self._waiting_since: dict[str, float] = {}
        self._beat_at = self._settled_at = -math.inf
        self._tasks: set[asyncio.Task[None]] = set()

    def ready(self, hand_id: str) -> Attachment | None:
        attachment = self._attached.get(hand_id)
        return attachment if attachment and not attachment.link.wire.closed else None

    async def provisioned(self, hand_id: str) -> Attachment:
        """Raises `BoxFailed`, `LeaseLost` or `Unavailable`."""
        while not (attachment := self.ready(hand_id) or await asyncio.shield(self.begin(hand_id, provision=True))):
            pass  # We had joined one that only looked for a box.
        return attachment

    async def existing(self, hand_id: str) -> Attachment | None:
        return self.ready(hand_id) or await asyncio.shield(self.begin(hand_id, provision=False))

    async def replace(self, attachment: Attachment, fault: Broken) -> None:
        attachment.link.close()
        await self._record_loss(attachment.hand, attachment.link.backend, str(fault))

    async def beat(self) -> None:
        """After an outage the other services look dead too, until each has had the time to beat again."""
        await self._peers.sessions.census(self._boxes.service_id, [])
        now = time.monotonic()
        if now - self._beat_at > _SECONDS_TO_RETURN:
            self._settled_at = now + _SECONDS_TO_RETURN
        self._beat_at = now

    async def sweep(self) -> None:
        """Also reaches the boxes of a service that died: their jobs need a way out, and they must rest in time."""
        for backend in self._recipes.backends.values():
            listed = await backend.boxes()
            ours = set(self._boxes.unassigned)  # Before the census, since a box goes from here to there.
            census = await self._peers.sessions.census(self._boxes.service_id, listed)
            is_settled = self._settled_at < time.monotonic() < self._beat_at + _SECONDS_TO_RETURN
            for hand_id in census.hands.values():
                if not self.ready(hand_id):
                    self.begin(hand_id, provision=False)
            others = set(census.services) - {self._boxes.service_id}
            for box_id in set(listed) - ours - census.hands.keys():
                maker = self._boxes.maker_of(box_id)
                if maker == self._boxes.service_id or (is_settled and maker not in others):
                    await backend.destroy(box_id)

    async def release_all(self) -> None:
        """For a service that leaves no other behind."""
        await cancel_all([*self._attaching.values(), *self._tasks])
        resting = (each.rest("because Wakeful was shut down", None) for each in self._attached.values())
        with suppress(TimeoutError):
            async with asyncio.timeout(_SHUTDOWN_SECONDS):
                await asyncio.gather(*resting, return_exceptions=True)
        for backend in self._recipes.backends.values():
            with suppress(Unavailable):
                await asyncio.gather(*map(backend.destroy, await backend.boxes()))

    async def close(self) -> None:
        await cancel_all([*self._attaching.values(), *self._tasks])
        for attachment in self._attached.values():
            attachment.link.close()

    def begin(self, hand_id: str, provision: bool) -> asyncio.Task[Attachment | None]:
        """Shared, so that calls which wait for one box go on in the order in which they came."""

        def finish(task: asyncio.Task[Attachment | None]) -> None:
            del self._attaching[hand_id]
            if not task.cancelled() and not isinstance(error := task.exception(), WakefulError | BoxFailed | None):
                logger.error("Cannot reach the hand %s", hand_id, exc_info=error)

        if hand_id not in self._attaching:
            self._attaching[hand_id] = asyncio.create_task(self._attach(hand_id, provision))
            self._attaching[hand_id].add_done_callback(finish)
        return self._attaching[hand_id]

    async def _attach(self, hand_id: str, provision: bool) -> Attachment | None:
        cause = "other services kept replacing it"
        for _ in range(_ATTEMPTS):
            hand, link = await self._peers.sessions.get_hand(hand_id), None
            logs.session_id.set(hand.session_id)
            try:
                backend = self._recipes.backend(hand.recipe)
            except InvalidRequest as refusal:
                raise BoxFailed(f"its environment does not suit this server. {refusal}") from None
            if not hand.box:
                if not provision:
                    return None
                with instruments.providing(hand):
                    hand, link = await self._assign_in_time(hand)
            try:
                if hand.box:
                    with tracing.span("sandbox", "set up box"):
                        return await self._set_up(hand, link or await self._dial(hand, backend))
            except (Gone, Broken) as loss:
                cause = str(loss)
                await self._record_loss(hand, backend, cause)
        raise BoxFailed(cause)

    async def _assign_in_time(self, hand: Hand) -> tuple[Hand, Link | None]:
        began = self._waiting_since.pop(hand.id, time.monotonic())
        try:
            return await self._assign(hand)
        except NoRoom as refusal:
            if time.monotonic() - began >= refusal.patience:
                raise BoxFailed(f"there was no room for it in {refusal.patience:g} s. {refusal}") from None
            self._waiting_since[hand.id] = began
            raise

    async def _assign(self, hand: Hand) -> tuple[Hand, Link | None]:
        kind = await self._recipes.kind(hand.recipe, Origin(hand.session_id, hand.id, preparing=True))
        async with self._boxes.unused(kind) as link:
            assigned = await until_available(lambda: self._peers.sessions.assign_box(hand, link.box_id, link.boot_id))
        if assigned.box == link.box_id:
            instruments.made(assigned)
            return assigned, link
        link.close()
        return assigned, None

    async def _dial(self, hand: Hand, backend: Backend) -> Link:
        box_id, limit = str(hand.box), self._peers.settings.sandbox_silence_seconds
        began = self._silent_since.pop(box_id, time.monotonic())
        try:
            link = await dial(backend, box_id, min(ANSWER_SECONDS, limit))
        except Silent:
            if time.monotonic() - began >= limit:
                raise Broken(f"its hand did not answer for {limit:g} s") from None
            self._silent_since[box_id] = began
            raise
        if link.boot_id != hand.boot_id:  # It would not know which calls have run.
            link.close()
            raise Broken("it was restarted from outside")
        return link

    async def _set_up(self, hand: Hand, link: Link) -> Attachment:
        attachment = Attachment(self._peers, hand, link)
        try:
            async with in_background(attachment.close_if_silent()):
                await attachment.set_up(self._recipes.limits(hand.recipe))
        except BaseException as error:
            link.close()
            if not isinstance(error, StreamClosed):
                raise
            if cause := await link.backend.why_gone(link.box_id):
                raise Gone(cause) from None
            raise Unavailable("The connection to the sandbox dropped.") from None
        self._attached[hand.id] = attachment
        start_in(self._tasks, self._watch(attachment))
        return attachment

    async def _watch(self, attachment: Attachment) -> None:
        tracing.current.set("")  # The box outlasts the turn that asked for it.
        with suppress(StreamClosed, TimeoutError, Unavailable, LeaseLost):
            try:
                await attachment.watch()
            except Broken as fault:
                await self.replace(attachment, fault)
        attachment.link.close()
        if self._attached.get(attachment.hand.id) is attachment:
            del self._attached[attachment.hand.id]

    async def _record_loss(self, hand: Hand, backend: Backend, cause: str) -> None:
        """In this order: from the record on, nothing may run in the old box."""
        await backend.destroy(str(hand.box))
        notice = notices.of_loss(cause)
        if await until_available(lambda: self._peers.sessions.vacate(hand, notice, True, False)):
            instruments.lost(hand, cause)
