"""Events, and the groups of them that both the session service and the harness write."""

from msgspec import Struct

from wakeful.ids import new_id
from wakeful.jsontext import Json

# Types outside these families are private: only the log route shows them.
PUBLIC_PREFIXES = ("user.", "agent.", "session.", "span.")

STATUS_AFTER = {
    "session.status_running": "running",
    "session.status_idle": "idle",
    "session.status_rescheduled": "rescheduling",
}

CALL_TYPES = ("agent.tool_use", "agent.mcp_tool_use", "agent.custom_tool_use")
RESULT_TYPES = ("agent.tool_result", "agent.mcp_tool_result", "user.custom_tool_result")

USAGE_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class Entry(Struct, array_like=True):
    """One event. `body` holds all of its fields except the id, the type and the time."""

    id: str
    type: str
    body: Json
    position: int | None = None  # None until it is in the log


class Thread(Struct, frozen=True, array_like=True):
    id: str
    agent_name: str


def entry(type: str, /, **body: object) -> Entry:
    return Entry(new_id("sevt"), type, body)


def text_content(text: str) -> list[Json]:
    return [{"type": "text", "text": text}]


def running(thread: Thread) -> list[Entry]:
    return [entry("session.status_running"), _thread_status("running", thread)]


def rescheduled(thread: Thread) -> list[Entry]:
    return [_thread_status("rescheduled", thread), entry("session.status_rescheduled")]


def idle(thread: Thread, usage: Json, stop_reason: Json, stop_details: Json | None = None) -> list[Entry]:
    return [
        _thread_status("idle", thread, stop_reason=stop_reason, stop_details=stop_details),
        entry("session.usage", usage=session_usage(usage)),
        entry("session.status_idle", stop_reason=stop_reason, stop_details=stop_details),
    ]


def requires_action(call_ids: list[str]) -> Json:
    return {"type": "requires_action", "event_ids": call_ids}


def error_object(type: str, message: str, retry_status: str = "retrying", **fields: object) -> Json:
    return {"type": type, "message": message, "retry_status": {"type": retry_status}, **fields}


def session_error(type: str, message: str, retry_status: str) -> Entry:
    return entry("session.error", error=error_object(type, message, retry_status))


def request_end(request_id: str, usage: Json, is_error: bool) -> Entry:
    return entry("span.model_request_end", model_request_start_id=request_id, is_error=is_error, model_usage=usage)


def result(call_type: str, call_id: str, content: list[Json], is_error: bool, **fields: object) -> Entry:
    """The call's id comes first in the body, where queries look for it."""
    side, _, kind = call_type.partition(".")
    side = "user" if kind == "custom_tool_use" else side
    body = {f"{kind}_id": call_id, "content": content, "is_error": is_error}
    return entry(f"{side}.{kind.replace('tool_use', 'tool_result')}", **body, **fields)


def answered_call(result: Json) -> str:
    """The id of the call that a result's body answers, whichever kind it is."""
    return str(result.get("tool_use_id") or result.get("mcp_tool_use_id") or result["custom_tool_use_id"])


def session_usage(counts: Json) -> Json:
    """Token counts as a session reports them. The harness asks only for five-minute caching."""
    return {
        "input_tokens": counts["input_tokens"],
        "output_tokens": counts["output_tokens"],
        "cache_read_input_tokens": counts["cache_read_input_tokens"],
        "cache_creation": {
            "ephemeral_5m_input_tokens": counts["cache_creation_input_tokens"],
            "ephemeral_1h_input_tokens": 0,
        },
    }


def _thread_status(status: str, thread: Thread, **fields: object) -> Entry:
    return entry(f"session.thread_status_{status}", session_thread_id=thread.id, agent_name=thread.agent_name, **fields)
