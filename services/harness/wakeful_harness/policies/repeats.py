"""Stops an agent that makes the same failing call over and over, with no call that works in between."""

from wakeful.events import Entry, entry, on_thread
from wakeful_harness import texts
from wakeful_harness.plan import Plan, giving_up
from wakeful_harness.policies.compaction import between_requests

WARN_AT = 3
STOP_AT = 8


def object_to_repeats(plan: Plan) -> list[Entry]:
    for thread in plan.state.threads.values():
        if thread.repeats < WARN_AT or thread.ending or thread not in between_requests(plan):
            continue
        entries = [entry("context.note", text=texts.text("repeating").format(count=thread.repeats, limit=STOP_AT))]
        if thread.repeats >= STOP_AT and (thread.role == "coder" or thread.is_helper):  # A fresh context may do better.
            entries.append(entry("turn.ended"))
        elif thread.repeats >= STOP_AT:
            message = f"The agent made the same failing call {thread.repeats} times. Send it a message, or wake it."
            entries += giving_up("unknown_error", message, wakeful={"code": "repeated_call"})
        return on_thread(thread.id, entries)
    return []
