"""What each step logs."""

import asyncio
import functools

from wakeful import events
from wakeful.errors import InvalidRequest
from wakeful.events import USAGE_COUNTS, Entry, entry
from wakeful.jsontext import Json
from wakeful.prices import Prices
from wakeful_session.api.event_models import to_entries
from wakeful_session.api.own_harness.step_models import (
    Block,
    Idle,
    Reply,
    Result,
    Said,
    Spending,
    Step,
    Take,
    ToolUse,
    Usage,
)
from wakeful_session.api.own_harness.turn import Turn
from wakeful_session.leases import primary_thread

_prices = functools.cache(Prices)


async def perform(turn: Turn, step: Step) -> None:
    match step:
        case Idle():
            await _idle(turn, step)
        case Take():
            await turn.append(turn.queued("user.message"))
        case Reply() if not turn.queued("user.interrupt"):
            _check_no_open_calls(turn)
            await turn.append(_reply(step.content, await _spent(turn, step)))
        case Reply() | Usage():  # A reply that an interrupt has overtaken was still paid for.
            await turn.append([entry("model.usage", **events.usage_fields(await _spent(turn, step)))])
        case Result():
            await turn.append([await _result(turn, step)])
        case _:
            await turn.append(await to_entries([step], "step"))


def _reply(blocks: list[Block], spent: Json) -> list[Entry]:
    start = entry("span.model_request_start")
    shown = [_shown(block) for block in blocks if not isinstance(block, Said) or block.text.strip()]
    stop_reason = "tool_use" if any(isinstance(block, ToolUse) for block in blocks) else "end_turn"
    return [
        start,
        *(event for event, _ in shown),
        entry("model.reply", content=[rest for _, rest in shown], stop_reason=stop_reason),
        events.request_end(start.id, spent, is_error=False),
    ]


def _shown(block: Block) -> tuple[Entry, Json]:
    """Its public event, and what that leaves for `model.reply` to hold."""
    if isinstance(block, Said):
        return entry("agent.message", content=events.text_content(block.text)), {"type": "text", "text": None}
    if isinstance(block, ToolUse):
        allowed = {"evaluated_permission": "allow", "evaluation": {"type": "always_allow"}}
        call = entry("agent.tool_use", name=block.name, input=block.input, **allowed)
        return call, {"type": "tool_use", "id": block.id or call.id, "name": block.name, "input": None}
    return entry("agent.thinking"), block.model_dump()


async def _spent(turn: Turn, step: Spending) -> Json:
    usage = {name: getattr(step.usage, name) or 0 for name in USAGE_COUNTS}
    if step.cost_usd is not None:
        return usage | {"cost": round(step.cost_usd * 1e6)}
    model = turn.agent["model"] | ({"id": step.model} if step.model else {})
    # The list of prices is slow to read the first time.
    return await asyncio.to_thread(_prices(turn.transaction.settings.model_prices).spent, model, usage)


async def _result(turn: Turn, step: Result) -> Entry:
    if step.call_id not in turn.calls:
        raise InvalidRequest(f"step.call_id: this session has no open call {step.call_id}.")
    if turn.calls[step.call_id].started_at is not None:
        raise InvalidRequest(f"step.call_id: {step.call_id} has been sent to a sandbox. Run it again, or cancel it.")
    (fitted,) = await to_entries([step], "step")
    return events.result("agent.tool_use", step.call_id, fitted.body["content"], step.is_error)


async def _idle(turn: Turn, step: Idle) -> None:
    """Always ends the lease. If there is more to do, the session runs again in the same commit."""
    _check_no_open_calls(turn)
    session, thread, interrupts = turn.session, primary_thread(turn.session), turn.queued("user.interrupt")
    reason = "end_turn" if interrupts else "retries_exhausted" if step.error else step.stop_reason
    stop = {"stop_reason": {"type": reason}, "stop_details": None}
    goes_on = not turn.is_over_budget if reason == "budget_reached" else bool(turn.queued("user.message"))
    entries = [
        *interrupts,
        *([events.session_error("unknown_error", step.error, "exhausted")] if step.error else ()),
        events.thread_status("idle", thread, **stop),
        *events.session_idle(dict(session), session["budget"], stop),
        *(events.running(thread) if goes_on else ()),
    ]
    await turn.append(entries, release=True, wake_in=0 if goes_on else None)


def _check_no_open_calls(turn: Turn) -> None:
    if turn.calls:
        raise InvalidRequest(f"step: first run, answer or cancel the open calls [{', '.join(turn.calls)}].")
