"""What a script is made of: replies, and the faults that can take their place."""

from dataclasses import dataclass, field
from typing import Literal

from wakeful.jsontext import Json


def call(name: str, /, **input: object) -> Json:
    return {"type": "tool_use", "name": name, "input": input}


def thinking(text: str = "") -> Json:
    """The model signs it, and later refuses it unless it and everything before it come back unchanged."""
    return {"type": "thinking", "thinking": text}


def compaction(summary: str) -> Json:
    """The provider's own summary, for a request that `wants_summary` and has a `compaction` field."""
    return {"type": "compaction", "content": summary}


class Reply:
    """Content blocks, or strings for text. `pause` is the time between the events of the stream."""

    def __init__(
        self, *content: str | Json, stop_reason: str | None = None, stop_details: Json | None = None, pause: float = 0
    ) -> None:
        self.content = [{"type": "text", "text": each} if isinstance(each, str) else each for each in content]
        causes = (block["type"] for block in self.content if block["type"] in ("tool_use", "compaction"))
        self.stop_reason = stop_reason or next(causes, "end_turn")
        self.stop_details = stop_details
        self.pause = pause


@dataclass
class HttpError(Exception):
    status: int = 529
    type: str = "overloaded_error"
    message: str = "The scripted model was told to fail."
    details: Json | None = None
    headers: dict[str, str] = field(default_factory=dict)

    def envelope(self) -> Json:
        error = {"type": self.type, "message": self.message}
        return {"type": "error", "error": {**error, "details": self.details} if self.details else error}


@dataclass
class BrokenStream:
    """Streams the content of `reply`, then ends with an error event, a clean close or a dropped connection."""

    reply: Reply
    ending: Literal["error", "close", "drop"] = "error"


@dataclass
class Stall:
    """Streams the content of `reply`, then keeps the connection open: silent, or with pings alone."""

    reply: Reply = field(default_factory=Reply)
    pings: bool = False


Step = Reply | HttpError | BrokenStream | Stall


@dataclass
class Request:
    body: Json
    headers: dict[str, str]

    @property
    def messages(self) -> list[Json]:
        return list(self.body["messages"])

    @property
    def system(self) -> str:
        return _text_of(blocks_of({"content": self.body.get("system")}))

    @property
    def first_text(self) -> str:
        """The text of the first message, which tells one thread or context from another."""
        return _text_of(blocks_of(self.messages[0]))

    @property
    def wants_summary(self) -> bool:
        """Whether it asks for compaction: the provider's own, or with Wakeful's default prompt."""
        return "compaction" in self.body or self.text.startswith("Stop working, and call no tool.")

    @property
    def turn(self) -> int:
        """How many replies the conversation holds so far."""
        return sum(message["role"] == "assistant" for message in self.messages)

    @property
    def results(self) -> list[str]:
        """The text of each tool result in the last message."""
        last = blocks_of(self.messages[-1])
        return [_text_of(blocks_of(block)) for block in last if block["type"] == "tool_result"]

    @property
    def text(self) -> str:
        """The text of the last message."""
        return _text_of(blocks_of(self.messages[-1]))


def blocks_of(holder: Json) -> list[Json]:
    content = holder.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text_of(blocks: list[Json]) -> str:
    return "\n".join(block["text"] for block in blocks if block["type"] == "text")
