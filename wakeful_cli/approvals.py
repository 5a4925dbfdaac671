"""Tool calls that wait for a person."""

import json
from itertools import accumulate

from rich.cells import chop_cells
from rich.text import Text

from wakeful import Event, Session, Wakeful
from wakeful_cli import asking
from wakeful_cli.terminal import Terminal, exact, tool_name

_VERDICT = "user.tool_confirmation"
_GUTTER = "  │ "


def awaited_calls(client: Wakeful, session: Session) -> list[Event]:
    ids = session.wakeful.awaiting
    return [call for id in ids for call in client.get_events(session.id, around=id, before=0, after=0)]


def unanswered(client: Wakeful, session: Session) -> list[Event]:
    """The other calls that wait need a result, which only a worker or the program that has the tool can give."""
    asked = [call for call in awaited_calls(client, session) if call.data.get("evaluated_permission") == "ask"]
    if not asked:
        return []
    verdicts = client.get_events(session.id, min(call.position or 0 for call in asked), types=[_VERDICT])
    answered = {verdict.data["tool_use_id"] for verdict in verdicts}
    return [call for call in asked if call.id not in answered]


def answer(client: Wakeful, session_id: str, call: Event, allow: bool, reason: str | None = None) -> Event | None:
    verdict = {"result": "allow"} if allow else {"result": "deny", "deny_message": reason or None}
    return client.emit_event(session_id, {"type": _VERDICT, "tool_use_id": call.id, **verdict})


def present(terminal: Terminal, call: Event) -> str:
    """Shows all of the call, and returns what the question should warn of.

    Each line has a gutter, so that none can pass for ours, and a line that had to be broken is marked.
    """
    console, rows, hidden = terminal.console, 0, 0
    console.print(Text("\n").append(exact(tool_name(call))).append(" needs approval"), style="bold yellow")
    width = max(console.width - len(_GUTTER) - 1, 10)
    for name, value in call.data["input"].items():
        console.print(Text("  ").append(exact(json.dumps(name, ensure_ascii=False)[1:-1])).append(":"), style="dim")
        for line in (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).split("\n"):
            shown = exact(line)
            hidden += len(shown.spans)
            shown.expand_tabs(4)
            for index, piece in enumerate(_folded(shown, width)):
                console.print(Text.assemble((_GUTTER.replace("│", "┆") if index else _GUTTER, "yellow"), piece))
                rows += 1
    warnings = [f"{rows:,} lines: scroll up"] * (rows > console.height - 5)
    warnings += [f"invisible characters shown as escapes: {hidden:,}"] * bool(hidden)
    return f" ({'; '.join(warnings)})" if warnings else ""


def _folded(line: Text, width: int) -> list[Text]:
    """Breaks at the edge, since breaking at spaces would drop them."""
    lengths = [len(piece) for piece in chop_cells(line.plain, width)]
    return list(line.divide(list(accumulate(lengths[:-1]))))


class Approver:
    def __init__(self, client: Wakeful, session_id: str) -> None:
        self._client, self._session_id = client, session_id
        self._terminal = Terminal(stderr=True)
        self._trusted: set[str] = set()

    def decide(self, call: Event) -> Event | None:
        choice, reason = "y", None
        if tool_name(call) not in self._trusted:
            question = f"Run it{present(self._terminal, call)}? [y]es, [n]o, [a]lways for this tool:"
            while (choice := asking.ask(question).lower()) not in ("y", "yes", "n", "no", "a", "always"):
                pass
        if choice[0] == "a":
            self._trusted.add(tool_name(call))
        elif choice[0] == "n":
            reason = asking.ask("Tell the agent why (optional):")
        if not (verdict := answer(self._client, self._session_id, call, choice[0] != "n", reason)):
            self._terminal.say("That call had been answered or cancelled meanwhile.", "yellow")
        return verdict
