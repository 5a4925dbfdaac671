from typing import Protocol

from msgspec import Struct

from wakeful.contracts.hands import Checkpoint, Notice, Recipe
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
    hand_id: str = ""
    agent_id: str = ""  # if the call is of a thread that runs an agent of the roster
    jobs: tuple[str, ...] = ()  # Open calls that `settled` leaves out, since they can run for hours.
    mounts: str = ""  # It changes whenever the session's files, skills or memory stores do.


class ToolOutput(Struct, array_like=True):
    content: list[Json]
    is_error: bool
    errors: list[Json] = []  # for the client, as `session.error` events
    usage: Json | None = None  # if it took a model request
    checkpoint: Checkpoint | None = None  # the hand's latest
    notice: Notice | None = None  # the hand's latest
    skills: list[Json] = []  # those of the hand's repositories


class LiveOutput(Struct):
    text: str
    cursor: str
    skipped: int = 0  # bytes before `text` that are no longer kept


class Port(Struct):
    hand_id: str
    number: int


def mounts_version(resource_ids: list[str]) -> str:
    """They come oldest first, so adding one changes the last, and removing one their number."""
    return f"{len(resource_ids)}.{resource_ids[-1]}" if resource_ids else ""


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
    async def check(self, recipe: Recipe) -> list[Json]:
        """The tools that its hands offer in place of a shell, if any. Raises `InvalidRequest` if it cannot be made."""

    async def provision(self, hand_id: str) -> ToolOutput:
        """Gives the hand a box, unless it has one."""

    async def warm(self, hand_id: str) -> None:
        """Begins the same, and returns at once."""

    async def release(self, hand_id: str) -> None:
        """Saves the hand's files and ends its box, as idling would. Raises `Conflict` while it is in use."""

    async def read_output(self, hand_id: str, call_id: str, cursor: str, wait: float) -> LiveOutput:
        """What the call has printed since `cursor` or, until its box exists, what making that has printed."""
