"""The entries that record how a model request ended."""

import random
import re
from dataclasses import dataclass

from wakeful import events
from wakeful.contracts.session import SessionView
from wakeful.events import Entry, entry
from wakeful.jsontext import Json
from wakeful.toolset import default_policy, enabled_tool, mcp_tool_config
from wakeful_harness import prompt
from wakeful_harness.reply import THINKING_TYPES, Block, ModelFailure, Reply
from wakeful_harness.state import CONTINUED_STOP_REASONS, State

MAX_CONTINUATIONS = 4
MAX_REPAIRS = 5
_MAX_BACKOFF_SECONDS = 60

_MEDIA_CODES = ("image_dimensions_too_large", "media_processing_failed", "media_download_failed")
_ERROR_TYPES = {
    "overloaded_error": "model_overloaded_error",
    "rate_limit_error": "model_rate_limited_error",
    "billing_error": "billing_error",
}


@dataclass
class RetryPolicy:
    attempts: int
    first_delay: float

    def delay(self, failures: int, retry_after: float) -> float:
        backoff = min(self.first_delay * 2.0 ** min(failures, 30), _MAX_BACKOFF_SECONDS)
        return max(retry_after, backoff * random.uniform(0.75, 1))


def request_end(reply: Reply, is_error: bool) -> Entry:
    return events.request_end(reply.request_id, reply.usage, is_error)


def of_reply(reply: Reply, state: State, session: SessionView) -> list[Entry]:
    blocks = reply.usable_blocks()
    entries = [event for block in blocks if (event := _public_event(block, session, state))]
    # Text and tool input are stored once, in the public events. The transcript puts them back.
    content = [block.raw | _HELD_BY_EVENTS.get(block.type, {}) for block in blocks]
    details = {"stop_details": _refusal_details(reply.stop_details)} if reply.stop_reason == "refusal" else {}
    entries.append(entry("model.reply", content=content, stop_reason=reply.stop_reason, **details))
    entries.append(request_end(reply, is_error=False))
    if reply.stop_reason == "max_tokens":
        entries.append(entry("context.note", text=prompt.text("cut_off")))
    if reply.stop_reason in CONTINUED_STOP_REASONS and state.continuations + 1 >= MAX_CONTINUATIONS:
        message = f"The model stopped with {reply.stop_reason} {MAX_CONTINUATIONS} times in a row."
        entries += _giving_up("model_request_failed_error", message)
    return entries


def of_failure(
    reply: Reply, failure: ModelFailure, state: State, session: SessionView, retries: RetryPolicy, now: float
) -> list[Entry]:
    end = request_end(reply, is_error=True)
    if repair := _repair(failure, state):
        kind = f"{failure.code}_error" if failure.code in _MEDIA_CODES else "model_request_failed_error"
        return [end, events.session_error(kind, failure.message, "retrying"), repair]
    kind = _ERROR_TYPES.get(failure.type, "model_request_failed_error")
    if not failure.retryable or state.failures + 1 >= retries.attempts:
        return [end, *_giving_up(kind, failure.message)]
    return [
        end,
        events.session_error(kind, failure.message, "retrying"),
        entry("model.failed", retry_at=now + retries.delay(state.failures, failure.retry_after)),
        *events.rescheduled(session.thread),
    ]


_HELD_BY_EVENTS: dict[str, Json] = {"text": {"text": None}, "tool_use": {"input": None}}


def _public_event(block: Block, session: SessionView, state: State) -> Entry | None:
    agent = session.agent
    if block.type == "text":
        return Entry(block.event_id, "agent.message", {"content": events.text_content(block.raw["text"])})
    if block.type in THINKING_TYPES:
        return Entry(block.event_id, "agent.thinking", {})
    if block.type != "tool_use":
        return None
    call = {"name": block.raw["name"], "input": block.raw["input"]}
    if route := state.mcp_tools.get(call["name"]):
        kind, tool = "agent.mcp_tool_use", mcp_tool_config(agent["tools"], *route)
        call |= {"mcp_server_name": route[0], "name": route[1]}
    elif offered := enabled_tool(agent["tools"], call["name"]) or _own_tool(session, call["name"]):
        kind, tool = "agent.custom_tool_use" if offered["type"] == "custom" else "agent.tool_use", offered
    else:
        return Entry(block.event_id, "agent.tool_use", call | {"evaluated_permission": "deny"})
    policy = tool["permission_policy"]
    return Entry(
        block.event_id,
        kind,
        call | {"evaluated_permission": policy["type"].removeprefix("always_"), "evaluation": policy},
    )


def _own_tool(session: SessionView, name: str) -> Json | None:
    is_offered = "__" in name and any(tool["name"] == name for tool in prompt.own_tools(session))
    return {"type": name, "permission_policy": default_policy(session.agent["tools"])} if is_offered else None


def _refusal_details(details: Json | None) -> Json | None:
    return details and {"type": "refusal", **{name: details.get(name) for name in ("category", "explanation")}}


def _giving_up(error_type: str, message: str) -> list[Entry]:
    return [events.session_error(error_type, message, "exhausted"), entry("model.failed", retry_at=None)]


def _repair(failure: ModelFailure, state: State) -> Entry | None:
    """Left as it is, history that the API refuses would fail every later request too."""
    if failure.type not in ("invalid_request_error", "request_too_large") or len(state.repairs) >= MAX_REPAIRS:
        return None
    note = prompt.text("removed").format(cause=failure.api_message[:500])
    # Only media errors have a code. The others say where the fault is at the start of their message.
    blamed = re.match(r"messages\.\d+\.content\.\d+", failure.api_message)
    if blamed and re.search("thinking|signature", failure.api_message):
        return None if "thinking" in state.repairs else entry("context.repair", drop="thinking")
    if (tool := re.match(r"tools\.(\d+)\b", failure.api_message)) and int(tool[1]) < len(state.tool_names):
        return entry("context.repair", drop="tool", name=state.tool_names[int(tool[1])])
    if paths := failure.paths or ([blamed[0]] if blamed else []):
        return entry("context.repair", drop="blocks", paths=paths, note=note)
    if state.media and (failure.type == "request_too_large" or re.search("images|media|pages", failure.api_message)):
        return entry("context.repair", drop="oldest_media", count=(state.media + 1) // 2, note=note)
    return None
