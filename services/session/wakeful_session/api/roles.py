"""What each role may ask for. `worker` is that of the token which comes with a self-hosted work item."""

from asyncpg import Record

from wakeful import media
from wakeful.database import Database
from wakeful.errors import NotFound, PermissionDenied
from wakeful.events import Entry
from wakeful.jsontext import loads

WORKSPACE_ROUTES = "/v1/wakeful/workspaces"
KEY_ROUTES = "/v1/wakeful/keys"
LINK_ROUTE, SIGN_IN_ROUTE, MARKDOWN_ROUTE = "/v1/console/links", "/console/sign-in", "/console/markdown"

_ADMIN_ROUTES = (WORKSPACE_ROUTES, KEY_ROUTES, "/v1/organizations/webhooks")
_SESSION, _WORK = "/v1/sessions/{session_id}", "/v1/environments/{environment_id}/work"
_SKILL, _MEMORIES = "/v1/skills/{skill_id}/versions", "/v1/memory_stores/{memory_store_id}/memories"
_SERVING = {
    *(("GET", _SESSION + suffix) for suffix in ("", "/events", "/events/stream")),
    ("POST", f"{_SESSION}/events"),
    *(("GET", _SKILL + suffix) for suffix in ("", "/{version_id}", "/{version_id}/content")),
    *(("POST", f"{_WORK}/{{work_id}}{suffix}") for suffix in ("", "/ack", "/heartbeat", "/stop")),
}
_POLLING = {
    ("GET", "/v1/environments/{environment_id}"),
    *(("GET", _WORK + suffix) for suffix in ("", "/poll", "/stats", "/{work_id}")),
}
# A poll takes work and gives a token that can write.
_MORE_THAN_READING = (f"{_WORK}/poll",)
_ONLY_READING = (LINK_ROUTE, SIGN_IN_ROUTE, MARKDOWN_ROUTE)  # though they are POSTs
_RESULT_TYPES = {"user.tool_result", "user.custom_tool_result"}


def check(role: str, method: str, route: str) -> None:
    reads = (method == "GET" and route not in _MORE_THAN_READING) or route in _ONLY_READING
    allowed = {
        "operator": True,
        "admin": not route.startswith(WORKSPACE_ROUTES),
        "member": not route.startswith(_ADMIN_ROUTES),
        "read_only": reads and not route.startswith(_ADMIN_ROUTES),
        "environment": (method, route) in _SERVING or (method, route) in _POLLING,
        "worker": (method, route) in _SERVING or route.startswith(_MEMORIES),
    }
    if not allowed[role]:
        raise PermissionDenied(f"A key with the role {role} may not {method} {route}.")


def is_worker(key: Record) -> bool:
    return key["role"] in ("environment", "worker")


def check_events(key: Record, sent: list[Entry]) -> None:
    for event in sent if is_worker(key) else ():
        if event.type not in _RESULT_TYPES:
            raise PermissionDenied(f"A key with the role {key['role']} may send only the results of tools.")
        if any(map(media.names_a_file, event.body.get("content") or ())):  # The answer would hold its content.
            raise PermissionDenied(f"A key with the role {key['role']} may not read uploaded files.")


async def check_reach(database: Database, key: Record, method: str, ids: dict[str, str]) -> None:
    """An environment's key finds only that environment's objects, and a worker's token only those of its session."""
    own = {"environment_id": key["environment_id"], "work_id": key["work_id"], "session_id": key["session_id"]}
    hidden = [name for name, id in ids.items() if own.get(name) not in (None, id)]
    if "session_id" in ids:
        if key["has_stopped"]:
            raise PermissionDenied("This token's work item has stopped, so the session may have another worker.")
        of_session = await database.fetchval("SELECT environment_id FROM sessions WHERE id = $1", ids["session_id"])
        hidden += ["session_id"] * (of_session != key["environment_id"])
    if "memory_store_id" in ids:
        query = """
            SELECT resources.document FROM resources JOIN sessions ON key = session
            WHERE sessions.id = $1 AND kind = 'memory_store'
        """
        mounts = (loads(row[0]) for row in await database.fetch(query, key["session_id"]))
        access = next((each["access"] for each in mounts if each["memory_store_id"] == ids["memory_store_id"]), None)
        if access == "read_only" and method != "GET":
            raise PermissionDenied("This session has the memory store read-only.")
        hidden += ["memory_store_id"] * (access is None)
    if hidden:
        raise NotFound(f"The {hidden[0].removesuffix('_id')} {ids[hidden[0]]} does not exist.")
