"""`wakeful apply`: makes agents, environments and deployments match what files say."""

from pathlib import Path

from wakeful_cli.apply import documents
from wakeful_cli.apply.applier import Applier
from wakeful_cli.invocation import Invocation
from wakeful_cli.output import ID, Column

_COLUMNS = [
    Column("KIND", "kind"),
    Column("NAME", "name", is_prose=True),
    Column("RESULT", "result"),
    ID,
    Column("VERSION", "version"),
    Column("CHANGES", "changes", is_prose=True),
]


def apply(cli: Invocation, paths: list[Path], is_dry_run: bool) -> None:
    wanted = documents.read_all(paths)
    outcomes = Applier(cli, wanted).rehearse()
    if is_dry_run:
        cli.output.table(outcomes, _COLUMNS, "")
        cli.output.notes.say("This was a dry run: nothing was changed.", "dim")
        return
    done = []
    try:
        for outcome in Applier(cli, wanted).perform():
            done.append(outcome)
    finally:  # What the server refuses comes after what it has taken.
        if done:
            cli.output.table(done, _COLUMNS, "")
