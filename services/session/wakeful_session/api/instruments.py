"""Counts each request, logs those that fail, and joins the trace of a client that sends one."""

import logging
import re
import time

from prometheus_client import Counter, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wakeful.errors import Unavailable
from wakeful.telemetry import logs, tracing
from wakeful.telemetry.metrics import QUICK, Tally

logger = logging.getLogger(__name__)

_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")
_PROBES = ("/healthz", "/readyz")
_SESSION_ID = re.compile(r"/v1/sessions/(sesn_[A-Za-z0-9]{24})(?:/|$)")

_REQUESTS = Counter("wakeful_http_requests", "Requests to the public port.", ["method", "route", "status"])
_DURATION = Histogram(
    "wakeful_http_request_seconds", "From a request to the start of its response.", ["method", "route"], buckets=QUICK
)
_RESPONSES = Tally("wakeful_http_responses", "The same by class.", "class", ("2xx", "3xx", "4xx", "5xx", "other"))


class Observed:
    """It goes outside the middleware that turns a crash into a response."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        named = _SESSION_ID.match(scope["path"])
        logs.session_id.set(named[1] if named else None)
        if scope["type"] != "http" or scope["path"] in _PROBES:
            return await self._app(scope, receive, send)
        if tracing.tracer:
            tracing.adopt(dict(scope["headers"]).get(b"traceparent", b"").decode("latin-1"))
        began = time.monotonic()

        async def send_observed(message: Message) -> None:
            if message["type"] == "http.response.start":
                _record(scope, message["status"], time.monotonic() - began, span)
            await send(message)

        with tracing.span("session", "HTTP", "server") as span:
            return await self._app(scope, receive, send_observed)


def _record(scope: Scope, status: int, seconds: float, span: tracing.Span) -> None:
    """Never the path or the error's message, which hold the client's own text."""
    method = scope["method"] if scope["method"] in _METHODS else "other"
    route = getattr(scope.get("route"), "path", "other")
    _REQUESTS.labels(method, route, status).inc()
    _RESPONSES.count(f"{status // 100}xx")
    _DURATION.labels(method, route).observe(seconds)
    if span.is_recording:
        span.rename(f"{method} {route}")
        span.set({"http.request.method": method, "http.route": route, "http.response.status_code": status})
        span.set({"wakeful.request.id": scope["request_id"]})
    if status >= 500:
        span.fail(str(status))
    level = logging.WARNING if status >= 500 else logging.INFO if status >= 400 else logging.DEBUG
    if logger.isEnabledFor(level):
        cause = f" {failure}" if isinstance(failure := scope.get("failure"), Unavailable) else ""
        fields = {"method": method, "route": route, "status": status, "seconds": round(seconds, 4)}
        logger.log(level, "%s %s answered %d.%s", method, route, status, cause, extra=fields)
