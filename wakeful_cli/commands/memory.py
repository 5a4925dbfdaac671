"""`wakeful memory`: stores, and the files in them."""

import io
import unicodedata
from typing import Annotated

import typer

from wakeful import NotFound
from wakeful.jsontext import Json
from wakeful_cli import asking
from wakeful_cli.commands import habits
from wakeful_cli.invocation import Invocation
from wakeful_cli.kinds import MEMORY
from wakeful_cli.options import Yes, argument_from
from wakeful_cli.output import Column, age, size

memory = habits.group_for(MEMORY)

Store = Annotated[str, argument_from("memory")]
MemoryPath = Annotated[str, typer.Argument(help="Such as /style.md.")]


@memory.command("create")
def create_store(
    cli: Invocation, name: str, description: Annotated[str | None, typer.Option(help="Agents read this.")] = None
) -> None:
    """Make a memory store."""
    habits.create(cli, MEMORY, {"name": name, "description": description})


@memory.command("files")
def list_memories(cli: Invocation, store: Store) -> None:
    """List the files in a store."""
    columns = [Column("PATH", "path"), Column("SIZE", "content_size_bytes", size), Column("UPDATED", "updated_at", age)]
    cli.output.table(cli.client.get_list(_route(cli, store), limit=100), columns, "The store is empty.")


@memory.command("read")
def read_memory(cli: Invocation, store: Store, path: MemoryPath) -> None:
    """Print a file."""
    found = cli.client.request("GET", _existing(cli, store, path))
    if cli.output.as_json:
        cli.output.json(found)
    else:
        cli.output.content(io.BytesIO(found["content"].encode()))


@memory.command("write")
def write_memory(cli: Invocation, store: Store, path: MemoryPath) -> None:
    """Make or replace a file, from standard input."""
    route = _route(cli, store)
    body, found = {"path": _rooted(path), "content": asking.piped_text()}, _at(cli, route, path)
    written = cli.client.request("POST", f"{route}/{found['id']}" if found else route, body)
    cli.output.done(written, f"Wrote {written['path']}.", written["id"])


@memory.command("remove")
def remove_memory(cli: Invocation, store: Store, path: MemoryPath, yes: Yes = False) -> None:
    """Delete a file. Its earlier versions are kept."""
    route = _existing(cli, store, path)
    asking.confirm(f"delete {_rooted(path)}", yes)
    cli.output.done(cli.client.request("DELETE", route), f"Deleted {_rooted(path)}.")


def _route(cli: Invocation, store: str) -> str:
    return f"{cli.path_of(MEMORY, store)}/memories"


def _rooted(path: str) -> str:
    return "/" + unicodedata.normalize("NFC", path).removeprefix("/")


def _at(cli: Invocation, route: str, path: str) -> Json | None:
    path = _rooted(path)
    siblings = cli.client.get_list(route, path_prefix=path[: path.rindex("/") + 1], depth=1, limit=100)
    return next((each for each in siblings if each["path"] == path and each["type"] == "memory"), None)


def _existing(cli: Invocation, store: str, path: str) -> str:
    route = _route(cli, store)
    if not (found := _at(cli, route, path)):
        raise NotFound(f"The store has no file {_rooted(path)}. See `wakeful memory files`.")
    return f"{route}/{found['id']}"
