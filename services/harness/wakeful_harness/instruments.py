"""The harness's metrics, spans and log lines. Only its shell calls these, and no rule depends on them."""

import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from prometheus_client import Counter, Gauge, Histogram

from wakeful import events, toolset
from wakeful.contracts.sandbox import ToolCall, ToolOutput
from wakeful.errors import Unavailable
from wakeful.events import Entry
from wakeful.telemetry import logs, tracing
from wakeful.telemetry.metrics import QUICK, SLOW, Tally
from wakeful_harness import span_content
from wakeful_harness.reply import Reply

logger = logging.getLogger(__name__)

_MODEL_ERRORS = (
    "api_error",
    "authentication_error",
    "billing_error",
    "invalid_request_error",
    "not_found_error",
    "overloaded_error",
    "permission_error",
    "rate_limit_error",
    "request_too_large",
    "timeout_error",
)
_TOOLS = (*toolset.SANDBOX_TOOLS, *toolset.WEB_TOOLS, *toolset.LIKE_BASH, "get_events", "provision", "mcp", "other")
_TOOL_OUTCOMES = ("ok", "error", "unavailable", "cancelled")
_PROVIDER_NAMES = {"bedrock": "aws.bedrock", "vertex": "gcp.vertex_ai", "foundry": "azure.ai.inference"}
_ENDS_STEP = {
    "span.model_request_start",
    *(f"{family}status_{status}" for family in ("session.thread_", "helper.") for status in ("idle", "rescheduled")),
}

LEASES = Gauge("wakeful_harness_sessions", "Sessions that this harness owns.")
_COMMIT = Histogram("wakeful_commit_seconds", "How long a harness waits for an append.", buckets=QUICK)
_STEP = Histogram("wakeful_step_seconds", "A model request and the calls that it asks for.", buckets=SLOW)
_FIRST_TOKEN = Histogram(
    "wakeful_time_to_first_token_seconds", "From sending a model request to its first content.", buckets=SLOW
)
_REQUEST = Histogram("wakeful_model_request_seconds", "Model requests that got a whole reply.", buckets=SLOW)
_REQUESTS = Tally(
    "wakeful_model_requests", "Model requests that ended.", "outcome", ("ok", "cancelled", *_MODEL_ERRORS, "other")
)
_CALL = Histogram("wakeful_tool_call_seconds", "Tool calls that got a result.", ["tool"], buckets=SLOW)
_CALLS = Counter("wakeful_tool_calls", "Tool calls that a harness stopped waiting for.", ["tool", "outcome"])
_CALL_OF = {tool: _CALL.labels(tool) for tool in _TOOLS}
_CALLS_OF = {(tool, outcome): _CALLS.labels(tool, outcome) for tool in _TOOLS for outcome in _TOOL_OUTCOMES}


class Progress:
    """Follows what one loop commits: it times the steps, and keeps the loop's task in the trace of the present turn."""

    def __init__(self, session_id: str) -> None:
        self._session_id = session_id
        self._turn = ""
        self._steps_began: dict[str, float] = {}  # by thread

    def caught_up(self, turn_start: int | None, is_in_turn: bool) -> None:
        self._turn = "" if turn_start is None else tracing.of_turn(self._session_id, turn_start)
        tracing.current.set(self._turn if is_in_turn else "")

    def committed(self, entries: list[Entry], end: int, seconds: float) -> None:
        _COMMIT.observe(seconds)
        for after, entry in enumerate(entries, end - len(entries) + 1):
            if entry.type in _ENDS_STEP:
                self._end_step(entry)
            elif entry.type == "model.failed" and entry.body["retry_at"]:
                logger.info("The model request will be tried again in %.1f s.", entry.body.get("delay", 0))
            elif self._turn and events.ends_turn(entry):
                self.caught_up(after, is_in_turn=False)
            elif entry.type == "session.status_running":
                tracing.current.set(self._turn)

    def _end_step(self, entry: Entry) -> None:
        now = time.monotonic()
        if began := self._steps_began.pop(entry.thread, None):
            _STEP.observe(now - began)
        if entry.type == "span.model_request_start":
            self._steps_began[entry.thread] = now


@contextmanager
def model_request(provider: str, model_id: str, conversation: bytes, reply: Reply) -> Iterator[Callable[[], None]]:
    """Gives the function to call when the reply's content begins."""

    def on_first_token() -> None:
        _FIRST_TOKEN.observe(waited := time.monotonic() - began)
        span.set({"gen_ai.response.time_to_first_chunk": waited})

    began = time.monotonic()
    asked = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _PROVIDER_NAMES.get(provider, provider),
        "gen_ai.request.model": model_id,
    }
    with tracing.span("harness", f"chat {model_id}", "client", asked) as span:
        try:
            yield on_first_token
        finally:
            _count_request(span, reply, time.monotonic() - began)
            if span.is_recording:
                span.set(_of_reply(reply))
                if tracing.shows_content:
                    span.set(span_content.of_request(conversation, reply))


def _count_request(span: tracing.Span, reply: Reply, seconds: float) -> None:
    outcome = "ok" if reply.complete else "cancelled"
    if reply.complete:
        _REQUEST.observe(seconds)
    elif failure := reply.failure:
        outcome = failure.type if failure.type in _MODEL_ERRORS else "other"
        span.fail(outcome)
        # After the colon come the provider's words, which can quote the conversation.
        logger.info("A model request failed with %s. %s.", outcome, failure.message.partition(": ")[0].rstrip("."))
    _REQUESTS.count(outcome)


def _of_reply(reply: Reply) -> tracing.Attributes:
    return {
        **tracing.of_usage(reply.usage),
        **_conversation(),
        "gen_ai.request.stream": True,
        "gen_ai.response.finish_reasons": [str(reply.stop_reason)] if reply.complete else [],
        "wakeful.event.id": reply.request_id,
    }


def _conversation() -> tracing.Attributes:
    return {"gen_ai.conversation.id": logs.session_id.get() or ""}


async def tool_call(call: ToolCall, run: Callable[[], Awaitable[ToolOutput | Unavailable]]) -> ToolOutput | Unavailable:
    tool = "mcp" if call.mcp_server else call.name if call.name in _CALL_OF else "other"
    began, outcome = time.monotonic(), "cancelled"
    with tracing.span("harness", f"execute_tool {call.name}") as span:
        if span.is_recording:
            span.set(_of_call(call))
        try:
            output = await run()
            if isinstance(output, Unavailable):
                outcome = "unavailable"
                span.fail(outcome)
                logger.warning("The call %s is waiting for its service. %s", call.id, output)
                return output
            outcome = "error" if output.is_error else "ok"
            _CALL_OF[tool].observe(time.monotonic() - began)
            if output.is_error:
                span.fail("tool_error")
            if span.is_recording and tracing.shows_content:
                span.set(span_content.of_call(call, output))
            return output
        finally:
            _CALLS_OF[tool, outcome].inc()


def _of_call(call: ToolCall) -> tracing.Attributes:
    return {
        **_conversation(),
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": call.name,
        "gen_ai.tool.call.id": call.id,
        "gen_ai.tool.type": "extension",
        "wakeful.call.resumed": not call.first_attempt,
    }
