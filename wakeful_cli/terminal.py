"""Shows a session's events. What a model or a tool wrote stays text: it can neither style nor move anything."""

import json
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from rich.console import Console, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from wakeful import Event

# Controls, what reorders or breaks a line, unpaired surrogates, and the invisible copy of ASCII.
_ACTIVE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]"
)
# Python counts these as printable, though they show nothing.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_UNUSUAL = re.compile(r"([^\t\n -~])")
_RESULT_LINES = 8
_LINE_CHARACTERS = 200

TOOL_CALLS = ("agent.tool_use", "agent.mcp_tool_use", "agent.custom_tool_use")
_TOOL_RESULTS = ("agent.tool_result", "agent.mcp_tool_result", "user.tool_result", "user.custom_tool_result")
SHOWN_TYPES = ("user.message", "agent.message", "session.error", *TOOL_CALLS, *_TOOL_RESULTS)


def visible(text: str) -> str:
    """For reading: joiners and the like stay, since emoji and several scripts need them."""
    return _ACTIVE.sub(lambda found: _escaped(found[0]), text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return visible(text).replace("\n", "\\n").replace("\t", "\\t")


def exact(text: str, style: str = "") -> Text:
    """For judging: every character can be seen. Those that had to be escaped are the result's spans."""
    shown = Text(style=style)
    for piece in _UNUSUAL.split(text):
        if _UNUSUAL.match(piece) and (not piece.isprintable() or _BLANK.match(piece)):
            shown.append(_escaped(piece), "reverse")
        else:
            shown.append(piece)
    return shown


def _escaped(character: str) -> str:
    return character.encode("unicode_escape").decode()


def gist(call: Event) -> str:
    """A tool call in a few words."""
    given = call.data["input"]
    main = given.get("command") or (given.get("file_path") if call.data["name"] in ("read", "write", "edit") else None)
    return f"{tool_name(call)}: {main or json.dumps(given, ensure_ascii=False)}"


def tool_name(call: Event) -> str:
    return ".".join(filter(None, (call.data.get("mcp_server_name"), call.data["name"])))


class Terminal:
    def __init__(self, *, stderr: bool = False) -> None:
        self.console = Console(soft_wrap=True, stderr=stderr, markup=False, emoji=False, highlight=False)

    def say(self, text: str, style: str = "") -> None:
        self.console.print(Text(visible(text), style))

    @contextmanager
    def footer(self, status: RenderableType) -> Iterator[None]:
        """Keeps a line below all that is said, on a terminal."""
        if not self.console.is_interactive:
            yield
            return
        with Live(status, console=self.console, transient=True, refresh_per_second=8, redirect_stdout=False):
            yield

    def busy(self, doing: str) -> AbstractContextManager[None]:
        return self.footer(Spinner("dots", Text(doing, "dim")))

    def show(self, event: Event) -> None:
        data = event.data
        match event.type:
            case "helper.verdict":
                self.say(_excerpt(data["explanation"], "  "), "green" if data["result"] == "satisfied" else "yellow")
            case kind if event.thread_id and kind != "session.error":
                pass
            case "project.progress" if data["stage"] in ("planning", "coding"):
                feature = data["feature"]
                task = f"feature {feature['id']}: {feature['description']}" if feature else "planning"
                self.say(f"\n== {data['passing']} of {data['total']} pass. Context {data['contexts']}, {task}", "bold")
            case "project.reviewed" if data["reports"]:
                self.say("\n".join(f"Harness: {report}" for report in data["reports"]), "bold yellow")
            case "project.reminded":
                self.say(f"Harness: {data['complaint']}", "bold yellow")
            case "workspace.cap":
                self.say(data["text"], "yellow")
            case "session.status_idle" if data["stop_reason"]["type"] == "budget_reached":
                self.say("The session has reached its budget, or its workspace the monthly cap.", "yellow")
            case "user.message":
                self.say(f"> {event.text}", "bold")
            case "agent.message":
                self.say(f"\n{event.text}")
            case kind if kind in TOOL_CALLS:
                self.say(_excerpt(gist(event), "  "), "cyan")
            case kind if kind in _TOOL_RESULTS:
                self.say(_excerpt(event.text or "(no text)", "    "), "red" if data.get("is_error") else "dim")
            case "session.error":
                retrying = data["error"]["retry_status"]["type"] == "retrying"
                self.say(data["error"]["message"] + (" (retrying)" if retrying else ""), "yellow")
            case "session.status_idle" if data["stop_reason"]["type"] == "refusal":
                self.say(f"The model refused. {(data['stop_details'] or {}).get('explanation') or ''}", "yellow")


def _excerpt(text: str, indent: str) -> str:
    lines = text.strip("\n").split("\n")
    shown = [line[:_LINE_CHARACTERS] + "…" * (len(line) > _LINE_CHARACTERS) for line in lines[:_RESULT_LINES]]
    if len(lines) > _RESULT_LINES:
        shown.append(f"… {len(lines) - _RESULT_LINES} more lines")
    return "\n".join(indent + line for line in shown)
