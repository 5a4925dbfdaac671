"""Our wire to the box that serves a hand, from its set-up until the box rests or is lost."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from wakeful import handoff
from wakeful.contracts.hands import MAIN, Checkpoint, Hand, Origin
from wakeful.contracts.sandbox import ToolOutput
from wakeful.contracts.session import SessionService
from wakeful.contracts.vault_proxy import VaultProxy
from wakeful.errors import LeaseLost, NotFound, ObjectMissing
from wakeful.events import text_content
from wakeful.jsontext import Json
from wakeful.settings import Settings
from wakeful.tasks import in_background, until_available
from wakeful_sandbox import furnishing, instruments, notices
from wakeful_sandbox.answers import Rested, SetUp, Status
from wakeful_sandbox.backends import BoxFailed, Limits
from wakeful_sandbox.checkpoints import Checkpoints
from wakeful_sandbox.hand.wire import EGRESS, RESTORE, SAVE, Stream, StreamClosed
from wakeful_sandbox.link import ANSWER_SECONDS, Broken, Link
from wakeful_sandbox.mounts import Mounts
from wakeful_sandbox.stalls import Stalls

_MAX_CHECK_SECONDS = 10


@dataclass
class Peers:
    settings: Settings
    sessions: SessionService
    vault: VaultProxy
    egress: handoff.Connect[Origin]
    stalls: Stalls = field(default_factory=Stalls)


@dataclass
class Attachment:
    """Its methods raise as `Link.ask` does."""

    peers: Peers
    hand: Hand
    link: Link
    first_checkpoint: Checkpoint | None = None
    untold_errors: list[Json] = field(default_factory=list)
    mounts: Mounts | None = None
    open_calls: instruments.OpenCalls = field(default_factory=instruments.OpenCalls)
    _resting: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def patience(self) -> float:
        return min(ANSWER_SECONDS, self.peers.settings.sandbox_silence_seconds)

    async def set_up(self, limits: Limits) -> None:
        hand, settings = self.hand, self.peers.settings
        origin = Origin(hand.session_id, hand.id)
        checkpoints = Checkpoints(self.peers.sessions, self.peers.stalls, settings, hand)
        way_out = furnishing.way_out(self.open_calls.traced(self.peers.egress), origin)
        losses: list[ObjectMissing] = []

        async def restore(stream: Stream) -> None:
            try:
                await checkpoints.restore(stream)
            except ObjectMissing as loss:
                losses.append(loss)

        self.link.handlers = {EGRESS: way_out, SAVE: checkpoints.save, RESTORE: restore}
        try:
            setup = await self.peers.vault.sandbox_setup(origin)
        except NotFound as ended:
            raise LeaseLost(ended.message) from None
        request = {
            "op": "setup",
            "hand_id": hand.id,
            "incarnation": hand.incarnation,
            "fence": hand.fence,
            "checkpoint": hand.checkpoint,
            "quota": {"bytes": settings.checkpoint_mb * 2**20, "files": settings.checkpoint_files},
            **furnishing.surroundings(setup, hand.recipe, limits),
        }
        try:
            answer = await self.link.ask(request, SetUp)
        except StreamClosed:
            if losses:  # Going on without those files would make their loss final.
                raise BoxFailed(f"its files cannot be restored. {losses[0]}") from None
            raise
        if answer.fenced:
            raise LeaseLost(f"The hand {hand.id} has been passed on.")
        self.first_checkpoint, self.untold_errors = answer.checkpoint, furnishing.errors_of(setup, answer)
        if hand.name == MAIN and not hand.has_own_tools:
            repositories = [each.mount_path for each in setup.repositories]
            self.mounts = Mounts(self.peers.sessions, self.peers.stalls, hand.id, self.link, repositories)

    def output(self, content: list[Json], is_error: bool, checkpoint: Checkpoint | None) -> ToolOutput:
        """The first one tells both the model and the client what set-up could not do."""
        errors, self.untold_errors = self.untold_errors, []
        told = [block for error in errors for block in text_content(f"[{error['message']}]\n")]
        return ToolOutput(
            told + content,
            is_error,
            errors,
            checkpoint=checkpoint,
            notice=self.hand.notice,
            skills=self.mounts.skills if self.mounts else [],
        )

    async def watch(self) -> None:
        """Returns once the box rests. Raises TimeoutError if the hand falls silent, which frees the calls that wait."""
        idle_limit = self.peers.settings.sandbox_idle_seconds
        while True:
            await asyncio.sleep(min(_MAX_CHECK_SECONDS, idle_limit / 4, self.patience))
            status = await self.status()
            is_due = status.resting or (status.idle_seconds or 0) >= idle_limit
            if is_due and await self.rest("because it was idle", status):
                return

    async def close_if_silent(self) -> None:
        """While the hand is set up or winds down, which may rightly take long."""
        with suppress(TimeoutError, StreamClosed, Broken):
            while True:
                await asyncio.sleep(min(_MAX_CHECK_SECONDS, self.patience))
                await self.status()
        self.link.close()

    async def status(self) -> Status:
        async with asyncio.timeout(self.patience):
            return await self.link.ask({"op": "status"}, Status)

    async def rest(self, reason: str, status: Status | None) -> bool:
        """Saves the files and ends the box, unless it has had a call since `status`. Without one, whatever it is doing.

        A box keeps results that the log lacks. It also keeps files that cannot be saved, and then only its
        processes end.
        """
        sessions, hand = self.peers.sessions, self.hand
        async with self._resting:
            if self.link.wire.closed:
                return True
            if (
                status
                and not status.resting
                and not await until_available(lambda: sessions.are_logged(hand.id, status.held))
            ):
                return False
            request = {"op": "rest", "force": not status, "held": status and status.held}
            async with in_background(self.close_if_silent()):
                rested = await self.link.ask(request, Rested)
                if self.mounts and not rested.declined and rested.was_used:
                    await self.mounts.before_rest()
            if rested.declined:
                return False
            keep_box = bool(rested.unsaved and status)
            notice = notices.of_rest(reason, rested, keep_box)
            if hand.notice and not (rested.was_used or rested.unsaved):  # No result has told of the box before it.
                notice = hand.notice
            is_ours = await until_available(lambda: sessions.vacate(hand, notice, rested.was_forced, keep_box))
            self.link.close()
            if is_ours and not keep_box:
                await self.link.backend.destroy(self.link.box_id)
                instruments.released(hand, reason)
            return True
