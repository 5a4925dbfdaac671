"""Deletes the sessions that have rested for longer than the operator keeps them."""

from contextlib import suppress
from datetime import timedelta

from wakeful.errors import InvalidRequest, NotFound
from wakeful_session.api import sessions
from wakeful_session.api.caller import Backstage
from wakeful_session.api.resources import SESSIONS

_EXPIRED = """
    SELECT workspace, id, length FROM sessions WHERE status = 'idle' AND updated_at < now() - $1::interval AND id > $2
    ORDER BY id LIMIT 1000
"""


async def delete_expired(backstage: Backstage) -> None:
    if not (days := backstage.settings.session_retention_days):
        return
    last_id = ""
    while expired := await backstage.sessions.database.fetch(_EXPIRED, timedelta(days=days), last_id):
        for workspace, last_id, length in expired:
            with suppress(NotFound, InvalidRequest):  # Another replica was first, or a job is running in it.
                async with backstage.transaction(workspace) as transaction:
                    if (await SESSIONS.lock(transaction, last_id))["length"] == length:
                        await sessions.delete(transaction, last_id)
                backstage.sessions.announcer.ended(last_id)
