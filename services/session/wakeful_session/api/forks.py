"""Beyond the hosted API: a new session from any event of another. It copies the log, and shares the checkpoints."""

from asyncpg import Record
from fastapi import APIRouter, Response
from pydantic import Field

from wakeful import events
from wakeful.errors import InvalidRequest
from wakeful.events import CALL_TYPES, RESULT_TYPES, Entry
from wakeful.ids import new_id
from wakeful.jsontext import Json, dumps, loads
from wakeful_session import threads
from wakeful_session.api import budgets, mounting, sessions
from wakeful_session.api.agent_options import ModelField
from wakeful_session.api.caller import Caller, Route, Transaction
from wakeful_session.api.fields import Id
from wakeful_session.api.own_harness import limits
from wakeful_session.api.resources import AGENTS, ENVIRONMENTS, SESSIONS
from wakeful_session.leases import primary_thread
from wakeful_session.log import Event, Write
from wakeful_session.queries import SQL
from wakeful_session.trees import logged_checkpoint

router = APIRouter(prefix="/v1/sessions/{session_id}/fork", tags=["wakeful"], route_class=Route)

_NOT_RUN = "This session was forked from another before this call had a result. It was not run here."
_PROMPT_FIELDS = ("system", "tools", "mcp_servers", "skills", "multiagent", "wakeful")


class Fork(sessions.SessionFields):
    event_id: Id | None = Field(None, description="The last event to keep. Default: the last there is.")
    agent: sessions.AgentField | None = None
    model: ModelField | None = None


@router.post("")
async def fork_session(caller: Caller, session_id: str, body: Fork) -> Response:
    async def fork(transaction: Transaction) -> Json:
        connection = transaction.connection
        # Keeps it from being deleted, and lets it run on.
        parent = await SESSIONS.lock(transaction, session_id, "KEY SHARE")
        environment = await ENVIRONMENTS.lock_unarchived(transaction, parent["environment_id"], "SHARE")
        length = await _length_to_keep(transaction, parent, body.event_id)
        agent_id, version, agent, is_own = await _agent(transaction, parent, body)
        sessions.check_fit(loads(environment["document"]), agent, set())
        fork_id = new_id("sesn")
        key = await connection.fetchval(
            SQL["fork_session"],
            *(parent["key"], fork_id, agent_id, version, dumps(agent) if is_own else None),
            dumps(body.applied_to(loads(parent["document"]))),
            dumps({"session_id": session_id, "log_length": length}),
            length,
            budgets.of_new_session(transaction.settings, body.budget)
            if body.budget or not parent["budget"]
            else parent["budget"],
        )
        await connection.execute(SQL["fork_events"], parent["key"], key, length)
        await _copy_hands(transaction, parent["key"], key, length)
        removals = await mounting.copy(transaction, parent, key, length, with_skills=not body.agent)
        if body.agent:
            await mounting.add_skills(transaction, key, agent)
        closing = await closing_entries(transaction, parent, await SESSIONS.reread(transaction, fork_id))
        await transaction.append(Write(fork_id, closing + removals))
        return sessions.render(await SESSIONS.reread(transaction, fork_id))

    return await caller.commit_with_peer(fork)


async def _length_to_keep(transaction: Transaction, parent: Record, event_id: str | None) -> int:
    connection = transaction.connection
    if event_id is None:
        return int(parent["length"])
    position: int | None = await connection.fetchval(SQL["event_position"], parent["key"], event_id)
    if position is None:
        raise InvalidRequest(f"event_id: this session's log has no event {event_id}.")
    return (await connection.fetchval(SQL["end_of_request"], parent["key"], position) or position) + 1


async def _agent(transaction: Transaction, parent: Record, body: Fork) -> tuple[str, int, Json, bool]:
    if body.agent:
        agent_id, version, document, is_own = await sessions.agent_for(transaction, body.agent)
    else:
        await AGENTS.lock_unarchived(transaction, parent["agent_id"], "SHARE")
        agent_id, version, document = parent["agent_id"], parent["agent_version"], loads(parent["agent"])
        is_own = bool(parent["own_agent"])
    if body.model:
        document["model"] = body.model.normalised(document["model"])
    return agent_id, version, document, is_own or bool(body.model)


async def _copy_hands(transaction: Transaction, parent: int, fork: int, length: int) -> None:
    """Those passed on earlier too, so that the fork can in turn be forked at any event."""
    connection = transaction.connection
    for hand in await connection.fetch(SQL["hands_held_before"], parent, length):
        copy, name, start, stop = new_id("hand"), hand["name"], hand["held_from"], hand["held_until"]
        await connection.execute(SQL["copy_hand"], hand["id"], copy, fork, name, start, stop)
        checkpoint_id = await logged_checkpoint(connection, parent, hand, length)
        if checkpoint_id and not await connection.fetchval(SQL["start_from_checkpoint"], copy, checkpoint_id):
            raise InvalidRequest(
                f"event_id: the hand {name} gave a checkpoint that does not exist. Choose another event."
            )


async def closing_entries(
    transaction: Transaction, parent: Record, fork: Record, not_run: str = _NOT_RUN, new_prompt: bool = False
) -> list[Entry]:
    """Brings the copied log to rest. Only the last request can have anything open.

    The harness closes the calls of other threads, when the fork first runs.
    """
    connection, key, length = transaction.connection, fork["key"], fork["length"]
    start = await connection.fetchval(SQL["last_position_of"], key, length, ["span.model_request_start"]) or 0
    kinds = [
        "span.model_request_start",
        "span.model_request_end",
        "model.reply",
        "user.message",
        "context.message",
        "agent.thread_message_received",
        *CALL_TYPES,
        *RESULT_TYPES,
    ]
    request, calls, waits, owes_reply = None, {}, set(), False
    for row in await connection.fetch(SQL["events_of_types"], key, start, length, kinds):
        event = Event(*row).entry()
        owes_reply = event.type != "model.reply" and (owes_reply or event.type != "span.model_request_end")
        if event.type.startswith("span."):
            request = event.id if event.type.endswith("start") else None
        elif event.type in CALL_TYPES:
            calls[event.id] = event.type
            waits |= {event.id} if event.body["name"] == "wait" else set()
        elif event.type in RESULT_TYPES:
            del calls[events.answered_call(event.body)]

    no_usage, ended = events.nothing_spent(), {"stop_reason": {"type": "end_turn"}, "stop_details": None}
    workers = [each for each in await threads.workers_of(connection, key) if each.status in ("running", "rescheduling")]
    stopped = [
        events.on_thread(each.id, [events.thread_status("idle", events.Thread(each.id, each.agent_name), **ended)])[0]
        for each in workers
    ]
    old, new = loads(parent["agent"]), loads(fork["agent"])
    # The part that we keep may be from before the parent had its present agent.
    changes = ["context.fork", "session.updated"]
    later = await connection.fetch(SQL["events_of_types"], parent["key"], length, parent["length"], changes)
    has_changed = any(loads(row["body"]).get(name) for row in later for name in ("new_prompt", "new_model", "agent"))
    return [
        *([events.request_end(request, no_usage, is_error=False)] if request else []),
        *(events.result(kind, id, events.text_content(not_run), is_error=True) for id, kind in calls.items()),
        *(events.entry("wait.ended", tool_use_id=id) for id in calls if id in waits),
        *stopped,
        *limits.carried_into(fork, parent),
        *events.idle(primary_thread(fork), no_usage, {"type": "end_turn"}),
        events.entry(
            "context.fork",
            session_id=parent["id"],
            owes_reply=owes_reply or bool(calls),
            not_run=not_run,
            new_prompt=new_prompt or has_changed or any(old.get(name) != new.get(name) for name in _PROMPT_FIELDS),
            new_model=old["model"]["id"] != new["model"]["id"],
        ),
    ]
