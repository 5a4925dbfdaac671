"""The kinds of resource: where each lives in the API, what names it, and how it is listed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from wakeful.jsontext import Json
from wakeful_cli.output import CREATED, ID, Column, age, dollars, size, usd_of


@dataclass(frozen=True)
class Kind:
    noun: str
    group: str
    """Its command."""
    path: str
    """With `{}` for the vault, if it lives in one."""
    prefix: str
    name: Column
    details: Sequence[Column] = ()
    removals: Sequence[str] = ("archive", "delete")
    """None of them can be undone."""
    query: Mapping[str, object] = field(default_factory=lambda: {"limit": 100})
    is_tenancy: bool = False
    """Such a kind has no route for one item, and is mostly scripted: a pipe gets JSON, and is not asked to confirm."""

    @property
    def columns(self) -> list[Column]:
        return [ID, self.name, *self.details, CREATED]

    @property
    def is_in_vault(self) -> bool:
        return "{}" in self.path

    @property
    def has_archive(self) -> bool:
        return "archive" in self.removals

    def name_of(self, item: Json) -> str:
        return str(self.name.value(item) or "")

    def described(self, item: Json) -> str:
        name = self.name_of(item)
        return f'the {self.noun} "{name}" ({item["id"]})' if name else f"the {self.noun} {item['id']}"


def _credential_name(credential: Json) -> str:
    auth = credential["auth"]
    return str(credential["display_name"] or auth.get("secret_name") or auth["mcp_server_url"])


def _reach(credential: Json) -> object:
    auth = credential["auth"]
    return auth.get("mcp_server_url") or auth["networking"].get("allowed_hosts", "any host")


def _money(title: str, name: str) -> Column:
    return Column(title, lambda item: item[name] and usd_of(item[name]), dollars)


def _next_run(deployment: Json) -> str | None:
    upcoming = deployment["schedule"]["upcoming_runs_at"] if deployment["schedule"] else ()
    return upcoming[0] if upcoming and deployment["status"] == "active" else None


_NAME, _DISPLAY_NAME = Column("NAME", "name", is_prose=True), Column("NAME", "display_name", is_prose=True)
_DESCRIPTION = Column("DESCRIPTION", "description", is_prose=True)

SESSIONS = Kind("session", "sessions", "/v1/sessions", "sesn", Column("TITLE", "title", is_prose=True))
AGENTS = Kind(
    "agent",
    "agents",
    "/v1/agents",
    "agent",
    _NAME,
    [Column("MODEL", "model.id", is_prose=True), Column("VERSION", "version")],
    ["archive"],
)
ENVIRONMENTS = Kind(
    "environment",
    "environments",
    "/v1/environments",
    "env",
    _NAME,
    [Column("TYPE", "config.type"), Column("NETWORK", "config.networking.type")],
)
VAULTS = Kind("vault", "vaults", "/v1/vaults", "vlt", _DISPLAY_NAME)
CREDENTIALS = Kind(
    "credential",
    "credentials",
    "/v1/vaults/{}/credentials",
    "vcrd",
    Column("NAME", _credential_name, is_prose=True),
    [Column("TYPE", "auth.type"), Column("SENT TO", _reach, is_prose=True)],
)
MEMORY = Kind("memory store", "memory", "/v1/memory_stores", "memstore", _NAME, [_DESCRIPTION])
FILES = Kind(
    "file",
    "files",
    "/v1/files",
    "file",
    Column("NAME", "filename", is_prose=True),
    [Column("SIZE", "size_bytes", size), Column("TYPE", "mime_type", is_prose=True)],
    ["delete"],
)
SKILLS = Kind("skill", "skills", "/v1/skills", "skill", _DISPLAY_NAME, [Column("SOURCE", "source.type")], ["delete"])
DEPLOYMENTS = Kind(
    "deployment",
    "deployments",
    "/v1/deployments",
    "depl",
    _NAME,
    [Column("STATUS", "status"), Column("SCHEDULE", "schedule.expression"), Column("NEXT", _next_run, age)],
    ["archive"],
)
WEBHOOKS = Kind(
    "webhook",
    "webhooks",
    "/v1/organizations/webhooks",
    "whep",
    Column("NAME", lambda webhook: webhook["name"] or webhook["url"], is_prose=True),
    [Column("STATE", "state"), Column("EVENTS", "wakeful.enabled_events", is_prose=True)],
    ["delete"],
)
KEYS = Kind("key", "keys", "/v1/wakeful/keys", "apikey", _NAME, [Column("ROLE", "role")], ["revoke"], is_tenancy=True)
WORKSPACES = Kind(
    "workspace",
    "workspaces",
    "/v1/wakeful/workspaces",
    "wrkspc",
    _NAME,
    [_money("SPENT", "spent_this_month"), _money("CAP", "monthly_cap"), Column("MAX RUNNING", "max_running_sessions")],
    removals=(),
    query={},
    is_tenancy=True,
)
