"""The job that takes each dream from pending to its end.

Every step is one transaction that locks the dream and decides from what the database holds. So any replica may take
any step, and a crash leaves nothing half done.
"""

import logging
from collections.abc import Coroutine
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

from asyncpg import Record

from wakeful import events
from wakeful.errors import InvalidRequest, NotFound, RateLimited, Unavailable
from wakeful.jsontext import dumps, loads
from wakeful.tasks import repeat
from wakeful_session.api import dream_sessions, sending
from wakeful_session.api.caller import Backstage, Transaction
from wakeful_session.api.dreams import DREAMS
from wakeful_session.api.memory_stores import MEMORY_STORES
from wakeful_session.api.resources import SESSIONS, check_at_rest
from wakeful_session.queries import SQL
from wakeful_session.transcripts import transcript

logger = logging.getLogger(__name__)

_MAX_HOURS = 12


class Failure(NamedTuple):
    type: str
    message: str


def jobs(backstage: Backstage) -> list[Coroutine[Any, Any, object]]:
    return [repeat(backstage.sessions.announcer.pace.slowed(lambda: _advance_all(backstage)), pause=0.5)]


async def _advance_all(backstage: Backstage) -> None:
    full_workspaces = set()
    for dream in await backstage.sessions.database.fetch(SQL["unsettled_dreams"]):
        try:
            if dream["session_id"]:
                await _follow(backstage, dream)
            elif dream["workspace"] not in full_workspaces:
                await _start(backstage, dream)
        except RateLimited:  # It stays pending until the workspace may run another session.
            full_workspaces.add(dream["workspace"])
        except Unavailable:
            raise
        except Exception as error:
            async with backstage.transaction(dream["workspace"]) as transaction:
                await _end(transaction, dream, _failure_of(dream, error))


def _failure_of(dream: Record, error: Exception) -> Failure:
    if isinstance(error, InvalidRequest):
        return Failure(error.code or error.type, f"The dream's session was refused: {error.message}")
    logger.error("Dream %s failed", dream["id"], exc_info=error)
    return Failure("internal_error", "Wakeful failed. The server's log has the cause, under the dream's id.")


async def _start(backstage: Backstage, dream: Record) -> None:
    database = backstage.sessions.database
    async with backstage.transaction(dream["workspace"]) as transaction:
        await sending.check_room_to_run(transaction)  # Creating the session checks too, but only after all the copying.
    inputs = await database.fetch("SELECT * FROM sessions WHERE id = ANY ($1::text[])", dream["input_session_ids"])
    transcripts = {session["id"]: (await transcript(database, session)).encode() for session in inputs}
    async with backstage.transaction(dream["workspace"]) as transaction:
        dream = await DREAMS.lock(transaction, dream["id"])
        if dream["status"] != "pending":
            return
        if failure := await _loss(transaction, dream):
            await _end(transaction, dream, failure)
        else:
            await dream_sessions.start(transaction, dream, transcripts)


async def _follow(backstage: Backstage, dream: Record) -> None:
    async with backstage.transaction(dream["workspace"]) as transaction:
        connection, dream = transaction.connection, await DREAMS.lock(transaction, dream["id"])
        if dream["is_settled"]:
            return
        try:
            session = await SESSIONS.lock(transaction, dream["session_id"])
        except NotFound:
            await _end(transaction, dream, Failure("interrupted", "The dream's session was deleted."))
        else:
            usage = dumps({name: session[name] for name in events.USAGE_COUNTS})
            if dream["status"] in ("running", "canceled") and usage != dream["usage"]:
                await connection.execute("UPDATE dreams SET usage = $2 WHERE id = $1", dream["id"], usage)
            has_ended = dream["ended_at"] or await _end_if_over(transaction, dream, session)
            if not has_ended or not await _put_away(transaction, session):
                return
        await connection.execute("UPDATE dreams SET is_settled = true WHERE id = $1", dream["id"])
    backstage.sessions.announcer.ended(dream["session_id"])


async def _end_if_over(transaction: Transaction, dream: Record, session: Record) -> bool:
    failure = await _loss(transaction, dream)
    if not failure and session["status"] == "idle":
        failure = await _shortfall(transaction, session)
    elif not failure:
        if session["read_at"] - session["created_at"] < timedelta(hours=_MAX_HOURS):
            return False
        failure = Failure("timeout", f"The dream did not finish in {_MAX_HOURS} hours.")
    await _end(transaction, dream, failure)
    return True


async def _loss(transaction: Transaction, dream: Record) -> Failure | None:
    for side in ("input", "output"):
        if store_id := dream[f"{side}_store_id"]:
            with suppress(NotFound):
                if not (await MEMORY_STORES.reread(transaction, store_id))["archived_at"]:
                    continue
            return Failure(f"{side}_memory_store_unavailable", f"The memory store {store_id} was archived or deleted.")
    query = SQL["first_missing_session"]
    if missing := await transaction.connection.fetchval(query, dream["workspace"], dream["input_session_ids"]):
        return Failure("input_session_unavailable", f"The session {missing} was deleted.")
    return None


async def _shortfall(transaction: Transaction, session: Record) -> Failure | None:
    """Why an idle session has not done its work, if it has not."""
    ((was_interrupted, last_error),) = await transaction.connection.fetch(SQL["how_dream_session_went"], session["key"])
    if was_interrupted:
        return Failure("interrupted", "The dream's session was interrupted.")
    if session["stop_reason"] == "end_turn":
        return None
    if session["stop_reason"] == "retries_exhausted" and last_error:
        error = loads(last_error)["error"]
        return Failure(error["type"], error["message"])
    return Failure(session["stop_reason"], f"The dream's session stopped with {session['stop_reason']}.")


async def _end(transaction: Transaction, dream: Record, failure: Failure | None) -> None:
    status, error = ("failed", dumps(failure._asdict())) if failure else ("completed", None)
    await transaction.connection.execute(SQL["end_dream"], dream["id"], status, error)


async def _put_away(transaction: Transaction, session: Record) -> bool:
    """Archives the session or, if it is still at work, asks it to stop."""
    try:
        check_at_rest(session, "archived")
    except InvalidRequest:
        asked = "SELECT true FROM inbox WHERE session = $1 AND type = 'user.interrupt'"
        if session["status"] != "idle" and not await transaction.connection.fetchval(asked, session["key"]):
            await sending.send(transaction, session, [events.entry("user.interrupt")], "events")
        return False
    await SESSIONS.archive(transaction, session["id"])
    return True
