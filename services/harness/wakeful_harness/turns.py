"""The rules of a turn: calls, requests, and when threads and the session run and stop."""

from wakeful import events
from wakeful.events import PRIMARY, Entry, entry, on_thread
from wakeful.jsontext import Json
from wakeful_harness import offer, prompt, results
from wakeful_harness.plan import Plan
from wakeful_harness.policies import compaction
from wakeful_harness.thread import END_TURN, Thread, stop

_INTERRUPTED = "The user interrupted before this call had a result."


def take_interrupts(plan: Plan) -> list[Entry]:
    if plan.state.status == "idle" or not plan.inbox:
        return []
    taken = []
    for each in plan.queued("user.interrupt"):
        target = each.body.get("session_thread_id")
        taken.append(Entry(each.id, each.type, each.body, thread=target if target in plan.state.threads else PRIMARY))
    return taken


def close_calls_that_will_not_run(plan: Plan) -> list[Entry]:
    for call in plan.state.calls.values() if plan.state.status != "idle" else ():
        if call.phase == "refused" or (call.cancelled and call.phase != "started"):
            content = events.text_content(call.refusal or _INTERRUPTED)
            ended = [entry("wait.ended", tool_use_id=call.id)] if call.wait else []
            return [*ended, results.result(plan.state, call, content, is_error=True)]
    return []


def start_ready_calls(plan: Plan) -> list[Entry]:
    """Logged first, so that a successor can tell a call that may have been sent from one that was not."""
    return [entry("call.started", tool_use_id=call.id) for call in plan.state.startable()]


def stop_or_take_input(plan: Plan) -> list[Entry]:
    state = plan.state
    for thread in state.threads.values() if state.status == "running" else ():
        if thread.status == "running" and not thread.request_id and (entries := _stop_or_take_input(plan, thread)):
            return on_thread(thread.id, entries)
    return []


def _stop_or_take_input(plan: Plan, thread: Thread) -> list[Entry]:
    calls = plan.state.calls_of(thread)
    if any(call.phase == "started" for call in calls):
        return []
    if thread.interrupted:
        return [plan.status(thread, "idle", **END_TURN)]
    if waiting := [call.id for call in calls if call.phase in ("asking", "with_client")]:
        return [plan.status(thread, "idle", stop_reason=events.requires_action(waiting), stop_details=None)]
    if calls:
        return [plan.status(thread, "rescheduled") if calls[0].wait else plan.status(thread, "idle", **END_TURN)]
    if thread.ending:
        return [plan.status(thread, "idle", **thread.ending)]
    if inputs := _inputs(plan, thread):
        return inputs
    if not thread.owes_reply and not thread.wants_compaction:
        return [plan.status(thread, "idle", **END_TURN)]
    if plan.is_over_budget:
        return [plan.status(thread, "idle", **stop("budget_reached"))]
    if not thread.has_prompt:
        return [prompt.context_start(plan.session, thread, plan.situation.now, compaction.result_limit(plan, thread))]
    notes = [entry("context.note", text=text) for text in dict.fromkeys(thread.news)]
    return notes + plan.queued("system.message") if thread.id == PRIMARY and thread.owes_reply else notes


def _inputs(plan: Plan, thread: Thread) -> list[Entry]:
    if thread.id != PRIMARY:
        return [entry(mail.type, **mail.body) for mail in thread.mail]
    if not (thread.mail or plan.inbox) or plan.state.is_being_checked:
        return []
    return [entry(mail.type, **mail.body) for mail in thread.mail] + plan.queued("user.message")


def call_the_model(plan: Plan) -> list[Entry]:
    for thread in compaction.between_requests(plan):
        if not servers_to_list(offer.agent_of(plan.session, thread), thread):
            return on_thread(thread.id, [entry("span.model_request_start")])
    return []


def servers_to_list(agent: Json, thread: Thread) -> list[str]:
    names = (server["name"] for server in agent["mcp_servers"])
    return [name for name in names if name not in thread.listed_servers and name not in thread.failed_servers]


def resume_threads(plan: Plan) -> list[Entry]:
    state = plan.state
    for thread in state.threads.values() if state.status != "idle" else ():
        if thread.status != "running" and _can_go_on(plan, thread):
            session = [] if state.status == "running" else [entry("session.status_running")]
            return [*session, plan.status(thread, "running")]
    return []


def _can_go_on(plan: Plan, thread: Thread) -> bool:
    state = plan.state
    if thread.interrupted:
        return True
    if calls := state.calls_of(thread):
        phases = {call.phase for call in calls}
        is_answered = "ready" in phases or thread.stop_reason == "requires_action"
        return is_answered and not phases & {"asking", "with_client"}
    if thread.status == "rescheduling":
        return plan.situation.now >= (thread.retry_at or 0)
    if thread.stop_reason == "budget_reached":
        return not plan.is_over_budget
    # With nothing else going on, a session that was stopped must idle first, and say why.
    is_last = thread.id == PRIMARY and all(
        state.is_settled(each) for each in state.threads.values() if each is not thread
    )
    if state.interrupted and thread.role != "worker":
        is_wound_down = not (state.is_being_checked or (state.outcome and state.outcome.is_interrupted))
        return is_wound_down and not is_last and bool(plan.queued("user.message"))
    if thread.stop_reason in ("retries_exhausted", "refusal"):
        return not is_last and bool(_inputs(plan, thread))
    return thread.owes_reply or thread.owes_result or thread.wants_compaction or bool(_inputs(plan, thread))


def settle_session(plan: Plan) -> list[Entry]:
    state, threads = plan.state, plan.state.threads.values()
    if state.status == "idle" or any(thread.status == "running" for thread in threads):
        return []
    if state.side_calls("project") or any(job.cancelled for job in state.side_calls("job")):
        return [] if state.status == "running" else [entry("session.status_running")]
    if waiting := [call.id for call in state.calls.values() if call.phase in ("asking", "with_client")]:
        ending: Json = {"stop_reason": events.requires_action(waiting), "stop_details": None}
    elif any(thread.status == "rescheduling" for thread in threads):
        return [entry("session.status_rescheduled")] if state.status == "running" else []
    elif any(thread.stop_reason == "budget_reached" for thread in threads):
        ending = stop("budget_reached")
    else:
        ending = ((state.primary.stop_reason == "end_turn" and state.helper) or state.primary).stop or END_TURN
    entries = events.session_idle(state.spent, plan.session.budget, ending)
    has_more = plan.queued("user.message") or (state.outcome and state.primary.mail)
    if ending["stop_reason"]["type"] in ("end_turn", "refusal") and has_more:
        entries += events.running(plan.session.thread)
    return entries
