"""Makes spans with the OpenTelemetry SDK, which reads the `OTEL_*` variables, and exports them over OTLP/HTTP."""

from datetime import datetime
from importlib.metadata import version
from types import TracebackType
from typing import Self

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision

from wakeful.errors import SetupError
from wakeful.telemetry import tracing
from wakeful.telemetry.tracing import Attributes, Kind

_SERVICES = ("session", "harness", "sandbox", "vault-proxy")


class Tracer:
    """Each service has a resource of its own, so a trace looks the same however they are spread over processes."""

    def __init__(self) -> None:
        self._ids = _Ids()
        self._tracers: dict[str, trace.Tracer] = {}
        configured, release = Resource.create(), version("wakeful")
        is_named = not str(configured.attributes["service.name"]).startswith("unknown_service")
        try:
            self._processor = BatchSpanProcessor(OTLPSpanExporter())
            for service in _SERVICES:
                name = {} if is_named else {"service.name": f"wakeful-{service}"}
                resource = Resource({"service.version": release}).merge(configured).merge(Resource(name))
                provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
                provider.add_span_processor(self._processor)
                self._tracers[service] = provider.get_tracer(f"wakeful.{service}", release)
        except ValueError as error:
            raise SetupError(f"An OTEL_* variable is not valid: {error}") from None
        self._sampler = provider.sampler

    def child(
        self, parent: str, service: str, name: str, kind: Kind, attributes: Attributes | None, link: str
    ) -> tracing.Span:
        context = trace.set_span_in_context(trace.NonRecordingSpan(_parsed(parent)), Context())
        links = [trace.Link(_parsed(link))] if link else []
        return _Span(self._tracers[service].start_span(name, context, trace.SpanKind[kind.upper()], attributes, links))

    def traceparent_of_root(self, trace_id: str, span_id: str) -> str:
        """The standard samplers go by the trace id alone, so every process decides alike."""
        is_sampled = (
            self._sampler.should_sample(Context(), int(trace_id, 16), "").decision is Decision.RECORD_AND_SAMPLE
        )
        return f"00-{trace_id}-{span_id}-{is_sampled:02x}"

    def record_root(
        self, traceparent: str, name: str, attributes: Attributes, start: datetime, end: datetime, error_type: str
    ) -> None:
        """Once it is over, since no one process need have lasted as long."""
        self._ids.given = _parsed(traceparent)
        try:
            span = self._tracers["session"].start_span(name, Context(), attributes=attributes, start_time=_nanos(start))
        finally:
            self._ids.given = None
        if error_type:
            _Span(span).fail(error_type)
        span.end(_nanos(end))

    def close(self) -> None:
        self._processor.shutdown()  # type: ignore[no-untyped-call]


class _Ids(RandomIdGenerator):
    given: trace.SpanContext | None = None

    def generate_trace_id(self) -> int:
        return self.given.trace_id if self.given else super().generate_trace_id()

    def generate_span_id(self) -> int:
        return self.given.span_id if self.given else super().generate_span_id()


class _Span(tracing.Span):
    def __init__(self, span: trace.Span) -> None:
        self._span = span
        self.is_recording = span.is_recording()

    def __enter__(self) -> Self:
        own = self._span.get_span_context()
        self._token = tracing.current.set(f"00-{own.trace_id:032x}-{own.span_id:016x}-{own.trace_flags:02x}")
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, Exception):
            self.fail(type(error).__name__)  # Its message could quote content.
        elif error:
            self.set({"wakeful.cancelled": True})
        self.end()
        if not isinstance(error, GeneratorExit):  # The collector closes a coroutine in another task's context.
            tracing.current.reset(self._token)

    def set(self, attributes: Attributes) -> None:
        self._span.set_attributes(attributes)

    def rename(self, name: str) -> None:
        self._span.update_name(name)

    def fail(self, error_type: str) -> None:
        self._span.set_attribute("error.type", error_type)
        self._span.set_status(trace.StatusCode.ERROR)

    def end(self) -> None:
        self._span.end()


def _parsed(traceparent: str) -> trace.SpanContext:
    _, trace_id, span_id, flags = (int(part, 16) for part in traceparent.split("-"))
    return trace.SpanContext(trace_id, span_id, is_remote=True, trace_flags=trace.TraceFlags(flags))


def _nanos(moment: datetime) -> int:
    return round(moment.timestamp() * 1e6) * 1000
