"""Keeps a context within what the model can read and the API will take.

All before the last reply is replaced by a summary; the log keeps the originals. That is the conversation of
an earlier request, so it is known to fit and is likely to be cached. If the API finds it too large all the
same, a shorter part is summarised. When there is nothing to summarise, what is there is trimmed.
"""

import re
from collections.abc import Iterator

from msgspec.structs import astuple

from wakeful import events, toolset
from wakeful.events import Entry, entry, on_thread
from wakeful.excerpts import shortened
from wakeful_harness import offer, texts
from wakeful_harness.plan import Attempt, Plan, giving_up
from wakeful_harness.reply import ModelFailure
from wakeful_harness.thread import Thread

MAX_REPAIRS = 5
MAX_MEDIA = 80  # The API takes 100 on some models.

_SHARE_OF_BYTES = 0.75
_RESULT_CHARACTERS = (8_000, 120_000)  # The larger is above what any built-in tool returns.
_EMPTY_SUMMARIES = 2
_LEAST_TRIMMED_CHARACTERS = 1000
_TOO_LONG = re.compile(r"(prompt|input) is too long|context (window|length|size|limit)|too many (input )?tokens", re.I)


def token_limit(plan: Plan, thread: Thread) -> int:
    config = plan.situation.config
    chosen = toolset.options(offer.agent_of(plan.session, thread)).get("compact_at_tokens", config.compact_at_tokens)
    return config.prices.compact_at(offer.model_of(plan.session, thread)["id"], chosen)


def result_limit(plan: Plan, thread: Thread) -> int:
    """In characters: about a quarter of the context."""
    least, most = _RESULT_CHARACTERS
    return max(least, min(token_limit(plan, thread), most))


def between_requests(plan: Plan) -> Iterator[Thread]:
    """Those that `stop_or_take_input` has left running, with nothing to wait for."""
    for thread in plan.state.threads.values() if plan.state.status == "running" else ():
        if thread.status == "running" and not thread.request_id and not plan.state.calls_of(thread):
            yield thread


def make_room(plan: Plan) -> list[Entry]:
    for thread in between_requests(plan):
        if entries := _make_room(plan, thread):
            return on_thread(thread.id, entries)
    return []


def _make_room(plan: Plan, thread: Thread) -> list[Entry]:
    size, limit, excess = thread.size, token_limit(plan, thread), thread.overflow
    if size.media > MAX_MEDIA:
        excess = "images"
    elif size.bytes > plan.situation.config.max_request_bytes * _SHARE_OF_BYTES:
        excess = "bytes"
    # With a prompt or a last step near the limit, a summary would win nothing back, at every step.
    is_due = size.tokens >= limit and thread.older_tokens - thread.fixed_tokens >= limit // 4
    if thread.older_turns and (excess or is_due or thread.wants_compaction):
        return [entry("summary.start")]
    if thread.wants_compaction:
        return [entry("context.unchanged")]
    # Our own count of bytes has a margin, which the newest message may use.
    is_sure = thread.overflow or excess == "images" or size.bytes > plan.situation.config.max_request_bytes
    return _trim(thread, excess) if excess and is_sure else []


def _trim(thread: Thread, excess: str) -> list[Entry]:
    message = f"The request has too many {excess} for the API or the context window, and nothing to summarise."
    has_long_text = thread.size.longest > _LEAST_TRIMMED_CHARACTERS
    if len(thread.repairs) >= MAX_REPAIRS or not (thread.size.media or has_long_text):
        return giving_up("model_request_failed_error", message)
    if thread.size.media and (excess != "tokens" or "text" in thread.repairs or not has_long_text):
        how = {"drop": "oldest_media", "count": (thread.size.media + 1) // 2, "note": texts.text("no_room")}
    else:
        how = {"drop": "text", "note": texts.text("trimmed")}
    warning = f"{message} The model is shown less of it. The log keeps it whole."
    return [events.session_error("model_request_failed_error", warning, "retrying"), entry("context.repair", **how)]


def of_failure(thread: Thread, attempt: Attempt, failure: ModelFailure) -> list[Entry]:
    """Nothing, unless the failure is for us to deal with."""
    is_refused = failure.type == "invalid_request_error"
    if failure.type == "request_too_large":
        excess = "bytes"
    elif not failure.retryable and _TOO_LONG.search(failure.message):
        excess = "tokens"
    else:
        return [entry("summary.failed", fault="native")] if attempt.is_native and is_refused else []
    if not attempt.cut:
        return [entry("context.overflow", of=excess)]
    return _trim(thread, excess) if attempt.cut.is_shortest else [entry("summary.failed", fault="size")]


def of_summary(plan: Plan, thread: Thread, attempt: Attempt) -> list[Entry]:
    reply, cut = attempt.reply, attempt.cut
    assert cut
    blocks = [block.raw for block in reply.usable_blocks()] if reply.stop_reason != "refusal" else []
    native = next((block for block in blocks if block["type"] == "compaction" and block.get("content")), None)
    # Text that comes with a call is a step of the work, by a model that has not followed the request.
    summary = "" if native or reply.stop_reason == "tool_use" else events.text_of(blocks).strip()
    if attempt.is_native and not native:
        return [entry("summary.failed", fault="native")]
    if not (native or summary) and thread.summary_faults.count("empty") + 1 < _EMPTY_SUMMARIES:
        return [entry("summary.failed", fault="empty")]
    brief = shortened(thread.brief, token_limit(plan, thread) // 4)
    lead = "" if native else texts.text("summary").format(summary=summary) if summary else texts.text("no_summary")
    text = f"{lead}\n\n{texts.text('compacted').format(brief=brief, position=cut.start)}".strip()
    kept = {"start": cut.start, "kept_turns": cut.kept_turns, "kept_size": list(astuple(cut.kept_size))}
    body = {**kept, "text": text, "max_result_characters": thread.max_result_characters}
    return [
        entry("context.summary", **body, **({"block": native} if native else {})),
        entry("agent.thread_context_compacted"),
    ]
