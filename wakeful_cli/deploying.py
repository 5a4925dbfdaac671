"""The commands that `deploy/` relies on."""

from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()


@commands.command()
def build_image(
    tag: Annotated[str, typer.Argument(help="The new image's name.")],
    packages: Annotated[list[str] | None, typer.Argument(help="apt packages to add.")] = None,
    base: Annotated[str | None, typer.Option(help="An image to add them to, in place of the default one.")] = None,
    push: Annotated[bool, typer.Option("--push", help="Then push it to its registry.")] = False,
) -> None:
    """Build the sandbox image for a cluster, with any system packages. Needs `docker`."""
    from wakeful_cli.sandbox_image import build

    raise typer.Exit(build(tag, packages or [], base, push))


@commands.command(hidden=True)
def generate_secrets(
    folder: Annotated[Path | None, typer.Option(help="Write files here, and not Secrets in this namespace.")] = None,
    postgres_host: Annotated[str | None, typer.Option(help="Also make URLs for the bundled Postgres.")] = None,
) -> None:
    """Make each of an installation's secrets that does not exist yet."""
    from wakeful_cli.secret_generation import generate

    generate(folder, postgres_host)
