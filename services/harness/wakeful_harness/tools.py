"""Gets a call's output from whichever service runs it, through that service's restarts."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from wakeful import media
from wakeful.contracts.sandbox import RunsCalls, SandboxService, ToolCall, ToolOutput, error_output
from wakeful.contracts.session import SessionView
from wakeful.contracts.vault_proxy import McpListing, VaultProxy
from wakeful.errors import LeaseLost, Unavailable
from wakeful.events import text_content
from wakeful.jsontext import Json
from wakeful.tasks import until_available
from wakeful_harness.model import Model
from wakeful_harness.web_search import web_search

logger = logging.getLogger(__name__)

T = TypeVar("T")

_REPORT_OUTAGE_AFTER_SECONDS = 60
_GIVE_UP_CANCELLING_AFTER_SECONDS = 10


@dataclass
class Tools:
    sandbox: SandboxService
    vault: VaultProxy
    model: Model

    async def execute(self, call: ToolCall, session: SessionView) -> ToolOutput | Unavailable:
        """A long outage is returned, so that it can be logged. The call stays open."""

        async def attempt() -> ToolOutput:
            try:
                if call.hand_id and call.lane == "client" and call.name == "provision":
                    return await self.sandbox.provision(call.hand_id)
                if _is_search(call):
                    return await web_search(self.model, session, call.input)
                return await self._runner(call).execute(call)
            finally:
                call.first_attempt = False

        return await _patiently(lambda: _usable(call, attempt()))

    async def cancel(self, call: ToolCall) -> ToolOutput:
        """An interrupt must end the turn, even when the call's service does not answer."""
        if _is_search(call):
            return error_output("The user interrupted this search.")
        try:
            async with asyncio.timeout(_GIVE_UP_CANCELLING_AFTER_SECONDS):
                return await until_available(lambda: _usable(call, self._runner(call).cancel(call)))
        except TimeoutError:
            return error_output(
                "The user interrupted, and the tool did not answer. The outcome of this call is unknown."
            )

    async def list_mcp_tools(self, session_id: str, server: str) -> McpListing | Unavailable:
        return await _patiently(lambda: self.vault.list_mcp_tools(session_id, server))

    def _runner(self, call: ToolCall) -> RunsCalls:
        return self.sandbox if call.hand_id else self.vault


def _is_search(call: ToolCall) -> bool:
    return call.name == "web_search" and not (call.mcp_server or call.hand_id)


async def _patiently(attempt: Callable[[], Awaitable[T]]) -> T | Unavailable:
    report_at = None
    while True:
        try:
            return await attempt()
        except Unavailable as outage:
            report_at = report_at or time.monotonic() + _REPORT_OUTAGE_AFTER_SECONDS
            if time.monotonic() > report_at:
                return outage
            await asyncio.sleep(0.1)


async def _usable(call: ToolCall, pending: Awaitable[ToolOutput]) -> ToolOutput:
    """A call must get a result whatever went wrong, or each later turn would fail on it again."""
    try:
        output = await pending
    except (LeaseLost, Unavailable):
        raise
    except Exception as error:
        logger.exception("The call %s failed", call.id)
        return error_output(
            f"Wakeful failed with {type(error).__name__} while handling this call. Its outcome is unknown."
        )
    fitted: list[Json] = []
    for block in output.content:
        try:
            fitted.append(await asyncio.to_thread(media.fit_media, block) if media.is_inline_media(block) else block)
        except ValueError as error:
            fitted += text_content(f"The {block['type']} cannot be shown: {error}.")
            output.is_error |= not call.mcp_server  # An MCP call has done its work all the same.
    output.content = fitted
    return output
