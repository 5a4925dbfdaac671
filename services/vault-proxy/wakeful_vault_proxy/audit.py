"""Sends the proxy's decisions to each session's audit trail, in batches."""

import asyncio
import os
import time
from collections.abc import Sequence
from datetime import UTC, datetime

from wakeful.contracts.session import Decision, SessionService
from wakeful.errors import Unavailable
from wakeful_vault_proxy import instruments
from wakeful_vault_proxy.addresses import Purpose
from wakeful_vault_proxy.guard import Refused, Unreachable

_BATCH_SECONDS = 0.05
_MAX_UNSENT = 50_000


class Audit:
    def __init__(self, sessions: SessionService) -> None:
        self._sessions = sessions
        self._replica = os.urandom(4).hex()
        self._last_time = 0
        self._unsent: list[Decision] = []
        self._has_unsent = asyncio.Event()

    def record(
        self,
        session_id: str,
        purpose: Purpose,
        host: str,
        port: int,
        *,
        method: str,
        path: str | None = None,
        refusal: Refused | None = None,
        credential_ids: Sequence[str] = (),
    ) -> None:
        """Raises `Unavailable` rather than let anything out unrecorded. A path must come without its query."""
        if len(self._unsent) >= _MAX_UNSENT:
            raise Unavailable("The audit trail cannot be written.")
        self._last_time = max(time.time_ns(), self._last_time + 1)
        outcome = "unreachable" if isinstance(refusal, Unreachable) else "refused" if refusal else "allowed"
        instruments.decided(purpose, outcome, host, port)
        body = {
            "decided_at": datetime.now(UTC),
            "purpose": purpose,
            "method": method,
            "host": host,
            "port": port,
            "path": path and path[:500],
            "outcome": outcome,
            "reason": refusal and str(refusal),
            "credential_ids": credential_ids,
        }
        self._unsent.append(Decision(session_id, f"egr_{self._last_time}{self._replica}", body))
        self._has_unsent.set()

    async def send_soon(self) -> None:
        await self._has_unsent.wait()
        await asyncio.sleep(_BATCH_SECONDS)
        await self.send()

    async def send(self) -> None:
        while batch := self._unsent[:5000]:
            await self._sessions.record_decisions(batch)
            del self._unsent[: len(batch)]
        self._has_unsent.clear()
