"""The root command. It loads a group of commands only when that is used, and turns errors into messages."""

import errno
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

# Each is an attribute, of the same name, of its module in `commands`.
_GROUPS = {
    "sessions": ("sessions", "Watch and steer sessions, and fetch their work."),
    "agents": ("agents", "Models with their prompts and tools."),
    "environments": ("agents", "The recipes of sandboxes."),
    "deployments": ("agents", "Tasks that run on request or on a schedule."),
    "vaults": ("vaults", "Sets of credentials."),
    "credentials": ("vaults", "Secrets that agents can use but not read."),
    "memory": ("memory", "Stores of files that outlast sessions."),
    "files": ("files", "Uploads."),
    "skills": ("files", "Folders of instructions that agents read when needed."),
    "webhooks": ("webhooks", "Endpoints that are told of changes. Needs an admin's key."),
    "keys": ("tenancy", "API keys. Needs an admin's key."),
    "workspaces": ("tenancy", "Tenants and their limits. Needs the operator's key."),
}


class Root(TyperGroup):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for name, (_, help) in _GROUPS.items():
            self.add_command(TyperGroup(name=name, help=help))  # Enough for `--help` to list it.
        _summarise_whole(self)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, rest = super().resolve_command(ctx, args)
        if name in _GROUPS:
            module, help = _GROUPS[name]
            command = typer.main.get_command(getattr(import_module(f"wakeful_cli.commands.{module}"), name).app)
            assert isinstance(command, TyperGroup)
            command.help = help
            _summarise_whole(command)
        return name, command, rest

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            if isinstance(error, typer.Exit | typer.TyperException) or not (message := _explained(error)):
                raise
            typer.echo(message, err=True)
            raise typer.Exit(1) from None


def _summarise_whole(group: TyperGroup) -> None:
    """Otherwise the list of commands cuts each summary at the edge."""
    for command in group.commands.values():
        command.short_help = command.help


def _explained(error: Exception) -> str | None:
    """None for a closed pipe, which ends quietly, and for a fault of ours, which needs its traceback."""
    from msgspec import DecodeError

    from wakeful import AuthenticationFailed, WakefulError
    from wakeful_cli.terminal import visible

    match error:
        case AuthenticationFailed():
            return f"{visible(error.message)} Check WAKEFUL_API_KEY."
        case WakefulError():
            return visible(error.message)
        case DecodeError():
            return visible(f"That was not an answer of this release of Wakeful ({error}). Check WAKEFUL_URL.")
        case OSError() if error.errno != errno.EPIPE:
            return visible(f"Cannot use {error.filename}: {error.strerror}." if error.filename else f"{error}.")
    return None
