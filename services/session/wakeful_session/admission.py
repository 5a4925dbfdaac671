"""What becomes of the events that a client sends. Pure: the caller holds the session's row lock.

Messages, interrupts and signals wait in the inbox until the harness takes them. Answers to tool calls and
outcomes go straight into the log. If there is now work to do, the session starts running in the same commit.
"""

from dataclasses import dataclass, field

from wakeful import events
from wakeful.errors import InvalidRequest
from wakeful.events import Entry, Thread
from wakeful_session.projection import answers_for, awaiting_client, calls_needing, open_call, project

# For each kind of answer: the field that names its call, and the events that it can answer.
ANSWERS = {
    "user.tool_confirmation": ("tool_use_id", ("agent.tool_use", "agent.mcp_tool_use", "agent.custom_tool_use")),
    "user.custom_tool_result": ("custom_tool_use_id", ("agent.custom_tool_use",)),
    "user.tool_result": ("tool_use_id", ("agent.tool_use",)),
}
_BEFORE_SYSTEM_MESSAGE = ("user.message", "user.custom_tool_result", "user.tool_result")


@dataclass
class Standing:
    """The session, as far as admission depends on it."""

    status: str
    stop_reason: str | None
    thread: Thread
    open_calls: list[str]
    calls: dict[str, tuple[str, str]]  # The type and thread of those that are open, or that this request names.
    workers: set[str]  # the threads that are not archived, if an interrupt names one
    has_outcome: bool
    has_project: bool
    over_budget: str  # which limit has been reached, if any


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
    open_calls, has_outcome = list(session.open_calls), session.has_outcome
    has_work = interrupted = False
    for index, event in enumerate(sent):
        where = f"{field_name}.{index}"
        awaiting = awaiting_client(open_calls)
        closed: list[str] = []
        if event.type in ANSWERS:
            if not _is_awaited(event, open_calls, session.calls, where):
                continue
            if thread := session.calls[event.body[ANSWERS[event.type][0]]][1]:
                event = Entry(event.id, event.type, event.body | {"session_thread_id": thread}, thread=thread)
            closed, has_work = project([event]).closed, True
            result.logged.append(event)
        elif event.type in ("user.message", "user.define_outcome"):
            _check_new_work(session, awaiting, has_outcome and event.type == "user.define_outcome", where)
            has_work, has_outcome = True, has_outcome or event.type == "user.define_outcome"
            (result.queued if event.type == "user.message" else result.logged).append(event)
        elif event.type == "system.message":
            if index == 0 or index < len(sent) - 1 or sent[index - 1].type not in _BEFORE_SYSTEM_MESSAGE:
                raise InvalidRequest(f"{where}: a system.message comes last, right after a message or a tool result.")
            result.queued.append(event)
        elif event.type == "user.interrupt":
            stopped = _calls_stopped_by(event, session, awaiting, where)
            is_halted = session.has_project and session.stop_reason in ("retries_exhausted", "budget_reached")
            is_under_way = session.status != "idle" or is_halted or has_outcome or calls_needing(open_calls, "job")
            if is_under_way or stopped or has_work:
                event.body |= {"wakeful": {"ends_outcome": True}} if has_outcome else {}
                closed = [answer for call_id in stopped for answer in answers_for(call_id)]
                result.withdrawn_calls += closed
                has_work = interrupted = True
                result.queued.append(event)
            else:
                result.logged.append(event)  # There is nothing to stop.
        else:
            (result.queued if event.type == "signal" else result.logged).append(event)
        open_calls = [call for call in open_calls if call not in closed]
        result.accepted.append(event)

    result.concerns_harness = has_work or bool(result.queued)
    if session.status == "idle" and has_work and not interrupted and (awaiting := awaiting_client(open_calls)):
        remainder = events.requires_action(awaiting)
        result.logged.append(events.entry("session.status_idle", stop_reason=remainder, stop_details=None))
    elif (session.status == "idle" and has_work) or (session.status == "rescheduling" and interrupted):
        result.logged += events.running(session.thread)
        result.starts = True
    return result


def _check_new_work(session: Standing, awaiting: list[str], is_second_outcome: bool, where: str) -> None:
    if awaiting:
        # Clients match this phrase, then interrupt and send again.
        raise InvalidRequest(
            f"{where}: the session is waiting on responses to events [{', '.join(awaiting)}]. "
            "Answer those calls, or send user.interrupt first."
        )
    if session.over_budget:
        raise InvalidRequest(f"{where}: {session.over_budget} has been reached. Raise it to go on.", "budget_reached")
    if is_second_outcome:
        raise InvalidRequest(f"{where}: the session has an outcome in progress. Wait for its end, or interrupt it.")


def _calls_stopped_by(interrupt: Entry, session: Standing, awaiting: list[str], where: str) -> list[str]:
    target = interrupt.body.get("session_thread_id")
    if target is None:
        return awaiting
    if target == session.thread.id:  # With it go the graders and checkers of its work.
        return [call_id for call_id in awaiting if session.calls[call_id][1] not in session.workers]
    if target not in session.workers:
        raise InvalidRequest(f"{where}.session_thread_id: this session has no such thread, or it is archived.")
    return [call_id for call_id in awaiting if session.calls[call_id][1] == target]


def _is_awaited(answer: Entry, open_calls: list[str], calls: dict[str, tuple[str, str]], where: str) -> bool:
    """False for a call that is closed: clients answer twice, and an interrupt can beat them to it."""
    id_field, answerable = ANSWERS[answer.type]
    call_id = answer.body[id_field]
    if call_id not in calls or calls[call_id][0] not in answerable:
        raise InvalidRequest(f"{where}.{id_field}: this session has no {' or '.join(answerable)} {call_id}.")
    unconfirmed = open_call("confirmation", call_id) in open_calls
    if answer.type == "user.tool_confirmation":
        return unconfirmed
    if unconfirmed:
        raise InvalidRequest(f"{where}.{id_field}: {call_id} needs a user.tool_confirmation before its result.")
    return open_call("worker" if answer.type == "user.tool_result" else "result", call_id) in open_calls
