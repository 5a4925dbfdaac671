"""A session as its lease holder may change it: locked, and only for the current epoch."""

from dataclasses import dataclass

from asyncpg import Record

from wakeful.errors import Conflict, InvalidRequest
from wakeful.events import Entry
from wakeful.jsontext import Json, loads
from wakeful_session.api.caller import Transaction
from wakeful_session.api.resources import SESSIONS
from wakeful_session.log import Event, Write
from wakeful_session.queries import SQL
from wakeful_session.spending import is_over_budget


@dataclass
class OpenCall:
    id: str
    name: str
    input: Json
    started_at: int | None  # the position of its `call.started`


@dataclass
class Turn:
    transaction: Transaction
    session: Record
    calls: dict[str, OpenCall]

    @classmethod
    async def lock(cls, transaction: Transaction, session_id: str, epoch: int) -> "Turn":
        if not (await SESSIONS.lock(transaction, session_id))["harness"]:
            raise InvalidRequest(f"The session {session_id} is run by the built-in harness.")
        session = await transaction.connection.fetchrow(SQL["leased_session"], session_id, epoch)
        if session is None:
            raise lease_lost(session_id)
        calls = {}
        for id, encoded, started_at in await transaction.connection.fetch(SQL["unanswered_calls"], session["key"]):
            body = loads(encoded)
            calls[id] = OpenCall(id, body["name"], body["input"], started_at)
        return cls(transaction, session, calls)

    @property
    def agent(self) -> Json:
        return dict(loads(self.session["agent"]))

    @property
    def is_over_budget(self) -> bool:
        return is_over_budget(self.session) or self.session["cap_standing"] == "reached"

    @property
    def inbox(self) -> list[Event]:
        return [Event(*queued) for queued in self.session["inbox"]]

    def queued(self, type: str) -> list[Entry]:
        return [event.entry() for event in self.inbox if event.type == type]

    async def append(self, entries: list[Entry], release: bool = False, wake_in: float | None = None) -> list[Event]:
        session = self.session
        write = Write(session["id"], entries, session["epoch"], session["revision"], release=release, wake_in=wake_in)
        return await self.transaction.append(write)


def lease_lost(session_id: str) -> Conflict:
    return Conflict(f"The lease on the session {session_id} has ended.", "lease_lost")
