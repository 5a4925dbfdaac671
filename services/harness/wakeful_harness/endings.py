"""The entries that record how a model request ended."""

import re

from wakeful import events
from wakeful.events import Entry, entry, on_thread
from wakeful.jsontext import Json
from wakeful_harness import offer, texts
from wakeful_harness.plan import Attempt, Effect, Plan, giving_up
from wakeful_harness.policies import compaction
from wakeful_harness.reply import THINKING_TYPES, Block, ModelFailure, Reply
from wakeful_harness.thread import CONTINUED_STOP_REASONS, Thread

MAX_CONTINUATIONS = 4

_MEDIA_CODES = ("image_dimensions_too_large", "media_processing_failed", "media_download_failed")
_ERROR_TYPES = {
    "overloaded_error": "model_overloaded_error",
    "rate_limit_error": "model_rate_limited_error",
    "billing_error": "billing_error",
}
# Text and tool input are stored once, in the public events. The transcript puts them back.
_HELD_BY_EVENTS: dict[str, Json] = {"text": {"text": None}, "tool_use": {"input": None}}


def of_request(plan: Plan, thread: Thread) -> list[Entry]:
    situation, request_id = plan.situation, thread.request_id
    if not request_id:
        return []
    attempt = situation.attempts.get(request_id)
    interrupted = any(thread in plan.state.reached_by(each.body) for each in plan.queued("user.interrupt"))
    if attempt is None:  # It died with its harness.
        entries = _end(plan, thread, None, is_error=True)
    elif interrupted:
        entries = _end(plan, thread, attempt, is_error=False)
    elif Effect("request", request_id, thread.id) not in situation.finished:
        entries = _end(plan, thread, attempt, is_error=True) if situation.leaving else []
    elif failure := attempt.reply.failure:
        entries = [*_end(plan, thread, attempt, is_error=True), *_of_failure(plan, thread, attempt, failure)]
    elif attempt.cut:
        entries = [*_end(plan, thread, attempt, is_error=False), *compaction.of_summary(plan, thread, attempt)]
    else:
        entries = _of_reply(plan, thread, attempt)
    return on_thread(thread.id, entries)


def _end(plan: Plan, thread: Thread, attempt: Attempt | None, is_error: bool) -> list[Entry]:
    spent = plan.spent(attempt) if attempt else events.nothing_spent()
    if thread.is_summarising:
        return [entry("summary.end", **events.usage_fields(spent))]
    judging = (
        [entry("model.usage", **events.usage_fields(plan.spent(each))) for each in attempt.judges] if attempt else []
    )
    return [events.request_end(str(thread.request_id), spent, is_error), *judging]


def _of_reply(plan: Plan, thread: Thread, attempt: Attempt) -> list[Entry]:
    reply = attempt.reply
    blocks = reply.usable_blocks()
    entries = [event for block in blocks if (event := _event_of(block, plan, thread, attempt))]
    content = [block.raw | _HELD_BY_EVENTS.get(block.type, {}) for block in blocks]
    details = {"stop_details": _refusal_details(reply)} if reply.stop_reason == "refusal" else {}
    entries.append(entry("model.reply", content=content, stop_reason=reply.stop_reason, **details))
    entries += _end(plan, thread, attempt, is_error=False)
    if reply.stop_reason == "max_tokens":
        entries.append(entry("context.note", text=texts.text("cut_off")))
    if reply.stop_reason in CONTINUED_STOP_REASONS and thread.continuations + 1 >= MAX_CONTINUATIONS:
        message = f"The model stopped with {reply.stop_reason} {MAX_CONTINUATIONS} times in a row."
        entries += giving_up("model_request_failed_error", message)
    return entries


def _event_of(block: Block, plan: Plan, thread: Thread, attempt: Attempt) -> Entry | None:
    if block.type == "text":
        return Entry(block.event_id, "agent.message", {"content": events.text_content(block.raw["text"])})
    if block.type in THINKING_TYPES:
        return Entry(block.event_id, "agent.thinking", {})
    if block.type != "tool_use":
        return None
    kind, fields, policy = offer.route(plan.session, thread, block.raw["name"])
    call: Json = {"name": fields["name"], "input": block.raw["input"], **fields, "evaluated_permission": "deny"}
    if policy and policy["type"] == "auto":
        judged = attempt.permissions[block.event_id]
        call |= {"evaluated_permission": judged["type"], "evaluation": policy | {"evaluated_permission": judged}}
    elif policy:
        call |= {"evaluated_permission": policy["type"].removeprefix("always_"), "evaluation": policy}
    if thread.id and (
        call["evaluated_permission"] == "ask" or kind == "agent.custom_tool_use" or events.is_for_worker(call)
    ):
        call["session_thread_id"] = thread.id  # Which shows it on the session's own stream, where clients look.
    return Entry(block.event_id, kind, call)


def _refusal_details(reply: Reply) -> Json | None:
    details = reply.stop_details
    return details and {"type": "refusal", **{name: details.get(name) for name in ("category", "explanation")}}


def _of_failure(plan: Plan, thread: Thread, attempt: Attempt, failure: ModelFailure) -> list[Entry]:
    config = plan.situation.config
    if entries := compaction.of_failure(thread, attempt, failure):
        return entries
    if repair := _repair(failure, thread):
        kind = f"{failure.code}_error" if failure.code in _MEDIA_CODES else "model_request_failed_error"
        return [events.session_error(kind, failure.message, "retrying"), repair]
    kind, was_paid = _ERROR_TYPES.get(failure.type, "model_request_failed_error"), attempt.reply.has_content
    # Waiting out an outage costs nothing. A reply that keeps breaking off is paid for each time.
    is_patient = thread.waited < config.outage_seconds and thread.paid_failures + was_paid < config.attempts
    if not failure.retryable or (thread.failures + 1 >= config.attempts and not is_patient):
        return giving_up(kind, failure.message)
    delay = config.retry_delay(thread.failures, failure.retry_after)
    return [
        events.session_error(kind, failure.message, "retrying"),
        entry("model.failed", retry_at=plan.situation.now + delay, delay=delay, was_paid=was_paid),
        plan.status(thread, "rescheduled"),
    ]


def _repair(failure: ModelFailure, thread: Thread) -> Entry | None:
    """Left as it is, history that the API refuses would fail every later request too."""
    if failure.type != "invalid_request_error" or len(thread.repairs) >= compaction.MAX_REPAIRS:
        return None
    said, names = failure.api_message, thread.tool_names
    note = texts.text("removed").format(cause=said[:500])
    # Only media errors have a code. The others say where the fault is at the start of their message.
    blamed = re.match(r"messages\.\d+\.content\.\d+", said)
    if thread.has_native_summary and re.search(r"^messages\.0\b|compact", said):
        return entry("context.repair", drop="native_summary")
    if thread.system_messages and "system_role" not in thread.repairs and re.search(r"role|\bsystem\b", said):
        return entry("context.repair", drop="system_role")
    if blamed and re.search("thinking|signature", said):
        return None if "thinking" in thread.repairs else entry("context.repair", drop="thinking")
    if (tool := re.match(r"tools\.(\d+)\b", said)) and int(tool[1]) < len(names):
        return entry("context.repair", drop="tool", name=names[int(tool[1])])
    if paths := failure.paths or ([blamed[0]] if blamed else []):
        return entry("context.repair", drop="blocks", paths=paths, note=note)
    if thread.size.media and re.search("images|media|pages", said):
        return entry("context.repair", drop="oldest_media", count=(thread.size.media + 1) // 2, note=note)
    return None
