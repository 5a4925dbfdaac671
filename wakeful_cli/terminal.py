"""Shows a session's events. What a model or a tool wrote stays text: it can neither style nor move anything."""

import json
import re

from rich.console import Console
from rich.text import Text

from wakeful import Event

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_RESULT_LINES = 8
_LINE_CHARACTERS = 200


class Terminal:
    def __init__(self) -> None:
        self._console = Console(soft_wrap=True)

    def say(self, text: str, style: str = "") -> None:
        visible = _CONTROL_CHARACTERS.sub(lambda control: f"\\x{ord(control[0]):02x}", text.replace("\r\n", "\n"))
        self._console.print(Text(visible, style))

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
            case "agent.tool_use":
                command = data["input"].get("command") or json.dumps(data["input"], ensure_ascii=False)
                self.say(_excerpt(f"{data['name']}: {command}", "  "), "cyan")
            case "agent.tool_result":
                self.say(_excerpt(event.text or "(no text)", "    "), "red" if data["is_error"] else "dim")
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
