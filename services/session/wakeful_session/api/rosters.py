"""A coordinator's roster. An agent's names versions of other agents; a session's holds them whole."""

from wakeful import toolset
from wakeful.errors import InvalidRequest, NotFound
from wakeful.jsontext import Json, loads
from wakeful_session.api.caller import Transaction
from wakeful_session.api.resources import AGENTS


async def pinned(transaction: Transaction, agent_id: str, document: Json) -> Json:
    """With a version for each member. The agent itself stays `self`, since that means each of its versions."""
    members, names = (
        [],
        [document["name"]] if any(_is_self(each, agent_id) for each in toolset.roster(document)) else [],
    )
    for index, member in enumerate(toolset.roster(document)):
        if _is_self(member, agent_id):
            members.append({"type": "self"})
            continue
        where = f"multiagent.agents.{index}"
        try:
            agent = await AGENTS.reread(transaction, member["id"])
            version = member["version"] or agent["version"]
            saved = await saved_version(transaction, agent["id"], version)
        except NotFound as missing:
            raise InvalidRequest(f"{where}: {missing}") from None
        if agent["archived_at"]:
            raise InvalidRequest(f"{where}: the agent {agent['id']} is archived.")
        if saved["multiagent"] or toolset.harness_of(saved) != toolset.DEFAULT_HARNESS:
            raise InvalidRequest(f"{where}: a member cannot have a roster or a harness of its own.")
        members.append({"type": "agent", "id": agent["id"], "version": version})
        names.append(saved["name"])
    if len(set(names)) < len(members) or len({each.get("id") for each in members}) < len(members):
        raise InvalidRequest("multiagent.agents: each must be another agent, with a name of its own.")
    return document | {"multiagent": {"type": "coordinator", "agents": members}} if members else document


def shown(agent_id: str, version: int, document: Json) -> Json:
    itself = {"type": "agent", "id": agent_id, "version": version}
    members = [itself if each["type"] == "self" else each for each in toolset.roster(document)]
    return document | {"multiagent": {"type": "coordinator", "agents": members}} if members else document


async def with_whole_members(transaction: Transaction, agent_id: str, version: int) -> Json:
    document = shown(agent_id, version, await saved_version(transaction, agent_id, version))
    for member in toolset.roster(document):
        saved = await saved_version(transaction, member["id"], member["version"])
        member |= {field: value for field, value in saved.items() if field not in ("metadata", "multiagent")}
    return document


async def saved_version(transaction: Transaction, agent_id: str, version: int) -> Json:
    query = "SELECT document FROM agent_versions WHERE agent_id = $1 AND version = $2"
    if not (document := await transaction.connection.fetchval(query, agent_id, version)):
        raise NotFound(f"version: the agent {agent_id} has no version {version}.")
    return dict(loads(document))


def _is_self(member: Json, agent_id: str) -> bool:
    return bool(member["type"] == "self" or member["id"] == agent_id)
