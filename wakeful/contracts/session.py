from collections.abc import AsyncIterator
from typing import Protocol

from msgspec import Struct

from wakeful.contracts.hands import HandRecords, HandView, Origin
from wakeful.events import Entry, Thread
from wakeful.jsontext import Json

LEASE_SECONDS = 10


class Lease(Struct, frozen=True, array_like=True):
    session_id: str
    epoch: int


class SessionView(Struct):
    """A session as its owner needs it, all from one moment."""

    agent: Json
    networking: Json
    thread: Thread
    usage: Json
    length: int  # of the log
    revision: int  # rises with every change that the harness must have seen before it appends
    inbox: list[Entry]
    hands: list[HandView]
    resources: list[Json]  # each with its `id` and `type`, which can also be `skill`
    is_self_hosted: bool
    budget: int | None  # in the unit of `usage["cost"]`
    is_workspace_capped: bool  # It has spent its month's allowance.
    snapshot_at: int | None  # the position of the last `state.snapshot`
    turn_start: int | None = None  # the position that names the turn's trace, if tracing is on


class Slice(Struct):
    """Positions from `start` up to `stop`, then the filters."""

    start: int
    stop: int
    thread: str | None = None
    types: tuple[str, ...] = ()
    containing: str = ""  # in any text of the body, in either case
    backwards: bool = False
    limit: int = 1000


class Append(Struct, array_like=True):
    lease: Lease
    revision: int
    entries: list[Entry]
    release: bool = False
    wake_in: float | None = None  # On release: seconds until a harness is needed again, if one is.


class Preview(Struct, array_like=True):
    """Stream-only events of a model request in flight. `number` lets readers notice a lost one."""

    session_id: str
    request_id: str
    number: int
    events: list[Json]
    thread: str


class Credential(Struct):
    id: str  # also that of its secret
    vault_id: str
    auth: Json  # as the API shows it, which is without secrets


class Repository(Struct):
    id: str  # also that of its token
    url: str
    mount_path: str
    checkout: Json | None
    has_token: bool


class Policy(Struct):
    """What a session may reach, and with which credentials. The first credential that matches wins."""

    networking: Json
    mcp_servers: dict[str, str]  # URLs by name
    tools: list[Json]
    credentials: list[Credential]
    repositories: list[Repository]


class Decision(Struct, array_like=True):
    """A line of a session's audit trail. Ids sort by time."""

    session_id: str
    id: str
    body: Json


class SessionService(HandRecords, Protocol):
    def hints(self, harness_id: str) -> AsyncIterator[str | None]:
        """Ids of sessions that have news, or None for "look for work". Closing this frees the leases."""

    async def heartbeat(self, harness_id: str) -> list[tuple[Lease, int]]:
        """Keeps all of the harness's leases, and returns them, each with its session's revision."""

    async def claim(self, harness_id: str, limit: int) -> list[Lease]:
        """Leases sessions that need a harness and have none, the longest waiting first."""

    async def get_session(self, lease: Lease) -> SessionView:
        """Raises `LeaseLost`."""

    async def get_events(self, session_id: str, wanted: Slice) -> list[Entry]:
        """The first page of this slice of the log."""

    async def append(self, append: Append) -> int:
        """Commits the entries and returns the position after them. Raises `LeaseLost` or `Outdated`."""

    async def park(self, lease: Lease, reason: str) -> None:
        """Gives up on a session: it idles with a visible error."""

    async def preview(self, preview: Preview) -> None: ...

    async def get_policy(self, session_id: str, agent_id: str) -> Policy:
        """With the tools of this agent of its roster, if any. Raises `NotFound` once the session has ended."""

    async def get_hand_policy(self, origin: Origin) -> Policy:
        """The same with the hand's networking. Only `main` has the repositories."""

    async def get_credential(self, credential_id: str) -> Credential: ...

    async def record_expiry(self, credential_id: str, expires_at: str | None) -> None:
        """After the proxy has refreshed an OAuth token."""

    async def record_refresh_failure(self, credential_id: str) -> None: ...

    async def record_decisions(self, decisions: list[Decision]) -> None: ...

    async def still_wanted(self, ids: list[str]) -> list[str]:
        """Those of these sessions, credentials and repositories that are neither archived nor deleted."""

    async def installation_id(self) -> str:
        """Names the database, so that a sweep never takes another installation's secrets."""

    async def sandbox_owner(self) -> str:
        """The same for boxes. Unlike secrets, they do not go with a backup, so a restore changes it."""
