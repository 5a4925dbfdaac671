"""Finding, locking and archiving a workspace's objects."""

from dataclasses import dataclass
from typing import Literal

from asyncpg import Record

from wakeful.errors import InvalidRequest, NotFound
from wakeful.jsontext import Json, dumps, loads
from wakeful_session import standings
from wakeful_session.api.caller import Caller, Transaction
from wakeful_session.log import timestamp
from wakeful_session.projection import calls_needing

LockMode = Literal["KEY SHARE", "SHARE", "NO KEY UPDATE"]


@dataclass
class Resource:
    noun: str
    source: str
    """A query for all rows of the table that is named after the noun, with what rendering needs."""

    async def get(self, caller: Caller, id: str) -> Record:
        return self._found(await caller.sessions.database.fetchrow(self._by_id, caller.workspace, id), id)

    async def reread(self, transaction: Transaction, id: str) -> Record:
        return self._found(await transaction.connection.fetchrow(self._by_id, transaction.workspace, id), id)

    async def lock(self, transaction: Transaction, id: str, mode: LockMode = "NO KEY UPDATE") -> Record:
        # Locked apart from reading: after waiting for a lock, Postgres would not look at joined rows anew.
        await transaction.connection.execute(
            f"SELECT FROM {self.noun}s WHERE workspace = $1 AND id = $2 FOR {mode}", transaction.workspace, id
        )
        return await self.reread(transaction, id)

    async def lock_unarchived(self, transaction: Transaction, id: str, mode: LockMode = "NO KEY UPDATE") -> Record:
        row = await self.lock(transaction, id, mode)
        if row["archived_at"]:
            raise InvalidRequest(f"The {self.noun} {id} is archived.")
        return row

    async def archive(self, transaction: Transaction, id: str) -> Record:
        await transaction.connection.execute(
            f"UPDATE {self.noun}s SET archived_at = now() WHERE workspace = $1 AND id = $2 AND archived_at IS NULL",
            transaction.workspace,
            id,
        )
        return await self.reread(transaction, id)

    async def insert(self, transaction: Transaction, id: str, document: Json, **columns: object) -> Record:
        values = {"id": id, "workspace": transaction.workspace, "document": dumps(document), **columns}
        numbers = ", ".join(f"${number}" for number in range(1, len(values) + 1))
        query = f"INSERT INTO {self.noun}s ({', '.join(values)}) VALUES ({numbers}) RETURNING *"
        return (await transaction.connection.fetch(query, *values.values()))[0]

    async def save(self, transaction: Transaction, row: Record, document: Json) -> Record:
        """`row` must be locked. An update without effect leaves its time alone."""
        if document != loads(row["document"]):
            await transaction.connection.execute(
                f"UPDATE {self.noun}s SET document = $2, updated_at = now() WHERE id = $1", row["id"], dumps(document)
            )
        return await self.reread(transaction, row["id"])

    @property
    def _by_id(self) -> str:
        return f"SELECT * FROM ({self.source}) AS found WHERE workspace = $1 AND id = $2"

    def _found(self, row: Record | None, id: str) -> Record:
        if row is None:
            raise NotFound(f"The {self.noun} {id} does not exist.")
        return row


AGENTS = Resource(
    "agent",
    """
    SELECT agents.*, saved_at AS updated_at, document
    FROM agents JOIN agent_versions ON agent_id = id AND agent_versions.version = agents.version
    """,
)

ENVIRONMENTS = Resource("environment", "SELECT * FROM environments")

VAULTS = Resource("vault", "SELECT * FROM vaults")

CREDENTIALS = Resource("credential", "SELECT * FROM credentials")

RESOURCES = Resource("resource", "SELECT * FROM resources WHERE kind <> 'skill'")

SESSIONS = Resource(
    "session",
    f"""
    SELECT *, statement_timestamp() AS read_at, {standings.COLUMNS},
        (SELECT cap_standing FROM workspaces WHERE workspaces.key = workspace),
        coalesce(own_agent, (
            SELECT document FROM agent_versions WHERE agent_id = sessions.agent_id AND version = agent_version
        )) AS agent,
        ARRAY(
            SELECT ROW(name, environment_id, box IS NOT NULL AND archived_at IS NULL, checkpoint) FROM hands
            WHERE holder = key AND held_until IS NULL ORDER BY name <> 'main', name
        ) AS hands,
        (SELECT count(*) FROM inbox WHERE session = key) AS queued_events,
        ARRAY(
            SELECT ROW(id, created_at, updated_at, document, kind, file_id) FROM resources
            WHERE session = key AND kind <> 'skill' ORDER BY created_at
        ) AS resources,
        CASE WHEN archived_at IS NULL THEN status ELSE 'terminated' END AS shown_status
    FROM sessions
    """,
)


def check_at_rest(session: Record, outcome: str) -> None:
    if session["status"] != "idle":
        raise InvalidRequest(f"A {session['status']} session cannot be {outcome}. Interrupt it first.")
    if calls_needing(session["open_calls"], "execution"):
        raise InvalidRequest(f"The session cannot be {outcome} while an `execute` call is running in it.")
    if calls_needing(session["open_calls"], "job"):
        raise InvalidRequest(f"The session cannot be {outcome} while a job is running in it. Interrupt it first.")


def times(row: Record) -> Json:
    archived_at = row["archived_at"]
    return {
        "created_at": timestamp(row["created_at"]),
        "updated_at": timestamp(max(row["updated_at"], archived_at or row["updated_at"])),
        "archived_at": archived_at and timestamp(archived_at),
    }
