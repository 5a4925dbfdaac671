"""Which agent, model and tools a thread has, and under which policy a call to each falls."""

from typing import NamedTuple

from wakeful import toolset
from wakeful.contracts.session import SessionView
from wakeful.events import FOR_WORKER
from wakeful.jsontext import Json
from wakeful.toolset import LIKE_BASH, LONG_RUNNING, SANDBOX_TOOLS
from wakeful_harness.thread import Thread

DELEGATION_TOOLS = ("create_agent", "send_to_agent", "wait_for_agents", "list_agents")
WORKER_TOOLS = ("send_to_parent", "submit_result")

_ALLOW = {"type": "always_allow"}
_UNSHOWN_TOOLS = (*DELEGATION_TOOLS, *WORKER_TOOLS, "submit_verdict")


class Route(NamedTuple):
    event_type: str
    fields: Json  # of the event, besides its input
    policy: Json | None  # None for a tool that is not offered


def agent_of(session: SessionView, thread: Thread) -> Json:
    return toolset.thread_agent(session.agent, thread.agent_id)


def role_of(agent: Json, thread: Thread) -> str:
    """A fork can take a long-running session's thread to an agent that is not one."""
    is_stale = thread.role in ("initializer", "coder") and toolset.harness_of(agent) != LONG_RUNNING
    return "agent" if is_stale else thread.role


def model_of(session: SessionView, thread: Thread, *roles: str) -> Json:
    """That of the first of `roles`, and then of the thread's own role, to which its agent gives one."""
    agent = agent_of(session, thread)
    models = toolset.options(agent).get("models", {})
    model: Json = next((models[role] for role in (*roles, thread.role) if role in models), agent["model"])
    return model


def added_tools(agent: Json, thread: Thread) -> list[str]:
    """Ours, beyond those of the hosted API. An agent's own tool of the same name takes the place of one."""
    names = [name for name in toolset.extra_tools(agent) if name == "browser" or not thread.is_helper]
    if thread.is_helper:
        names.append("submit_verdict")
    elif thread.role == "worker":
        names += WORKER_TOOLS
    elif toolset.roster(agent):
        names += DELEGATION_TOOLS
    return [*names, "get_events"] if names or agent["tools"] or thread.context_id else names


def hand_tools(session: SessionView) -> list[Json]:
    return [
        tool | {"name": toolset.own_tool_name(hand.name, tool["name"])} for hand in session.hands for tool in hand.tools
    ]


def route(session: SessionView, thread: Thread, name: str) -> Route:
    agent = agent_of(session, thread)
    tools = agent["tools"]
    named: Json = {"name": name}
    if server_and_name := thread.mcp_tools.get(name):
        fields = {"name": server_and_name[1], "mcp_server_name": server_and_name[0]}
        return Route(
            "agent.mcp_tool_use", fields, toolset.mcp_tool_config(tools, *server_and_name)["permission_policy"]
        )
    if tool := toolset.enabled_tool(tools, name):
        event_type = "agent.custom_tool_use" if tool["type"] == "custom" else "agent.tool_use"
        if session.is_self_hosted and tool["type"] in SANDBOX_TOOLS:
            named |= {"wakeful": FOR_WORKER}
        return Route(event_type, named, tool["permission_policy"])
    if name in added_tools(agent, thread):
        if name not in LIKE_BASH:
            return Route("harness.tool_use" if name in _UNSHOWN_TOOLS else "agent.tool_use", named, _ALLOW)
        bash = toolset.enabled_tool(tools, "bash")
        return Route("agent.tool_use", named, bash and bash["permission_policy"])
    is_offered = any(tool["name"] == name for tool in hand_tools(session))
    return Route("agent.tool_use", named, toolset.default_policy(tools) if is_offered else None)
