"""One leased session, as a harness of your own works on it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn, Protocol, TypeVar

import msgspec

from wakeful.contracts.session import Lease
from wakeful.errors import Conflict
from wakeful.events import text_content
from wakeful.jsontext import Json
from wakeful.sdk import conversation, harness_operations, operations
from wakeful.sdk.operations import Call
from wakeful.sdk.results import Event, ToolResult, ToolUse
from wakeful.tasks import in_background, until_available

logger = logging.getLogger(__name__)

T = TypeVar("T")

Handler = Callable[["Turn"], Awaitable[object]]

_MAX_ERROR_CHARACTERS = 2000


class Perform(Protocol):
    def __call__(self, call: Call[T], /) -> Coroutine[Any, Any, T]: ...


class Turn:
    """On an interrupt, at the budget's end and when the lease is lost, the handler that has it is cancelled."""

    def __init__(self, perform: Perform, lease: Lease) -> None:
        self.session_id = lease.session_id
        self._perform = perform
        self._lease = lease
        self._view = harness_operations.TurnView(-1, {}, [], [], False)
        self._log: list[Event] = []
        self._reading = asyncio.Lock()
        self._ending: asyncio.Future[Json] = asyncio.get_running_loop().create_future()

    @property
    def agent(self) -> Json:
        return self._view.agent

    @property
    def calls(self) -> list[ToolUse]:
        """The calls that have no result yet, in order. After a takeover these are the predecessor's."""
        return self._view.calls

    @property
    def inbox(self) -> list[Event]:
        """What was waiting at the last step."""
        return self._view.inbox

    async def take(self) -> None:
        """Moves the waiting messages into the log."""
        await self._go_on()
        if self.inbox:
            await self._step({"type": "take"})

    async def conversation(self) -> list[Json]:
        """Takes the waiting messages. Returns the history for the Messages API, or nothing if it needs no reply."""
        await self.take()
        async with self._reading:
            start = (self._log[-1].position or 0) + 1 if self._log else 0
            self._log += await until_available(
                lambda: self._perform(operations.all_events(self.session_id, start, conversation.FOLDED_TYPES))
            )
        messages = conversation.messages_of(self._log)
        if not messages or messages[-1]["role"] == "assistant":
            return []
        if self._view.is_over_budget:
            await self._stop(stop_reason="budget_reached")
        return messages

    async def reply(
        self,
        content: str | Sequence[object],
        usage: object = None,
        *,
        model: str | None = None,
        cost_usd: float | None = None,
    ) -> None:
        """Logs text, or a model's content blocks. Its `tool_use` blocks become `calls`."""
        await self._step({"type": "reply", "content": _blocks(content), **_spending(usage, model, cost_usd)})

    async def report_usage(
        self, usage: object = None, *, model: str | None = None, cost_usd: float | None = None
    ) -> None:
        """For what was spent on anything but a reply."""
        await self._step({"type": "usage", **_spending(usage, model, cost_usd)})

    async def execute(self, call: ToolUse) -> ToolResult:
        """Runs the call in the sandbox, or collects its first run, and logs the result."""
        result = await self._guarded(self._perform(harness_operations.run(self._lease, call.id, cancel=False)))
        await self._go_on()
        return result

    async def answer(self, call: ToolUse, content: str | Sequence[object], *, is_error: bool = False) -> None:
        """Logs the result of a tool that you have run yourself."""
        await self._step({"type": "result", "call_id": call.id, "content": _blocks(content), "is_error": is_error})

    async def note(self, event: Mapping[str, Any]) -> None:
        """Logs a `custom.*` event under the lease, such as state that a successor will need."""
        await self._step(dict(event))

    def _end(self, **how: str) -> None:
        """Has the handler cancelled, and the session idled with these fields."""
        if not self._ending.done():
            self._ending.set_result(how)

    async def _run(self, handler: Handler) -> None:
        async with in_background(self._handle(handler)):
            ending = await self._ending
        with suppress(Conflict):  # The lease is lost, and the rest is for a successor.
            while True:
                await self._refresh()
                cancelling = (harness_operations.run(self._lease, call.id, cancel=True) for call in self.calls)
                if self.calls:
                    await asyncio.gather(*map(self._perform, cancelling))
                elif await self._append({"type": "idle", **ending}):
                    return

    async def _handle(self, handler: Handler) -> None:
        try:
            await self.take()
            await handler(self)
        except Exception as error:
            logger.exception("The turn of session %s failed", self.session_id)
            self._end(error=f"The harness failed with {type(error).__name__}: {error}"[:_MAX_ERROR_CHARACTERS])
        finally:
            self._end()

    async def _step(self, step: Json) -> None:
        while not await self._guarded(self._append(step)):
            await self._guarded(self._refresh())
        await self._go_on()

    async def _append(self, step: Json) -> bool:
        """False if the session has changed since it was read."""
        try:
            await self._perform(harness_operations.append(self._lease, self._view.revision, step))
        except Conflict as refusal:
            if refusal.code != "outdated":
                raise
            return False
        return True

    async def _refresh(self) -> None:
        view = await self._perform(harness_operations.read(self._lease))
        if view.revision >= self._view.revision:  # Parallel calls can be answered out of order.
            self._view = view

    async def _guarded(self, pending: Awaitable[T]) -> T:
        try:
            return await pending
        except Conflict:  # An interrupt, or the loss of the lease.
            await self._stop()

    async def _go_on(self) -> None:
        await self._guarded(self._refresh())
        if any(event.type == "user.interrupt" for event in self.inbox):
            await self._stop()

    async def _stop(self, **how: str) -> NoReturn:
        """Waits to be cancelled, so that no `except Exception` in a handler can carry on."""
        self._end(**how)
        while True:
            await asyncio.Future()


def _plain(value: object) -> object:
    """The `anthropic` SDK's objects are pydantic models."""
    return msgspec.to_builtins(value, enc_hook=lambda model: model.model_dump(warnings=False))


def _blocks(content: str | Sequence[object]) -> object:
    return text_content(content) if isinstance(content, str) else _plain(content)


def _spending(usage: object, model: str | None, cost_usd: float | None) -> Json:
    fields = {"usage": _plain(usage), "model": model, "cost_usd": cost_usd}
    return {name: value for name, value in fields.items() if value is not None}
