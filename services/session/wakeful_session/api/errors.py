"""Every failure leaves in the hosted API's error envelope, and every response has a request id."""

import logging
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wakeful.errors import InvalidRequest, NotFound, RateLimited, Unavailable, WakefulError, not_supported
from wakeful.ids import new_id
from wakeful.jsontext import Json, dumps
from wakeful.telemetry import logs

logger = logging.getLogger(__name__)

# Path segments of hosted routes that we do not serve.
_UNSUPPORTED_ROUTES = {
    "tunnels": "tunnels",
    "messages": "the Messages API",
    "workflow_runs": "workflows",
}


def install(app: FastAPI) -> None:
    for kind in (WakefulError, RequestValidationError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, _handle)
    app.add_middleware(_RequestIds)


class _RequestIds:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request_id = scope["request_id"] = new_id("req")
        logs.request_id.set(request_id)
        started = False

        async def send_with_id(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                message["headers"] = [*message["headers"], (b"request-id", request_id.encode())]
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        except Exception:
            logger.exception("Request %s failed", request_id)
            if not started:
                failure = WakefulError("Wakeful failed. The server's log has the cause, under the request id.")
                await _envelope(failure, request_id)(scope, receive, send_with_id)


async def _handle(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        problems = dict.fromkeys(describe(problem, error.body) for problem in error.errors()[:5])
        error = InvalidRequest(" ".join(problems))
    elif isinstance(error, HTTPException):
        segments = request.url.path.split("/")
        if feature := next(filter(None, map(_UNSUPPORTED_ROUTES.get, segments)), None):
            error = InvalidRequest(f"{not_supported(feature)}.")
        else:
            error = NotFound(f"There is no route {request.method} {request.url.path}.")
    elif not isinstance(error, WakefulError):
        error = InvalidRequest("The request body ended early.")
    request.scope["failure"] = error
    return _envelope(error, request.scope["request_id"])


def describe(problem: Mapping[str, Any], body: object) -> str:
    source, *location = problem["loc"]
    message = problem["msg"].removeprefix("Value error, ")
    if source == "body":
        location = _as_the_client_wrote_it(location, body, is_missing=problem["type"] == "missing")
    if problem["type"].startswith("union_tag"):
        location.append("type")
    if problem["type"] == "extra_forbidden":
        message = "unknown field"
    elif problem["type"] == "union_tag_not_found":
        message = "Field required"
    elif problem["type"] in ("model_type", "model_attributes_type"):
        message = "Input should be an object"
    field = ".".join(map(str, location)) or ("" if problem["type"] == "value_error" else source)
    return f"{field[:200]}: {message[:400]}." if field else f"{message[:400]}."


def _as_the_client_wrote_it(location: list[str | int], value: Any, is_missing: bool) -> list[str | int]:
    """Drops the names of union members, which pydantic puts among the field names."""
    path: list[str | int] = []
    last_tag = None
    for index, step in enumerate(location):
        is_last = index == len(location) - 1
        # A field can be named like its object's type, as `url` is.
        is_tag = isinstance(value, dict) and step == value.get("type") and last_tag is not value
        if is_tag and not (is_last and (is_missing or step in value)):
            last_tag = value
        elif (isinstance(value, dict) and step in value) or (isinstance(value, list) and isinstance(step, int)):
            value = value[step]  # type: ignore[index]
            path.append(step)
        elif is_last and is_missing:
            path.append(step)
    return path


def _envelope(error: WakefulError, request_id: str) -> Response:
    described: Json = {"type": error.type, "message": error.message, **error.fields}
    if error.code:
        described["details"] = {"error_code": error.code}
    headers = {}
    if isinstance(error, Unavailable | RateLimited):
        headers["retry-after"] = str(getattr(error, "retry_after", 1))
    elif error.status < 500:
        headers["x-should-retry"] = "false"  # The SDK would otherwise repeat a 409.
    body = dumps({"type": "error", "error": described, "request_id": request_id})
    return Response(body, error.status, headers, media_type="application/json")
