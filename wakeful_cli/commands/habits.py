"""What is done in the same way for every kind: list, show, create, change and remove."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from wakeful import InvalidRequest
from wakeful.jsontext import Json
from wakeful_cli import asking, lookup
from wakeful_cli.invocation import Group, Invocation
from wakeful_cli.kinds import Kind
from wakeful_cli.options import Limit, Yes, argument_from
from wakeful_cli.output import Column, age

_ARCHIVED = Column("ARCHIVED", "archived_at", age)

Destination = Annotated[Path | None, typer.Option("--output", "-o", dir_okay=False, help="Save it as this file.")]


def group_for(kind: Kind) -> Group:
    group = Group(kind)
    include_archived = typer.Option("--all", "-a", help="Archived ones too.", hidden=not kind.has_archive)

    @group.command("list", f"List the {kind.noun}s.")
    def list_items(cli: Invocation, archived: Annotated[bool, include_archived] = False, limit: Limit = 0) -> None:
        items = lookup.items_of(cli.client, cli.placed(kind), archived=archived)
        nothing = f"There are no {kind.noun}s. `wakeful {kind.group} create` makes one."
        cli.output.table(at_most(cli, limit, items), kind.columns + [_ARCHIVED] * archived, nothing)

    @group.command("show", f"Show all of one {kind.noun}.")
    def show(cli: Invocation, name: Annotated[str, argument_from(kind.group)]) -> None:
        cli.output.record(cli.find(kind, name))

    add_removals(group)
    return group


def add_removals(group: Group) -> None:
    for verb in group.kind.removals:
        _add_removal(group, verb)


def _add_removal(group: Group, verb: str) -> None:
    kind = group.kind

    @group.command(verb, f"{verb.title()} {kind.noun}s, for good.")
    def remove(cli: Invocation, names: Annotated[list[str], argument_from(kind.group)], yes: Yes = False) -> None:
        placed = cli.placed(kind)
        items = {item["id"]: item for item in (cli.find(placed, name) for name in names)}
        is_scripted = kind.is_tenancy and not asking.can_ask()
        asking.confirm(f"{verb} {' and '.join(map(kind.described, items.values()))} for good", yes or is_scripted)
        for id, item in items.items():
            path = f"{placed.path}/{id}"
            answer = (
                cli.client.request("DELETE", path) if verb == "delete" else cli.client.request("POST", f"{path}/{verb}")
            )
            cli.output.done(answer, f"{verb.title()}d {kind.described(item)}.")


def add_change(group: Group, verb: str, help: str, suffix: str = "", body: Json | None = None) -> None:
    """A command that posts the same thing to whichever item is named."""
    kind = group.kind

    @group.command(verb, help)
    def change(cli: Invocation, name: Annotated[str, argument_from(kind.group)]) -> None:
        update(cli, kind, name, body or {}, suffix, f"{verb.title()}d")


def create(cli: Invocation, kind: Kind, body: Json, secret: str | None = None) -> None:
    report(cli, kind, cli.client.request("POST", cli.placed(kind).path, body), "Created", secret)


def update(cli: Invocation, kind: Kind, name: str, body: Json, suffix: str = "", did: str = "Updated") -> None:
    report(cli, kind, cli.client.request("POST", cli.path_of(kind, name) + suffix, body), did)


def report(cli: Invocation, kind: Kind, item: Json, did: str, secret: str | None = None) -> None:
    """`secret` is a field that no later answer will have."""
    cli.output.done(item, f"{did} {kind.described(item)}.", item["id"])
    if secret and not cli.output.as_json:
        cli.output.done(item, f"Its {secret.replace('_', ' ')} is shown only this once:\n{item[secret]}", item[secret])


def at_most(cli: Invocation, limit: int, items: Iterable[Json]) -> Iterator[Json]:
    remaining = iter(items)
    yield from islice(remaining, limit or None)
    if next(remaining, None):
        cli.callback(cli.output.notes.say, f"There are more than {limit:,}. `--limit 0` lists all.", "dim")


def deliver(cli: Invocation, download: Callable[[Path], object], to: Path | None) -> None:
    """To a file, or else to standard output."""
    if to:
        try:
            download(to)
        except OSError as error:
            raise InvalidRequest(f"Cannot write {to}: {error.strerror}.") from None
        cli.output.done({"path": str(to)}, f"Wrote {to}.")
    elif cli.output.as_json:
        raise InvalidRequest("A file is not JSON. With --json, name a place for it with --output.")
    else:
        file = Path(cli.enter_context(tempfile.TemporaryDirectory()), "content")
        download(file)
        cli.output.content(cli.enter_context(file.open("rb")))
