"""Decides what to log next. No I/O happens here.

A plan first logs how finished effects ended, then applies the first rule that has something to say, over
and over, until none has. All of that is one commit. What should then be in flight follows from the state
alone, which is why recovery needs no path of its own: a successor plans with nothing in flight, and starts
whatever the state calls for.

New behaviour is a new rule in `RULES`.
"""

from wakeful_harness import endings, offer, results, snapshots, turns
from wakeful_harness.long_running import rounds
from wakeful_harness.plan import Effect, Plan, Rule, Situation
from wakeful_harness.policies import compaction, delegation, grading, held_calls, helpers, repeats
from wakeful_harness.state import State

RULES: list[Rule] = [
    turns.take_interrupts,
    turns.close_calls_that_will_not_run,
    turns.start_ready_calls,
    held_calls.answer,
    rounds.begin,
    repeats.object_to_repeats,
    delegation.report_to_parent,
    turns.stop_or_take_input,
    compaction.make_room,
    turns.call_the_model,
    turns.resume_threads,
    # What follows applies once the agent has ended its turn.
    helpers.see_to_helper,
    rounds.review,
    grading.grade,
    turns.settle_session,
]


def decide(state: State, situation: Situation) -> Plan:
    plan = Plan(state, situation)
    for thread in list(plan.state.threads.values()):
        plan.log(endings.of_request(plan, thread))
    for effect, result in situation.finished.items():
        results.settle(plan, effect, result)
    while not situation.leaving and (entries := next(filter(None, (rule(plan) for rule in RULES)), None)):
        plan.log(entries)
    plan.log(snapshots.take(plan.state))
    return plan


def effects(plan: Plan) -> list[Effect]:
    state, wanted = plan.state, []
    if plan.situation.leaving:
        return []
    for call in state.calls.values():
        if call.phase == "started" and (state.status != "idle" or not call.by_model):
            wanted.append(Effect("cancel" if call.cancelled else "execute", call.id, call.thread))
        elif call.wait and call.wait.frees_sandboxes and state.status == "rescheduling":
            wanted.append(Effect("release", call.id, call.thread))
    for thread in state.threads.values() if state.status == "running" else ():
        if thread.request_id:
            wanted.append(Effect("request", thread.request_id, thread.id))
        elif thread.status == "running" and thread.has_prompt and not thread.interrupted:
            servers = turns.servers_to_list(offer.agent_of(plan.session, thread), thread)
            wanted += [Effect("list", server, thread.id) for server in servers]
    return wanted


def wake_in(plan: Plan) -> float | None:
    """When the session next needs a harness, if no effect ends and no client acts before then."""
    state = plan.state
    if plan.situation.leaving:
        return 0
    times = [thread.retry_at for thread in state.threads.values() if thread.status == "rescheduling"]
    times += [call.wait.until for call in state.calls.values() if call.wait]
    soonest = min((each for each in times if each is not None), default=None)
    return None if soonest is None or state.status == "idle" else soonest - plan.situation.now
