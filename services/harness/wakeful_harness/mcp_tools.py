"""Turns an MCP server's tools into ones that the model API accepts, under names that never change."""

import hashlib
import re
from collections.abc import Collection

from wakeful.events import Entry, entry
from wakeful.jsontext import Json, dumps
from wakeful.toolset import enabled_tools, mcp_tool_config

MAX_DESCRIPTION_CHARACTERS = 10_000
MAX_SCHEMA_BYTES = 100_000

_MAX_NAME_CHARACTERS = 64
_COMBINATORS = ("oneOf", "anyOf", "allOf")


def listed(agent: Json, server: str, tools: list[Json], names_in_use: Collection[str]) -> Entry:
    taken = {*names_in_use, *(tool["name"] for tool in enabled_tools(agent["tools"]))}
    offered = []
    for original, tool in {tool["name"]: tool for tool in tools}.items():
        if (
            mcp_tool_config(agent["tools"], server, original)["enabled"]
            and len(dumps(tool["input_schema"])) <= MAX_SCHEMA_BYTES
        ):
            name = _model_name(server, original, taken)
            taken.add(name)
            offered.append({"mcp_name": original, "definition": _definition(name, tool)})
    return entry("context.tools", mcp_server_name=server, tools=offered)


def _model_name(server: str, tool: str, taken: set[str]) -> str:
    plain = f"mcp__{server}__{tool}"
    legal = re.sub(r"[^a-zA-Z0-9_-]", "_", plain)[:_MAX_NAME_CHARACTERS]
    if legal == plain and plain not in taken:
        return plain
    # From the real names, so that it does not depend on the order of the list.
    digest = hashlib.sha256(dumps([server, tool])).hexdigest()[:10]
    return f"{legal[: _MAX_NAME_CHARACTERS - len(digest) - 1]}_{digest}"


def _definition(name: str, tool: Json) -> Json:
    """The API refuses a combinator at a schema's root, and with it the whole request. So we say it in words."""
    schema, description = tool["input_schema"], tool["description"][:MAX_DESCRIPTION_CHARACTERS]
    if combinators := {word: schema[word] for word in _COMBINATORS if word in schema}:
        description += f"\nThe input must also match: {dumps(combinators).decode()}"
    kept = {word: value for word, value in schema.items() if word not in _COMBINATORS and value is not None}
    return {"name": name, "description": description.strip() or tool["name"], "input_schema": kept | {"type": "object"}}
