"""What each role may ask for."""

from wakeful.errors import PermissionDenied

WORKSPACE_ROUTES = "/v1/wakeful/workspaces"
KEY_ROUTES = "/v1/wakeful/keys"

# Of these, an environment key also finds only its own environment and that environment's sessions.
_ENVIRONMENT_ROUTES = (
    "/v1/environments/{environment_id}",
    "/v1/sessions/{session_id}",
    "/v1/sessions/{session_id}/events",
    "/v1/sessions/{session_id}/events/stream",
)


def check(role: str, method: str, route: str) -> None:
    allowed = {
        "operator": True,
        "admin": not route.startswith(WORKSPACE_ROUTES),
        "member": not route.startswith((WORKSPACE_ROUTES, KEY_ROUTES)),
        "read_only": method == "GET" and not route.startswith((WORKSPACE_ROUTES, KEY_ROUTES)),
        "environment": method == "GET" and route in _ENVIRONMENT_ROUTES,
    }
    if not allowed[role]:
        raise PermissionDenied(f"A key with the role {role} may not {method} {route}.")
