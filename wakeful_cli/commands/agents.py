"""`wakeful agents`, `environments` and `deployments`. `wakeful apply` sets the fields that have no option here."""

from typing import Annotated

import typer

from wakeful import WakefulError
from wakeful.events import text_content
from wakeful.jsontext import Json
from wakeful.sdk.operations import budget_of
from wakeful.toolset import TOOLSET
from wakeful_cli import asking
from wakeful_cli.commands import habits
from wakeful_cli.invocation import Invocation
from wakeful_cli.kinds import AGENTS, DEPLOYMENTS, ENVIRONMENTS, SKILLS, VAULTS
from wakeful_cli.options import DEFAULT_MODEL, Budget, Limit, Vaults, argument_from, option_from
from wakeful_cli.output import CREATED, ID, Column, age, short_id

agents, environments, deployments = map(habits.group_for, (AGENTS, ENVIRONMENTS, DEPLOYMENTS))

DeploymentName = Annotated[str, argument_from("deployments")]
Packages = Annotated[list[str] | None, typer.Option(metavar="PACKAGE", help="To install. Can be repeated.")]


@agents.command("create")
def create_agent(
    cli: Invocation,
    name: str,
    model: Annotated[str, typer.Option(help="The model's id.")] = DEFAULT_MODEL,
    system: Annotated[str, typer.Option(help="A system prompt, or - for standard input.")] = "",
    skill: Annotated[list[str] | None, option_from("skills", "Can be repeated.")] = None,
) -> None:
    """Make an agent with the built-in tools."""
    skills = [cli.find(SKILLS, each) for each in skill or ()]
    body = {"name": name, "model": model, "system": asking.text_or_piped(system), "tools": [{"type": TOOLSET}]}
    references = [{"type": each["source"]["type"], "skill_id": each["id"]} for each in skills]
    habits.create(cli, AGENTS, body | {"skills": references})


@agents.command("versions")
def list_versions(cli: Invocation, name: Annotated[str, argument_from("agents")]) -> None:
    """List an agent's versions, newest first."""
    versions = cli.client.get_list(f"{cli.path_of(AGENTS, name)}/versions", limit=100)
    columns = [Column("VERSION", "version"), Column("MODEL", "model.id"), Column("SAVED", "updated_at", age)]
    cli.output.table(versions, [*columns, Column("SYSTEM", "system", is_prose=True)], "It has no versions.")


@environments.command("create")
def create_environment(
    cli: Invocation,
    name: str,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="HOST", help="Reach only such hosts. Can be repeated.")
    ] = None,
    limited: Annotated[bool, typer.Option("--limited", help="Reach no host that is not allowed.")] = False,
    apt: Packages = None,
    pip: Packages = None,
    npm: Packages = None,
    image: Annotated[str | None, typer.Option(help="A Docker image.")] = None,
) -> None:
    """Make an environment."""
    config: Json = {"type": "cloud", "packages": {"apt": apt, "pip": pip, "npm": npm}}
    if limited or allow_host:
        installs = bool(apt or pip or npm)
        config["networking"] = {"type": "limited", "allowed_hosts": allow_host, "allow_package_managers": installs}
    habits.create(cli, ENVIRONMENTS, {"name": name, "config": config, "wakeful": {"image": image} if image else None})


@deployments.command("create")
def create_deployment(
    cli: Invocation,
    name: str,
    message: Annotated[str, typer.Argument(help="The task of each run, or - for standard input.")],
    agent: Annotated[str, option_from("agents", "Its latest version is pinned.")],
    environment: Annotated[str, option_from("environments", "Where it works.")],
    cron: Annotated[str | None, typer.Option(help="A schedule, such as '0 9 * * 1-5'.")] = None,
    timezone: Annotated[str, typer.Option(help="Of the schedule.")] = "UTC",
    vaults: Vaults = None,
    budget: Budget = None,
) -> None:
    """Make a deployment."""
    body = {
        "name": name,
        "agent": cli.id_of(AGENTS, agent),
        "environment_id": cli.id_of(ENVIRONMENTS, environment),
        "initial_events": [{"type": "user.message", "content": text_content(asking.text_or_piped(message))}],
        "schedule": cron and {"type": "cron", "expression": cron, "timezone": timezone},
        "vault_ids": [cli.id_of(VAULTS, each) for each in vaults or ()],
        "budget": budget_of(budget),
    }
    habits.create(cli, DEPLOYMENTS, body)


habits.add_change(deployments, "pause", "Stop its schedule.", "/pause")
habits.add_change(deployments, "unpause", "Resume its schedule.", "/unpause")


@deployments.command("run")
def run_deployment(cli: Invocation, name: DeploymentName) -> None:
    """Run it now, and print the session's id."""
    run = cli.client.request("POST", f"{cli.path_of(DEPLOYMENTS, name)}/run")
    if run["error"]:
        raise WakefulError(run["error"]["message"])
    cli.output.done(run, f"Started. Watch it with `wakeful sessions tail {run['session_id']}`.", run["session_id"])


@deployments.command("runs")
def list_runs(cli: Invocation, name: DeploymentName, limit: Limit = 30) -> None:
    """List its runs, newest first."""
    runs = cli.client.get_list("/v1/deployment_runs", deployment_id=cli.id_of(DEPLOYMENTS, name), limit=100)
    details = [Column("TRIGGER", "trigger_context.type"), Column("SESSION", "session_id", short_id)]
    columns = [ID, *details, CREATED, Column("ERROR", "error.message", is_prose=True)]
    cli.output.table(habits.at_most(cli, limit, runs), columns, "It has not run yet.")
