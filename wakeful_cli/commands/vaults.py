"""`wakeful vaults` and `credentials`."""

from typing import Annotated

import typer

from wakeful import InvalidRequest
from wakeful.jsontext import Json
from wakeful_cli import asking
from wakeful_cli.commands import habits
from wakeful_cli.invocation import Invocation
from wakeful_cli.kinds import CREDENTIALS, VAULTS
from wakeful_cli.options import argument_from

vaults, credentials = map(habits.group_for, (VAULTS, CREDENTIALS))

_SECRET_FIELDS = {"environment_variable": "secret_value", "static_bearer": "token", "mcp_oauth": "access_token"}


@vaults.command("create")
def create_vault(cli: Invocation, name: str) -> None:
    """Make a vault. `wakeful credentials create` fills it."""
    habits.create(cli, VAULTS, {"display_name": name})


@credentials.command("create")
def create_credential(
    cli: Invocation,
    target: Annotated[str, typer.Argument(help="A variable's name, such as GITHUB_TOKEN, or an MCP server's URL.")],
    host: Annotated[
        list[str] | None, typer.Option(metavar="HOST", help="Where a variable's secret may go. Can be repeated.")
    ] = None,
    any_host: Annotated[bool, typer.Option("--any-host", help="It may go to any host.")] = False,
    name: Annotated[str | None, typer.Option(help="Default: the target.")] = None,
) -> None:
    """Store a secret, which is read from a prompt or standard input."""
    auth: Json
    if target.startswith(("https://", "http://")):
        if host or any_host:
            raise InvalidRequest("An MCP server's token goes only to that server, so it takes no host.")
        auth = {"type": "static_bearer", "mcp_server_url": target}
    elif not target.isidentifier():
        raise InvalidRequest("Give the variable's name alone. Its secret is read from a prompt or standard input.")
    elif bool(host) == any_host:
        raise InvalidRequest("Say where the secret may go: with --host, or else --any-host.")
    else:
        networking = {"type": "limited", "allowed_hosts": host} if host else {"type": "unrestricted"}
        auth = {"type": "environment_variable", "secret_name": target, "networking": networking}
    kind = cli.placed(CREDENTIALS)  # A wrong vault is better found before the secret is typed.
    auth[_SECRET_FIELDS[auth["type"]]] = asking.secret(f"Secret for {target}")
    habits.create(cli, kind, {"display_name": name, "auth": auth})


@credentials.command("rotate")
def rotate_credential(cli: Invocation, name: Annotated[str, argument_from("credentials")]) -> None:
    """Replace a secret, from a prompt or standard input."""
    credential = cli.find(CREDENTIALS, name)
    auth_type, secret = credential["auth"]["type"], asking.secret(f"New secret for {CREDENTIALS.name_of(credential)}")
    habits.update(cli, CREDENTIALS, credential["id"], {"auth": {"type": auth_type, _SECRET_FIELDS[auth_type]: secret}})
