"""Making a deployment's session, and the run that records how that went."""

import logging
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import datetime

from asyncpg import Record
from pydantic import ValidationError

from wakeful import toolset
from wakeful.database import outages_as_unavailable
from wakeful.errors import InvalidRequest, NotFound, RateLimited, Unavailable, WakefulError
from wakeful.ids import new_id
from wakeful.jsontext import Json, loads
from wakeful_session.api import rosters, sessions
from wakeful_session.api.caller import Transaction
from wakeful_session.api.deployment_models import SESSION_FIELDS
from wakeful_session.api.deployment_runs import RUNS
from wakeful_session.api.event_models import to_entries
from wakeful_session.api.resources import AGENTS

logger = logging.getLogger(__name__)

_RATE_LIMITED, _REJECTED = "session_rate_limited_error", "session_creation_rejected_error"
PASSING_ERRORS = (_RATE_LIMITED, _REJECTED)  # After any other, a schedule pauses.

# How `Resource` words its refusals, and the hosted API's names for them.
_ERRORS = {
    r"agent \S+ is archived": "agent_archived_error",
    r"environment \S+ is archived": "environment_archived_error",
    r"environment \S+ does not exist": "environment_not_found_error",
    r"vault \S+ is archived": "vault_archived_error",
    r"vault \S+ does not exist": "vault_not_found_error",
    r"memory.store \S+ is archived": "memory_store_archived_error",
    r"file \S+ does not exist": "file_not_found_error",
    r"skill \S+ does not exist": "skill_not_found_error",
}


class _Rehearsed(Exception):
    pass


async def rehearse(transaction: Transaction, document: Json) -> None:
    """Makes a session and takes it back, so that a deployment is refused for whatever its sessions would be."""
    # Neither a cap nor a limit that has been reached says anything about later runs.
    standing = "SELECT cap_standing FROM workspaces WHERE key = $1"
    if await transaction.connection.fetchval(standing, transaction.workspace) == "reached":
        document = document | {"initial_events": []}
    with suppress(_Rehearsed, RateLimited):
        async with _undone_on_error(transaction):
            await _create_session(transaction, document)
            raise _Rehearsed


async def run(transaction: Transaction, deployment: Record, scheduled_at: datetime | None = None) -> Record:
    """`deployment` must be locked, after its agent. An outage is raised, and is no run."""
    document, session_id, error = loads(deployment["document"]), None, None
    try:
        async with _undone_on_error(transaction):
            session = await _create_session(transaction, document)
            await _adopt(transaction, deployment["id"], session)
        session_id = session["id"]
    except Unavailable:
        raise
    except WakefulError as refusal:
        error = {"type": _error_type(refusal), "message": refusal.message}
    except Exception:
        logger.exception("The deployment %s could not make its session", deployment["id"])
        error = {"type": "unknown_error", "message": "Wakeful failed. The server's log has the cause."}
    columns = {"deployment_id": deployment["id"], "scheduled_at": scheduled_at, "session_id": session_id}
    return await RUNS.insert(transaction, new_id("drun"), {"agent": document["agent"], "error": error}, **columns)


async def _create_session(transaction: Transaction, document: Json) -> Json:
    try:
        fields = {field: document[field] for field in SESSION_FIELDS}
        body = sessions.SessionCreate.model_validate(fields | {"title": document["name"]})
    except ValidationError as invalid:
        raise InvalidRequest(f"{invalid.errors()[0]['msg'].removeprefix('Value error, ')}.") from None
    agent = await rosters.saved_version(transaction, document["agent"]["id"], document["agent"]["version"])
    for member in toolset.roster(agent):
        if member["type"] == "agent":
            await AGENTS.lock_unarchived(transaction, member["id"], "SHARE")
    return await sessions.create(transaction, body, await to_entries(body.initial_events or (), "initial_events"))


async def _adopt(transaction: Transaction, deployment_id: str, session: Json) -> None:
    """The session gets tokens of its own, so that it outlasts a change to the deployment."""
    connection = transaction.connection
    await connection.execute("UPDATE sessions SET deployment_id = $2 WHERE id = $1", session["id"], deployment_id)
    repositories = {
        each["mount_path"]: each["id"] for each in session["resources"] if each["type"] == "github_repository"
    }
    for token in await connection.fetch("SELECT * FROM deployment_tokens WHERE deployment_id = $1", deployment_id):
        resource_id = repositories[token["mount_path"]]
        await connection.execute("UPDATE resources SET has_token = true WHERE id = $1", resource_id)
        await transaction.peers.vault.copy_token(token["id"], resource_id)


def _error_type(refusal: WakefulError) -> str:
    if isinstance(refusal, RateLimited):
        return _RATE_LIMITED
    otherwise = "session_resource_not_found_error" if isinstance(refusal, NotFound) else _REJECTED
    return next((name for wording, name in _ERRORS.items() if re.search(wording, refusal.message)), otherwise)


@asynccontextmanager
async def _undone_on_error(transaction: Transaction) -> AsyncIterator[None]:
    appended = len(transaction.appended)
    with outages_as_unavailable():
        await transaction.connection.execute("SAVEPOINT launch")
        try:
            yield
        except Exception:
            await transaction.connection.execute("ROLLBACK TO launch")
            del transaction.appended[appended:]
            raise
