"""Reading an agent's tool configuration."""

from collections.abc import Iterator

from wakeful.jsontext import Json

TOOLSET = "agent_toolset_20260401"
SANDBOX_TOOLS = ("bash", "read", "write", "edit", "glob", "grep")


def enabled_tools(tools: list[Json]) -> Iterator[Json]:
    """Each tool that the model may call, with its `name` and `permission_policy`."""
    for tool in tools:
        if tool["type"] != TOOLSET:
            yield tool
            continue
        configs = {config["name"]: config for config in tool["configs"]}
        for name in SANDBOX_TOOLS:
            config = configs.get(name) or {**tool["default_config"], "name": name, "type": name}
            if config["enabled"]:
                yield config
