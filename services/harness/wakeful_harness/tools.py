"""Gets a call's output from the sandbox service, through its restarts."""

import asyncio
import logging
import time

from wakeful import media
from wakeful.contracts.sandbox import SandboxService, ToolCall, ToolOutput
from wakeful.errors import LeaseLost, Unavailable
from wakeful.events import text_content
from wakeful.tasks import until_available

logger = logging.getLogger(__name__)

_REPORT_OUTAGE_AFTER_SECONDS = 60
_GIVE_UP_CANCELLING_AFTER_SECONDS = 10


async def execute(sandbox: SandboxService, call: ToolCall, by_client: bool) -> ToolOutput | Unavailable:
    """A long outage is returned, so that it can be logged. The call stays open."""
    report_at = None
    while True:
        try:
            if by_client and call.name == "provision":
                return await sandbox.provision(call.lease.session_id)
            return await _fit_for_the_model(await sandbox.execute(call))
        except Unavailable as outage:
            call.first_attempt = False
            report_at = report_at or time.monotonic() + _REPORT_OUTAGE_AFTER_SECONDS
            if time.monotonic() > report_at:
                return outage
            await asyncio.sleep(0.1)
        except LeaseLost:
            raise
        except Exception as error:
            return _failed(call, error)


async def cancel(sandbox: SandboxService, call: ToolCall) -> ToolOutput:
    """An interrupt must end the turn, even when the sandbox does not answer."""
    try:
        async with asyncio.timeout(_GIVE_UP_CANCELLING_AFTER_SECONDS):
            return await _fit_for_the_model(await until_available(lambda: sandbox.cancel(call)))
    except TimeoutError:
        unknown = "The user interrupted, and the sandbox could not be reached. The outcome of this call is unknown."
        return ToolOutput(text_content(unknown), is_error=True)
    except LeaseLost:
        raise
    except Exception as error:
        return _failed(call, error)


def _failed(call: ToolCall, error: Exception) -> ToolOutput:
    """The call must get a result all the same, or each later turn would fail on it again."""
    logger.error("The call %s failed", call.id, exc_info=error)
    text = f"Wakeful failed with {type(error).__name__} while handling this call. Its outcome is unknown."
    return ToolOutput(text_content(text), is_error=True)


async def _fit_for_the_model(output: ToolOutput) -> ToolOutput:
    try:
        content = [
            await asyncio.to_thread(media.fit_media, block) if media.is_inline_media(block) else block
            for block in output.content
        ]
    except ValueError as error:
        return ToolOutput(text_content(f"The file cannot be shown: {error}."), is_error=True)
    return ToolOutput(content, output.is_error)
