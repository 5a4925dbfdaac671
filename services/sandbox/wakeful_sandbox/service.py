"""The sandbox service's side of its contract, and its lifetime.

A call runs at most once. A hand refuses to repeat an id that it has seen, which leaves the calls that an
earlier box may have seen: the loss of a box is recorded with the length of the log, and a call logged
before that is answered "outcome unknown" unless it was never sent.
"""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress

import msgspec

from wakeful.contracts.hands import Recipe
from wakeful.contracts.sandbox import LiveOutput, Port, ToolCall, ToolOutput, error_output
from wakeful.errors import Conflict, LeaseLost, Unavailable, WakefulError
from wakeful.events import error_object, text_content
from wakeful.jsontext import Json, dumps
from wakeful.tasks import cancel_all, repeat, start_in, until_available, vital_jobs
from wakeful_sandbox import instruments
from wakeful_sandbox.answers import Forwarded, Output, Result
from wakeful_sandbox.attachment import Attachment, Peers
from wakeful_sandbox.attachments import Attachments
from wakeful_sandbox.backends import Backend, BoxFailed
from wakeful_sandbox.boxes import Boxes
from wakeful_sandbox.hand.calls import NOT_STARTED, OUTCOME_UNKNOWN
from wakeful_sandbox.hand.splice import splice
from wakeful_sandbox.hand.wire import StreamClosed, message
from wakeful_sandbox.link import Broken
from wakeful_sandbox.recipes import Recipes
from wakeful_sandbox.shelf import Shelf

logger = logging.getLogger(__name__)

_SWEEP_SECONDS = 2
_POOL_SECONDS = 0.25
_PRUNE_SECONDS = 600
_PROGRESS_POLL_SECONDS = 0.05
_UNKNOWN = "The outcome of this call is unknown."
_DROPPED = "The connection to the sandbox dropped."


class Sandboxes:
    """Implements `wakeful.contracts.sandbox.SandboxService`."""

    def __init__(self, peers: Peers, backends: dict[str, Backend]) -> None:
        self._sessions = peers.sessions
        self._settings = peers.settings
        self._stalls = peers.stalls
        for backend in backends.values():
            backend.shelf = Shelf(peers.sessions)
        self._boxes = Boxes(peers.settings)
        self._recipes = Recipes(peers.settings, backends, self._boxes, peers.vault, peers.egress)
        self._attachments = Attachments(peers, self._recipes, self._boxes)
        self._forwards: set[asyncio.Task[None]] = set()
        self._jobs = AsyncExitStack()

    async def check(self, recipe: Recipe) -> list[Json]:
        return await self._recipes.check(recipe)

    async def provision(self, hand_id: str) -> ToolOutput:
        try:
            async with self._stalls.ending_call(hand_id):
                attachment = await self._attachments.provisioned(hand_id)
        except BoxFailed as failure:
            return _not_started(failure, "")
        return attachment.output(text_content("The sandbox is running."), False, attachment.first_checkpoint)

    async def warm(self, hand_id: str) -> None:
        if not self._attachments.ready(hand_id):
            self._attachments.begin(hand_id, provision=True)

    async def execute(self, call: ToolCall) -> ToolOutput:
        with instruments.serving(call):
            async with self._stalls.ending_call(call.hand_id):
                return await self._execute(call)

    async def _execute(self, call: ToolCall) -> ToolOutput:
        while True:
            try:
                attachment = await self._attachments.provisioned(call.hand_id)
            except BoxFailed as failure:
                return _not_started(failure, "This call did not run." if call.first_attempt else _UNKNOWN)
            if output := await self._ask(attachment, "execute", call):
                return output

    async def cancel(self, call: ToolCall) -> ToolOutput:
        while True:
            hand = await self._sessions.get_hand(call.hand_id)
            if not hand.box:  # Whoever gives it one fences out the call's sender.
                output = error_output(OUTCOME_UNKNOWN if call.position < hand.since else NOT_STARTED)
                output.notice = hand.notice
                return output
            try:
                attachment = await self._attachments.existing(call.hand_id)
            except BoxFailed as failure:
                return _not_started(failure, _UNKNOWN)
            if attachment and (answered := await self._ask(attachment, "cancel", call)):
                return answered

    async def release(self, hand_id: str) -> None:
        try:
            attachment = await self._attachments.existing(hand_id)
            if attachment and not await attachment.rest("on request", await attachment.status()):
                raise Conflict("The sandbox is in use: a call is open in it, or a port is forwarded.")
        except (StreamClosed, Broken, BoxFailed, TimeoutError, LeaseLost):
            raise Unavailable(_DROPPED) from None

    async def read_output(self, hand_id: str, call_id: str, cursor: str, wait: float) -> LiveOutput:
        source, _, offset = cursor.partition(".")
        with suppress(StreamClosed, Broken, BoxFailed, LeaseLost):
            hand = await self._sessions.get_hand(hand_id)
            if not hand.box and (progress := self._recipes.progress(hand.recipe)):
                read = await progress.read(int(offset) if source == "setup" else 0, wait)
                return LiveOutput(read["text"], f"setup.{read['offset']}", read["skipped"])
            if attachment := self._attachments.ready(hand_id):
                request = {
                    "op": "output",
                    "id": call_id,
                    "offset": int(offset) if source == "call" else 0,
                    "wait": wait,
                }
                output = await attachment.link.ask(request, Output)
                return LiveOutput(output.text, f"call.{output.offset}", output.skipped)
            if hand.box:  # Another replica runs the call.
                self._attachments.begin(hand_id, provision=False)
        await asyncio.sleep(min(wait, _PROGRESS_POLL_SECONDS))
        return LiveOutput("", cursor)

    def accept(self, port: Port, connection: socket.socket) -> None:
        """The first line that the connection gets is empty, or says why the port cannot be reached."""
        start_in(self._forwards, self._forward(port, connection))

    async def start(self) -> None:
        await until_available(self._attachments.beat)  # Before we make any box.
        jobs = vital_jobs(
            repeat(self._attachments.beat, _SWEEP_SECONDS),
            repeat(self._attachments.sweep, _SWEEP_SECONDS),
            repeat(self._prune, _PRUNE_SECONDS),
            self._keep_pools(),
        )
        await self._jobs.enter_async_context(jobs)

    async def release_all(self) -> None:
        await self._stop_making_boxes()
        await self._attachments.release_all()

    async def close(self) -> None:
        await self._stop_making_boxes()
        await self._attachments.close()
        for backend in self._recipes.backends.values():
            await backend.stop()

    async def _stop_making_boxes(self) -> None:
        await self._jobs.aclose()
        await cancel_all(self._forwards)
        await self._recipes.close()
        await self._boxes.close()

    async def _ask(self, attachment: Attachment, op: str, call: ToolCall) -> ToolOutput | None:
        """None if the box is gone, and another must be asked."""
        request = {
            "op": op,
            "hand_id": call.hand_id,
            "fence": call.lease.epoch,
            "id": call.id,
            "name": call.name,
            "input": call.input,
            "lane": call.lane,
            "position": call.position,
            "settled": call.settled,
            "jobs": call.jobs,
            "may_have_run": not call.first_attempt and call.position < attachment.hand.since,
        }
        mounts, notes = attachment.mounts, []
        try:
            if mounts and op == "execute":
                await mounts.before_call(call.mounts)
            with attachment.open_calls.holding():
                result = await attachment.link.ask(request, Result)
            if mounts and not (result.fenced or result.resting):
                notes = await mounts.after_call()
            if result.resting:
                await attachment.rest("because it was idle", await attachment.status())
                return None
        except (StreamClosed, TimeoutError):
            raise Unavailable(_DROPPED) from None
        except BoxFailed as failure:
            return _not_started(failure, "This call did not run." if call.first_attempt else _UNKNOWN)
        except Broken as fault:
            call.first_attempt = False
            await self._attachments.replace(attachment, fault)
            return None
        if result.fenced:
            raise LeaseLost(f"Session {call.lease.session_id} has another owner.")
        told = [block for note in notes for block in text_content(f"[{note}]")]
        return attachment.output(result.content() + told, result.is_error, result.checkpoint)

    async def _forward(self, port: Port, connection: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=connection)
        with closing(writer), suppress(OSError, ValueError, WakefulError, BoxFailed):
            attachment = await self._attachments.existing(port.hand_id)
            if not attachment or attachment.hand.has_own_tools:
                writer.write(b"The sandbox is not running, or has no ports. Start its server with `execute` first.\n")
                return
            with attachment.link.wire.open() as stream:
                await stream.write(message(dumps({"op": "forward", "port": port.number})))
                if not msgspec.json.decode(await stream.read_message(100), type=Forwarded).connected:
                    writer.write(b"Nothing listens on port %d of the sandbox's loopback.\n" % port.number)
                    return
                writer.write(b"\n")
                await splice(stream, reader, writer)

    async def _keep_pools(self) -> None:
        async with vital_jobs(repeat(self._boxes.tend_pools, _POOL_SECONDS)):
            try:
                if self._settings.sandbox_pool:
                    self._boxes.keep_warm(await until_available(lambda: self._recipes.kind(Recipe(), None)))
            except BoxFailed as failure:
                logger.warning("Sandboxes cannot be started: %s", failure)
            await asyncio.Future()

    async def _prune(self) -> None:
        for backend in self._recipes.backends.values():
            await backend.prune(self._sessions.wanted_recipes)


def _not_started(failure: BoxFailed, fate: str) -> ToolOutput:
    reason = f"The sandbox could not be started: {failure}"
    output = error_output(f"{reason}\n{fate}".strip())
    output.errors = [error_object("unknown_error", reason)]
    return output


@asynccontextmanager
async def open_sandboxes(peers: Peers, backends: dict[str, Backend]) -> AsyncIterator[Sandboxes]:
    sandboxes = Sandboxes(peers, backends)
    try:
        await sandboxes.start()
        yield sandboxes
    finally:
        await sandboxes.close()
