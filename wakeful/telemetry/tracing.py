"""Spans, which cost a look at one variable while tracing is off. Only `otlp` imports OpenTelemetry.

A turn is known by its session and the position in the log at which it starts, and the ids of its trace and root
span are a hash of the two. So any process can add to a turn's trace, whichever died before it, and nothing is stored.

The current span is kept here and not in OpenTelemetry's context. Libraries would add spans to that, with whatever
content they like, and pass it on to outside servers.
"""

import asyncio
import hashlib
import logging
import os
import re
import threading
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from types import TracebackType
from typing import TYPE_CHECKING, Literal, Self

if TYPE_CHECKING:
    from wakeful.telemetry.otlp import Tracer

logger = logging.getLogger(__name__)

Attributes = Mapping[str, str | int | float | bool | Sequence[str]]
Kind = Literal["internal", "client", "server"]

_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_FLUSH_SECONDS = 3

# The current span as a W3C `traceparent`, or "" outside any trace.
current: ContextVar[str] = ContextVar("traceparent", default="")

tracer: "Tracer | None" = None
shows_content = False


class Span:
    """One that records nothing. Whatever is slow to work out should wait for `is_recording`."""

    is_recording = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        pass

    def set(self, attributes: Attributes) -> None:
        pass

    def rename(self, name: str) -> None:
        pass

    def fail(self, error_type: str) -> None:
        pass

    def end(self) -> None:
        pass


_NO_SPAN = Span()


def span(service: str, name: str, kind: Kind = "internal", attributes: Attributes | None = None) -> Span:
    """A child of the current span, if there is one. It is current itself inside its `with`."""
    if tracer and (parent := current.get()):
        return tracer.child(parent, service, name, kind, attributes, link="")
    return _NO_SPAN


def mark(service: str, name: str, parent: str, attributes: Attributes | None = None, link: str = "") -> None:
    """A span of no length, for something that has just happened."""
    if tracer and parent:
        tracer.child(parent, service, name, "internal", attributes, link).end()


def of_turn(session_id: str, start: int) -> str:
    """The `traceparent` of the turn's root span."""
    digest = hashlib.sha256(f"{session_id} {start}".encode()).hexdigest()
    return tracer.traceparent_of_root(digest[:32], digest[32:48]) if tracer else ""


def of_usage(usage: Mapping[str, int]) -> Attributes:
    """The GenAI conventions count cached tokens as input, and the Messages API does not."""
    read, written = usage["cache_read_input_tokens"], usage["cache_creation_input_tokens"]
    return {
        "gen_ai.usage.input_tokens": usage["input_tokens"] + read + written,
        "gen_ai.usage.output_tokens": usage["output_tokens"],
        "gen_ai.usage.cache_read.input_tokens": read,
        "gen_ai.usage.cache_write.input_tokens": written,
    }


def adopt(traceparent: str) -> None:
    """Goes on with a caller's trace for the rest of this task, or with none if that is not valid."""
    current.set(traceparent if tracer and _TRACEPARENT.fullmatch(traceparent) else "")


def trace_id() -> str:
    return current.get()[3:35]


@asynccontextmanager
async def exporting(with_content: bool) -> AsyncIterator[None]:
    global tracer, shows_content
    if not _is_wanted():
        yield
        return
    from wakeful.telemetry.otlp import Tracer

    tracer, shows_content = Tracer(), with_content
    try:
        yield
    finally:
        # A collector that is away must not hold up our exit.
        flushing = threading.Thread(target=tracer.close, daemon=True)
        tracer, shows_content = None, False
        flushing.start()
        await asyncio.to_thread(flushing.join, _FLUSH_SECONDS)


def _is_wanted() -> bool:
    def setting(*names: str) -> str:
        return next(filter(None, (os.environ.get(f"OTEL_{name}", "").strip().lower() for name in names)), "")

    exporter = setting("TRACES_EXPORTER")
    is_asked_for = exporter or setting("EXPORTER_OTLP_TRACES_ENDPOINT", "EXPORTER_OTLP_ENDPOINT")
    if not is_asked_for or exporter == "none" or setting("SDK_DISABLED") == "true":
        return False
    protocol = setting("EXPORTER_OTLP_TRACES_PROTOCOL", "EXPORTER_OTLP_PROTOCOL")
    if "otlp" in (exporter or "otlp").replace(",", " ").split() and protocol in ("", "http/protobuf"):
        return True
    # Platforms set these for every program that they run, so this is no reason to refuse to start.
    logger.warning("Tracing is off: it needs OTEL_TRACES_EXPORTER=otlp and OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf.")
    return False
