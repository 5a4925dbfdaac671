"""Folds a log into the spans and marks of a timeline. All of it blocks."""

import heapq
import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from datetime import datetime

from asyncpg import Record
from msgspec import Struct

from wakeful.events import SIDE_CALL_TYPES, SIDE_RESULT_TYPES, STATUS_AFTER
from wakeful.jsontext import Json
from wakeful_session.api.watching import wording
from wakeful_session.leases import TAKEOVER
from wakeful_session.log import timestamp

MAX_SPANS = 2000
MAX_MARKS_OF_A_KIND = 200

_KINDS = ("model", "tool", "waiting", "idle")
_REQUESTS = {"span.model_request_start": "Model request", "summary.start": "Summary"}
_REQUEST_ENDS = ("span.model_request_end", "summary.end")
_CALLS = ("agent.tool_use", "agent.mcp_tool_use", *SIDE_CALL_TYPES)
_RESULTS = ("agent.tool_result", "agent.mcp_tool_result", "user.tool_result", *SIDE_RESULT_TYPES)
_WAITS = {"requires_action": "Waiting for an answer", "budget_reached": "Out of budget", "retries_exhausted": "Gave up"}
_PLAIN_MARKS = {
    "context.summary": ("compaction", "The context was summarised"),
    "context.fresh": ("compaction", "A fresh context began"),
    "user.interrupt": ("interrupt", "Interrupted"),
}
_OTHERS = ("model.failed", "context.fork")

# The start of the body is read only of these.
WORDED_TYPES = (*_CALLS, "session.error", "session.status_idle", "wait.started", TAKEOVER)
ANSWERING_TYPES = (*_RESULTS, "call.started")
TYPES = (*WORDED_TYPES, *ANSWERING_TYPES, *_REQUESTS, *_REQUEST_ENDS, *STATUS_AFTER, *_PLAIN_MARKS, *_OTHERS)


class Span(Struct, gc=False):
    kind: str
    label: str | bytes  # A call's is worded only if the span is shown.
    thread_id: str | None
    start: datetime
    end: datetime
    position: int
    count: int = 1

    @property
    def seconds(self) -> float:
        return (self.end - self.start).total_seconds()


class Timeline:
    def __init__(self, start: int, began_at: datetime) -> None:
        self._start, self._began_at = start, began_at
        self._spans: list[Span] = []
        self._marks: defaultdict[str, deque[Json]] = defaultdict(lambda: deque(maxlen=MAX_MARKS_OF_A_KIND))
        self._mark_count = 0
        self._requests: dict[str | None, Span] = {}  # by thread
        self._calls: dict[str, Span] = {}
        self._held: dict[str, Span] = {}  # calls that do not run yet, or never will
        self._side_calls: set[str] = set()
        self._pause: Span | None = None
        self._why_rescheduled = "Waiting"

    def add(self, rows: Iterable[Record]) -> None:
        for position, id, type, thread, head, moment in rows:
            if type in _REQUESTS:
                self._requests[thread] = Span("model", _REQUESTS[type], thread, moment, moment, position)
            elif type in _REQUEST_ENDS:
                self._close(self._requests.pop(thread, None), moment)
            elif type in _CALLS:
                self._calls[id] = Span("tool", head, thread, moment, moment, position)
                if type in SIDE_CALL_TYPES:
                    self._side_calls.add(id)
            elif type in ANSWERING_TYPES or type == "wait.started":
                self._follow_call(type, head, moment)
            elif type in STATUS_AFTER:
                self._change_status(STATUS_AFTER[type], head, moment, position)
            elif type == "context.fork":  # What the parent had going does not go on here.
                self._calls.clear()
            elif type == "model.failed":
                self._why_rescheduled = "Waiting to retry"
            elif position >= self._start:
                self._note(type, head, moment, position)

    def render(self, ended_at: datetime) -> Json:
        for span in (*self._requests.values(), *self._calls.values(), self._pause):
            self._close(span, ended_at)
        spans = sorted(self._spans, key=lambda span: span.start)
        marks = sorted(itertools.chain(*self._marks.values()), key=lambda mark: (mark["position"], mark["at"]))
        return {
            "spans": [_rendered(span) for span in _merged(spans)],
            "marks": marks,
            "marks_left_out": self._mark_count - len(marks),
            "totals": {kind: _covered(span for span in spans if span.kind == kind) for kind in _KINDS},
        }

    def _close(self, span: Span | None, moment: datetime) -> None:
        if span and moment > self._began_at:
            span.start, span.end = max(span.start, self._began_at), max(span.start, moment)
            self._spans.append(span)

    def _follow_call(self, type: str, head: bytes, moment: datetime) -> None:
        id = wording.call_id(head)
        running, held = self._calls.pop(id, None), self._held.pop(id, None)
        if type == "wait.started":
            signal = wording.line(wording.text_at(head, "signal"))
            self._why_rescheduled = f"Waiting for the signal {signal}" if signal else "Waiting for a timer"
        elif type != "call.started":
            self._close(running, moment)
            self._side_calls.discard(id)
        elif span := running or held:
            span.start = moment
            self._calls[id] = span

    def _change_status(self, status: str, head: bytes, moment: datetime, position: int) -> None:
        self._close(self._pause, moment)
        self._pause = None
        if status == "running":
            return
        for id in [each for each in self._calls if each not in self._side_calls]:
            self._held[id] = self._calls.pop(id)
        why: str | None = self._why_rescheduled
        if status == "idle":
            while self._requests:  # As when the session is parked.
                self._close(self._requests.popitem()[1], moment)
            why = _WAITS.get(wording.text_at(head, "stop_reason", "type"))
        self._pause = Span("waiting" if why else "idle", why or "Idle", None, moment, moment, position)

    def _note(self, type: str, head: bytes, moment: datetime, position: int) -> None:
        def mark(kind: str, text: str, at: str | None = None) -> None:
            self._mark_count += 1
            self._marks[kind].append({"kind": kind, "text": text, "at": at or timestamp(moment), "position": position})

        if type == TAKEOVER:
            mark("crash", "The harness was lost", wording.text_at(head, "lost_at"))
            mark("recovery", "A harness took over")
        elif type == "session.error":
            is_loss = wording.text_at(head, "error", "wakeful", "code") == "sandbox_lost"
            is_retried = wording.text_at(head, "error", "retry_status", "type") == "retrying"
            mark("sandbox_lost" if is_loss else "retry" if is_retried else "error", wording.of_error(head))
        else:
            mark(*_PLAIN_MARKS[type])


def _covered(spans: Iterable[Span]) -> float:
    """Seconds in which at least one of them, given in order of their starts, was going on."""
    total, reached = 0.0, None
    for span in spans:
        if reached is None or span.end > reached:
            total += (span.end - max(span.start, reached or span.start)).total_seconds()
            reached = span.end
    return round(total, 6)


def _merged(spans: list[Span]) -> list[Span]:
    """The longest stay as they are, and neighbours among the rest become one."""
    if len(spans) <= MAX_SPANS:
        return spans
    longest = {id(span) for span in heapq.nlargest(MAX_SPANS // 4, spans, key=lambda span: span.seconds)}
    size = -(-len(spans) // (MAX_SPANS // 2 - 1))
    merged: list[Span] = []
    for is_kept, neighbours in itertools.groupby(spans, lambda span: id(span) in longest):
        run = list(neighbours)
        merged += run if is_kept else (_as_one(run[start : start + size]) for start in range(0, len(run), size))
    return merged


def _as_one(spans: list[Span]) -> Span:
    """Of the kind that took the most time."""
    if len(spans) == 1:
        return spans[0]
    counts, first = Counter(span.kind for span in spans), spans[0]
    kind = max(counts, key=lambda kind: sum(span.seconds for span in spans if span.kind == kind))
    label = ", ".join(f"{count} {kind}" for kind, count in counts.items())
    thread = first.thread_id if all(span.thread_id == first.thread_id for span in spans) else None
    return Span(kind, label, thread, first.start, max(span.end for span in spans), first.position, len(spans))


def _rendered(span: Span) -> Json:
    return {
        "kind": span.kind,
        "label": span.label if isinstance(span.label, str) else wording.of_call(span.label),
        "thread_id": span.thread_id,
        "start": timestamp(span.start),
        "end": timestamp(span.end),
        "position": span.position,
        "count": span.count,
    }
