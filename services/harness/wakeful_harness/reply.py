"""Assembles a model's reply from the bytes of its stream. No I/O happens here."""

from collections.abc import Callable
from dataclasses import dataclass, field

from wakeful.events import USAGE_COUNTS
from wakeful.ids import new_id
from wakeful.jsontext import Json, loads, loads_untrusted

THINKING_TYPES = ("thinking", "redacted_thinking")
MAX_STREAM_BYTES = 128 * 2**20

_USABLE_STOP_REASONS = ("end_turn", "stop_sequence", "tool_use", "pause_turn", "max_tokens", "refusal", "compaction")
_TRANSIENT_TYPES = ("overloaded_error", "rate_limit_error", "api_error", "timeout_error")
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


@dataclass
class ModelFailure(Exception):
    message: str
    retryable: bool = True
    type: str = "api_error"
    code: str | None = None
    api_message: str = ""
    paths: list[str] = field(default_factory=list)
    retry_after: float = 0

    @classmethod
    def from_api(cls, error: object, context: str) -> "ModelFailure":
        """`error` is the inner object of the API's error envelope, or whatever a proxy sent instead."""
        fields: Json = error if isinstance(error, dict) else {"message": error}
        details = fields["details"] if isinstance(fields.get("details"), dict) else {}
        kind, said = str(fields.get("type", "api_error")), str(fields.get("message"))[:2000]
        if details.get("error_code") == "enforced_spend_limit_reached":
            kind = "billing_error"
        paths = details.get("paths")
        return cls(
            f"{context}: {said}",
            retryable=kind in _TRANSIENT_TYPES,
            type=kind,
            code=details.get("error_code"),
            api_message=said,
            paths=[str(path) for path in paths] if isinstance(paths, list) else [],
        )


class Block:
    """A content block. `raw` keeps every field, known or not, so that it can be replayed unaltered."""

    def __init__(self, raw: Json) -> None:
        self.raw = raw
        self.type: str = raw["type"]
        self.event_id = new_id("sevt")  # Previews name the event before it exists.
        self.previewed = False
        self.is_watched = self.type == "tool_use"
        self.fragments: dict[str, list[str]] = {}
        if self.type == "text":
            self.fragments["text"] = [raw["text"]]

    def finish(self) -> None:
        for name, fragments in self.fragments.items():
            joined = "".join(fragments)
            if name == "text":
                self.raw[name] = joined
            elif name != "partial_json":
                self.raw[name] = (self.raw.get(name) or "") + joined
            elif joined.strip():
                self.raw["input"] = loads_untrusted(joined.encode())
        if self.type == "tool_use" and not all(
            isinstance(self.raw[name], kind) for name, kind in (("id", str), ("name", str), ("input", dict))
        ):
            raise ValueError("a tool call needs an id, a name and an object as its input")


class Reply:
    def __init__(self, request_id: str) -> None:
        # It is given each call's name and its input so far, until it returns True.
        self.see_call: Callable[[str, str], bool] | None = None
        self.request_id = request_id
        self.usage = dict.fromkeys(USAGE_COUNTS, 0)
        self.stop_reason: str | None = None
        self.stop_details: Json | None = None
        self.complete = False
        self.failure: ModelFailure | None = None
        self.events_seen = 0  # Pings do not count.
        self._blocks: dict[int, Block] = {}
        self._previews: list[Json] = []
        self._line = bytearray()
        self._data: list[bytes] = []
        self._size = 0

    @property
    def has_content(self) -> bool:
        return bool(self._blocks)

    def feed(self, chunk: bytes) -> list[Json]:
        """Returns the stream-only events that this chunk gives rise to. Raises `ModelFailure`."""
        self._size += len(chunk)
        if self._size > MAX_STREAM_BYTES:
            raise ModelFailure(f"The model's reply is larger than {MAX_STREAM_BYTES // 2**20} MiB.", False)
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += rest
        try:
            for line in lines:
                if line.startswith(b"data:"):
                    self._data.append(line[5:])
                elif self._data and line in (b"", b"\r") and not self.complete:
                    event, self._data = loads(b"\n".join(self._data)), []
                    self._apply(event)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ModelFailure(f"The model's stream is malformed: {error!r:.300}") from None
        previews, self._previews = self._previews, []
        return previews

    def usable_blocks(self) -> list[Block]:
        """Without what must not run, and what the API would refuse to take back."""
        blocks = [
            block
            for block in self._blocks.values()
            if not (block.type == "text" and not block.raw["text"].strip())
            and not (block.type == "tool_use" and self.stop_reason == "refusal")
        ]
        while blocks and blocks[-1].type in THINKING_TYPES:
            blocks.pop()
        return blocks

    def _apply(self, event: Json) -> None:
        kind = event["type"]
        self.events_seen += kind != "ping"
        if kind == "content_block_delta":
            self._extend(self._blocks[event["index"]], event["delta"])
        elif kind == "content_block_start":
            block = self._blocks[event["index"]] = Block(event["content_block"])
            if block.type in THINKING_TYPES:
                self._start_preview(block, "agent.thinking")
            self._show_call(block)
        elif kind == "message_start":
            self._count(event["message"].get("usage"))
        elif kind == "message_delta":
            self.stop_reason = event["delta"].get("stop_reason")
            self.stop_details = dict(event["delta"].get("stop_details") or {}) or None
            self._count(event.get("usage"))
        elif kind == "message_stop":
            self._finish()
        elif kind == "error":
            raise ModelFailure.from_api(event["error"], "The model's stream ended with an error")

    def _extend(self, block: Block, delta: Json) -> None:
        if delta["type"] == "citations_delta":
            block.raw["citations"] = [*(block.raw.get("citations") or ()), delta["citation"]]
        elif delta["type"] == "compaction_delta":
            block.raw |= {name: value for name, value in delta.items() if name != "type"}
        elif name := _DELTA_FIELDS.get(delta["type"]):
            block.fragments.setdefault(name, []).append(delta[name])
            if name == "text":
                self._preview_text(block, delta[name])
            self._show_call(block)

    def _show_call(self, block: Block) -> None:
        if block.is_watched and self.see_call:
            block.is_watched = not self.see_call(block.raw["name"], "".join(block.fragments.get("partial_json", ())))

    def _preview_text(self, block: Block, text: str) -> None:
        if not block.previewed:
            if not text.strip():  # A block that stays blank never becomes an event.
                return
            self._start_preview(block, "agent.message")
            text = "".join(block.fragments["text"])
        if self._previews and self._previews[-1].get("event_id") == block.event_id:
            self._previews[-1]["delta"]["content"]["text"] += text
        else:
            delta = {"type": "content_delta", "index": 0, "content": {"type": "text", "text": text}}
            self._previews.append({"type": "event_delta", "event_id": block.event_id, "delta": delta})

    def _start_preview(self, block: Block, event_type: str) -> None:
        block.previewed = True
        self._previews.append({"type": "event_start", "event": {"type": event_type, "id": block.event_id}})

    def _count(self, usage: Json | None) -> None:
        """The API leaves what a compaction used out of its totals."""
        compactions = [each for each in (usage or {}).get("iterations") or () if each["type"] == "compaction"]
        for name in USAGE_COUNTS:
            counts = [each.get(name) for each in (usage or {}, *compactions)]
            if valid := [count for count in counts if type(count) is int and 0 <= count < 2**32]:
                self.usage[name] = sum(valid)

    def _finish(self) -> None:
        if self.stop_reason == "model_context_window_exceeded":
            raise ModelFailure("The conversation no longer fits the model's context window.", retryable=False)
        if self.stop_reason not in _USABLE_STOP_REASONS:
            worth_another_try = self.stop_reason in (None, "schema_enforcement_failed")
            raise ModelFailure(f"The model stopped with {self.stop_reason!r:.100}.", worth_another_try)
        if self.stop_reason in ("max_tokens", "refusal") and self._blocks:
            index, last = list(self._blocks.items())[-1]
            if last.type != "text":  # It was cut, even if its input happens to parse.
                del self._blocks[index]
        for block in self._blocks.values():
            block.finish()
        self.complete = True
