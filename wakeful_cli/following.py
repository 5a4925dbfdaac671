"""Follows a session's log as it grows."""

import time
from collections.abc import Iterator
from datetime import timedelta
from enum import IntEnum

import msgspec
from rich.spinner import Spinner
from rich.text import Text

from wakeful import Event, Session, Wakeful
from wakeful_cli import approvals, asking
from wakeful_cli.output import Output, counted, dollars, short_id, usd_of
from wakeful_cli.terminal import TOOL_CALLS, gist, one_line
from wakeful_cli.tether import Tether


class Ending(IntEnum):
    """The exit statuses. 2 is a mistake in the command itself."""

    FINISHED = 0
    FAILED = 1
    NEEDS_YOU = 3
    NOT_APPLIED = 4
    INTERRUPTED = 130


def spend(session: Session) -> str:
    cap = f" of {dollars(usd_of(session.budget['max_list_cost']))}" if session.budget else ""
    return dollars(session.wakeful.cost_usd) + cap


def show(output: Output, event: Event) -> None:
    if output.as_json:
        output.json(msgspec.to_builtins(event))
    else:
        output.terminal.show(event)


class Follower:
    def __init__(self, client: Wakeful, output: Output, session: Session, tether: Tether | None = None) -> None:
        """From the end of the log as `session` has it."""
        self._client, self._output, self._session, self._tether = client, output, session, tether
        self._next = session.wakeful.log_length
        self._began, self._calls, self._activity = time.monotonic(), 0, "Starting"
        self._spinner, self._is_interrupted = Spinner("dots"), False

    def until_rest(self, *, may_ask: bool) -> Ending:
        approver = approvals.Approver(self._client, self._session.id)
        while True:
            with self._output.terminal.footer(self):
                idle = next(filter(self._is_rest, self._events()), None)
            if not idle:
                self._output.terminal.say("The session has been archived.", "yellow")
                return Ending.FAILED
            if (reason := idle.data["stop_reason"]["type"]) != "requires_action":
                return self._ending(reason)
            calls = approvals.unanswered(self._client, self._session)
            if calls and may_ask and asking.can_ask():
                approver.decide(calls[0])
            elif calls or self._lacks_own_tool():
                self.say_what_waits()
                return Ending.NEEDS_YOU

    def until_archived(self) -> None:
        for _ in self._events():
            pass

    def say_what_waits(self) -> None:
        id = short_id(self._session.id)
        if approvals.unanswered(self._client, self._session):
            self._output.terminal.say(f"It waits for approval: `wakeful sessions approve {id}`, or `deny`.", "yellow")
        elif self._lacks_own_tool():
            self._output.terminal.say("It waits for a result from the program that has its custom tools.", "yellow")

    def summary(self) -> str:
        elapsed = timedelta(seconds=round(time.monotonic() - self._began))
        return f"{elapsed} · {counted(self._calls, 'tool call')} · {spend(self._session)}"

    def __rich__(self) -> Spinner:
        line = Text(f"{self.summary()} · {one_line(self._activity[:200])}", "dim")
        line.truncate(self._output.terminal.console.width - 3, overflow="ellipsis")
        self._spinner.update(text=line)
        return self._spinner

    def _ending(self, stop_reason: str) -> Ending:
        if self._is_interrupted:  # From elsewhere, such as the console.
            self._output.terminal.say("\nInterrupted.", "yellow")
            return Ending.INTERRUPTED
        progress = self._session.wakeful.progress
        is_stuck = progress and progress["stage"] != "finished"
        return Ending.FINISHED if stop_reason == "end_turn" and not is_stuck else Ending.FAILED

    def _lacks_own_tool(self) -> bool:
        """A built-in tool that waits has a self-hosted worker, which will answer."""
        return any(
            call.type == "agent.custom_tool_use" for call in approvals.awaited_calls(self._client, self._session)
        )

    def _is_rest(self, event: Event) -> bool:
        """An idle that something has since ended is not."""
        if event.type != "session.status_idle" or self._session.status in ("running", "rescheduling"):
            return False
        (latest,) = self._client.get_events(self._session.id, -1, types=["session.status_idle"])
        is_answered = event.data["stop_reason"]["type"] == "requires_action" and not self._session.wakeful.awaiting
        is_funded = event.data["stop_reason"]["type"] == "budget_reached" and self._has_money_left()
        return latest.id == event.id and not is_answered and not is_funded

    def _has_money_left(self) -> bool:
        budget, extras = self._session.budget, self._session.wakeful
        return bool(budget and extras.cost_usd < usd_of(budget["max_list_cost"]) and extras.monthly_cap != "reached")

    def _events(self) -> Iterator[Event]:
        for event in self._client.get_events(self._session.id, self._next, follow=True):
            self._next = (event.position or 0) + 1
            show(self._output, event)
            if event.type in TOOL_CALLS:
                self._calls, self._activity = self._calls + 1, gist(event)
            elif event.type == "span.model_request_start":
                self._activity = "Thinking"
            elif event.type == "session.status_rescheduled":
                self._activity = "Waiting"
            elif event.type in ("user.interrupt", "user.message") and not event.data.get("session_thread_id"):
                self._is_interrupted = event.type == "user.interrupt"
            is_milestone = event.type in ("project.progress", "session.status_idle")
            if is_milestone or (event.type == "span.model_request_end" and (self._output.is_terminal or self._tether)):
                self._session = self._client.get_session(self._session.id)
                if self._tether:
                    self._session = self._tether.pay_out(self._session)
            if is_milestone and self._session.wakeful.progress:
                self._output.terminal.say(f"{dollars(self._session.wakeful.cost_usd)} so far", "dim")
            yield event
