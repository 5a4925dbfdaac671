"""Stores a client's events, by the rules of `admission`."""

from collections.abc import Callable, Sequence

from asyncpg import Record
from fastapi import Response
from msgspec import Raw

from wakeful.errors import InvalidRequest, RateLimited
from wakeful.events import Entry
from wakeful.jsontext import Json, dumps
from wakeful.telemetry import tracing
from wakeful_session import admission, standings, threads, turn_traces
from wakeful_session.api import file_sources, roles, unseen_turns
from wakeful_session.api.caller import Caller, Transaction
from wakeful_session.api.event_models import to_entries
from wakeful_session.api.fields import Body
from wakeful_session.api.own_harness import limits
from wakeful_session.api.resources import SESSIONS
from wakeful_session.leases import primary_thread
from wakeful_session.log import Event, Write
from wakeful_session.projection import awaiting_client
from wakeful_session.queries import SQL
from wakeful_session.spending import is_over_budget

MAX_QUEUED_EVENTS = 1000
MAX_QUEUED_BYTES = 64 * 2**20
_NEAR_THE_LIMIT = 200  # More than the starts that can be uncommitted at once: one per database connection.


async def respond(
    caller: Caller,
    session_id: str,
    events: Sequence[Body],
    render: Callable[[Event], bytes],
    may_stream_next: bool = False,
) -> Response:
    sent = await to_entries(events, "events")
    roles.check_events(caller.key, sent)

    async def store(transaction: Transaction) -> Json:
        session = await SESSIONS.lock_unarchived(transaction, session_id)
        is_unwatched = may_stream_next and not caller.sessions.feed.is_followed(session_id)
        accepted = await send(
            transaction, session, sent, "events", None if roles.is_worker(caller.key) else is_unwatched
        )
        return {"data": [Raw(render(event)) for event in accepted]}

    return await caller.commit(store)


async def send(
    transaction: Transaction, session: Record, sent: list[Entry], field_name: str, is_unwatched: bool | None = False
) -> list[Event]:
    """`session` must be locked. Returns the events that were accepted, in the order sent.

    `is_unwatched` is None for a worker, whose results go on with a turn that its client may have yet to see.
    """
    await file_sources.inline(transaction, sent, field_name)
    limits.check_events(session, sent)
    standing = await _standing(transaction, session, sent)
    admitted = admission.admit(standing, sent, field_name)
    if not admitted.accepted:
        return []
    # A turn that waits for its client may always go on: refusing would strand work that has begun.
    if admitted.starts and session["status"] == "idle" and not awaiting_client(session["open_calls"]):
        await check_room_to_run(transaction)
    if admitted.starts and is_unwatched is not None:
        await unseen_turns.note(transaction.connection, session, is_unwatched)
    queued = [Event(event.id, event.type, dumps(event.body)) for event in admitted.queued]
    if queued:
        await _enqueue(transaction, session, queued, field_name)
    logged = await transaction.append(
        Write(
            session["id"],
            admitted.logged,
            concerns_harness=admitted.concerns_harness,
            wake_in=0
            if admitted.starts or (admitted.concerns_harness and session["status"] == "rescheduling")
            else None,
            withdrawn_calls=admitted.withdrawn_calls,
        )
    )
    if tracing.tracer and (admitted.starts or session["status"] != "idle"):
        await turn_traces.record_input(transaction.connection, session["id"], session["length"], admitted.accepted)
    stored = {event.id: event for event in queued + logged}
    return [stored[event.id] for event in admitted.accepted]


async def _standing(transaction: Transaction, session: Record, sent: list[Entry]) -> admission.Standing:
    connection, key = transaction.connection, session["key"]
    if not session["is_self_hosted"] and any(event.type == "user.tool_result" for event in sent):
        raise InvalidRequest("events: user.tool_result is only for sessions of a self-hosted environment.")
    call_ids = [event.body[admission.ANSWERS[event.type][0]] for event in sent if event.type in admission.ANSWERS]
    workers: set[str] = set()
    if any(event.type == "user.interrupt" and "session_thread_id" in event.body for event in sent):
        call_ids += awaiting_client(session["open_calls"])
        workers = {each.id for each in await threads.workers_of(connection, key) if each.status != "terminated"}
    calls = await connection.fetch(SQL["event_types"], key, call_ids) if call_ids else []
    over_budget = "the workspace's monthly cap" if session["cap_standing"] == "reached" else ""
    return admission.Standing(
        session["status"],
        session["stop_reason"],
        primary_thread(session),
        session["open_calls"],
        {call["id"]: (call["type"], call["thread"]) for call in calls},
        workers,
        any(each["completed_at"] is None for each in standings.outcomes(session)),
        bool(session["progress"]),
        "the session's budget" if is_over_budget(session) else over_budget,
    )


async def check_room_to_run(transaction: Transaction) -> None:
    limit, running = await _limit_and_running(transaction, lock="")
    if running + _NEAR_THE_LIMIT >= limit:  # Only then is it worth making starts take turns.
        await _limit_and_running(transaction, lock="FOR NO KEY UPDATE")
        limit, running = await _limit_and_running(transaction, lock="")
    if running >= limit:
        raise RateLimited(f"This workspace may run {limit} sessions at once.", retry_after=5)


async def _limit_and_running(transaction: Transaction, lock: str) -> Record:
    (row,) = await transaction.connection.fetch(
        f"""
        SELECT max_running_sessions, (SELECT count(*) FROM sessions WHERE workspace = $1 AND status <> 'idle')
        FROM workspaces WHERE key = $1 {lock}
        """,
        transaction.workspace,
    )
    return row


async def _enqueue(transaction: Transaction, session: Record, queued: list[Event], field_name: str) -> None:
    connection = transaction.connection
    await connection.execute(
        SQL["enqueue"],
        session["key"],
        transaction.workspace,
        [event.id for event in queued],
        [event.type for event in queued],
        [event.body for event in queued],
    )
    # An idle session is about to read its messages, and an interrupt must always get through.
    limited = ("signal",) if session["status"] == "idle" else ("signal", "user.message")
    if session["queued_events"] and any(event.type in limited for event in queued):
        ((count, size),) = await connection.fetch(SQL["inbox_size"], session["key"])
        if count > MAX_QUEUED_EVENTS or size > MAX_QUEUED_BYTES:
            raise InvalidRequest(
                f"{field_name}: at most {MAX_QUEUED_EVENTS} messages and signals, or {MAX_QUEUED_BYTES // 2**20} MiB, "
                "can wait for the agent. Send this one when it has read the others."
            )
