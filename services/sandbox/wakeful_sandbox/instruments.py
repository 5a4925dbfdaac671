"""The sandbox service's metrics, spans and log lines."""

import asyncio
import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import Gauge, Histogram

from wakeful import handoff
from wakeful.contracts.hands import Hand, Origin
from wakeful.contracts.sandbox import ToolCall
from wakeful.telemetry import logs, tracing
from wakeful.telemetry.metrics import SLOW, Tally
from wakeful_sandbox.backends import BoxFailed

logger = logging.getLogger(__name__)

_OUR_WORDS = re.compile(r"(its?|the|a|other|Docker) .*?(?=[:.\n]| \(| failed with |$)")

POOL = Gauge("wakeful_sandbox_pool_boxes", "Started boxes that wait for a session in this process's pools.")
POOL_REQUESTS = Tally("wakeful_sandbox_pool_requests", "Times that a hand needed a box.", "result", ("hit", "miss"))
_SANDBOXES = Tally("wakeful_sandboxes", "What became of hands' boxes.", "event", ("made", "failed", "lost", "released"))
_START = Histogram("wakeful_sandbox_start_seconds", "From needing a box to having an empty one.", buckets=SLOW)


class OpenCalls:
    """The spans of the calls that run in one box. A connection out of it counts towards the newest."""

    def __init__(self) -> None:
        self._spans: list[str] = []

    @contextmanager
    def holding(self) -> Iterator[None]:
        self._spans.append(span := tracing.current.get())
        try:
            yield
        finally:
            self._spans.remove(span)

    def traced(self, egress: handoff.Connect[Origin]) -> handoff.Connect[Origin]:
        async def connect(origin: Origin) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
            tracing.current.set(self._spans[-1] if self._spans else "")
            logs.session_id.set(origin.session_id)
            return await egress(origin)

        return connect


def serving(call: ToolCall) -> tracing.Span:
    logs.session_id.set(call.lease.session_id)
    return tracing.span("sandbox", "execute", "server", {"wakeful.event.id": call.id, "wakeful.hand.id": call.hand_id})


@contextmanager
def providing(hand: Hand) -> Iterator[None]:
    began = time.monotonic()
    with tracing.span("sandbox", "provide box", attributes={"wakeful.hand.id": hand.id}):
        try:
            yield
        except BoxFailed as failure:
            _report(hand, "failed", f"could not be made: {_our_words(str(failure))}")
            raise
    _START.observe(time.monotonic() - began)


def made(hand: Hand) -> None:
    _report(hand, "made", "was made")


def lost(hand: Hand, cause: str) -> None:
    _report(hand, "lost", f"was lost: {_our_words(cause)}")


def released(hand: Hand, reason: str) -> None:
    _report(hand, "released", f"was released {reason}")


def _report(hand: Hand, event: str, news: str) -> None:
    _SANDBOXES.count(event)
    logger.info("A sandbox %s.", news, extra={"session_id": hand.session_id, "hand_id": hand.id, "box_id": hand.box})


def _our_words(cause: str) -> str:
    """A cause can be, or go on to quote, what the box printed."""
    return ours[0] if (ours := _OUR_WORDS.match(cause[:200])) else "the session's events say why"
