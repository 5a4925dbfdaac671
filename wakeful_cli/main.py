"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import logging
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from wakeful.errors import WakefulError
from wakeful_cli import admin, deploying, sessions

_DEFAULT_MODEL = "claude-opus-5-6"

app = typer.Typer(
    help="A self-hosted platform for agents that work for hours or days.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(sessions.commands, name="sessions")
app.add_typer(admin.workspaces, name="workspaces")
app.add_typer(admin.keys, name="keys")
app.add_typer(deploying.commands)


class ServiceName(StrEnum):
    SESSION = "session"
    HARNESS = "harness"
    SANDBOX = "sandbox"
    VAULT_PROXY = "vault-proxy"


@app.command()
def serve(
    services: Annotated[list[ServiceName] | None, typer.Argument(help="Default: all of them.")] = None,
    host: Annotated[str, typer.Option(help="The address that both ports bind.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The public API.")] = 8420,
    internal_port: Annotated[int, typer.Option(min=0, max=65535, help="Calls between services.")] = 8421,
) -> None:
    """Run Wakeful's services."""
    from wakeful_cli.serve import serve

    serve({str(name) for name in services or ServiceName}, host, port, internal_port)


@app.command()
def run(
    task: Annotated[str, typer.Argument(help="What the agent is to do.")],
    model: Annotated[str, typer.Option(help="The model's id.")] = _DEFAULT_MODEL,
    system: Annotated[str | None, typer.Option(help="A system prompt.")] = None,
    long: Annotated[bool, typer.Option("--long", help="Plan features, then build and check them one by one.")] = False,
    budget: Annotated[float | None, typer.Option(help="Stop at this cost, in US dollars.")] = None,
    prompts: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="A folder of prompts such as coder.md, for ours.")
    ] = None,
) -> None:
    """Run one task from start to end, on the running server or on one of its own."""
    from wakeful_cli.run import agent_of, run

    raise typer.Exit(run(task, agent_of(model, system, long, prompts), budget))


@app.command()
def demo(
    long: Annotated[bool, typer.Option("--long", help="The long-running harness instead. Needs Chromium.")] = False,
) -> None:
    """Watch a scripted agent survive two crashes. Needs no key and no network."""
    from wakeful_cli.demos import crashes, long_run

    raise typer.Exit(long_run.demo() if long else crashes.demo())


@app.command()
def forward(
    session_id: str,
    port: Annotated[int, typer.Argument(min=1, max=65535, help="A port inside the sandbox.")],
    hand: Annotated[str, typer.Option(help="Which of the session's sandboxes.")] = "main",
    local_port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1. Default: any free one.")] = 0,
) -> None:
    """Open the app that an agent built: forward a local port into its sandbox."""
    from wakeful_cli.forward import forward

    forward(session_id, port, hand, local_port)


@app.command()
def doctor(model: Annotated[str, typer.Option(help="The model to ask for one word.")] = _DEFAULT_MODEL) -> None:
    """Check the database, a sandbox, the proxy and the model, and say how to fix each."""
    from wakeful_cli.doctor import doctor

    raise typer.Exit(doctor(model))


@app.command()
def backup(file: Annotated[Path, typer.Argument(help="A new file.")]) -> None:
    """Save embedded Postgres and its keys to a file, whether or not Wakeful runs."""
    from wakeful_cli.backup import backup

    raise typer.Exit(backup(file))


@app.command()
def restore(file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A backup.")]) -> None:
    """Make an installation from a backup, in an empty data folder."""
    from wakeful_cli.backup import restore

    raise typer.Exit(restore(file))


@app.command()
def rotate_encryption_key() -> None:
    """Move stored secrets to a new encryption key, while Wakeful runs."""
    from wakeful_cli.rotate import rotate

    rotate()


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s", level=logging.WARNING)
    logging.getLogger("asyncpg.pool").setLevel(logging.ERROR)  # We report an outage once; it does so on every try.
    try:
        app(prog_name="wakeful")
    except WakefulError as error:
        sys.exit(error.message)
