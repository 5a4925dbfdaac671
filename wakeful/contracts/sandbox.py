from typing import Protocol

from msgspec import Struct

from wakeful.contracts.session import Lease
from wakeful.events import text_content
from wakeful.jsontext import Json


class ToolCall(Struct, array_like=True):
    lease: Lease  # Its epoch is the fence: a hand refuses calls from an earlier owner.
    id: str
    name: str
    input: Json
    lane: str  # Each lane has a shell, and runs its calls in order of arrival.
    position: int  # of the commit that let the call start
    settled: int  # Every call before this position has its result in the log.
    first_attempt: bool  # Only if the caller knows that nobody has sent this call before.
    mcp_server: str | None = None


class ToolOutput(Struct, array_like=True):
    content: list[Json]
    is_error: bool
    errors: list[Json] = []  # for the client, as `session.error` events
    usage: Json | None = None  # if it took a model request


def error_output(text: str) -> ToolOutput:
    return ToolOutput(text_content(text), is_error=True)


def inline_media(kind: str, base64_data: str) -> Json:
    """The harness checks the data, and finds its media type."""
    return {"type": kind, "source": {"type": "base64", "data": base64_data}}


class RunsCalls(Protocol):
    async def execute(self, call: ToolCall) -> ToolOutput:
        """Runs the call, or attaches to its first run. Raises `LeaseLost`."""

    async def cancel(self, call: ToolCall) -> ToolOutput:
        """Stops the call, or keeps it from ever starting, and returns what came of it."""


class SandboxService(RunsCalls, Protocol):
    async def provision(self, session_id: str) -> ToolOutput:
        """Starts the session's sandbox, unless it is running."""

    async def release(self, hand_id: str) -> None:
        """Destroys a hand's box and its files."""
