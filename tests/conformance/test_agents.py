import anthropic
import pytest

from tests.conformance.operations import drives
from tests.conformance.things import newest
from tests.support import LOOKUP
from wakeful.toolset import TOOLSET


@drives("agents", "agents.versions")
def test_an_agent_keeps_every_version_until_it_is_archived(api, make, outside_url):
    tools = [{"type": TOOLSET}, LOOKUP, {"type": "mcp_toolset", "mcp_server_name": "docs"}]
    servers = [{"type": "url", "name": "docs", "url": outside_url}]
    first = make.agent(system="Be brief.", metadata={"a": "1", "b": "2"}, tools=tools, mcp_servers=servers)
    assert (first.version, first.model.id, first.model.speed) == (1, make.model, "standard")
    policies = [first.tools[index].default_config.permission_policy.type for index in (0, 2)]
    assert policies == ["always_allow", "always_ask"]

    second = api.agents.update(first.id, version=1, system=None, metadata={"a": None, "c": "3"})
    assert (second.version, second.system, second.metadata) == (2, None, {"b": "2", "c": "3"})
    assert api.agents.update(first.id, name=first.name).version == 2
    with pytest.raises(anthropic.ConflictError):
        api.agents.update(first.id, version=1, name="Stale")
    assert api.agents.retrieve(first.id) == second
    assert api.agents.retrieve(first.id, version=1).system == "Be brief."
    assert [each.version for each in api.agents.versions.list(first.id, limit=1)] == [2, 1]
    assert first.id in newest(api.agents.list())

    assert api.agents.archive(first.id).archived_at
    assert first.id not in newest(api.agents.list())
    assert first.id in newest(api.agents.list(include_archived=True))
    with pytest.raises(anthropic.BadRequestError):
        api.agents.update(first.id, name="Late")
