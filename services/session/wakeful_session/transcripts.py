"""A session's conversation as plain text, for a model to read."""

from asyncpg import Record

from wakeful.database import Database
from wakeful.events import text_of
from wakeful.excerpts import shortened
from wakeful.jsontext import dumps, loads
from wakeful_session import log

_MAX_CHARACTERS = 1_000_000
_MESSAGE_CHARACTERS = 50_000
_TOOL_CHARACTERS = 2000

_MESSAGES = ("user.message", "agent.message", "agent.thread_message_sent", "agent.thread_message_received")
_CALLS = ("agent.tool_use", "agent.mcp_tool_use", "agent.custom_tool_use")
_RESULTS = ("agent.tool_result", "agent.mcp_tool_result", "user.custom_tool_result", "user.tool_result")
_OTHERS = ("user.define_outcome", "user.tool_confirmation", "user.interrupt", "session.error")


async def transcript(database: Database, session: Record) -> str:
    """Of a session that is too long, the end."""
    types = (*_MESSAGES, *_CALLS, *_RESULTS, *_OTHERS)
    selection = log.Selection(session["key"], 0, session["length"], types, backwards=True)
    newest_first: list[str] = []
    room, has_earlier = _MAX_CHARACTERS, True
    while has_earlier and room > 0:
        page, has_earlier = await log.read(database, selection)
        for event in page:
            if room <= 0:
                has_earlier = True
                break
            newest_first.append(_passage(event))
            room -= len(newest_first[-1])
            selection.stop = event.position or 0
    if has_earlier:
        newest_first.append("[Earlier events are left out.]")
    dates = f"from {session['created_at']:%Y-%m-%d %H:%M} to {session['updated_at']:%Y-%m-%d %H:%M} UTC"
    title = loads(session["document"])["title"] or "untitled"
    return "\n\n".join([f"Session {session['id']} ({title}), {dates}", *reversed(newest_first)]) + "\n"


def _passage(event: log.Event) -> str:
    body = loads(event.body)
    if event.type in _CALLS:
        text = f"{body['name']} {dumps(body['input']).decode()}"
    else:
        text = event.body.decode() if event.type in _OTHERS else text_of(body.get("content"))
    limit = _TOOL_CHARACTERS if event.type in _CALLS + _RESULTS else _MESSAGE_CHARACTERS
    remarks = (f" in thread {event.thread}" if event.thread else "") + (", an error" if body.get("is_error") else "")
    # Indented, so that no content can pass for the heading of a user's message.
    lines = (f"  {line}" for line in shortened(text, limit).splitlines())
    return "\n".join([f"[{event.type}{remarks}, {event.processed_at:%Y-%m-%d %H:%M}]", *lines])
