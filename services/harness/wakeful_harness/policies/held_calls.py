"""Answers the calls that need no I/O. Each takes its turn after the model's earlier calls."""

from collections.abc import Callable
from typing import Any

import msgspec

from wakeful.errors import InvalidRequest
from wakeful.events import Entry
from wakeful_harness.calls import Call
from wakeful_harness.plan import Plan
from wakeful_harness.policies import delegation, helpers, waiting

# Each has the type of its input, and returns nothing for as long as the call must stay open.
_TOOLS: dict[str, tuple[type, Callable[[Plan, Call, Any], list[Entry]]]] = {
    "wait": (waiting.WaitFor, waiting.wait),
    "job": (waiting.Job, waiting.job),
    "create_agent": (delegation.Creation, delegation.create_agent),
    "send_to_agent": (delegation.Sending, delegation.send_to_agent),
    "wait_for_agents": (delegation.Awaiting, delegation.wait_for_agents),
    "list_agents": (dict, delegation.list_agents),
    "send_to_parent": (delegation.Message, delegation.send_to_parent),
    "submit_result": (delegation.Submission, delegation.submit_result),
    "submit_verdict": (helpers.Verdict, helpers.submit_verdict),
}


def answer(plan: Plan) -> list[Entry]:
    state = plan.state
    for call in state.calls.values() if state.status != "idle" else ():
        if call.phase == "held" and call is state.calls_of(state.threads[call.thread])[0]:
            input_type, run = _TOOLS[call.name]
            given = {name: value for name, value in call.input.items() if value is not None}
            try:
                entries = run(plan, call, msgspec.convert(given, input_type))
            except (msgspec.ValidationError, InvalidRequest) as error:
                entries = [call.answered(str(error), is_error=True)]
            if entries:
                return entries
    return []
