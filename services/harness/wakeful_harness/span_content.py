"""Messages and calls in the shape of the GenAI conventions, for an operator who asks for content in traces."""

from msgspec import Raw, Struct, json

from wakeful.contracts.sandbox import ToolCall, ToolOutput
from wakeful.jsontext import Json, dumps, loads
from wakeful.telemetry.tracing import Attributes
from wakeful_harness.reply import Reply

_MAX_CHARACTERS = 8000  # of each text. Collectors refuse a whole batch that is too large.
_MAX_ITEMS = 50
_FINISH_REASONS = {"tool_use": "tool_call", "max_tokens": "length", "refusal": "content_filter"}


class _Conversation(Struct):
    messages: list[Raw]


def of_request(conversation: bytes, reply: Reply) -> Attributes:
    """Only what is new since the last reply, or a trace would grow with the square of its length."""
    new: list[Json] = []
    for encoded in reversed(json.decode(b"{" + conversation[1:], type=_Conversation).messages):
        if (message := loads(bytes(encoded)))["role"] == "assistant":
            break
        new.insert(0, {"role": message["role"], "parts": _parts(message["content"])})
    attributes = {"gen_ai.input.messages": _encoded(new)}
    if reply.complete:
        parts = _parts([block.raw for block in reply.usable_blocks()])
        reason = _FINISH_REASONS.get(str(reply.stop_reason), "stop")
        attributes["gen_ai.output.messages"] = _encoded(
            [{"role": "assistant", "parts": parts, "finish_reason": reason}]
        )
    return attributes


def of_call(call: ToolCall, output: ToolOutput) -> Attributes:
    return {
        "gen_ai.tool.call.arguments": _encoded(call.input),
        "gen_ai.tool.call.result": _encoded(_parts(output.content)),
    }


def _parts(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "content": content}] if isinstance(content, str) else [_part(each) for each in content]


def _part(block: Json) -> Json:
    match block:
        case {"type": "text", "text": text}:
            return {"type": "text", "content": text}
        case {"type": "thinking", "thinking": text}:
            return {"type": "reasoning", "content": text}
        case {"type": "tool_use", "id": id, "name": name, "input": input}:
            return {"type": "tool_call", "id": id, "name": name, "arguments": input}
        case {"type": "tool_result", "tool_use_id": id}:
            return {"type": "tool_call_response", "id": id, "response": _parts(block.get("content") or [])}
    return {"type": block["type"]}  # Images and documents are only named.


def _encoded(value: object) -> str:
    return dumps(_shortened(value)).decode()


def _shortened(value: object) -> object:
    if isinstance(value, dict):
        return {name: _shortened(each) for name, each in list(value.items())[:_MAX_ITEMS]}
    if isinstance(value, list):
        return [_shortened(each) for each in value[:_MAX_ITEMS]]
    return f"{value[:_MAX_CHARACTERS]}…" if isinstance(value, str) and len(value) > _MAX_CHARACTERS else value
