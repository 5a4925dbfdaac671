"""What a run of entries does to its session's row. Pure: `log.append` commits the result with them."""

from dataclasses import dataclass, field
from typing import Literal

from wakeful import events
from wakeful.events import SIDE_RESULT_TYPES, STATUS_AFTER, USAGE_TYPES, Entry, answered_call
from wakeful.jsontext import Json

# An open call waits for a client's confirmation, a client's or a worker's result, or the end of an `execute` or a job.
Need = Literal["confirmation", "result", "worker", "execution", "job"]

FORKED_IN_MID_TURN = "forked"  # A stop reason that only the row has, so that `wake` goes on with the turn.

INBOX_TYPES = ("user.message", "system.message", "user.interrupt", "signal")

# Merely starting a model request is not progress: the reply may be what kills the harness.
_PROGRESS_TYPES = (
    "model.reply",
    "agent.tool_result",
    "agent.mcp_tool_result",
    *SIDE_RESULT_TYPES,
    "context.summary",
    "model.failed",
    "session.status_rescheduled",
    "session.status_idle",
)


def open_call(need: Need, call_id: str) -> str:
    return f"{need}:{call_id}"


def calls_needing(open_calls: list[str], *needs: Need) -> list[str]:
    parts = (item.split(":") for item in open_calls)
    return list(dict.fromkeys(call_id for need, call_id in parts if need in needs))


def awaiting_client(open_calls: list[str]) -> list[str]:
    return calls_needing(open_calls, "confirmation", "result", "worker")


def answers_for(call_id: str) -> list[str]:
    return [open_call("confirmation", call_id), open_call("result", call_id), open_call("worker", call_id)]


@dataclass
class Projection:
    status: str | None = None
    stop_reason: str | None = None
    opened: list[str] = field(default_factory=list)
    closed: list[str] = field(default_factory=list)
    spent: Json = field(default_factory=events.nothing_spent)
    requests: int = 0  # to the model, that used tokens
    taken: list[str] = field(default_factory=list)
    progress: bool = False


def project(entries: list[Entry]) -> Projection:
    result = Projection()
    for entry in entries:
        body = entry.body
        result.progress |= entry.type in _PROGRESS_TYPES
        match entry.type:
            case kind if kind in USAGE_TYPES:
                result.spent = events.added(result.spent, events.spent_by(body))
                result.requests += any(body["model_usage"].values())
            case "agent.tool_use" | "agent.mcp_tool_use" | "agent.custom_tool_use":
                if body["evaluated_permission"] == "ask":
                    result.opened.append(open_call("confirmation", entry.id))
                if entry.type == "agent.custom_tool_use" and body["evaluated_permission"] != "deny":
                    result.opened.append(open_call("result", entry.id))
                if events.is_for_worker(body) and body["evaluated_permission"] != "deny":
                    result.opened.append(open_call("worker", entry.id))
            case "agent.tool_result" | "agent.mcp_tool_result" if body["is_error"]:
                result.closed += answers_for(answered_call(body))
            case "user.custom_tool_result" | "user.tool_result":
                result.closed += answers_for(answered_call(body))
            case "user.tool_confirmation" if body["result"] == "deny":
                result.closed += answers_for(body["tool_use_id"])
            case "user.tool_confirmation":
                result.closed.append(open_call("confirmation", body["tool_use_id"]))
            case "client.tool_use":
                result.opened.append(open_call("execution", entry.id))
            case "client.tool_result":
                result.closed.append(open_call("execution", body["tool_use_id"]))
            case "job.tool_use":
                result.opened.append(open_call("job", entry.id))
            case "job.tool_result":
                result.closed.append(open_call("job", body["tool_use_id"]))
            case "context.fork" if body["owes_reply"]:
                result.stop_reason = FORKED_IN_MID_TURN
            case kind if kind in STATUS_AFTER:
                result.status = STATUS_AFTER[kind]
                result.stop_reason = body.get("stop_reason", {}).get("type")
            case kind if kind in INBOX_TYPES:
                result.taken.append(entry.id)
    return result
