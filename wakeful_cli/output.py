"""Results: tables on a terminal, tab-separated lines in a pipe, or one JSON object a line."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, BinaryIO

from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from wakeful.jsontext import Json
from wakeful_cli.terminal import Terminal, one_line, visible

_STYLES = {
    **dict.fromkeys(("running", "active", "enabled", "delivered", "created"), "green"),
    **dict.fromkeys(("needs_you", "paused", "disabled", "pending", "updated"), "yellow"),
    **dict.fromkeys(("terminated", "unchanged"), "dim"),
    "waiting": "cyan",
    "failed": "red",
}
_UNITS = (("d", 86_400), ("h", 3600), ("m", 60))
_CELL_CHARACTERS = 300


def plain(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(plain, value))
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def short_id(id: str) -> str:
    """Every command takes such a prefix."""
    prefix, mark, rest = id.partition("_01")
    return prefix + mark + rest[:6]


def age(moment: str) -> str:
    seconds = (datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds()
    span = next((f"{abs(seconds) // size:.0f}{unit}" for unit, size in _UNITS if abs(seconds) >= size), None)
    return "now" if not span else f"{span} ago" if seconds > 0 else f"in {span}"


def dollars(usd: float) -> str:
    return f"${usd:,.2f}"


def usd_of(money: Json) -> float:
    return int(money["amount"]) / 100


def size(count: int) -> str:
    return decimal(count)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@dataclass(frozen=True)
class Column:
    title: str
    source: str | Callable[[Json], Any]
    """A dotted path, or a function of the item."""
    friendly: Callable[[Any], str] | None = None
    """How a terminal shows it. A pipe gets the value itself."""
    is_prose: bool = False
    """Whether it may be cut to fit."""

    def value(self, item: Json) -> Any:
        if callable(self.source):
            return self.source(item)
        found: Any = item
        for step in self.source.split("."):
            found = found.get(step) if found else None
        return found

    def cell(self, item: Json) -> Text:
        value = self.value(item)
        text = self.friendly(value) if self.friendly and value is not None else plain(value)
        return Text(one_line(text[:_CELL_CHARACTERS]), "" if self.is_prose else _STYLES.get(text, ""))


ID, CREATED = Column("ID", "id", short_id), Column("CREATED", "created_at", age)


class Output:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.is_terminal = sys.stdout.isatty()
        self.notes = Terminal(stderr=True)
        # With `--json`, standard output has nothing else.
        self.terminal = self.notes if as_json else Terminal()
        if as_json and self.is_terminal:  # A footer would be drawn over the objects.
            self.notes.console.is_interactive = False

    def json(self, item: Json) -> None:
        print(json.dumps(item), flush=True)  # In ASCII, so it has no control character either.

    def table(self, items: Iterable[Json], columns: Sequence[Column], if_empty: str) -> None:
        if self.as_json:
            for item in items:
                self.json(item)
        elif not self.is_terminal:
            for item in items:
                print("\t".join(one_line(plain(column.value(item))) for column in columns), flush=True)
        elif rows := [[column.cell(item) for column in columns] for item in items]:
            self._draw(columns, rows)
        else:
            self.notes.say(if_empty)

    def record(self, item: Json, fields: Iterable[tuple[str, str]] | None = None) -> None:
        """`fields` are what people are shown of it. By default, that is all that has a value."""
        rows = _flattened(item, "") if fields is None else fields
        if self.as_json:
            self.json(item)
        elif self.is_terminal:
            grid = Table.grid(padding=(0, 2))
            grid.add_column(style="bold", no_wrap=True, max_width=self.terminal.console.width * 2 // 3)
            grid.add_column(overflow="fold")
            for name, value in rows:
                grid.add_row(Text(one_line(name)), Text(visible(value.rstrip("\n"))))
            self.terminal.console.print(grid, soft_wrap=False)
        else:
            print("".join(f"{one_line(name)}\t{one_line(value)}\n" for name, value in rows), end="", flush=True)

    def done(self, item: Json, sentence: str, for_pipe: str | None = None) -> None:
        """What a command did. A pipe gets only what a script would want next, such as an id."""
        if self.as_json:
            self.json(item)
        elif self.is_terminal:
            self.terminal.say(sentence)
        elif for_pipe:
            print(one_line(for_pipe), flush=True)

    def content(self, file: BinaryIO) -> None:
        """A pipe gets the very bytes."""
        if self.is_terminal:
            for line in file:
                print(visible(line.decode(errors="backslashreplace")), end="" if line.endswith(b"\n") else "\n")
        else:
            sys.stdout.buffer.writelines(file)
        sys.stdout.flush()

    def _draw(self, columns: Sequence[Column], rows: list[list[Text]]) -> None:
        rows.insert(0, [Text(column.title, "bold") for column in columns])
        widths = [max(cell.cell_len for cell in cells) for cells in zip(*rows, strict=True)]
        prose = [index for index, column in enumerate(columns) if column.is_prose]
        for _ in range(sum(widths) + 2 * (len(widths) - 1) - self.terminal.console.width if prose else 0):
            widest = max(prose, key=widths.__getitem__)
            widths[widest] = max(widths[widest] - 1, len(columns[widest].title))
        for row in rows:
            for cell, width in zip(row, widths, strict=True):
                cell.truncate(width, overflow="ellipsis", pad=True)
            line = Text("  ").join(row)
            line.rstrip()
            self.terminal.console.print(line)


def _flattened(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, list) and any(isinstance(each, dict) for each in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _flattened(each, f"{path}.{name}" if path else name)
    elif text := plain(value):
        yield path, text
