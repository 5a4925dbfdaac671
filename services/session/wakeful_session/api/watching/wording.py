"""One short line about an event, from only the first bytes of its body, which can be megabytes long.

A body can come from an imported file, so none of its fields is relied on.
"""

import re

from pydantic_core import from_json

_LINE_CHARACTERS = 200
_SUBJECTS = ("command", "file_path", "pattern", "url", "query", "action")
_CALL_ID = re.compile(rb'tool_use_id":"(\w+)')


def text_at(head: bytes, *path: str | int) -> str:
    """As much as `head` has of the string at this place in the body, if one is there."""
    try:
        value = from_json(head.decode(errors="ignore"), allow_partial="trailing-strings")
        for step in path:
            value = value[step]
    except (ValueError, LookupError, TypeError):
        return ""
    return value if isinstance(value, str) else ""


def line(text: str) -> str:
    words = " ".join("".join(each if each.isprintable() else " " for each in text[: 4 * _LINE_CHARACTERS]).split())
    return words if len(words) <= _LINE_CHARACTERS else f"{words[: _LINE_CHARACTERS - 1]}…"


def of_call(head: bytes) -> str:
    name = text_at(head, "name") or "A tool"
    subject = next(filter(None, (text_at(head, "input", field) for field in _SUBJECTS)), "")
    return line(f"{name}: {subject}" if subject else name)


def of_error(head: bytes) -> str:
    return line(text_at(head, "error", "message"))


def call_id(head: bytes) -> str:
    """Of the call that a result, or another entry, is about."""
    return found[1].decode() if (found := _CALL_ID.search(head)) else ""
