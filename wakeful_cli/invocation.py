"""What every command that calls the API shares: its client, its output, and the options for both."""

import inspect
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Self, TypeVar

import typer

from wakeful import NotFound, Unavailable, Wakeful
from wakeful.errors import SetupError
from wakeful.jsontext import Json
from wakeful.settings import load_settings
from wakeful_cli import lookup
from wakeful_cli.kinds import VAULTS, WORKSPACES, Kind
from wakeful_cli.options import AsJson, InVault, InWorkspace
from wakeful_cli.output import Output

Command = TypeVar("Command", bound=Callable[..., None])


class Invocation(ExitStack):
    def __init__(self, as_json: bool, workspace: str | None, vault: str | None = None) -> None:
        super().__init__()
        self.output = Output(as_json)
        self.settings = load_settings()
        self._workspace, self._vault = workspace, vault

    def __enter__(self) -> Self:
        return self

    @cached_property
    def client(self) -> Wakeful:
        url, key = self.settings.url, self.settings.secret("api_key")
        if not key:
            raise SetupError("There is no API key. Run `wakeful serve` here, or set WAKEFUL_URL and WAKEFUL_API_KEY.")
        client = self.enter_context(Wakeful(url, key))
        try:
            with suppress(NotFound):  # A reverse proxy may pass on only the API.
                client.ping()
        except Unavailable:
            raise Unavailable(
                f"No server answers at {url}. Start one with `wakeful serve`, or set WAKEFUL_URL."
            ) from None
        if not self._workspace:
            return client
        return self.enter_context(Wakeful(url, key, lookup.id_of(client, WORKSPACES, self._workspace)))

    def placed(self, kind: Kind) -> Kind:
        """With the vault in its path."""
        if not kind.is_in_vault:
            return kind
        return replace(kind, path=kind.path.format(self.id_of(VAULTS, self._vault or "")))

    def find(self, kind: Kind, reference: str) -> Json:
        return lookup.find(self.client, self.placed(kind), reference)

    def id_of(self, kind: Kind, reference: str) -> str:
        return lookup.id_of(self.client, self.placed(kind), reference)

    def path_of(self, kind: Kind, reference: str) -> str:
        kind = self.placed(kind)
        return f"{kind.path}/{self.id_of(kind, reference)}"


class Group:
    """The commands for one kind. Each takes an `Invocation` first, and gains the options that make one."""

    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self.app = typer.Typer(name=kind.group, no_args_is_help=True, rich_markup_mode=None, add_completion=False)

    def command(self, name: str, help: str | None = None) -> Callable[[Command], Command]:
        def register(function: Command) -> Command:
            def invoke(as_json: bool, workspace: str | None, vault: str | None = None, **own: Any) -> None:
                as_json = as_json or (self.kind.is_tenancy and not sys.stdout.isatty())
                with Invocation(as_json, workspace, vault) as cli:
                    function(cli, **own)

            shared = [_option("vault", InVault, inspect.Parameter.empty)] if self.kind.is_in_vault else []
            shared += [_option("workspace", InWorkspace, None), _option("as_json", AsJson, False)]
            parameters = [*list(inspect.signature(function).parameters.values())[1:], *shared]
            invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
            invoke.__annotations__ = {each.name: each.annotation for each in parameters}
            self.app.command(name, help=help or function.__doc__)(invoke)
            return function

        return register


def _option(name: str, annotation: object, default: object) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)
