"""What the SDK's calls return."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from wakeful.jsontext import Json


class Event(Struct, frozen=True):
    id: str
    type: str
    data: Json
    """The event's other fields, as the hosted API names them."""
    position: int | None = None
    """Counts from 0. None, like `processed_at`, while the event waits for the agent to take it."""
    processed_at: datetime | None = None
    thread_id: str | None = None
    """None for the primary thread."""

    @property
    def text(self) -> str:
        return _text_of(self.data.get("content"))


class Hand(Struct, frozen=True):
    name: str
    environment_id: str
    running: bool
    checkpoint_id: str | None


class SessionExtras(Struct, frozen=True):
    log_length: int
    queued_events: int
    awaiting: list[str]
    """Ids of the tool calls that wait for a confirmation or a result from the client."""
    hands: list[Hand]
    forked_from: Json | None
    cost_usd: float
    monthly_cap: Literal["near", "reached"] | None
    progress: Json | None
    """Of the long-running harness."""
    waiting: Json | None
    left_out: list[str] = []
    """Only from `import_session`: what did not come along, a sentence each."""


class Session(Struct, frozen=True):
    id: str
    status: Literal["idle", "running", "rescheduling", "terminated"]
    title: str | None
    agent: Json
    environment_id: str
    metadata: dict[str, str]
    usage: Json
    budget: Json | None
    outcome_evaluations: list[Json]
    created_at: datetime
    updated_at: datetime
    archived_at: datetime | None
    wakeful: SessionExtras


class WakeResult(Struct, frozen=True):
    woken: bool
    reason: Literal[
        "resumed", "already_running", "requires_action", "waiting", "budget_reached", "nothing_to_do", "terminated"
    ]
    message: str


class ToolUse(Struct, frozen=True):
    id: str
    """Of its `agent.tool_use` event."""
    name: str
    input: Json


class ToolResult(Struct, frozen=True):
    call_id: str
    content: list[Json]
    is_error: bool
    notice: str | None = None
    """Why processes and shell state are gone, if this call was the first to find the sandbox replaced."""

    @property
    def text(self) -> str:
        return _text_of(self.content)


def _text_of(content: object) -> str:
    blocks = content if isinstance(content, list) else []
    texts = (block.get("text") for block in blocks if isinstance(block, dict))
    return "".join(text for text in texts if isinstance(text, str))
