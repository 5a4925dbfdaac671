"""A helper is a thread with a fresh context and the agent's tools, which looks at the work and gives a verdict."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from wakeful.events import Entry, entry, on_thread
from wakeful.excerpts import shortened
from wakeful.ids import new_id
from wakeful.jsontext import Json
from wakeful_harness import texts
from wakeful_harness.calls import Call
from wakeful_harness.plan import Plan, tell
from wakeful_harness.thread import Role, Thread

_REMINDERS = 2
_MAX_EXPLANATION_CHARACTERS = 20_000
_NO_VERDICT = {"result": "failed", "explanation": "The model that was to check the work gave no verdict."}


class Verdict(Struct, forbid_unknown_fields=True):
    result: Literal["satisfied", "needs_revision", "failed"]
    explanation: Annotated[str, Meta(pattern=r"\S")]


def start(role: Role, brief: str) -> list[Entry]:
    helper = Thread(new_id("sthr"))
    return [*on_thread(helper.id, [entry("helper.created", role=role)]), tell(helper, brief)]


def close(helper: Thread) -> list[Entry]:
    return on_thread(helper.id, [entry("helper.closed")])


def submit_verdict(_: Plan, call: Call, verdict: Verdict) -> list[Entry]:
    explanation = shortened(verdict.explanation, _MAX_EXPLANATION_CHARACTERS)
    given = entry("helper.verdict", result=verdict.result, explanation=explanation)
    return [*on_thread(call.thread, [given]), call.answered("Recorded.")]


def verdict_of(plan: Plan, helper: Thread) -> Json | None:
    """None for as long as it may still give one."""
    has_ended = plan.state.is_settled(helper) and helper.stop_reason != "retries_exhausted"
    return (helper.verdict or _NO_VERDICT) if has_ended else None


def see_to_helper(plan: Plan) -> list[Entry]:
    state = plan.state
    if len(state.threads) == 1 or not (helper := state.helper) or not state.is_settled(helper):
        return []
    if state.interrupted:
        return close(helper) if helper.role == "checker" else []  # Grading says first what a grader has used.
    if state.status == "running" and helper.stop_reason == "end_turn" and not helper.verdict:
        return [tell(helper, texts.text("no_verdict"))] if helper.inputs <= _REMINDERS else []
    return []
