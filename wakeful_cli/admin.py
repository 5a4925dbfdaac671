"""`wakeful workspaces` and `wakeful keys`."""

import json
from enum import StrEnum
from typing import Annotated, Literal
from urllib.parse import quote

import typer

from wakeful import NotFound, Wakeful
from wakeful.jsontext import Json
from wakeful.sdk.operations import money_of

workspaces = typer.Typer(help="Workspaces and their limits. Needs the operator's key.", no_args_is_help=True)
keys = typer.Typer(help="API keys. Needs an admin's key or the operator's.", no_args_is_help=True)

_WORKSPACES, _KEYS = "/v1/wakeful/workspaces", "/v1/wakeful/keys"

RequestsPerMinute = Annotated[int | None, typer.Option(help="On each session service.")]
MaxRunning = Annotated[int | None, typer.Option(help="Sessions that may run at once.")]
MonthlyCap = Annotated[float | None, typer.Option(help="US dollars a calendar month, in UTC. 0 removes it.")]
InWorkspace = Annotated[str | None, typer.Option(help="A workspace's name or id. Default: the key's own.")]


class Role(StrEnum):
    ADMIN = "admin"
    MEMBER = "member"
    READ_ONLY = "read_only"
    ENVIRONMENT = "environment"


@workspaces.command("create")
def create_workspace(
    name: str,
    requests_per_minute: RequestsPerMinute = None,
    max_running_sessions: MaxRunning = None,
    monthly_cap: MonthlyCap = None,
) -> None:
    """Make a workspace."""
    limits = _limits(requests_per_minute, max_running_sessions, monthly_cap)
    _show(_request("POST", _WORKSPACES, {"name": name, **limits}))


@workspaces.command("list")
def list_workspaces() -> None:
    """List workspaces, one JSON object a line."""
    _show(*_request("GET", _WORKSPACES)["data"])


@workspaces.command("limit")
def limit_workspace(
    workspace: str,
    requests_per_minute: RequestsPerMinute = None,
    max_running_sessions: MaxRunning = None,
    monthly_cap: MonthlyCap = None,
) -> None:
    """Change a workspace's limits."""
    limits = _limits(requests_per_minute, max_running_sessions, monthly_cap)
    _show(_request("POST", f"{_WORKSPACES}/{_workspace_id(workspace)}", limits))


@keys.command("create")
def create_key(
    name: str,
    role: Role = Role.MEMBER,
    environment_id: Annotated[str | None, typer.Option(help="For the role `environment`.")] = None,
    workspace: InWorkspace = None,
) -> None:
    """Make a key. It is shown this once."""
    _show(_request("POST", _KEYS, {"name": name, "role": role, "environment_id": environment_id}, workspace))


@keys.command("list")
def list_keys(workspace: InWorkspace = None) -> None:
    """List the keys that are not revoked, one JSON object a line."""
    page = _request("GET", f"{_KEYS}?limit=100", None, workspace)
    _show(*page["data"])
    while page["next_page"]:
        page = _request("GET", f"{_KEYS}?limit=100&page={page['next_page']}", None, workspace)
        _show(*page["data"])


@keys.command("revoke")
def revoke_key(key_id: str, workspace: InWorkspace = None) -> None:
    """Revoke a key, and end its streams."""
    _show(_request("POST", f"{_KEYS}/{quote(key_id, safe='')}/revoke", None, workspace))


def _limits(requests_per_minute: int | None, max_running_sessions: int | None, monthly_cap: float | None) -> Json:
    cap = {} if monthly_cap is None else {"monthly_cap": money_of(monthly_cap) if monthly_cap else None}
    return {"requests_per_minute": requests_per_minute, "max_running_sessions": max_running_sessions, **cap}


def _workspace_id(workspace: str) -> str:
    if workspace.startswith("wrkspc_") and workspace.isidentifier():
        return workspace
    for each in _request("GET", _WORKSPACES)["data"]:
        if each["name"] == workspace:
            return str(each["id"])
    raise NotFound(f"There is no workspace named {workspace!r}.")


def _request(method: Literal["GET", "POST"], path: str, body: Json | None = None, workspace: str | None = None) -> Json:
    with Wakeful(workspace_id=workspace and _workspace_id(workspace)) as client:
        return client.request(method, path, body)


def _show(*objects: Json) -> None:
    for each in objects:
        print(json.dumps(each))
