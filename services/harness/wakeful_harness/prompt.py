"""Renders the system prompt and the tools. They are logged once, so rewording them spares running sessions."""

import functools
import tomllib
from datetime import UTC, datetime
from importlib.resources import files

from wakeful.contracts.hands import MAIN, HandView
from wakeful.contracts.session import SessionView
from wakeful.events import Entry, entry
from wakeful.jsontext import Json
from wakeful.toolset import SANDBOX_TOOLS, enabled_tools, own_tool_name

_PROMPTS = files("wakeful_harness") / "prompts"
_BUILT_IN_TOOLS = tomllib.loads((_PROMPTS / "tools.toml").read_text())


@functools.cache
def text(name: str) -> str:
    return (_PROMPTS / f"{name}.md").read_text().strip()


def context_start(session: SessionView, now: float) -> Entry:
    agent = session.agent
    shells = [hand for hand in session.hands if not hand.tools]
    tools = [tool for tool in enabled_tools(agent["tools"]) if shells or tool["type"] not in SANDBOX_TOOLS]
    parts = [agent["system"] or ""]
    has_shell = any(tool["type"] in SANDBOX_TOOLS for tool in tools)
    if has_shell:
        network = _reachable(shells[0].networking) if len(shells) == 1 else "what the list of hands below says"
        parts.append(text("sandbox").format(date=datetime.fromtimestamp(now, UTC).date(), network=network))
    if len(session.hands) > 1 and (has_shell or len(shells) < len(session.hands)):
        parts.append(text("hands").format(hands="\n".join(map(_described, session.hands))))
    definitions = [_definition(tool, [hand.name for hand in shells]) for tool in tools]
    taken = {each["name"] for each in definitions}
    definitions += [tool for tool in own_tools(session) if tool["name"] not in taken]
    return entry("context.start", system="\n\n".join(parts).strip(), tools=definitions)


def own_tools(session: SessionView) -> list[Json]:
    return [tool | {"name": own_tool_name(hand.name, tool["name"])} for hand in session.hands for tool in hand.tools]


def _described(hand: HandView) -> str:
    offer = (
        f"Its tools begin with `{own_tool_name(hand.name, '')}`."
        if hand.tools
        else f"It reaches {_reachable(hand.networking)}."
    )
    return " ".join(filter(None, (f"- `{hand.name}`:", hand.description, offer)))


def _reachable(networking: Json) -> str:
    if networking["type"] == "unrestricted":
        return "the public internet"
    extras = {
        "allow_package_managers": "the public package registries",
        "allow_mcp_servers": "this agent's MCP servers",
    }
    allowed = [*networking["allowed_hosts"], *(words for flag, words in extras.items() if networking[flag])]
    return f"only {', '.join(allowed)}" if allowed else "no outside host"


def _definition(tool: Json, shells: list[str]) -> Json:
    source = tool if tool["type"] == "custom" else _BUILT_IN_TOOLS[tool["name"]]
    schema = source["input_schema"]
    if tool["type"] in SANDBOX_TOOLS and shells != [MAIN]:
        # First, so that its sandbox can start while the model writes the rest.
        schema = schema | {"properties": {"hand": {"type": "string", "enum": shells}, **schema["properties"]}}
        if MAIN not in shells:
            schema["required"] = ["hand", *schema.get("required", ())]
    return {"name": tool["name"], "description": source["description"], "input_schema": schema}
