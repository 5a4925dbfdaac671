"""The `get_events` tool: a thread searches and rereads its own part of the log, however long ago that was."""

from collections.abc import AsyncIterator
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from wakeful.contracts.sandbox import ToolOutput, error_output
from wakeful.contracts.session import SessionService, Slice
from wakeful.events import CALL_TYPES, RESULT_TYPES, Entry, text_content, text_of
from wakeful.jsontext import Json, dumps
from wakeful_harness.sizes import MEDIA_TYPES
from wakeful_harness.thread import INPUT_TYPES

# Only what the model has said or been shown. A client's own calls and notes are not for it.
_TYPES = (*INPUT_TYPES, "agent.message", *CALL_TYPES, *RESULT_TYPES, "context.summary")
_MARK = "From the log"
_MAX_CHARACTERS = 30_000
_EXCERPT_CHARACTERS = 600
_POSITIONS_PER_QUERY = 50_000  # So that no search keeps the database for long.
_EVENTS_PER_QUERY = 50
_MAX_MEDIA = 4

_Position = Annotated[int, Meta(ge=0, le=2**53)]


class _Input(Struct, forbid_unknown_fields=True):
    query: Annotated[str, Meta(max_length=1000)] = ""
    start: _Position = 0
    before: _Position | None = None
    event: _Position | None = None
    offset: _Position = 0


async def get_events(
    sessions: SessionService, session_id: str, thread: str, input: Json, end: int, max_characters: int
) -> ToolOutput:
    """`end` is the position of the call, so that a successor gives the same answer."""
    try:
        asked = msgspec.convert({name: value for name, value in input.items() if value is not None}, _Input)
    except msgspec.ValidationError as error:
        return error_output(str(error))
    room = min(max_characters, _MAX_CHARACTERS) - 2 * _EXCERPT_CHARACTERS
    if asked.event is not None:
        found = await sessions.get_events(session_id, Slice(asked.event, asked.event + 1, thread, _TYPES))
        return _whole(found[0], asked.offset, room) if found else error_output("event: you have none at this position.")
    stop = end if asked.before is None else min(asked.before, end)
    wanted = Slice(asked.start, stop, thread, _TYPES, asked.query, asked.before is not None, _EVENTS_PER_QUERY)
    lines, more = [], ""
    async for each in _walk(sessions, session_id, wanted):
        text = _text(each)
        if text.startswith((_MARK, "get_events {")) and asked.query:  # It would find its own earlier searches.
            continue
        if (hit := text.lower().find(asked.query.lower())) < 0:
            continue
        if room <= 0:
            position = each.position or 0
            more = f"There is more: use {f'before={position + 1}' if wanted.backwards else f'start={position}'}."
            break
        lines.append(_excerpt(each, text, hit))
        room -= len(lines[-1]) + 2
    shown = lines[::-1] if wanted.backwards else lines
    report = [f"{_MARK}, with each event's position:" if shown else f"{_MARK}: nothing matches.", *shown, more]
    return ToolOutput(text_content("\n\n".join(report).strip()), is_error=False)


async def _walk(sessions: SessionService, session_id: str, wanted: Slice) -> AsyncIterator[Entry]:
    start, stop = wanted.start, wanted.stop
    while start < stop:
        low = max(start, stop - _POSITIONS_PER_QUERY) if wanted.backwards else start
        high = min(stop, low + _POSITIONS_PER_QUERY)
        page = await sessions.get_events(session_id, msgspec.structs.replace(wanted, start=low, stop=high))
        for each in page:
            yield each
        if wanted.backwards:
            stop = page[-1].position or 0 if page else low
        else:
            start = (page[-1].position or 0) + 1 if page else high


def _text(entry: Entry) -> str:
    body = entry.body
    if entry.type in CALL_TYPES:
        fields = (
            f"{name}: {each if isinstance(each, str) else dumps(each).decode()}" for name, each in body["input"].items()
        )
        return f"{body['name']} {{{', '.join(fields)}}}"
    if entry.type == "context.summary":
        return f"{body.get('block', {}).get('content', '')}\n{body['text']}".strip()
    return "\n".join(map(_text_of_block, body.get("content") or ()))


def _text_of_block(block: Json) -> str:
    if block["type"] == "search_result":
        return f"{block['title']} ({block['source']})\n{text_of(block['content'])}"
    if block["type"] == "text":
        return str(block["text"])
    return str(block["source"]["data"]) if block["source"]["type"] == "text" else f"[{block['type']}]"


def _excerpt(entry: Entry, text: str, hit: int) -> str:
    offset = max(0, min(hit - _EXCERPT_CHARACTERS // 3, len(text) - _EXCERPT_CHARACTERS))
    part = f" (from offset {offset} of {len(text)} characters)" if len(text) > _EXCERPT_CHARACTERS else ""
    return f"[{entry.position}] {entry.type}{part}\n{text[offset : offset + _EXCERPT_CHARACTERS]}"


def _whole(entry: Entry, offset: int, room: int) -> ToolOutput:
    text = _text(entry)
    more = f"\n[It goes on at offset={offset + room}, of {len(text)}.]" if offset + room < len(text) else ""
    blocks = entry.body.get("content") or () if not offset else ()
    media = [block for block in blocks if block["type"] in MEDIA_TYPES and block["source"]["type"] != "text"]
    shown = f"{_MARK}: [{entry.position}] {entry.type}\n{text[offset : offset + room]}{more}"
    return ToolOutput(text_content(shown) + media[:_MAX_MEDIA], is_error=False)
