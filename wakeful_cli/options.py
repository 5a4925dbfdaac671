"""Arguments and options that several commands have. This module is loaded for `--help`."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from wakeful_cli.completion import completer

DEFAULT_MODEL = "claude-opus-5-6"

_HOW_TO_NAME = "Its name, its id or the start of its id."


def argument_from(group: str) -> Any:
    return typer.Argument(help=_HOW_TO_NAME, autocompletion=completer(group), show_default=False)


def option_from(group: str, help: str, *names: str, envvar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar="NAME", autocompletion=completer(group), envvar=envvar)


class Approvals(StrEnum):
    ASK = "ask"
    AUTO = "auto"
    NONE = "none"


AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]
InWorkspace = Annotated[str | None, option_from("workspaces", "Default: the key's own.", envvar="WAKEFUL_WORKSPACE")]
InVault = Annotated[str, option_from("vaults", "The vault that holds the credentials.")]
Vaults = Annotated[list[str] | None, option_from("vaults", "A vault for the session. Can be repeated.", "--vault")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
Limit = Annotated[int, typer.Option("--limit", "-L", min=0, help="The most to list, or 0 for all.")]
Budget = Annotated[float | None, typer.Option(metavar="USD", help="Stop a session at this cost, in US dollars.")]
SessionName = Annotated[str, argument_from("sessions")]
AtEvent = Annotated[
    str | None, typer.Option(metavar="EVENT", help="As of this event: its id or position. Default: now.")
]
HandName = Annotated[str, typer.Option(help="Which of the session's sandboxes.")]
LocalPort = Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1. Default: any free one.")]
