"""Completes ids and names in a shell. This module is loaded for `--help`, so it imports the rest late."""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

import typer

_MOST = 100
_SAFE_IN_ANY_SHELL = re.compile(r"\w[\w.-]*")


def completer(group: str) -> Callable[[typer.Context, str], list[str]]:
    def complete(ctx: typer.Context, incomplete: str) -> list[str]:
        from wakeful import WakefulError
        from wakeful_cli import kinds, lookup
        from wakeful_cli.invocation import Invocation

        with suppress(WakefulError), Invocation(False, ctx.params.get("workspace"), ctx.params.get("vault")) as cli:
            kind = cli.placed(getattr(kinds, group.upper()))
            items = list(islice(lookup.items_of(cli.client, kind), _MOST))
            names = [kind.name_of(item) for item in items if kind is not kinds.SESSIONS]
            usable = [name for name in names if _SAFE_IN_ANY_SHELL.fullmatch(name) and names.count(name) == 1]
            # Before anything is typed, an item that has such a name is offered once.
            ids = [item["id"] for item in items if incomplete or kind.name_of(item) not in usable]
            return [word for word in usable + ids if word.startswith(incomplete)]
        return []

    return complete
