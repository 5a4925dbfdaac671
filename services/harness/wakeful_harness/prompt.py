"""Renders the system prompt and the tools. They are logged once, so rewording them spares running sessions."""

import functools
import tomllib
from datetime import UTC, datetime
from importlib.resources import files

from wakeful.events import Entry, entry
from wakeful.jsontext import Json
from wakeful.toolset import enabled_tools

_PROMPTS = files("wakeful_harness") / "prompts"
_BUILT_IN_TOOLS = tomllib.loads((_PROMPTS / "tools.toml").read_text())


@functools.cache
def text(name: str) -> str:
    return (_PROMPTS / f"{name}.md").read_text().strip()


def context_start(agent: Json, now: float) -> Entry:
    tools = list(enabled_tools(agent["tools"]))
    parts = [agent["system"] or ""]
    if any(tool["type"] != "custom" for tool in tools):
        parts.append(text("sandbox").format(date=datetime.fromtimestamp(now, UTC).date()))
    return entry("context.start", system="\n\n".join(parts).strip(), tools=[_definition(tool) for tool in tools])


def _definition(tool: Json) -> Json:
    source = tool if tool["type"] == "custom" else _BUILT_IN_TOOLS[tool["name"]]
    return {"name": tool["name"], "description": source["description"], "input_schema": source["input_schema"]}
