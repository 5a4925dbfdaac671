import pytest

from tests.foreign.running import python_program
from tests.support import ASK
from wakeful.testing import Reply, call, thinking
from wakeful.toolset import TOOLSET

pytestmark = pytest.mark.slow


def script(request):
    result = "".join(request.results).strip()
    return [
        Reply(thinking("Hm"), "Measuring.", call("bash", command="echo $((6 * 7))")),
        Reply(f"It is {result} wide.", call("pick_colour", among=["teal", "red"])),
        Reply(call("stock", colour=result)),
        Reply(f"We have {result}."),
        Reply(call("write", file_path="note", content="teal")),
        Reply("Noted."),
    ][request.turn]


def of_type(run, kind, field):
    return [event[field] for event in run if event["type"] == kind]


def test_the_ag_ui_adapter_runs_built_in_frontend_and_backend_tools_over_two_turns(wakeful, official, model):
    model.script = script
    toolset = {"type": TOOLSET, "configs": [{"name": "write", "permission_policy": ASK}]}
    agent = official.beta.agents.create(name="Painter", model="scripted", tools=[toolset])

    runs = python_program(wakeful, "ag_ui_app.py", agent.id, wakeful.create_environment())

    assert [run[-1]["type"] for run in runs] == ["RUN_FINISHED"] * 4
    said = ["".join(of_type(run, "TEXT_MESSAGE_CONTENT", "delta")) for run in runs]
    assert said == ["Measuring.It is 42 wide.", "We have 3 tins of teal.", "", "Noted."]
    called = [of_type(run, "TOOL_CALL_START", "toolCallName") for run in runs[:3]]
    assert called == [["bash", "pick_colour"], ["stock"], ["write"]]
    assert of_type(runs[0], "TOOL_CALL_RESULT", "content") == ["42\n"]
    assert len(of_type(runs[0], "REASONING_START", "type")) == 1
    assert "Cart" in model.requests[4].text
    (session,) = official.beta.sessions.list(agent_id=agent.id)
    assert wakeful.client.execute(session.id, "read", {"file_path": "note"}).text == "teal"
