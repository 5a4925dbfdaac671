"""Outcomes: each time that the agent ends its turn, a grader holds its work against the rubric."""

from wakeful import events
from wakeful.events import Entry, entry
from wakeful.jsontext import Json
from wakeful_harness import texts
from wakeful_harness.plan import Plan, tell
from wakeful_harness.policies import helpers
from wakeful_harness.state import Outcome
from wakeful_harness.thread import Thread


def grade(plan: Plan) -> list[Entry]:
    state = plan.state
    if not (outcome := state.outcome):
        return []
    grader = state.helper if outcome.evaluation_id else None
    if state.interrupted and all(thread.status == "idle" for thread in state.threads.values()):
        return _end(outcome, grader, {"result": "interrupted", "explanation": "The user interrupted."})
    if not plan.is_at_rest or (state.is_being_checked and not grader):
        return []
    if not grader:
        definition = outcome.definition
        brief = texts.text("grade").format(
            description=definition["description"], rubric=definition["rubric"]["content"], said=state.primary.said
        )
        return [_span("start", outcome), *helpers.start("grader", brief)]
    if not (verdict := helpers.verdict_of(plan, grader)):
        return [_span("ongoing", outcome)] if grader.spent["output_tokens"] > outcome.reported_tokens else []
    if verdict["result"] != "needs_revision":
        return _end(outcome, grader, verdict)
    is_last = outcome.iteration + 1 >= outcome.definition["max_iterations"]
    ending = _end(outcome, grader, verdict | {"result": "max_iterations_reached"} if is_last else verdict)
    feedback = texts.text("last_revision" if is_last else "revise").format(explanation=verdict["explanation"])
    return [*ending, tell(state.primary, feedback)]


def _end(outcome: Outcome, grader: Thread | None, verdict: Json) -> list[Entry]:
    usage = events.usage_fields(grader.spent if grader else events.nothing_spent())["model_usage"]
    end = _span("end", outcome, **verdict, outcome_evaluation_start_id=outcome.evaluation_id, usage=usage)
    return [end, *(helpers.close(grader) if grader else ())]


def _span(edge: str, outcome: Outcome, **fields: object) -> Entry:
    named = {"outcome_id": outcome.definition["outcome_id"], "iteration": outcome.iteration}
    return entry(f"span.outcome_evaluation_{edge}", **named, **fields)
