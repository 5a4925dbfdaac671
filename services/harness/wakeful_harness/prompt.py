"""Renders the system prompt and the tools. They are logged once, so rewording them spares running sessions."""

import functools
import tomllib
from datetime import UTC, datetime
from importlib.resources import files

from wakeful.contracts.session import SessionView
from wakeful.events import Entry, entry
from wakeful.jsontext import Json
from wakeful.toolset import SANDBOX_TOOLS, enabled_tools

_PROMPTS = files("wakeful_harness") / "prompts"
_BUILT_IN_TOOLS = tomllib.loads((_PROMPTS / "tools.toml").read_text())


@functools.cache
def text(name: str) -> str:
    return (_PROMPTS / f"{name}.md").read_text().strip()


def context_start(session: SessionView, now: float) -> Entry:
    agent = session.agent
    tools = list(enabled_tools(agent["tools"]))
    parts = [agent["system"] or ""]
    if any(tool["type"] in SANDBOX_TOOLS for tool in tools):
        parts.append(
            text("sandbox").format(date=datetime.fromtimestamp(now, UTC).date(), network=_reachable(session.networking))
        )
    return entry("context.start", system="\n\n".join(parts).strip(), tools=[_definition(tool) for tool in tools])


def _reachable(networking: Json) -> str:
    if networking["type"] == "unrestricted":
        return "the public internet"
    extras = {
        "allow_package_managers": "the public package registries",
        "allow_mcp_servers": "this agent's MCP servers",
    }
    allowed = [*networking["allowed_hosts"], *(words for flag, words in extras.items() if networking[flag])]
    return f"only {', '.join(allowed)}" if allowed else "no outside host"


def _definition(tool: Json) -> Json:
    source = tool if tool["type"] == "custom" else _BUILT_IN_TOOLS[tool["name"]]
    return {"name": tool["name"], "description": source["description"], "input_schema": source["input_schema"]}
