"""Reading an agent's tool configuration."""

from collections.abc import Iterator

from wakeful.contracts.hands import MAIN
from wakeful.jsontext import Json

TOOLSET = "agent_toolset_20260401"
SANDBOX_TOOLS = ("bash", "read", "write", "edit", "glob", "grep")
WEB_TOOLS = ("web_fetch", "web_search")
LIKE_BASH = ("browser", "job")  # Ours. They can do what a command can, so they follow its permission policy.

DEFAULT_HARNESS, LONG_RUNNING = "default", "long-running"


def options(agent: Json) -> Json:
    """Those under the agent's `wakeful` key."""
    return agent.get("wakeful") or {}


def harness_of(agent: Json) -> str:
    return str(options(agent).get("harness", DEFAULT_HARNESS))


def extra_tools(agent: Json) -> list[str]:
    names = list(options(agent).get("tools", ["browser"] if harness_of(agent) == LONG_RUNNING else []))
    return [*names, "wait"] if "job" in names and "wait" not in names else names


def roster(agent: Json) -> list[Json]:
    return list(agent["multiagent"]["agents"]) if agent.get("multiagent") else []


def thread_agent(agent: Json, agent_id: str) -> Json:
    """`agent` is a session's, whose roster holds whole agents. An id that is not on it stands for `agent` itself."""
    return next((each for each in roster(agent) if each["id"] == agent_id), agent) if agent_id else agent


def enabled_tools(tools: list[Json]) -> Iterator[Json]:
    """Each built-in or custom tool that the model may call, with its `name` and `permission_policy`."""
    for tool in tools:
        if tool["type"] == "custom":
            yield tool
        elif tool["type"] == TOOLSET:
            configs = (_config_of(tool, name) for name in SANDBOX_TOOLS + WEB_TOOLS)
            yield from (config for config in configs if config["enabled"])


def enabled_tool(tools: list[Json], name: str) -> Json | None:
    return next((tool for tool in enabled_tools(tools) if tool["name"] == name), None)


def mcp_tool_config(tools: list[Json], server: str, name: str) -> Json:
    return _config_of(next(tool for tool in tools if tool.get("mcp_server_name") == server), name)


def default_policy(tools: list[Json]) -> Json:
    """That of the built-in tools, which a hand's own tools follow."""
    defaults = (tool["default_config"]["permission_policy"] for tool in tools if tool["type"] == TOOLSET)
    return next(defaults, {"type": "always_allow"})


def own_tool_name(hand: str, tool: str) -> str:
    """What the model calls a tool that a hand offers. A hand's name has no underscore."""
    return f"{hand}__{tool}"


def aim(name: str, input: Json) -> tuple[str, str, Json]:
    """The hand that the model's call is for, and the call as that hand takes it."""
    hand, separator, tool = name.partition("__")
    if separator:
        return hand, tool, input
    if "hand" not in input:
        return MAIN, name, input
    return str(input["hand"] or MAIN), name, {field: value for field, value in input.items() if field != "hand"}


def _config_of(toolset: Json, name: str) -> Json:
    configured = (config for config in toolset["configs"] if config["name"] == name)
    return next(configured, None) or {**toolset["default_config"], "name": name, "type": name}
