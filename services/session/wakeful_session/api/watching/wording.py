"""One short line about an event, from only the first bytes of its body, which can be megabytes long."""

from pydantic_core import from_json

from wakeful.jsontext import Json

_LINE_CHARACTERS = 200
_SUBJECTS = ("command", "file_path", "pattern", "url", "query", "action")


def partial_body(head: bytes) -> Json:
    body: Json = from_json(head.decode(errors="ignore"), allow_partial="trailing-strings")
    return body


def line(text: str) -> str:
    words = " ".join("".join(each if each.isprintable() else " " for each in text[: 4 * _LINE_CHARACTERS]).split())
    return words if len(words) <= _LINE_CHARACTERS else f"{words[: _LINE_CHARACTERS - 1]}…"


def of_call(head: bytes) -> str:
    call = partial_body(head)
    name, input = call.get("name", "tool"), call.get("input")
    subject = next((input[field] for field in _SUBJECTS if field in input), None) if isinstance(input, dict) else None
    return line(f"{name}: {subject}" if isinstance(subject, str) else name)


def of_error(head: bytes) -> str:
    return line(partial_body(head).get("error", {}).get("message", "An error"))


def first_value(head: bytes) -> str:
    """What is said of a call begins with the call's id."""
    return head.split(b'"', 4)[3].decode()
