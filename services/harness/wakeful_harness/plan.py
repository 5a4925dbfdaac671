"""What rules work on: the entries that are about to be logged, and the state that they lead to."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from wakeful import events
from wakeful.contracts.sandbox import ToolOutput
from wakeful.contracts.session import SessionView
from wakeful.contracts.vault_proxy import McpListing
from wakeful.errors import Unavailable
from wakeful.events import Entry, entry
from wakeful.jsontext import Json
from wakeful.prices import Prices
from wakeful_harness.reply import Reply
from wakeful_harness.state import State
from wakeful_harness.thread import Thread
from wakeful_harness.transcript import Cut

_MAX_BACKOFF_SECONDS = 60
_MAX_OUTAGE_BACKOFF_SECONDS = 300


class Effect(NamedTuple):
    kind: Literal["request", "execute", "cancel", "list", "release"]
    id: str  # of the event that asks for it, or the name of an MCP server
    thread: str


Result = ToolOutput | McpListing | Unavailable | None


@dataclass
class Attempt:
    """A model request of our own, finished or not."""

    model: Json
    reply: Reply
    cut: Cut | None = None  # if it asks for a summary
    is_native: bool = False  # if that is the provider's own
    permissions: dict[str, Json] = field(default_factory=dict)  # by call, for the `auto` policy
    judges: list["Attempt"] = field(default_factory=list)


@dataclass
class Config:
    prices: Prices
    compact_at_tokens: int
    max_request_bytes: int
    attempts: int
    first_delay: float
    outage_seconds: float

    def retry_delay(self, failures: int, retry_after: float) -> float:
        longest = _MAX_BACKOFF_SECONDS if failures < self.attempts else _MAX_OUTAGE_BACKOFF_SECONDS
        return max(retry_after, min(self.first_delay * 2.0 ** min(failures, 30), longest) * random.uniform(0.75, 1))


@dataclass
class Situation:
    """What the log does not say."""

    session: SessionView
    config: Config
    now: float
    position: int  # No entry of this plan will come before it.
    attempts: dict[str, Attempt] = field(default_factory=dict)  # by the id of the entry that started each
    finished: dict[Effect, Result] = field(default_factory=dict)
    leaving: bool = False


class Plan:
    def __init__(self, state: State, situation: Situation) -> None:
        self.state = state.copy()
        self.situation = situation
        self.session = situation.session
        self.inbox = list(situation.session.inbox)
        self.entries: list[Entry] = []

    @property
    def is_over_budget(self) -> bool:
        budget = self.session.budget
        return self.session.is_workspace_capped or (budget is not None and self.state.spent["cost"] >= budget)

    @property
    def is_at_rest(self) -> bool:
        """The agent holds its work to be done, and the session will idle unless a policy has more for it."""
        state = self.state
        return (
            state.status == "running"
            and state.primary.stop_reason == "end_turn"
            and not state.interrupted
            and (state.is_being_checked or all(map(state.is_settled, state.threads.values())))
        )

    def queued(self, type: str) -> list[Entry]:
        return [event for event in self.inbox if event.type == type]

    def spent(self, attempt: Attempt) -> Json:
        return self.situation.config.prices.spent(attempt.model, attempt.reply.usage)

    def status(self, thread: Thread, status: str, **fields: object) -> Entry:
        if thread.is_helper:
            changed = entry(f"helper.status_{status}", **fields)
        else:
            named = events.Thread(thread.id, thread.agent_name) if thread.id else self.session.thread
            changed = events.thread_status(status, named, **fields)
        changed.thread = thread.id
        return changed

    def log(self, entries: list[Entry]) -> None:
        for each in entries:
            self.state.fold(each)
        self.entries += entries
        if self.inbox:
            taken = {each.id for each in entries}
            self.inbox = [event for event in self.inbox if event.id not in taken]


Rule = Callable[[Plan], list[Entry]]


def tell(thread: Thread, text: str) -> Entry:
    """Gives a thread that rests something to answer."""
    (message,) = events.on_thread(thread.id, [entry("context.message", content=events.text_content(text))])
    return message


def giving_up(error_type: str, message: str, **fields: object) -> list[Entry]:
    """Ends the turn. The session stays usable."""
    error = events.error_object(error_type, message, "exhausted", **fields)
    return [entry("session.error", error=error), entry("model.failed", retry_at=None)]
