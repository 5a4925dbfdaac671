"""What becomes of the events that a client sends. Pure: the caller holds the session's row lock.

Messages and interrupts wait in the inbox until the harness takes them. Answers to tool calls go
straight into the log. If there is now work to do, the session starts running in the same commit.
"""

from dataclasses import dataclass, field

from wakeful import events
from wakeful.errors import InvalidRequest
from wakeful.events import Entry, Thread
from wakeful_session.projection import answers_for, awaiting_client, open_call, project

# For each kind of answer: the field that names its call, and the events that it can answer.
ANSWERS = {
    "user.tool_confirmation": ("tool_use_id", events.CALL_TYPES),
    "user.custom_tool_result": ("custom_tool_use_id", ("agent.custom_tool_use",)),
}


@dataclass
class Standing:
    """The session, as far as admission depends on it."""

    status: str
    thread: Thread
    open_calls: list[str]
    call_types: dict[str, str]  # of the events that this request's answers name


@dataclass
class Admission:
    accepted: list[Entry] = field(default_factory=list)
    logged: list[Entry] = field(default_factory=list)
    queued: list[Entry] = field(default_factory=list)
    withdrawn_calls: list[str] = field(default_factory=list)
    concerns_harness: bool = False
    starts: bool = False


def admit(session: Standing, sent: list[Entry], field_name: str) -> Admission:
    """Raises `InvalidRequest`, in which case none of the events counts."""
    result = Admission()
    open_calls = list(session.open_calls)
    answered = interrupted = False
    for index, event in enumerate(sent):
        where = f"{field_name}.{index}"
        awaiting = awaiting_client(open_calls)
        closed: list[str] = []
        if event.type in ANSWERS:
            if not _is_awaited(event, open_calls, session.call_types, where):
                continue
            closed = project([event]).closed
            answered = True
            result.logged.append(event)
        elif event.type == "user.message":
            if awaiting:
                # Clients match this phrase, then interrupt and send again.
                raise InvalidRequest(
                    f"{where}: the session is waiting on responses to events [{', '.join(awaiting)}]. "
                    "Answer those calls, or send user.interrupt first."
                )
            result.queued.append(event)
        elif event.type == "user.interrupt":
            if event.body.get("session_thread_id") not in (None, session.thread.id):
                raise InvalidRequest(f"{where}.session_thread_id: this session has no such thread.")
            if session.status == "idle" and not (awaiting or answered or result.queued):
                result.logged.append(event)  # There is nothing to stop.
            else:
                closed = [answer for call_id in awaiting for answer in answers_for(call_id)]
                result.withdrawn_calls += closed
                interrupted = True
                result.queued.append(event)
        else:
            result.logged.append(event)
        open_calls = [call for call in open_calls if call not in closed]
        result.accepted.append(event)

    result.concerns_harness = answered or bool(result.queued)
    if session.status == "idle" and result.concerns_harness and (awaiting := awaiting_client(open_calls)):
        remainder = events.requires_action(awaiting)
        result.logged.append(events.entry("session.status_idle", stop_reason=remainder, stop_details=None))
    elif (session.status == "idle" and result.concerns_harness) or (session.status == "rescheduling" and interrupted):
        result.logged += events.running(session.thread)
        result.starts = True
    return result


def _is_awaited(answer: Entry, open_calls: list[str], call_types: dict[str, str], where: str) -> bool:
    """False for a call that is closed: clients answer twice, and an interrupt can beat them to it."""
    id_field, answerable = ANSWERS[answer.type]
    call_id = answer.body[id_field]
    if call_types.get(call_id) not in answerable:
        raise InvalidRequest(f"{where}.{id_field}: this session has no {' or '.join(answerable)} {call_id}.")
    unconfirmed = open_call("confirmation", call_id) in open_calls
    if answer.type == "user.tool_confirmation":
        return unconfirmed
    if unconfirmed:
        raise InvalidRequest(f"{where}.{id_field}: {call_id} needs a user.tool_confirmation before its result.")
    return open_call("result", call_id) in open_calls
