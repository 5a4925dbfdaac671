"""Renders the system prompt and the tools. They are logged once, so rewording them spares running sessions."""

from datetime import UTC, datetime

from wakeful import toolset
from wakeful.contracts.hands import MAIN, HandView
from wakeful.contracts.session import SessionView
from wakeful.events import Entry, entry
from wakeful.jsontext import Json
from wakeful.toolset import LIKE_BASH, SANDBOX_TOOLS, own_tool_name
from wakeful_harness import offer, texts
from wakeful_harness.thread import Thread

_IN_A_SHELL = (*SANDBOX_TOOLS, *LIKE_BASH)
_LISTED_FILES = 50


def context_start(session: SessionView, thread: Thread, now: float, max_result_characters: int) -> Entry:
    agent = offer.agent_of(session, thread)
    shells = [hand for hand in session.hands if not hand.tools]
    tools = {tool["name"]: tool for tool in toolset.enabled_tools(agent["tools"])}
    for name in offer.added_tools(agent, thread):
        tools.setdefault(name, {"type": name, "name": name})
    offered = [tool for tool in tools.values() if shells or session.is_self_hosted or tool["type"] not in _IN_A_SHELL]

    parts = [] if thread.is_helper else [agent["system"]]  # A helper judges the work, and is not told how to do it.
    if (role := offer.role_of(agent, thread)) != "agent":
        parts.append(texts.of_role(agent, role))
    if "create_agent" in offer.added_tools(agent, thread):
        members = (f"- `{each['name']}`: {each['description'] or ''}".rstrip(": ") for each in toolset.roster(agent))
        parts.append(texts.text("roster").format(roster="\n".join(members)))
    has_shell = any(tool["type"] in SANDBOX_TOOLS for tool in offered)
    if has_shell and not session.is_self_hosted:
        network = _reachable(shells[0].networking) if len(shells) == 1 else "what the list of hands below says"
        parts.append(texts.text("sandbox").format(date=datetime.fromtimestamp(now, UTC).date(), network=network))
    if len(session.hands) > 1 and (has_shell or len(shells) < len(session.hands)):
        parts.append(texts.text("hands").format(hands="\n".join(map(_described, session.hands))))

    parts += _resources(session, thread) if has_shell else ()
    parts += thread.system_messages

    names = [hand.name for hand in shells] or [MAIN]
    definitions = [_definition(tool, names) for tool in offered]
    definitions += [tool for tool in offer.hand_tools(session) if tool["name"] not in tools]
    system = "\n\n".join(filter(None, parts)).strip()
    return entry("context.start", system=system, tools=definitions, max_result_characters=max_result_characters)


def listed_skills(skills: list[Json]) -> str:
    lines = (f"- {each['name']} ({each['mount_path']}/SKILL.md): {each['description']}" for each in skills)
    return texts.text("skills").format(skills="\n".join(lines))


def _resources(session: SessionView, thread: Thread) -> list[str]:
    def of_type(kind: str) -> list[Json]:
        return [each for each in session.resources if each["type"] == kind]

    parts = []
    if paths := [f"- {each['mount_path']}" for each in of_type("file")]:
        more = [f"- and {len(paths) - _LISTED_FILES} more"] * (len(paths) > _LISTED_FILES)
        parts.append(texts.text("uploads").format(files="\n".join(paths[:_LISTED_FILES] + more)))
    if stores := of_type("memory_store"):
        lines = (
            f"- {each['mount_path']} ({each['name']}, {each['access']}): "
            + f"{each['description']} {each['instructions'] or ''}"
            for each in stores
        )
        parts.append(texts.text("memory").format(stores="\n".join(line.rstrip(": ") for line in lines)))
    skills = [each for each in of_type("skill") if thread.agent_id in each["agent_ids"]]
    if session.is_self_hosted:  # A worker keeps them in its own folder.
        skills = [each | {"mount_path": f"skills/{each['name']}"} for each in skills]
    return [*parts, listed_skills(skills)] if skills else parts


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
    source = tool if tool["type"] == "custom" else texts.TOOLS[tool["name"]]
    schema = source["input_schema"]
    if tool["type"] in _IN_A_SHELL and shells != [MAIN]:
        # First, so that its sandbox can start while the model writes the rest.
        schema = schema | {"properties": {"hand": {"type": "string", "enum": shells}, **schema["properties"]}}
        if MAIN not in shells:
            schema["required"] = ["hand", *schema.get("required", ())]
    return {"name": tool["name"], "description": source["description"], "input_schema": schema}
