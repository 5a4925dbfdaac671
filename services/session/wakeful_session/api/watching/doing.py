"""What a session does now, or waits for."""

from datetime import datetime

from asyncpg import Record

from wakeful.jsontext import Json
from wakeful_session import standings
from wakeful_session.api.watching import wording
from wakeful_session.log import timestamp
from wakeful_session.spending import is_over_budget

_CALLS = ("agent.tool_use", "agent.mcp_tool_use", "project.tool_use")
_RESULTS = ("agent.tool_result", "agent.mcp_tool_result", "user.tool_result", "project.tool_result")
_REQUESTS = {"span.model_request_start": "Thinking", "summary.start": "Summarising its context"}
_ENDS = ("span.model_request_end", "summary.end")

RECENT_TYPES = (*_CALLS, *_RESULTS, *_REQUESTS, *_ENDS, "wait.started", "session.error", "agent.message")

_Doing = tuple[str, str, datetime]  # type, text, since


def activity(session: Record) -> Json:
    """Of a row of the query `fleet_rows`."""
    type, text, since = _doing(session)
    return {"type": type, "text": text, "since": timestamp(since)}


def _doing(session: Record) -> _Doing:
    since = session["status_at"]
    if session["archived_at"]:
        return "terminated", "Archived", session["archived_at"]
    if approval := _open_call(session, "confirmation", "approval", "Approve "):
        return approval
    if question := _open_call(session, "result", "custom_tool", "Answer "):
        return question
    if session["status"] == "running":
        return _at_work(session)
    if wait := standings.waiting(session):
        signal = f" for the signal {wait['signal']}" if wait["signal"] else ""
        until = f" until {wait['until'][:19]}Z" if wait["until"] else ""
        return "signal" if signal else "timer", wording.line(f"Waiting{signal}{until}"), since
    if session["status"] == "rescheduling":
        return "retry", wording.line(f"Will retry. {_last_error(session)}"), since
    if session["stop_reason"] == "retries_exhausted":
        return "error", _last_error(session) or "Stopped by an error", since
    if session["stop_reason"] == "budget_reached":
        spent = "Its budget" if is_over_budget(session) else "The workspace's monthly cap"
        return "budget", f"{spent} is spent", since
    return (
        _open_call(session, "worker", "worker", "A worker is to run ")
        or _open_call(session, "job", "tool")
        or _open_call(session, "execution", "tool")
        or ("idle", _last_words(session), since)
    )


def _open_call(session: Record, need: str, type: str, lead: str = "") -> _Doing | None:
    for opened, head, moment in session["open_heads"]:
        if opened == need:
            return type, lead + wording.of_call(head), moment
    return None


def _at_work(session: Record) -> _Doing:
    if session["owner"] is None:
        return "queued", "Waiting for a harness", session["updated_at"]
    answered, ended_threads = set(), set()
    call: tuple[bytes, datetime] | None = None
    for id, type, thread, head, moment in session["recent"]:  # The latest first.
        if type in _RESULTS or type == "wait.started":
            answered.add(wording.call_id(head))
        elif type in _CALLS and id not in answered:
            call = head, moment  # The earliest of a reply's calls is the one that runs.
        elif type in _ENDS:
            ended_threads.add(thread)
        elif type in _REQUESTS and call:
            break
        elif type in _REQUESTS and thread not in ended_threads:
            return "model", _REQUESTS[type], moment
    if call:
        return "tool", wording.of_call(call[0]), call[1]
    return "working", "Working", session["updated_at"]


def _latest(session: Record, wanted: str) -> bytes | None:
    return next((head for _, type, _, head, _ in session["recent"] if type == wanted), None)


def _last_error(session: Record) -> str:
    return wording.of_error(head) if (head := _latest(session, "session.error")) else ""


def _last_words(session: Record) -> str:
    head = _latest(session, "agent.message")
    return (head and wording.line(wording.text_at(head, "content", 0, "text"))) or "Waiting for a message"
