"""The `wait` tool, which parks a thread, and the `job` tool, whose commands outlast their call."""

from datetime import UTC, datetime
from typing import Annotated

from msgspec import Meta, Struct

from wakeful import events
from wakeful.contracts.hands import MAIN
from wakeful.errors import InvalidRequest
from wakeful.events import PRIMARY, Entry, entry, on_thread
from wakeful_harness import texts
from wakeful_harness.calls import Call, Wait
from wakeful_harness.plan import Plan
from wakeful_harness.state import State

MAX_JOBS = 8
MAX_JOB_MS = 24 * 3600 * 1000
MAX_WAIT_SECONDS = 366 * 24 * 3600

_KEEPS_SANDBOXES_SECONDS = 300  # A short wait is often for something that runs in one.


class WaitFor(Struct, forbid_unknown_fields=True):
    seconds: Annotated[float, Meta(ge=0, le=MAX_WAIT_SECONDS)] | None = None
    until: Annotated[datetime, Meta(tz=True)] | None = None
    signal: Annotated[str, Meta(pattern=events.SIGNAL_NAME)] | None = None


class Job(Struct, forbid_unknown_fields=True):
    command: Annotated[str, Meta(pattern=r"^[^\x00]+$")] | None = None
    timeout_ms: Annotated[int, Meta(ge=1, le=MAX_JOB_MS)] = MAX_JOB_MS
    stop: str | None = None
    hand: str = MAIN


def wait(plan: Plan, call: Call, asked: WaitFor) -> list[Entry]:
    if not call.wait:
        return [_started(plan.situation.now, call, asked)]
    cause, taken = _why_it_ends(plan, call, call.wait)
    if not cause:
        return []
    now = datetime.fromtimestamp(plan.situation.now, UTC).isoformat(timespec="seconds")
    return [*taken, entry("wait.ended", tool_use_id=call.id), call.answered(f"It is {now}. {cause}")]


def _started(now: float, call: Call, asked: WaitFor) -> Entry:
    times = [now + asked.seconds] if asked.seconds is not None else []
    times += [asked.until.timestamp()] if asked.until else []
    until = min(times, default=None)
    if until is None and not asked.signal:
        raise InvalidRequest("Give `seconds`, `until` or `signal`.")
    if until and until > now + MAX_WAIT_SECONDS:
        raise InvalidRequest("until: a wait lasts at most 366 days.")
    until = until and max(until, now)
    is_long = until is None or until - now > _KEEPS_SANDBOXES_SECONDS
    return entry("wait.started", tool_use_id=call.id, until=until, signal=asked.signal, frees_sandboxes=is_long)


def _why_it_ends(plan: Plan, call: Call, wait: Wait) -> tuple[str, list[Entry]]:
    for signal in plan.queued("signal"):
        if signal.body["name"] == wait.signal:
            return f"The signal {wait.signal} has come.\n{signal.body.get('text', '')}".strip(), [signal]
    if wait.until is not None and plan.situation.now >= wait.until:
        return f"The time is up, and the signal {wait.signal} has not come." if wait.signal else "The time is up.", []
    if plan.state.threads[call.thread].mail or (call.thread == PRIMARY and plan.queued("user.message")):
        return "A message has ended the wait early.", []
    return "", []


def job(plan: Plan, call: Call, asked: Job) -> list[Entry]:
    jobs = {each.id: each for each in plan.state.side_calls("job") if not each.cancelled}
    if bool(asked.command) == bool(asked.stop):
        raise InvalidRequest("Give either `command` or `stop`.")
    if asked.stop:
        if asked.stop not in jobs:
            raise InvalidRequest(f"stop: no such job is running. Running: {', '.join(jobs) or 'none'}.")
        return [entry("call.cancelled", tool_use_id=asked.stop), call.answered("The job is being stopped.")]
    if len(jobs) >= MAX_JOBS:
        raise InvalidRequest(f"At most {MAX_JOBS} jobs run at once. Running: {', '.join(jobs)}.")
    input = {"command": asked.command, "timeout_ms": asked.timeout_ms}
    (started,) = on_thread(call.thread, [entry("job.tool_use", name="job", input=input, hand=asked.hand)])
    return [started, call.answered(f"The job {started.id} has started. You will get its output when it ends.")]


def reminder(state: State) -> str:
    """For an agent whose work is about to be checked."""
    return texts.text("jobs_running").format(jobs=", ".join(job.id for job in state.side_calls("job")))
