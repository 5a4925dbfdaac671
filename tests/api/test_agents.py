import anthropic
import pytest

from tests.support import ASK, LOOKUP
from wakeful.toolset import TOOLSET


@pytest.fixture
def agents(official):
    return official.beta.agents


def test_an_agent_comes_back_in_normal_form(agents):
    toolset = {"type": TOOLSET, "configs": [{"name": "bash", "permission_policy": ASK}]}
    agent = agents.create(name="A", model="claude-opus-5-6", tools=[toolset, LOOKUP])

    assert agent.id.startswith("agent_01")
    assert (agent.version, agent.model.id, agent.model.speed) == (1, "claude-opus-5-6", "standard")
    assert agent.tools[0].to_dict() == {
        "type": TOOLSET,
        "default_config": {"enabled": True, "permission_policy": {"type": "always_allow"}},
        "configs": [{"name": "bash", "type": "bash", "enabled": True, "permission_policy": ASK}],
    }
    assert agent.tools[1].permission_policy.type == "always_allow"
    assert agents.retrieve(agent.id) == agent


def test_an_update_makes_a_version_and_earlier_ones_stay(agents):
    first = agents.create(name="A", model="m", system="One", description="Kept", metadata={"a": "1", "b": "2"})
    second = agents.update(first.id, system="", metadata={"a": None, "c": "3"}, version=1)
    agents.update(first.id, name="B")

    assert (second.version, second.system, second.description) == (2, None, "Kept")
    assert second.metadata == {"b": "2", "c": "3"}
    assert agents.retrieve(first.id, version=1) == first
    assert [each.version for each in agents.versions.list(first.id, limit=2)] == [3, 2, 1]
    with pytest.raises(anthropic.NotFoundError):
        agents.retrieve(first.id, version=4)


def test_an_update_without_effect_makes_no_version(agents):
    agent = agents.create(name="A", model="m", tools=[{"type": TOOLSET}, LOOKUP])
    assert agents.update(agent.id, name="A", tools=[tool.to_dict() for tool in agent.tools]) == agent


def test_a_stale_version_conflicts_even_without_a_change(agents):
    agent = agents.create(name="A", model="m")
    agents.update(agent.id, name="B")
    with pytest.raises(anthropic.ConflictError) as conflict:
        agents.update(agent.id, version=1)
    assert conflict.value.response.headers["x-should-retry"] == "false"


def test_effort_survives_only_while_the_model_does(agents):
    agent = agents.create(name="A", model={"id": "m", "effort": "high", "inference_geo": "us"})
    same_model = agents.update(agent.id, model="m").model
    assert (same_model.effort.type, same_model.inference_geo) == ("high", None)
    assert agents.update(agent.id, model="other").model.effort is None


def test_null_clears_the_tools(agents):
    agent = agents.create(name="A", model="m", tools=[LOOKUP])
    assert agents.update(agent.id, tools=None).tools == []


def test_an_archived_agent_is_readable_hidden_and_frozen(agents, official):
    agent = agents.archive(agents.create(name="A", model="m").id)
    environment = official.beta.environments.create(name="E")

    assert agents.retrieve(agent.id).archived_at == agents.archive(agent.id).archived_at == agent.archived_at
    assert agent.id not in [each.id for each in agents.list(limit=5).data]
    assert agents.list(include_archived=True).data[0].id == agent.id
    with pytest.raises(anthropic.BadRequestError, match="archived"):
        agents.update(agent.id, name="B")
    with pytest.raises(anthropic.BadRequestError, match="archived"):
        official.beta.sessions.create(agent=agent.id, environment_id=environment.id)


def test_lists_page_newest_first_within_a_time_range(agents):
    made = [agents.create(name=str(number), model="m") for number in range(7)]
    listed = agents.list(created_at_gte=made[1].created_at, created_at_lte=made[5].created_at, limit=2)
    assert [agent.name for agent in listed] == ["5", "4", "3", "2", "1"]
