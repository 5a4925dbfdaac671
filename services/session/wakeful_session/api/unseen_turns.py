"""Lets a client that sends first, and opens its stream right after, see the whole turn.

The hosted service takes long enough to start that such clients work there. So a turn that begins while no
stream is open is replayed to the first that opens soon after, unless a client has since seen the turn end.
"""

from datetime import timedelta

from asyncpg import Record

from wakeful.database import Connection
from wakeful_session.api import roles
from wakeful_session.api.caller import Caller
from wakeful_session.console import browsers

_SOON = timedelta(seconds=5)


def is_client(caller: Caller) -> bool:
    """What a worker or an open console sees must not keep a turn from the program that started it."""
    return not (roles.is_worker(caller.key) or browsers.sign_in_of(caller.request))


async def note(connection: Connection, session: Record, is_unwatched: bool) -> None:
    """A turn is about to begin."""
    if is_unwatched or session["unseen_from"] is not None:
        update = "UPDATE sessions SET unseen_from = $2, unseen_since = now() WHERE key = $1"
        await connection.execute(update, session["key"], session["length"] if is_unwatched else None)


async def start_of_stream(caller: Caller, session: Record) -> int:
    is_recent = session["unseen_from"] is not None and session["read_at"] - session["unseen_since"] < _SOON
    is_ours = is_recent and await forget(caller, session["key"], session["length"])
    return int(session["unseen_from" if is_ours else "length"])


async def forget_if_over(caller: Caller, session: Record) -> None:
    if session["unseen_from"] is not None and session["status"] == "idle":
        await forget(caller, session["key"], session["length"])


async def forget(caller: Caller, session: int, before: int) -> bool:
    update = "UPDATE sessions SET unseen_from = NULL WHERE key = $1 AND unseen_from < $2 RETURNING true"
    return is_client(caller) and bool(await caller.sessions.database.fetchval(update, session, before))
