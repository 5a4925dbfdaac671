"""Shows what a command prints while it runs. It is wiped at the end, when the result has all of it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.text import Text

from wakeful import Wakeful, WakefulError
from wakeful.jsontext import Json
from wakeful_cli.terminal import Terminal, visible

_LINES, _CHARACTERS = 15, 10_000


@contextmanager
def shown(client: Wakeful, terminal: Terminal, session_id: str, input: Json) -> Iterator[None]:
    """Of the next `execute` with this input, whose id is not known until it has ended."""
    if not terminal.console.is_interactive:
        yield
        return
    tail = _Tail(client, session_id)
    start = client.get_session(session_id).wakeful.log_length
    threading.Thread(target=tail.follow, args=(start, input), daemon=True).start()
    with terminal.footer(tail):
        yield


class _Tail:
    def __init__(self, client: Wakeful, session_id: str) -> None:
        self._client, self._session_id, self._text = client, session_id, ""

    def follow(self, start: int, input: Json) -> None:
        with suppress(WakefulError, RuntimeError):  # The latter if the command has ended and closed the client.
            for call in self._client.get_events(self._session_id, start, types=["client.tool_use"], follow=True):
                if call.data["input"] == input:
                    for piece in self._client.follow_output(self._session_id, call.id):
                        self._text = (self._text + piece)[-_CHARACTERS:]
                    return

    def __rich__(self) -> Text:
        lines = visible(self._text).rstrip("\n").split("\n")[-_LINES:]
        return Text("\n".join(lines), "dim", no_wrap=True, overflow="ellipsis")
