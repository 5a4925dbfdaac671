"""The entries that record how a call, or another effect that is not a model request, ended."""

from wakeful import events, outputs
from wakeful.contracts.sandbox import ToolOutput
from wakeful.contracts.vault_proxy import McpListing
from wakeful.errors import Unavailable
from wakeful.events import Entry, entry, on_thread
from wakeful.jsontext import Json
from wakeful.prices import SEARCH_COST
from wakeful_harness import mcp_tools, offer, prompt
from wakeful_harness.calls import Call
from wakeful_harness.plan import Effect, Plan, Result
from wakeful_harness.state import State


def settle(plan: Plan, effect: Effect, outcome: Result) -> None:
    thread, call = plan.state.threads.get(effect.thread), plan.state.calls.get(effect.id)
    if isinstance(outcome, Unavailable):
        plan.log([events.session_error("unknown_error", f"A tool is waiting for its service. {outcome}", "retrying")])
    elif isinstance(outcome, McpListing) and thread and outcome.error:
        plan.log(on_thread(thread.id, [entry("session.error", error=outcome.error)]))
    elif isinstance(outcome, McpListing) and thread and thread.has_prompt:
        agent = offer.agent_of(plan.session, thread)
        plan.log(on_thread(thread.id, [mcp_tools.listed(agent, effect.id, outcome.tools, thread.tool_names)]))
    elif isinstance(outcome, ToolOutput) and call:
        _settle_call(plan, call, outcome)
    elif effect.kind == "release" and call:
        plan.log([entry("wait.parked", tool_use_id=call.id)])


def _settle_call(plan: Plan, call: Call, output: ToolOutput) -> None:
    state = plan.state
    remarks = [entry("session.error", error=error) for error in output.errors]
    if output.usage:
        model = offer.agent_of(plan.session, state.threads[call.thread])["model"]
        spent = plan.situation.config.prices.spent(model, output.usage)
        spent["cost"] += 0 if output.is_error else SEARCH_COST
        remarks.append(entry("model.usage", **events.usage_fields(spent)))
    if output.skills and call.by_model and not state.threads[call.thread].knows_repository_skills:
        remarks.append(entry("context.skills", text=f"[{prompt.listed_skills(output.skills)}]"))
    hand = call.hand
    news = outputs.news_of_hand(hand, output, state.notices.get(hand), state.checkpoints.get(hand, 0)) if hand else []
    plan.log([*on_thread(call.thread, remarks), *news])
    notice = next((each.body["text"] for each in news if each.type == "sandbox.replaced"), None)
    told = {"notice": notice} if notice and not call.by_model else {}
    plan.log([result(state, call, output.content, output.is_error, **told)])
    if call.type == "job.tool_use" and not call.cancelled and (state.status, state.stop_reason) == ("idle", "end_turn"):
        plan.log([entry("session.status_running")])


def result(state: State, call: Call, content: list[Json], is_error: bool, **fields: object) -> Entry:
    untold = state.untold.get(call.hand or "") if call.by_model else None
    return call.result([*events.text_content(f"[{untold}]\n"), *content] if untold else content, is_error, **fields)
