"""`wakeful workspaces` and `keys`."""

from enum import StrEnum
from typing import Annotated

import typer

from wakeful.jsontext import Json
from wakeful.sdk.operations import money_of
from wakeful_cli.commands import habits
from wakeful_cli.invocation import Invocation
from wakeful_cli.kinds import ENVIRONMENTS, KEYS, WORKSPACES
from wakeful_cli.options import argument_from, option_from

workspaces, keys = map(habits.group_for, (WORKSPACES, KEYS))

RequestsPerMinute = Annotated[int | None, typer.Option(help="On each session service.")]
MaxRunning = Annotated[int | None, typer.Option(help="Sessions that may run at once.")]
MonthlyCap = Annotated[float | None, typer.Option(help="US dollars a calendar month, in UTC. 0 removes it.")]


class Role(StrEnum):
    ADMIN = "admin"
    MEMBER = "member"
    READ_ONLY = "read_only"
    ENVIRONMENT = "environment"


@workspaces.command("create")
def create_workspace(
    cli: Invocation,
    name: str,
    requests_per_minute: RequestsPerMinute = None,
    max_running_sessions: MaxRunning = None,
    monthly_cap: MonthlyCap = None,
) -> None:
    """Make a workspace."""
    habits.create(cli, WORKSPACES, {"name": name, **_limits(requests_per_minute, max_running_sessions, monthly_cap)})


@workspaces.command("limit")
def limit_workspace(
    cli: Invocation,
    name: Annotated[str, argument_from("workspaces")],
    requests_per_minute: RequestsPerMinute = None,
    max_running_sessions: MaxRunning = None,
    monthly_cap: MonthlyCap = None,
) -> None:
    """Change a workspace's limits."""
    habits.update(cli, WORKSPACES, name, _limits(requests_per_minute, max_running_sessions, monthly_cap))


@keys.command("create")
def create_key(
    cli: Invocation,
    name: str,
    role: Role = Role.MEMBER,
    environment_id: Annotated[str | None, option_from("environments", "For the role `environment`.")] = None,
) -> None:
    """Make a key. It is shown this once."""
    environment_id = environment_id and cli.id_of(ENVIRONMENTS, environment_id)
    habits.create(cli, KEYS, {"name": name, "role": role, "environment_id": environment_id}, "key")


def _limits(requests_per_minute: int | None, max_running_sessions: int | None, monthly_cap: float | None) -> Json:
    cap = {} if monthly_cap is None else {"monthly_cap": money_of(monthly_cap) if monthly_cap else None}
    return {"requests_per_minute": requests_per_minute, "max_running_sessions": max_running_sessions, **cap}
