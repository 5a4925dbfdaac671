"""What the conformance suite leaves out of the SDK is refused by name."""

import functools
import inspect

import anthropic
import pytest

from tests.conformance.operations import OPERATIONS


@pytest.mark.parametrize("operation", [each for each in OPERATIONS if each.resource.startswith("tunnels")], ids=str)
def test_tunnels(official, operation):
    method = functools.reduce(getattr, str(operation).split("."), official.beta)
    required = [each.name for each in inspect.signature(method).parameters.values() if each.default is each.empty]
    with pytest.raises(anthropic.BadRequestError, match="does not support tunnels"):
        method(**dict.fromkeys(required, "x"))


@pytest.mark.parametrize(
    ("multiagent", "name"),
    [
        ({"type": "multiagent_20261001", "workflows": {"type": "enabled"}}, "workflows"),
        ({"type": "multiagent_20261001", "advisor": {"type": "enabled", "model": "m"}}, "advisors"),
        ({"type": "coordinator", "agents": [{"type": "advisor", "model": "m"}]}, "advisors"),
    ],
)
def test_workflows_and_advisors(official, multiagent, name):
    with pytest.raises(anthropic.BadRequestError, match=f"does not support .*{name}"):
        official.beta.agents.create(name="A", model="m", multiagent=multiagent)


def test_async_tools(official):
    with pytest.raises(anthropic.BadRequestError, match="does not support async tools"):
        official.beta.sessions.create(agent="a", environment_id="e", async_tools={"type": "enabled"})
