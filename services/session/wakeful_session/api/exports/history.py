"""Checks the events of a file, and cuts their ties to the server that logged them. No I/O here."""

from datetime import datetime

from wakeful.events import PRIMARY, Entry
from wakeful.jsontext import Json, dumps
from wakeful_session import log, standings
from wakeful_session.api.exports import contents
from wakeful_session.api.exports.renaming import Renaming
from wakeful_session.projection import project


def row_of(event: contents.Event, position: int, renamed: Renaming, now: datetime) -> tuple[object, ...]:
    """For `import_events`."""
    entry = Entry(event.id, event.type, event.data, position, event.thread_id or PRIMARY)
    try:
        _detach(entry.type, entry.body, renamed)
        # These two read events while they serve other sessions too.
        project([entry])
        if entry.type.startswith("wait."):
            standings.last_open_wait([(entry.type, dumps(entry.body))])
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        raise ValueError(f"the {event.type} at position {position} is malformed ({error!r})") from None
    # A time to come would fire webhooks, and would move what the session spends into another month.
    moment = min(event.processed_at, now)
    return position, moment, event.id, event.type, event.thread_id, log.is_shared(entry), dumps(entry.body)


def _detach(kind: str, body: Json, renamed: Renaming) -> None:
    if kind.startswith("sandbox.") and body.get("checkpoint_id"):
        body["checkpoint_id"] = renamed("ckpt", body["checkpoint_id"])
    elif kind == "session.thread_created":
        body["wakeful"]["agent_id"] = renamed("agent", body["wakeful"]["agent_id"])
    elif kind == "state.snapshot":  # It holds old ids. The harness passes over this format, and folds the log.
        body["format"] = "imported"
    if not kind.startswith("custom.") and _names_a_file(body.get("content")):
        raise ValueError("its content names a file, which the model's provider would look up")


def _names_a_file(content: object) -> bool:
    if isinstance(content, dict):
        return "file_id" in content or _names_a_file([content.get("source"), content.get("content")])
    return isinstance(content, list) and any(map(_names_a_file, content))
