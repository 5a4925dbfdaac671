"""The sandbox service's side of its contract.

A call runs at most once. A hand refuses to repeat an id that it has seen, which leaves the calls that
an earlier start of the hand may have seen: each start is recorded, with the length of the log, before any
call is sent, and a call logged before that is answered "outcome unknown" unless it was never sent.
"""

import asyncio
import functools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from wakeful.contracts.sandbox import ToolCall, ToolOutput, error_output
from wakeful.contracts.session import Hand, SessionService
from wakeful.contracts.vault_proxy import Egress, VaultProxy
from wakeful.errors import LeaseLost, Unavailable
from wakeful.events import text_content
from wakeful.jsontext import Json
from wakeful.tasks import cancel_all, in_background, repeat, start_in, until_available
from wakeful_sandbox.backends import Backend, BoxFailed
from wakeful_sandbox.hand.splice import splice
from wakeful_sandbox.hand.wire import Stream, StreamClosed
from wakeful_sandbox.link import Answer, Link, dial
from wakeful_sandbox.preparation import set_up

_SWEEP_SECONDS = 2


@dataclass
class _Reached:
    hand: Hand
    link: Link
    untold_errors: list[Json]

    def with_errors(self, output: ToolOutput) -> ToolOutput:
        """The first result tells both the model and the client what set-up could not do."""
        output.errors, self.untold_errors = self.untold_errors, []
        output.content[:0] = [block for error in output.errors for block in text_content(f"[{error['message']}]\n")]
        return output


class Sandboxes:
    """Implements `wakeful.contracts.sandbox.SandboxService`."""

    def __init__(self, sessions: SessionService, backend: Backend, vault: VaultProxy, egress: Egress) -> None:
        self._sessions = sessions
        self._backend = backend
        self._vault = vault
        self._egress = egress
        self._connections: set[asyncio.Task[None]] = set()
        self._reached: dict[str, _Reached] = {}
        self._reaching: dict[str, asyncio.Task[_Reached]] = {}

    async def provision(self, session_id: str) -> ToolOutput:
        try:
            reached = await self._reach(session_id)
        except BoxFailed as failure:
            return error_output(f"The sandbox could not be started: {failure}")
        return reached.with_errors(ToolOutput(text_content("The sandbox is running."), is_error=False))

    async def execute(self, call: ToolCall) -> ToolOutput:
        return await self._ask("execute", call)

    async def cancel(self, call: ToolCall) -> ToolOutput:
        return await self._ask("cancel", call)

    async def release(self, hand_id: str) -> None:
        await self._backend.destroy(hand_id)

    async def sweep(self) -> None:
        """A hand is recorded before its box is made, so a box without one will never be wanted again."""
        if boxes := await self._backend.boxes():
            for ownerless in set(boxes) - set(await self._sessions.holders(boxes)):
                await self.release(ownerless)
        self._reached = {id: each for id, each in self._reached.items() if not each.link.wire.closed}

    async def reconnect(self) -> None:
        """Boxes that outlived our predecessor need a wire for their background jobs to get out."""
        boxes = [box for box in await self._backend.boxes() if await self._backend.is_running(box)]
        holders = await until_available(lambda: self._sessions.holders(boxes))
        reaching = (until_available(functools.partial(self._reach, session_id)) for session_id in holders.values())
        await asyncio.gather(*reaching, return_exceptions=True)

    async def stop_boxes(self) -> None:
        if self._reaching:  # A box that is starting must be there to be stopped, but a clone need not finish.
            await asyncio.wait(self._reaching.values(), timeout=2)
            await cancel_all(self._reaching.values())
        await asyncio.gather(*map(self._backend.stop, await self._backend.boxes()))

    async def close(self) -> None:
        await cancel_all([*self._reaching.values(), *self._connections])
        for reached in self._reached.values():
            reached.link.wire.close()

    async def _ask(self, op: str, call: ToolCall) -> ToolOutput:
        try:
            reached = await self._reach(call.lease.session_id)
        except BoxFailed as failure:
            fate = "This call did not run." if call.first_attempt else "The outcome of this call is unknown."
            return error_output(f"The sandbox could not be started: {failure}\n{fate}")
        request = {
            "op": op,
            "fence": call.lease.epoch,
            "id": call.id,
            "name": call.name,
            "input": call.input,
            "lane": call.lane,
            "position": call.position,
            "settled": call.settled,
            "may_have_run": not call.first_attempt and call.position < reached.hand.since,
            "restarted": reached.hand.incarnation > 1,
        }
        try:
            answer = await reached.link.ask(request, Answer)
        except StreamClosed:
            raise Unavailable("The connection to the hand dropped.") from None
        except ValueError as fault:
            return error_output(f"The sandbox's answer was not valid ({fault}). The outcome of this call is unknown.")
        if answer.fenced:
            raise LeaseLost(f"Session {call.lease.session_id} has another owner.")
        return reached.with_errors(answer.output())

    async def _reach(self, session_id: str) -> _Reached:
        reached = self._reached.get(session_id)
        if reached and not reached.link.wire.closed:
            return reached
        if session_id not in self._reaching:
            self._reaching[session_id] = asyncio.create_task(self._dial(session_id))
        # Shared, so that calls which wait for one box go on in the order in which they came.
        return await asyncio.shield(self._reaching[session_id])

    async def _dial(self, session_id: str) -> _Reached:
        link = None
        try:
            hand = await self._sessions.get_hand(session_id)
            link, boot_id = await dial(self._backend, hand.id, hand.fence, functools.partial(self._accept, session_id))
            if hand.boot_id != boot_id:
                hand = await self._sessions.record_incarnation(hand, boot_id)
            if hand.boot_id != boot_id:
                raise Unavailable("The sandbox was restarted by another service.")
            errors = await set_up(link, await self._vault.sandbox_setup(session_id))
            reached = self._reached[session_id] = _Reached(hand, link, errors)
            link = None
            return reached
        except (TimeoutError, StreamClosed):
            raise Unavailable("The hand does not answer.") from None
        except ValueError as fault:
            raise BoxFailed(f"its hand's answer was not valid ({fault})") from None
        finally:
            del self._reaching[session_id]
            if link:
                link.wire.close()

    def _accept(self, session_id: str, stream: Stream) -> None:
        """The session comes from the wire, so nothing in a box can pass for another."""

        async def carry() -> None:
            with stream, suppress(Unavailable):
                await splice(stream, *await self._egress(session_id))

        start_in(self._connections, carry())


@asynccontextmanager
async def open_sandboxes(
    sessions: SessionService, backend: Backend, vault: VaultProxy, egress: Egress
) -> AsyncIterator[Sandboxes]:
    sandboxes = Sandboxes(sessions, backend, vault, egress)
    try:
        async with in_background(repeat(sandboxes.sweep, _SWEEP_SECONDS), sandboxes.reconnect()):
            yield sandboxes
    finally:
        await sandboxes.close()
