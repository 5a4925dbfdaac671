"""`wakeful sessions`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from wakeful import Wakeful

commands = typer.Typer(help="Move sessions between servers.", no_args_is_help=True)


@commands.command("export")
def export_session(session_id: str, file: Annotated[Path, typer.Argument(dir_okay=False)]) -> None:
    """Write a session, with its files, to a tar file."""
    try:
        with Wakeful() as client:
            client.export_session(session_id, file)
    except OSError as error:
        sys.exit(f"Cannot write {file}: {error.strerror}.")


@commands.command("import")
def import_session(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    environment_id: Annotated[str | None, typer.Option(help="Default: a new one, as the file defines it.")] = None,
    vault_id: Annotated[list[str] | None, typer.Option(help="A vault for the session. Can be repeated.")] = None,
) -> None:
    """Make a session from an export, and print its id."""
    with Wakeful() as client:
        session = client.import_session(file, environment_id=environment_id, vault_ids=vault_id or ())
    for sentence in session.wakeful.left_out:
        print(f"Left out: {sentence}", file=sys.stderr)
    print(session.id)
