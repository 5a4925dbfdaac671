"""Decides what to log next. No I/O happens here.

A plan first logs the outcomes of finished effects, then applies the first rule that has something to
say, over and over, until none has. All of that is one commit. What should then be in flight follows
from the state alone, which is why recovery needs no path of its own: a successor plans with nothing
in flight, and starts whatever the state calls for.

New behaviour is a new rule in `RULES`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from wakeful import events
from wakeful.contracts.sandbox import ToolOutput, error_output
from wakeful.contracts.session import SessionView
from wakeful.contracts.vault_proxy import McpListing
from wakeful.errors import Unavailable
from wakeful.events import Entry, entry
from wakeful.jsontext import Json
from wakeful_harness import mcp_tools, outcomes, prompt
from wakeful_harness.outcomes import RetryPolicy
from wakeful_harness.reply import Reply
from wakeful_harness.state import Call, State


class Effect(NamedTuple):
    kind: Literal["request", "execute", "cancel", "list"]
    id: str  # of the event that asks for it, or the name of an MCP server


Outcome = ToolOutput | McpListing | Unavailable | None


@dataclass
class Situation:
    """What the log does not say."""

    session: SessionView
    retries: RetryPolicy
    now: float
    reply: Reply | None = None  # to our own request, finished or not
    finished: dict[Effect, Outcome] = field(default_factory=dict)
    leaving: bool = False


class Plan:
    def __init__(self, state: State, situation: Situation) -> None:
        self.state = state.copy()
        self.situation = situation
        self.inbox = list(situation.session.inbox)
        self.entries: list[Entry] = []
        self.log(_settle_request(self))
        for effect, outcome in situation.finished.items():
            self.log(_settle(self, effect, outcome))
        while not situation.leaving and (entries := next(filter(None, (rule(self) for rule in RULES)), None)):
            self.log(entries)
        self.effects = [] if situation.leaving else _effects(self.state, situation.session.agent)

    @property
    def wake_in(self) -> float | None:
        """When the session next needs a harness, if no effect ends and no client acts before then."""
        if self.situation.leaving:
            return 0
        if self.state.status == "rescheduling":
            return self.state.retry_at - self.situation.now
        return None

    def queued(self, type: str) -> list[Entry]:
        return [event for event in self.inbox if event.type == type]

    def log(self, entries: list[Entry]) -> None:
        for each in entries:
            self.state.fold(each)
        self.entries += entries
        if self.inbox:
            taken = {each.id for each in entries}
            self.inbox = [event for event in self.inbox if event.id not in taken]


def _effects(state: State, agent: Json) -> list[Effect]:
    effects = [Effect("request", state.request_id)] if state.request_id else []
    for call in state.calls.values():
        if call.phase == "started" and (call.by_client or state.status != "idle"):
            effects.append(Effect("cancel" if state.interrupted and not call.by_client else "execute", call.id))
    if state.status == "running" and not state.interrupted:
        effects += [Effect("list", server) for server in state.servers_to_list(agent)]
    return effects


def _settle_request(plan: Plan) -> list[Entry]:
    state, situation, reply = plan.state, plan.situation, plan.situation.reply
    if not state.request_id:
        return []
    if reply is None:  # It died with its harness.
        return [outcomes.request_end(Reply(state.request_id), is_error=True)]
    if plan.queued("user.interrupt"):
        return [outcomes.request_end(reply, is_error=False)]
    if reply.failure:
        return outcomes.of_failure(reply, reply.failure, state, situation.session, situation.retries, situation.now)
    if reply.complete:
        return outcomes.of_reply(reply, state, situation.session)
    return [outcomes.request_end(reply, is_error=True)] if situation.leaving else []


def _settle(plan: Plan, effect: Effect, outcome: Outcome) -> list[Entry]:
    if isinstance(outcome, Unavailable):
        return [events.session_error("unknown_error", f"A tool is waiting for its service. {outcome}", "retrying")]
    if isinstance(outcome, McpListing):
        if outcome.error:
            return [entry("session.error", error=outcome.error)]
        return [mcp_tools.listed(plan.situation.session.agent, effect.id, outcome.tools, plan.state.mcp_tools)]
    if outcome is None or effect.id not in plan.state.calls:
        return []
    usage = [entry("model.usage", model_usage=outcome.usage)] if outcome.usage else []
    errors = [entry("session.error", error=error) for error in outcome.errors]
    call = plan.state.calls[effect.id]
    news = _news_of_hand(plan.state, call.hand, outcome) if call.hand else []
    plan.log([*errors, *usage, *news])
    notice = next((each.body["text"] for each in news if each.type == "sandbox.replaced"), None)
    return [_result(plan.state, call, outcome, **({"notice": notice} if notice and call.by_client else {}))]


def _news_of_hand(state: State, hand: str, output: ToolOutput) -> list[Entry]:
    """Every output has its hand's latest notice and checkpoint, so a crash cannot lose either."""
    entries = []
    if (notice := output.notice) and notice.id != state.notices.get(hand):
        entries.append(
            entry("sandbox.replaced", hand=hand, notice_id=notice.id, text=notice.text, is_loss=notice.is_loss)
        )
        if notice.is_loss:
            lost = events.error_object("unknown_error", notice.text, wakeful={"code": "sandbox_lost", "hand": hand})
            entries.append(entry("session.error", error=lost))
    if (checkpoint := output.checkpoint) and checkpoint.number > state.checkpoints.get(hand, 0):
        # The hand's name comes first in the body, where a fork looks for it.
        entries.append(entry("sandbox.checkpoint", hand=hand, checkpoint_id=checkpoint.id, number=checkpoint.number))
    return entries


def _result(state: State, call: Call, output: ToolOutput, **fields: object) -> Entry:
    untold = "" if call.by_client else state.untold.get(call.hand or "")
    content = [*events.text_content(f"[{untold}]\n"), *output.content] if untold else output.content
    return events.result(call.type, call.id, content, output.is_error, **fields)


def _idle(plan: Plan, stop_reason: dict[str, object], stop_details: dict[str, object] | None = None) -> list[Entry]:
    thread = plan.situation.session.thread
    entries = events.idle(thread, plan.state.usage, stop_reason, stop_details)
    if stop_reason["type"] in ("end_turn", "refusal") and plan.queued("user.message"):
        entries += events.running(thread)
    return entries


def take_interrupts(plan: Plan) -> list[Entry]:
    return plan.queued("user.interrupt") if plan.state.status != "idle" else []


def close_calls_that_will_not_run(plan: Plan) -> list[Entry]:
    state = plan.state
    if state.status == "idle":
        return []
    doomed = state.agent_calls("refused", *(("asking", "with_client", "ready") if state.interrupted else ()))
    interrupted = "The user interrupted before this call had a result."
    return [_result(state, call, error_output(call.refusal or interrupted)) for call in doomed[:1]]


def start_ready_calls(plan: Plan) -> list[Entry]:
    """Logged first, so that a successor can tell a call that may have been sent from one that was not."""
    return [entry("call.started", tool_use_id=call.id) for call in plan.state.startable()]


def go_on_or_stop(plan: Plan) -> list[Entry]:
    state, session = plan.state, plan.situation.session
    if state.status == "idle" or state.request_id or state.agent_calls("started"):
        return []
    if state.interrupted:
        return _idle(plan, {"type": "end_turn"})
    if waiting := state.agent_calls("asking", "with_client"):
        return _idle(plan, events.requires_action([call.id for call in waiting]))
    if state.ending:
        return _idle(plan, **state.ending)
    if state.status == "rescheduling":
        return events.running(session.thread) if plan.situation.now >= state.retry_at else []
    if messages := plan.queued("user.message"):
        return messages
    if not state.owes_reply:
        return _idle(plan, {"type": "end_turn"})
    if not state.has_context:
        return [prompt.context_start(session, plan.situation.now)]
    if state.servers_to_list(session.agent):
        return []
    return [entry("span.model_request_start")]


RULES: list[Callable[[Plan], list[Entry]]] = [
    take_interrupts,
    close_calls_that_will_not_run,
    start_ready_calls,
    go_on_or_stop,
]
