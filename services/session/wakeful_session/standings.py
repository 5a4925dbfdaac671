"""What a session shows of its outcomes, its progress and its wait. Each is read off a few events."""

from datetime import UTC, datetime

from asyncpg import Record

from wakeful.jsontext import Json, loads
from wakeful_session.log import timestamp

# Columns for a query of `sessions`. The types are spelt out so that their index is used.
PROGRESS_AND_WAITS = """
    (
        SELECT body FROM events WHERE session = sessions.key AND type = 'project.progress'
        ORDER BY position DESC LIMIT 1
    ) AS progress,
    CASE WHEN status = 'rescheduling' THEN ARRAY(
        SELECT ROW(type, body) FROM events WHERE session = sessions.key AND type IN ('wait.started', 'wait.ended')
        ORDER BY position + 0 DESC LIMIT 100
    ) END AS wait_events
"""
COLUMNS = f"""
    ARRAY(
        SELECT ROW(type, body, processed_at) FROM events WHERE session = sessions.key
        AND type IN ('user.define_outcome', 'span.outcome_evaluation_start', 'span.outcome_evaluation_end')
        ORDER BY position + 0
    ) AS outcome_events,
    {PROGRESS_AND_WAITS}
"""


def outcomes(session: Record) -> list[Json]:
    found: dict[str, Json] = {}
    for type, encoded, moment in session["outcome_events"]:
        body = loads(encoded)
        if type == "user.define_outcome":
            shown = {"type": "outcome_evaluation", "outcome_id": body["outcome_id"], "description": body["description"]}
            found[body["outcome_id"]] = shown | {
                "result": "running",
                "iteration": 0,
                "explanation": None,
                "completed_at": None,
            }
            continue
        outcome = found[body["outcome_id"]]
        if type == "span.outcome_evaluation_start":
            outcome["result"] = "evaluating"
        elif body["result"] == "needs_revision":
            outcome |= {"result": "running", "iteration": body["iteration"] + 1, "explanation": body["explanation"]}
        else:
            outcome |= {"result": body["result"], "explanation": body["explanation"], "completed_at": timestamp(moment)}
    return list(found.values())


def waiting(session: Record) -> Json | None:
    """The latest wait that has not ended, if the session has nothing else to do."""
    return last_open_wait(session["wait_events"] or [])


def last_open_wait(latest_first: list[tuple[str, bytes]]) -> Json | None:
    ended = set()
    for type, encoded in latest_first:
        body = loads(encoded)
        if type == "wait.ended":
            ended.add(body["tool_use_id"])
        elif body["tool_use_id"] not in ended:
            until = body["until"] and timestamp(datetime.fromtimestamp(body["until"], UTC))
            return {"until": until, "signal": body["signal"]}
    return None
