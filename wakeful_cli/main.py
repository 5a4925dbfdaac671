"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import io
import logging
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from wakeful_cli import deploying, groups
from wakeful_cli.options import (
    DEFAULT_MODEL,
    Approvals,
    AsJson,
    Budget,
    HandName,
    InWorkspace,
    LocalPort,
    SessionName,
    Vaults,
    argument_from,
    option_from,
)

app = typer.Typer(
    cls=groups.Root,
    help="A self-hosted platform for agents that work for hours or days.",
    epilog='To begin: wakeful run "Fix the failing test" --dir .',
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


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
def stop() -> None:
    """Stop the server that `run` left in the background."""
    from wakeful.settings import load_settings
    from wakeful_cli import server

    has_stopped = server.stop(load_settings())
    print("Stopped. Sessions go on when a server next starts." if has_stopped else "No server runs in the background.")


@app.command()
def run(
    task: Annotated[str, typer.Argument(help="What the agent is to do, or - for standard input.")],
    folder: Annotated[
        Path | None,
        typer.Option("--dir", exists=True, file_okay=False, resolve_path=True, help="Work on a copy of this folder."),
    ] = None,
    include: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help="Send this too, though it is ignored or secret.")
    ] = None,
    exclude: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Do not send these.")] = None,
    history: Annotated[bool, typer.Option(help="Send the current branch's history.")] = True,
    apply: Annotated[
        bool | None, typer.Option("--apply/--no-apply", help="Apply the changes. Default: ask.", show_default=False)
    ] = None,
    patch: Annotated[Path | None, typer.Option(dir_okay=False, help="Save the changes as this file.")] = None,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Leave it working, with a spend cap.")] = False,
    budget: Budget = None,
    approvals: Annotated[
        Approvals | None,
        typer.Option(help="For commands and web requests. Default: ask with --dir on a terminal, or else none."),
    ] = None,
    model: Annotated[str | None, typer.Option(help=f"The model's id. Default: {DEFAULT_MODEL}.")] = None,
    system: Annotated[str | None, typer.Option(help="A system prompt.")] = None,
    long: Annotated[bool, typer.Option("--long", help="Plan features, then build and check them one by one.")] = False,
    prompts: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="A folder of prompts such as coder.md, for ours.")
    ] = None,
    agent: Annotated[str | None, option_from("agents", "An agent of yours, in place of the five above.")] = None,
    environment: Annotated[str | None, option_from("environments", "Default: one that reaches any host.")] = None,
    vaults: Vaults = None,
    workspace: InWorkspace = None,
    as_json: AsJson = False,
) -> None:
    """Run one task, on a copy of a folder if you name one."""
    from wakeful_cli import asking
    from wakeful_cli.invocation import Invocation
    from wakeful_cli.run import Folder, Run
    from wakeful_cli.tasks import Task, agent_of

    if agent and (model or system or long or prompts or approvals):
        raise typer.BadParameter("--agent cannot go with --approvals, --model, --system, --long or --prompts.")
    if not folder and (include or exclude or patch or apply is not None or not history):
        raise typer.BadParameter("--include, --exclude, --no-history, --apply and --patch need --dir.")
    if detach and (apply or patch):
        raise typer.BadParameter("--detach ends before there are changes. `wakeful sessions diff` gets them later.")
    if long and approvals not in (None, Approvals.NONE):
        raise typer.BadParameter("--long runs the agent's scripts without asking, so it takes no --approvals.")
    is_watched = folder and asking.can_ask() and not (long or detach)
    approvals = approvals or (Approvals.ASK if is_watched else Approvals.NONE)
    chosen = agent or agent_of(model, system, long, prompts, approvals)
    work = Task(asking.text_or_piped(task), chosen, environment, vaults or [], budget)
    with Invocation(as_json, workspace) as cli:
        copy = Folder(folder, include or [], exclude or [], history, apply, patch) if folder else None
        raise typer.Exit(Run(cli, work, copy).detached() if detach else Run(cli, work, copy).attended())


@app.command()
def apply(
    files: Annotated[
        list[Path],
        typer.Option(
            "--file",
            "-f",
            metavar="PATH",
            exists=True,
            allow_dash=True,
            help="A YAML file, a folder or -. Can be repeated.",
        ),
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")] = False,
    workspace: InWorkspace = None,
    as_json: AsJson = False,
) -> None:
    """Create or update agents, environments and deployments from files."""
    from wakeful_cli.apply import apply
    from wakeful_cli.invocation import Invocation

    with Invocation(as_json, workspace) as cli:
        apply(cli, files, dry_run)


@app.command()
def console(
    session: Annotated[str | None, argument_from("sessions")] = None,
    browser: Annotated[bool, typer.Option(help="Open the link, besides printing it.")] = True,
    workspace: InWorkspace = None,
    as_json: AsJson = False,
) -> None:
    """Sign in to the console, at a session if you name one."""
    from wakeful_cli.console import open_console
    from wakeful_cli.invocation import Invocation

    with Invocation(as_json, workspace) as cli:
        open_console(cli, session, browser)


@app.command()
def demo(
    long: Annotated[bool, typer.Option("--long", help="The long-running harness instead. Needs Chromium.")] = False,
) -> None:
    """Watch a scripted agent survive two crashes. Needs no key and no network."""
    from wakeful_cli.demos import crashes, long_run

    raise typer.Exit(long_run.demo() if long else crashes.demo())


@app.command()
def forward(
    session: SessionName,
    port: Annotated[int, typer.Argument(min=1, max=65535, help="A port inside the sandbox.")],
    hand: HandName = "main",
    local_port: LocalPort = 0,
    workspace: InWorkspace = None,
    as_json: AsJson = False,
) -> None:
    """Forward a local port into a session's sandbox."""
    from wakeful_cli.forward import forward
    from wakeful_cli.invocation import Invocation
    from wakeful_cli.kinds import SESSIONS

    with Invocation(as_json, workspace) as cli:
        forward(cli, cli.id_of(SESSIONS, session), [port], hand, local_port)


@app.command()
def doctor(model: Annotated[str, typer.Option(help="The model to ask for one word.")] = DEFAULT_MODEL) -> None:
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
    if isinstance(sys.stdout, io.TextIOWrapper):  # A character that the locale lacks is no reason to fail.
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="wakeful")
