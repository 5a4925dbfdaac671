import pytest

from tests.support import by_task
from wakeful.toolset import TOOLSET


@pytest.fixture
def team(chat, wakeful):
    def start(scripts, worker=None, on=None, **coordinator):
        agent = {"name": "Worker", "description": "Does things", "model": "small", "tools": [{"type": TOOLSET}]}
        member = (on or wakeful).client.request("POST", "/v1/agents", agent | (worker or {}))["id"]
        roster = {"type": "coordinator", "agents": [member, {"type": "self"}]}
        return chat(by_task(**scripts), on=on, multiagent=roster, **coordinator)

    return start
