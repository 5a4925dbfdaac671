"""From a tool's output to the log, in the same way whichever harness made the call."""

import asyncio
import logging
from collections.abc import Awaitable

from wakeful import events, media
from wakeful.contracts.sandbox import RunsCalls, ToolCall, ToolOutput, error_output
from wakeful.errors import LeaseLost, Unavailable
from wakeful.events import Entry, entry, text_content
from wakeful.jsontext import Json
from wakeful.tasks import until_available

logger = logging.getLogger(__name__)

_GIVE_UP_CANCELLING_AFTER_SECONDS = 10


async def usable(call: ToolCall, pending: Awaitable[ToolOutput]) -> ToolOutput:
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


async def of_cancelling(runner: RunsCalls, call: ToolCall) -> ToolOutput:
    """An interrupt must end the turn, even when the call's service does not answer."""
    try:
        async with asyncio.timeout(_GIVE_UP_CANCELLING_AFTER_SECONDS):
            return await until_available(lambda: usable(call, runner.cancel(call)))
    except TimeoutError:
        return error_output("The user interrupted, and the tool did not answer. The outcome of this call is unknown.")


def no_such_hand(names: list[str]) -> ToolOutput:
    return error_output(f"hand: must be one of {', '.join(names)}.")


def news_of_hand(hand: str, output: ToolOutput, logged_notice: str | None, logged_checkpoint: int) -> list[Entry]:
    """Every output has its hand's latest notice and checkpoint, so a crash cannot lose either."""
    entries = []
    if (notice := output.notice) and notice.id != logged_notice:
        entries.append(
            entry("sandbox.replaced", hand=hand, notice_id=notice.id, text=notice.text, is_loss=notice.is_loss)
        )
        if notice.is_loss:
            lost = events.error_object("unknown_error", notice.text, wakeful={"code": "sandbox_lost", "hand": hand})
            entries.append(entry("session.error", error=lost))
    if (checkpoint := output.checkpoint) and checkpoint.number > logged_checkpoint:
        # The hand's name comes first in the body, where a fork looks for it.
        entries.append(entry("sandbox.checkpoint", hand=hand, checkpoint_id=checkpoint.id, number=checkpoint.number))
    return entries
