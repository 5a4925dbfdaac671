"""A session's log as the Messages API takes it."""

from collections import deque
from collections.abc import Iterable

from wakeful.events import CALL_TYPES, RESULT_TYPES, answered_call
from wakeful.jsontext import Json
from wakeful.sdk.results import Event

_INPUT_TYPES = ("user.message", "context.message", "agent.thread_message_received")
_THINKING_TYPES = ("thinking", "redacted_thinking")

FOLDED_TYPES = (
    *("span.model_request_start", "agent.message", "model.reply", "context.fork"),
    *(*_INPUT_TYPES, *CALL_TYPES, *RESULT_TYPES),
)


def messages_of(log: Iterable[Event]) -> list[Json]:
    """The primary thread's whole history, even where the built-in harness had compacted it before a fork."""
    messages: list[Json] = []
    shown: deque[Event] = deque()  # A reply's text and tool input are in the public events before it.
    model_ids: dict[str, str] = {}

    def add(role: str, blocks: list[Json]) -> None:
        blocks = _without_blanks(blocks)
        if messages and messages[-1]["role"] == role:
            blocks = messages.pop()["content"] + blocks
        if blocks:  # The API wants results ahead of everything else.
            messages.append({"role": role, "content": sorted(blocks, key=lambda each: each["type"] != "tool_result")})

    def restored(block: Json) -> Json:
        if block["type"] == "text":
            return block | {"text": shown.popleft().text}
        if block["type"] == "tool_use":
            call = shown.popleft()
            model_ids[call.id] = block["id"]
            return block | {"input": call.data["input"]}
        return block

    for event in (each for each in log if each.thread_id is None):
        data = event.data
        if event.type == "span.model_request_start":
            shown.clear()
        elif event.type in ("agent.message", *CALL_TYPES):
            shown.append(event)
        elif event.type == "model.reply":
            add("assistant", [restored(block) for block in data["content"]])
        elif event.type in RESULT_TYPES:
            result = {"content": _without_blanks(data.get("content", [])), "is_error": bool(data.get("is_error"))}
            add("user", [{"type": "tool_result", "tool_use_id": model_ids[answered_call(data)], **result}])
        elif event.type in _INPUT_TYPES:
            add("user", data["content"])
        elif event.type == "context.fork" and (data["new_prompt"] or data["new_model"]):
            for message in messages:  # Thinking is bound to both.
                message["content"] = [block for block in message["content"] if block["type"] not in _THINKING_TYPES]
    return messages


def _without_blanks(blocks: list[Json]) -> list[Json]:
    return [block for block in blocks if block["type"] != "text" or block["text"].strip()]
