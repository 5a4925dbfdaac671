"""Runs each MCP or web call at most once, whichever harness or replica dies.

A call's row is committed before it is sent, and its output before anyone hears it. A row without an
output whose runner has gone silent is a call whose outcome is unknown.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from msgspec import json

from wakeful.contracts.sandbox import ToolCall, ToolOutput, error_output
from wakeful.contracts.session import SessionService
from wakeful.database import Database
from wakeful.ids import new_id
from wakeful.tasks import cancel_all, until_available

logger = logging.getLogger(__name__)

UNKNOWN = "Its outcome is unknown: it may have run in full, in part or not at all. It was not sent again."

_BEAT_SECONDS = 1
_WHERE = "WHERE session_id = $1 AND call_id = $2"


class Calls:
    def __init__(self, database: Database, perform: Callable[[ToolCall], Awaitable[ToolOutput]]) -> None:
        self._database = database
        self._perform = perform
        self._open: dict[tuple[str, str], tuple[asyncio.Task[ToolOutput], asyncio.Event]] = {}

    async def output(self, call: ToolCall, cancel: bool) -> ToolOutput:
        key = call.lease.session_id, call.id
        if key not in self._open:
            cancelled = asyncio.Event()
            task = asyncio.create_task(self._settle(call, cancelled))
            task.add_done_callback(lambda _: self._open.pop(key))
            self._open[key] = task, cancelled
        task, cancelled = self._open[key]
        if cancel:
            cancelled.set()
        return await asyncio.shield(task)  # The call outlives the harness that asked for it.

    async def sweep(self, sessions: SessionService) -> None:
        session_ids = [row[0] for row in await self._database.fetch("SELECT DISTINCT session_id FROM vault.calls")]
        ended = set(session_ids) - set(await sessions.still_wanted(session_ids))
        await self._database.fetch("DELETE FROM vault.calls WHERE session_id = ANY ($1::text[])", list(ended))

    async def close(self, grace: float) -> None:
        if tasks := [task for task, _ in self._open.values()]:
            await asyncio.wait(tasks, timeout=grace)
            await cancel_all(tasks)

    async def _settle(self, call: ToolCall, cancelled: asyncio.Event) -> ToolOutput:
        key, runner = (call.lease.session_id, call.id), new_id("run")
        claim = "INSERT INTO vault.calls VALUES ($1, $2, $3) ON CONFLICT DO NOTHING"
        await until_available(lambda: self._database.fetch(claim, *key, runner))
        look = f"""
            UPDATE vault.calls SET cancelled = cancelled OR $3 {_WHERE}
            RETURNING runner, output, beat_at < now() - interval '10 seconds' AS is_silent
        """
        while True:
            row = await until_available(lambda: self._database.fetchrow(look, *key, cancelled.is_set()))
            if row is None:
                return error_output("The session has ended.")
            if row["output"]:
                return json.decode(row["output"], type=ToolOutput)
            if row["runner"] == runner:
                return await self._save(key, await self._run(call, cancelled))
            if row["is_silent"]:
                return await self._save(key, error_output(f"The vault proxy stopped during this call. {UNKNOWN}"))
            await asyncio.sleep(0.2)

    async def _run(self, call: ToolCall, cancelled: asyncio.Event) -> ToolOutput:
        if cancelled.is_set():
            return error_output("The user interrupted before this call started.")
        performing = asyncio.ensure_future(self._perform(call))
        watching = [asyncio.ensure_future(cancelled.wait()), asyncio.ensure_future(self._beat_until_cancelled(call))]
        try:
            await asyncio.wait([performing, *watching], return_when=asyncio.FIRST_COMPLETED)
            if not performing.done():
                return error_output(f"The user interrupted this call. {UNKNOWN}")
            return performing.result()
        except Exception as error:
            # Its message could quote a response, and so a secret.
            logger.error("The call %s failed with %s.", call.id, type(error).__name__)
            return error_output(f"The vault proxy failed with {type(error).__name__} during this call. {UNKNOWN}")
        finally:
            await cancel_all([performing, *watching])

    async def _beat_until_cancelled(self, call: ToolCall) -> None:
        beat = f"UPDATE vault.calls SET beat_at = now() {_WHERE} RETURNING cancelled"
        while True:
            await asyncio.sleep(_BEAT_SECONDS)
            if await until_available(lambda: self._database.fetchval(beat, call.lease.session_id, call.id)):
                return

    async def _save(self, key: tuple[str, str], output: ToolOutput) -> ToolOutput:
        """The first output that is saved stands."""
        save = f"UPDATE vault.calls SET output = coalesce(output, $3) {_WHERE} RETURNING output"
        saved = await until_available(lambda: self._database.fetchval(save, *key, json.encode(output)))
        return json.decode(saved, type=ToolOutput) if saved else output
