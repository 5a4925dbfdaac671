"""What pages have logged, thrown and failed to fetch."""

from __future__ import annotations

import json
from collections import deque

from .results import Json

_KEPT_MESSAGES = 200
_MESSAGE_CHARACTERS = 1000
_SHOWN_CHARACTERS = 30_000
_ERRORS_IN_A_RESULT = 5


def one_line(text: str, limit: int) -> str:
    """Without line breaks, a page's words cannot pass for a line of ours."""
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit and len(text) <= limit * 4 else f"{line[:limit]}…"


def quoted(text: str, limit: int) -> str:
    return json.dumps(one_line(text, limit), ensure_ascii=False)


def describe(value: Json) -> str:
    """A `Runtime.RemoteObject`, much as the console shows it."""
    if "value" in value:
        return value["value"] if value["type"] == "string" else json.dumps(value["value"])
    preview = value.get("preview")
    if not preview or value.get("subtype") not in (None, "array"):
        return str(value.get("description", value["type"]))
    is_array = value.get("subtype") == "array"
    parts = [("" if is_array else f"{each['name']}: ") + each.get("value", "…") for each in preview["properties"]]
    inside = ", ".join([*parts, "…"] if preview["overflow"] else parts)
    return f"[{inside}]" if is_array else f"{{{inside}}}"


def describe_exception(details: Json) -> str:
    thrown = describe(details["exception"]) if "exception" in details else details["text"]
    has_place = "\n    at " in thrown or not details.get("url")
    return thrown if has_place else f"{thrown} at {details['url']}:{details['lineNumber'] + 1}"


class Console:
    def __init__(self) -> None:
        self._messages: deque[str] = deque(maxlen=_KEPT_MESSAGES)
        self._count = 0
        self._errors: list[str] = []
        self._error_count = 0

    def hear(self, method: str, event: Json) -> None:
        if method == "Runtime.consoleAPICalled":
            self.add("error" if event["type"] == "assert" else event["type"], " ".join(map(describe, event["args"])))
        elif method == "Runtime.exceptionThrown":
            self.add("uncaught", describe_exception(event["exceptionDetails"]))
        elif method == "Log.entryAdded":
            entry = event["entry"]
            # The tab reports a failed request itself, with its method.
            if entry["level"] != "verbose" and not entry["text"].startswith("Failed to load resource"):
                self.add(entry["level"], entry["text"])

    def add(self, kind: str, text: str) -> None:
        line = f"{kind}: {one_line(text, _MESSAGE_CHARACTERS)}"
        self._messages.append(line)
        self._count += 1
        if kind in ("error", "uncaught", "failed"):
            self._error_count += 1
            if len(self._errors) < _ERRORS_IN_A_RESULT:
                self._errors.append(line)

    def take_errors(self) -> list[str]:
        """Those that no result has reported."""
        lines, more = self._errors, self._error_count - len(self._errors)
        self._errors, self._error_count = [], 0
        return [*lines, f"and {more} more"] if more else lines

    def take_all(self) -> str:
        while sum(map(len, self._messages)) > _SHOWN_CHARACTERS:
            self._messages.popleft()
        dropped = self._count - len(self._messages)
        lines = [f"[{dropped} earlier messages were dropped.]", *self._messages] if dropped else list(self._messages)
        self._messages.clear()
        self._count = 0
        self.take_errors()
        return "\n".join(lines) or "The console has no new messages."
