"""The `wakeful sessions` commands that reach a session's files and its sandbox."""

import io
import posixpath
import re
import shlex
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from wakeful import InvalidRequest
from wakeful.contracts.hands import MAIN
from wakeful.sdk.view_operations import WORKSPACE
from wakeful_cli import forward, live_output, lookup
from wakeful_cli.commands import habits
from wakeful_cli.folders import patches, receiving, review, sending
from wakeful_cli.following import Ending
from wakeful_cli.invocation import Group, Invocation
from wakeful_cli.kinds import SESSIONS
from wakeful_cli.options import AtEvent, HandName, LocalPort, SessionName
from wakeful_cli.output import Column, age, counted, size
from wakeful_cli.terminal import one_line, visible

_EXIT_STATUS = re.compile(r"\[Exit status (\d+)[^\]\n]*\]\Z")
_FILE_COLUMNS = [
    Column("TYPE", "type"),
    Column("SIZE", lambda file: file["size"] if file["type"] == "file" else None, size),
    Column("MODIFIED", "modified_at", age),
    Column("PATH", "path"),
]


def add_to(group: Group) -> None:
    commands: dict[str, Callable[..., None]] = {
        "files": list_files,
        "cat": print_file,
        "diff": diff,
        "pull": pull,
        "exec": execute,
        "open": open_app,
    }
    for name, function in commands.items():
        group.command(name)(function)


def list_files(
    cli: Invocation,
    name: SessionName,
    path: Annotated[str, typer.Argument(help="A folder of the sandbox.")] = WORKSPACE,
    recursive: Annotated[bool, typer.Option("--recursive", "-r", help="What its folders hold, too.")] = False,
    at: AtEvent = None,
    hand: HandName = MAIN,
) -> None:
    """List a session's saved files. No sandbox is started."""
    session_id, event_id = _moment(cli, name, at)
    files = cli.client.list_files(session_id, _absolute(path), recursive=recursive, event_id=event_id, hand=hand)
    cli.output.table(map(msgspec.to_builtins, files), _FILE_COLUMNS, "There are no files.")


def print_file(
    cli: Invocation,
    name: SessionName,
    path: str,
    to: habits.Destination = None,
    at: AtEvent = None,
    hand: HandName = MAIN,
) -> None:
    """Print a saved file."""
    session_id, event_id = _moment(cli, name, at)
    habits.deliver(
        cli, lambda file: cli.client.download_file(session_id, _absolute(path), file, event_id=event_id, hand=hand), to
    )


def diff(
    cli: Invocation,
    name: SessionName,
    since: Annotated[
        str | None,
        typer.Option("--from", metavar="EVENT", help="Default: the folder that `run --dir` sent, or else none."),
    ] = None,
    at: AtEvent = None,
    folder: Annotated[
        Path | None,
        typer.Option("--apply", exists=True, file_okay=False, resolve_path=True, help="Apply it to this folder."),
    ] = None,
) -> None:
    """Print what changed in /workspace as a patch, or apply that."""
    session_id, last = _moment(cli, name, at)
    sent = cli.client.get_session(session_id).metadata.get(sending.BASE_EVENT)
    patch = patches.between(cli.client, session_id, lookup.event_id(cli.client, session_id, since) or sent, last)
    applied = None
    if folder and patch.files:
        file = review.save(patch, review.usual_place(cli.settings, session_id))
        applied = review.offer(cli.output.terminal, patch, file, folder, True)
    elif cli.output.is_terminal and not cli.output.as_json:
        patch.show(cli.output.terminal)
        patch.summarise(cli.output.terminal)
    elif not cli.output.as_json:
        cli.output.content(io.BytesIO(patch.content))
        patch.say_what_is_missing(cli.output.notes)
    if cli.output.as_json:
        cli.output.json(
            {"files": patch.files, "ignored": patch.ignored, "refused": patch.refused, "applied": bool(applied)}
        )
    if applied is False:
        raise typer.Exit(Ending.NOT_APPLIED)


def pull(
    cli: Invocation,
    name: SessionName,
    folder: Annotated[Path, typer.Argument(file_okay=False, help="A new or empty folder.")],
    path: Annotated[str, typer.Option(help="The folder of the sandbox to fetch.")] = WORKSPACE,
    at: AtEvent = None,
    hand: HandName = MAIN,
) -> None:
    """Fetch a session's work, with its git history."""
    if folder.exists() and any(folder.iterdir()):
        raise InvalidRequest(f"{folder} is not empty. Name a new folder, or see `wakeful sessions diff --apply`.")
    session_id, event_id = _moment(cli, name, at)
    archive = Path(cli.enter_context(tempfile.TemporaryDirectory(prefix="wakeful-")), "files.tar")
    with cli.output.terminal.busy("Fetching"):
        cli.client.download_archive(session_id, archive, _absolute(path), event_id=event_id, hand=hand)
        unpacked = receiving.unpack(archive, folder, with_history=True)
    if unpacked.refused:
        cli.output.notes.say(
            one_line(f"Left out, as they are unsafe here: {sending.some(unpacked.refused)}."), "yellow"
        )
    history = ", with the git history. Git's config and hooks were left behind" if unpacked.repositories else ""
    cli.output.done(
        {"path": str(folder), **vars(unpacked)}, f"Put {counted(unpacked.files, 'file')} in {folder}{history}."
    )


def execute(
    cli: Invocation,
    name: SessionName,
    command: Annotated[list[str], typer.Argument(help="One line for bash, or after -- a program and its arguments.")],
    hand: HandName = MAIN,
) -> None:
    """Run a command in a session's sandbox, and exit with its status. The agent is not told."""
    line = command[0] if len(command) == 1 else shlex.join(command)
    session_id, call = cli.id_of(SESSIONS, name), {"command": f"bash -c {shlex.quote(line)}"}
    with live_output.shown(cli.client, cli.output.notes, session_id, call):
        result = cli.client.execute(session_id, "bash", call, hand=hand)
    footer = _EXIT_STATUS.search(result.text) if result.is_error else None
    text, status = (result.text[: footer.start()], int(footer[1])) if footer else (result.text, int(result.is_error))
    if cli.output.as_json:
        cli.output.json({"call_id": result.call_id, "output": text, "exit_status": status, "notice": result.notice})
    else:
        if result.notice:
            cli.output.notes.say(result.notice, "dim")
        print(visible(text), end="", flush=True)
    raise typer.Exit(status)


def open_app(
    cli: Invocation,
    name: SessionName,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="In the sandbox. Default: all that listen.")
    ] = None,
    local_port: LocalPort = 0,
    init: Annotated[bool, typer.Option(help="Whether to run init.sh.")] = True,
    hand: HandName = MAIN,
) -> None:
    """Restore the sandbox, run init.sh and forward the app's port, until Ctrl-C."""
    session_id = cli.id_of(SESSIONS, name)
    with cli.output.terminal.busy("Starting the app"):
        ports = forward.start_app(cli, session_id, hand, port, init)
    forward.forward(cli, session_id, ports, hand, local_port)


def _moment(cli: Invocation, name: str, at: str | None) -> tuple[str, str | None]:
    session_id = cli.id_of(SESSIONS, name)
    return session_id, lookup.event_id(cli.client, session_id, at)


def _absolute(path: str) -> str:
    return posixpath.normpath(posixpath.join(WORKSPACE, path))
