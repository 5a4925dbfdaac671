"""Fires deployments on their schedules, on every replica.

An occurrence's session, its run and the time of the next one commit together, under the deployment's lock. So a
crash leaves the occurrence still due, and nothing else can.
"""

import logging
from collections.abc import Coroutine
from functools import partial
from typing import Any

from wakeful.errors import Unavailable
from wakeful.jsontext import dumps, loads
from wakeful.tasks import repeat
from wakeful_session import schedules
from wakeful_session.api import launching
from wakeful_session.api.caller import Backstage, Transaction
from wakeful_session.queries import SQL

logger = logging.getLogger(__name__)


def jobs(backstage: Backstage) -> list[Coroutine[Any, Any, object]]:
    # Apart, so that only deployments that need the vault proxy wait while it is away.
    return [repeat(partial(_fire_due, backstage, has_tokens), pause=1) for has_tokens in (False, True)]


async def _fire_due(backstage: Backstage, has_tokens: bool) -> None:
    for due in await backstage.sessions.database.fetch(SQL["due_deployments"], has_tokens):
        try:
            async with backstage.transaction(due["workspace"]) as transaction:
                await _fire(transaction, due["id"])
        except Unavailable:
            raise
        except Exception:  # It stays first in line, and must not stop the others.
            logger.exception("The deployment %s did not fire, and is still due", due["id"])


async def _fire(transaction: Transaction, deployment_id: str) -> None:
    connection = transaction.connection
    await connection.execute(SQL["lock_deployed_agent"], transaction.workspace, deployment_id)
    deployment = await connection.fetchrow(SQL["claim_occurrence"], deployment_id)
    if deployment is None:
        return
    run = await launching.run(transaction, deployment, deployment["next_run_at"])
    error, paused_reason = loads(run["document"])["error"], None
    if error and error["type"] not in launching.PASSING_ERRORS:
        paused_reason = dumps({"type": "error", "error": {"type": error["type"]}})
    # From now, so that one run makes up for all that an outage has missed.
    next_run_at = schedules.next_occurrence(loads(deployment["document"])["schedule"], deployment["read_at"])
    await connection.execute(SQL["finish_occurrence"], deployment_id, next_run_at, paused_reason)
