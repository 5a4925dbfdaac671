"""A server's log: text or one JSON object a line, with the ids of whatever the logging task works on."""

import json
import logging
import sys
import threading
from collections.abc import Collection
from contextvars import ContextVar
from datetime import UTC, datetime

from wakeful.settings import LogSettings
from wakeful.telemetry import tracing

logger = logging.getLogger(__name__)

_SERVICE_OF_PACKAGE = {
    "wakeful_session": "session",
    "wakeful_harness": "harness",
    "wakeful_sandbox": "sandbox",
    "wakeful_vault_proxy": "vault-proxy",
}

# What a task sets here holds for the rest of it, and for the tasks that it starts. `extra` wins over it.
session_id: ContextVar[str | None] = ContextVar("session_id", default=None)
request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def configure(settings: LogSettings, services: Collection[str]) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines(",".join(sorted(services))) if settings.log_format == "json" else _Text())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    sys.excepthook = lambda _, error, __: logger.critical("Wakeful failed.", exc_info=error)
    threading.excepthook = lambda failure: logger.error("A thread failed.", exc_info=failure.exc_value)
    sys.unraisablehook = lambda failure: logger.error("A clean-up failed.", exc_info=failure.exc_value)


def set_level(name: str) -> None:
    level = logging.getLevelNamesMapping()[name.upper()]
    # Below warnings, libraries log URLs, headers and bodies, and so secrets.
    logging.getLogger().setLevel(max(level, logging.WARNING))
    for package in ("wakeful", "wakeful_cli", *_SERVICE_OF_PACKAGE):
        logging.getLogger(package).setLevel(level)


def _ids(record: logging.LogRecord) -> dict[str, str]:
    ids = {"session_id": session_id.get(), "request_id": request_id.get(), "trace_id": tracing.trace_id()}
    return {name: value for name, bound in ids.items() if (value := getattr(record, name, bound))}


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        ids = "".join(f" {name}={value}" for name, value in _ids(record).items())
        return f"{self.formatTime(record)} {record.levelname} {record.name}: {record.message}{ids}"


class _JsonLines(logging.Formatter):
    def __init__(self, services: str) -> None:
        super().__init__()
        self._services = services

    def format(self, record: logging.LogRecord) -> str:
        package = record.name.partition(".")[0]
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z",
            "level": record.levelname.lower(),
            "service": _SERVICE_OF_PACKAGE.get(package, self._services),
            "logger": record.name,
            "message": _message(record),
            **_ids(record),
        }
        if package.startswith("wakeful"):  # A library's extra fields can be whole requests.
            line |= {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        if record.stack_info:
            line["stack"] = record.stack_info
        return json.dumps(line, default=str)


def _message(record: logging.LogRecord) -> str:
    """`logging` would report arguments that do not fit on several lines of its own, and quote them."""
    try:
        return record.getMessage()
    except (TypeError, ValueError, KeyError):
        return str(record.msg)
