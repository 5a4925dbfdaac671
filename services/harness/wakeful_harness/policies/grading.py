"""Outcomes: each time that the agent ends its turn, a grader holds its work against the rubric."""

from wakeful import events
from wakeful.events import Entry, entry
from wakeful.jsontext import Json
from wakeful_harness import texts
from wakeful_harness.long_running import rounds
from wakeful_harness.plan import Plan, tell
from wakeful_harness.policies import helpers, waiting
from wakeful_harness.state import Outcome
from wakeful_harness.thread import Thread


def grade(plan: Plan) -> list[Entry]:
    state = plan.state
    if not (outcome := state.outcome):
        return []
    grader = state.helper if outcome.evaluation_id else None
    if outcome.is_interrupted and all(each.status == "idle" for each in (state.primary, grader) if each):
        return _end(outcome, grader, {"result": "interrupted", "explanation": "The user interrupted."})
    if not plan.is_at_rest or (not grader and (state.is_being_checked or rounds.is_under_way(plan))):
        return []
    if not grader and state.side_calls("job") and not outcome.was_reminded:
        return [entry("outcome.reminded"), tell(state.primary, f"[{waiting.reminder(state)}]")]
    if not grader:
        definition = outcome.definition
        brief = texts.text("grade").format(
            description=definition["description"], rubric=definition["rubric"]["content"], said=state.primary.said
        )
        return [_span("start", outcome), *helpers.start("grader", brief)]
    if not (verdict := helpers.verdict_of(plan, grader)):
        return [_span("ongoing", outcome)] if grader.spent["output_tokens"] > outcome.reported_tokens else []
    is_last = verdict["result"] == "needs_revision" and outcome.iteration + 1 >= outcome.definition["max_iterations"]
    return _end(outcome, grader, verdict | {"result": "max_iterations_reached"} if is_last else verdict)


def _end(outcome: Outcome, grader: Thread | None, verdict: Json) -> list[Entry]:
    usage = events.usage_fields(grader.spent if grader else events.nothing_spent())["model_usage"]
    end = _span("end", outcome, **verdict, outcome_evaluation_start_id=outcome.evaluation_id, usage=usage)
    return [end, *(helpers.close(grader) if grader else ())]


def _span(edge: str, outcome: Outcome, **fields: object) -> Entry:
    named = {"outcome_id": outcome.definition["outcome_id"], "iteration": outcome.iteration}
    return entry(f"span.outcome_evaluation_{edge}", **named, **fields)
