"""What only the built-in harness can do, refused by name for the sessions of any other."""

from asyncpg import Record

from wakeful import toolset
from wakeful.errors import InvalidRequest
from wakeful.events import Entry, entry
from wakeful.jsontext import Json
from wakeful_session import standings


def refuse_unless_built_in(session: Record, feature: str) -> None:
    if session["harness"]:
        raise _needs_built_in(feature, session["harness"])


def check_agent(agent: Json) -> None:
    tools = list(toolset.enabled_tools(agent["tools"]))
    policies = [toolset.default_policy(agent["tools"]), *(tool["permission_policy"] for tool in tools)]
    features = [
        *(f"`wakeful.{option}`" for option in toolset.options(agent) if option != "harness"),
        *(f"`{field}`" for field in ("multiagent", "mcp_servers", "skills") if agent.get(field)),
        *(f"The custom tool `{tool['name']}`" for tool in tools if tool["type"] == "custom"),
        *(f"The permission policy `{each['type']}`" for each in policies if each["type"] != "always_allow"),
    ]
    if features:
        raise _needs_built_in(features[0], toolset.harness_of(agent))


def check_events(session: Record, sent: list[Entry]) -> None:
    for event in sent:
        if event.type in ("user.define_outcome", "signal", "system.message"):
            refuse_unless_built_in(session, f"`{event.type}`")


def carried_into(fork: Record, parent: Record) -> list[Entry]:
    """What a fork must log, or be refused for, when it changes to or from the built-in harness."""
    if any(outcome["completed_at"] is None for outcome in standings.outcomes(fork)):
        refuse_unless_built_in(fork, "An outcome in progress")
    # Thinking is bound to a prompt, and the log does not have that of a workspace's own harness.
    return [entry("context.repair", drop="thinking")] if parent["harness"] and not fork["harness"] else []


def _needs_built_in(feature: str, harness: str) -> InvalidRequest:
    return InvalidRequest(f"{feature} needs the built-in harness, and this agent names the harness `{harness}`.")
