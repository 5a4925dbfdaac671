"""Events, and the groups of them that both the session service and the harness write."""

from msgspec import Struct

from wakeful.ids import new_id
from wakeful.jsontext import Json

# Types outside these families are private: only the log route shows them.
PUBLIC_PREFIXES = ("user.", "system.", "agent.", "session.", "span.")

STATUS_AFTER = {
    "session.status_running": "running",
    "session.status_idle": "idle",
    "session.status_rescheduled": "rescheduling",
}

# The model's calls. Those of the `harness` family, such as delegation, are not shown as calls.
CALL_TYPES = ("agent.tool_use", "agent.mcp_tool_use", "agent.custom_tool_use", "harness.tool_use")
RESULT_TYPES = (
    "agent.tool_result",
    "agent.mcp_tool_result",
    "user.custom_tool_result",
    "user.tool_result",
    "harness.tool_result",
)

# Calls to a sandbox that the model does not wait for: a client's, a background job, the long-running harness's own.
SIDE_CALL_TYPES = ("client.tool_use", "job.tool_use", "project.tool_use")
SIDE_RESULT_TYPES = ("client.tool_result", "job.tool_result", "project.tool_result")

USAGE_TYPES = ("span.model_request_end", "summary.end", "model.usage")
USAGE_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
SPENDING = (*USAGE_COUNTS, "cost")  # Cost is in millionths of a US dollar.
MICRODOLLARS_PER_CENT = 10_000

SIGNAL_NAME = r"^[A-Za-z0-9_.:-]{1,128}$"

FOR_WORKER = {"runs_on": "worker"}

PRIMARY = ""  # The thread of an entry that belongs to no other.


class Entry(Struct, array_like=True):
    """One event. `body` holds all of its fields except the id, the type and the time."""

    id: str
    type: str
    body: Json
    position: int | None = None  # None until it is in the log
    thread: str = PRIMARY


class Thread(Struct, frozen=True, array_like=True):
    id: str
    agent_name: str


def entry(type: str, /, **body: object) -> Entry:
    return Entry(new_id("sevt"), type, body)


def text_content(text: str) -> list[Json]:
    return [{"type": "text", "text": text}]


def text_of(content: list[Json] | None) -> str:
    return "\n".join(block["text"] for block in content or () if block["type"] == "text")


def on_thread(thread: str, entries: list[Entry]) -> list[Entry]:
    for each in entries:
        each.thread = thread
    return entries


def running(thread: Thread) -> list[Entry]:
    return [entry("session.status_running"), thread_status("running", thread)]


def idle(thread: Thread, spent: Json, stop_reason: Json) -> list[Entry]:
    stop = {"stop_reason": stop_reason, "stop_details": None}
    return [thread_status("idle", thread, **stop), *session_idle(spent, None, stop)]


def session_idle(spent: Json, budget: int | None, stop: Json) -> list[Entry]:
    limit = {"budget": budget_object(budget)} if budget else {}
    return [entry("session.usage", usage=session_usage(spent), **limit), entry("session.status_idle", **stop)]


def ends_turn(event: Entry) -> bool:
    """A turn that waits for its client goes on."""
    return event.type == "session.status_idle" and event.body["stop_reason"]["type"] != "requires_action"


def thread_status(status: str, thread: Thread, **fields: object) -> Entry:
    return entry(f"session.thread_status_{status}", session_thread_id=thread.id, agent_name=thread.agent_name, **fields)


def requires_action(call_ids: list[str]) -> Json:
    return {"type": "requires_action", "event_ids": call_ids}


def error_object(type: str, message: str, retry_status: str = "retrying", **fields: object) -> Json:
    return {"type": type, "message": message, "retry_status": {"type": retry_status}, **fields}


def session_error(type: str, message: str, retry_status: str) -> Entry:
    return entry("session.error", error=error_object(type, message, retry_status))


def request_end(request_id: str, spent: Json, is_error: bool) -> Entry:
    return entry("span.model_request_end", model_request_start_id=request_id, is_error=is_error, **usage_fields(spent))


def usage_fields(spent: Json) -> Json:
    return {"model_usage": {name: spent[name] for name in USAGE_COUNTS}, "wakeful": {"cost": spent["cost"]}}


def spent_by(body: Json) -> Json:
    """The reverse of `usage_fields`."""
    return {**body["model_usage"], "cost": body.get("wakeful", {}).get("cost", 0)}


def nothing_spent() -> Json:
    return dict.fromkeys(SPENDING, 0)


def added(spent: Json, more: Json) -> Json:
    return {name: spent[name] + more[name] for name in SPENDING}


def result(call_type: str, call_id: str, content: list[Json], is_error: bool, **fields: object) -> Entry:
    """The call's id comes first in the body, where queries look for it."""
    side, _, kind = call_type.partition(".")
    side = "user" if kind == "custom_tool_use" else side
    body = {f"{kind}_id": call_id, "content": content, "is_error": is_error}
    return entry(f"{side}.{kind.replace('tool_use', 'tool_result')}", **body, **fields)


def is_for_worker(call: Json) -> bool:
    """Whether the body is that of a call which the worker of a self-hosted environment runs."""
    return call.get("wakeful") == FOR_WORKER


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
        "list_cost": money(counts["cost"]),
    }


def money(microdollars: int) -> Json:
    """Whole cents, rounded up."""
    return {"amount": str(-(-microdollars // MICRODOLLARS_PER_CENT)), "currency": "USD"}


def budget_object(microdollars: int | None) -> Json | None:
    return {"type": "limit", "max_list_cost": money(microdollars)} if microdollars else None
