"""`Idempotency-Key`: a request's effect and the record of its response commit together."""

from dataclasses import dataclass

from wakeful.database import Connection, Database
from wakeful.errors import Conflict
from wakeful.jsontext import loads

_ERASED = b""


@dataclass
class Key:
    workspace: int
    value: str
    request_hmac: bytes

    async def reserve(self, connection: Connection) -> bytes | None:
        """The earlier response, if there was one. A twin that is still running makes this wait for it."""
        # The empty update is what makes a conflict return the earlier row.
        (earlier,) = await connection.fetch(
            """
            INSERT INTO idempotent_requests (workspace, key, request_hmac) VALUES ($1, $2, $3)
            ON CONFLICT (workspace, key) DO UPDATE SET key = excluded.key
            RETURNING request_hmac, response
            """,
            self.workspace,
            self.value,
            self.request_hmac,
        )
        if earlier["request_hmac"] != self.request_hmac:
            raise Conflict("Idempotency-Key: this key was already used for a different request.")
        response: bytes | None = earlier["response"]
        if response == _ERASED:
            raise Conflict(
                "Idempotency-Key: this request succeeded, but its result has since been deleted or redacted."
            )
        return response

    async def record(self, connection: Connection, response: bytes, session_id: str | None) -> None:
        await connection.execute(
            """
            UPDATE idempotent_requests SET response = $3, session_id = $4, memory_store_id = $5
            WHERE workspace = $1 AND key = $2
            """,
            self.workspace,
            self.value,
            response,
            session_id,
            _memory_store_quoted(response),
        )


def _memory_store_quoted(response: bytes) -> str | None:
    """The ids of stores, memories and versions all begin alike, which spares decoding other responses."""
    if not response.startswith(b'{"id":"mem'):
        return None
    body = loads(response)
    return str(body.get("memory_store_id", body["id"]))


async def erase_memory(connection: Connection, store_id: str, version_id: str = "") -> None:
    """Blanks the responses that quote a store, or one version. The keys stay, or a retry would bring the text back."""
    erase = "UPDATE idempotent_requests SET response = $3 WHERE memory_store_id = $1 AND position($2 IN response) > 0"
    await connection.execute(erase, store_id, version_id.encode(), _ERASED)


async def forget_expired(database: Database) -> None:
    await database.fetch("DELETE FROM idempotent_requests WHERE created_at < now() - interval '24 hours'")
