import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ASKING_TOOLSET, confirm, only
from wakeful import Conflict, InvalidRequest, NotFound
from wakeful.testing import Installation, Reply, Stall, call, thinking

DONE = Reply("Done")


def with_hands(wakeful, **options):
    hands = [{"name": name, "environment_id": wakeful.create_environment(**each)} for name, each in options.items()]
    return {"wakeful": {"hands": hands}}


def bash(wakeful, session_id, command, hand="main"):
    return wakeful.client.execute(session_id, "bash", {"command": command}, hand=hand).text


def test_the_model_picks_a_hand_per_call_and_different_hands_run_at_once(chat, wakeful, model):
    waits = call("bash", command="until [ -e go ]; do sleep 0.02; done; echo $WHO main")
    script = [
        Reply(waits, call("bash", hand="gpu", command="echo $WHO; touch mine"), call("bash", hand="x", command="")),
        DONE,
    ]
    session = chat(script, session=with_hands(wakeful, gpu={"env": {"WHO": "gpu"}}))
    session.send("Go")
    for _ in range(2):
        session.until("agent.tool_result")
    assert session.bash("ls; touch go") == ""
    session.until()
    assert sorted(model.requests[1].results) == ["gpu\n", "hand: must be one of main, gpu.", "main\n"]
    first = model.requests[0].body
    assert first["tools"][0]["input_schema"]["properties"]["hand"]["enum"] == ["main", "gpu"]
    assert "- `gpu`: It reaches no outside host." in first["system"][0]["text"]
    assert bash(wakeful, wakeful.client.fork(session.id).id, "ls", hand="gpu") == "mine\n"


def test_a_passed_hand_keeps_its_files_and_processes_and_its_giver_loses_it(chat, wakeful, model):
    def script(request):
        return DONE if request.results else Reply(thinking("Hm"), call("bash", **json.loads(request.text)))

    giver, taker, client = chat(script), chat(script), wakeful.client
    giver.turn(json.dumps({"command": "echo early > a; setsid sleep 777 &"}))
    before_passing = giver.log()[-1]
    taker.turn(json.dumps({"command": "touch own"}))
    with pytest.raises(Conflict, match="named main already"):
        client.pass_hand(giver.id, "main", taker.id)
    assert client.pass_hand(giver.id, "main", taker.id, name="gift").running

    taker.turn(json.dumps({"hand": "gift", "command": "cat a; cat /proc/*/comm | grep sleep; echo late > a"}))
    assert model.requests[-1].results == [
        "[This sandbox was handed to you by another session, with its files and processes.]\n\nearly\nsleep\n"
    ]
    giver.turn(json.dumps({"command": "ls"}))
    assert "has none of its files" in model.requests[-1].results[0]
    assert giver.bash("ls") == ""

    received = taker.log("sandbox.added")[0]
    assert bash(wakeful, client.fork(taker.id, received.id).id, "cat a", hand="gift") == "early\n"
    assert [hand.name for hand in client.fork(taker.id, taker.log()[3].id).wakeful.hands] == ["main"]
    taker.api.delete(taker.id)
    assert bash(wakeful, client.fork(giver.id, before_passing.id).id, "cat a") == "early\n"
    assert bash(wakeful, client.fork(giver.id).id, "ls") == ""


def test_a_hand_can_be_passed_back_and_forth_and_outlives_its_giver(chat, wakeful):
    one, two = chat(), chat()
    for number, (giver, taker) in enumerate([(one, two), (two, one), (one, two)]):
        giver.bash(f"echo {number} >> a")
        wakeful.client.pass_hand(giver.id, "main", taker.id)
    one.api.delete(one.id)
    wakeful.client.release(two.id)
    assert two.bash("cat a") == "0\n1\n2\n"


def test_hands_change_only_at_rest_and_have_names_of_their_own(chat, wakeful, model):
    busy, idle, client = chat(), chat(), wakeful.client
    environment_id = wakeful.create_environment()
    model.inject(Stall(pings=True))
    busy.send("Go")
    busy.until("span.model_request_start")
    for giver, taker in ((busy, idle), (idle, busy)):
        with pytest.raises(InvalidRequest, match="running session cannot"):
            client.pass_hand(giver.id, "main", taker.id)
    busy.turn({"type": "user.interrupt"})
    client.add_hand(idle.id, "second", environment_id)
    assert bash(wakeful, idle.id, "echo hi", hand="second") == "hi\n"
    with pytest.raises(Conflict):
        client.add_hand(idle.id, "second", environment_id)
    with pytest.raises(NotFound):
        bash(wakeful, busy.id, "true", hand="second")
    with pytest.raises(InvalidRequest, match="used by sessions"):
        client.request("DELETE", f"/v1/environments/{environment_id}")
    with pytest.raises(InvalidRequest, match="other than `main`"):
        wakeful.create_session(session=with_hands(wakeful, main={}))


@pytest.mark.slow
def test_a_backend_from_another_package_offers_its_own_tools(chat, model, stack, tmp_path):
    example = Path(__file__).parents[2] / "examples/phone_backend"
    subprocess.run(
        ["uv", "pip", "install", "-q", "--no-deps", "--python", sys.executable, "--target", tmp_path, example],
        check=True,
    )
    command = ["env", f"PYTHONPATH={tmp_path}", sys.executable, "-m", "wakeful_cli"]
    wakeful = stack.enter_context(Installation(model.url, settings={"SANDBOX": "local,phone"}, command=command))
    client, script = wakeful.client, [Reply(call("phone__tap", key="4")), DONE]
    session = chat(script, on=wakeful, tools=[ASKING_TOOLSET], session=with_hands(wakeful, phone={"backend": "phone"}))
    (asked,) = only("agent.tool_use", session.turn("Go"))
    session.turn(confirm(asked))
    assert model.requests[1].results == ["The display shows: 4"]
    assert [tool["name"] for tool in model.requests[0].body["tools"]][-2:] == ["phone__look", "phone__tap"]

    fork = client.fork(session.id)
    assert client.execute(fork.id, "tap", {"key": "2"}, hand="phone").text == "The display shows: 42"
    assert not client.release(session.id, hand="phone").running
    assert client.execute(session.id, "look", {}, hand="phone").text == "The display shows: 4"
    with pytest.raises(InvalidRequest, match="are look, tap"):
        bash(wakeful, session.id, "true", hand="phone")
    with pytest.raises(InvalidRequest, match="takes no packages"):
        wakeful.create_environment(backend="phone", setup="true")
    assert "Traceback" not in wakeful.services[0].log.read_text()


def test_no_hand_is_swapped_under_a_call_that_waits_for_confirmation_and_a_stopped_one_says_so(chat, model, wakeful):
    client, giver = wakeful.client, wakeful.create_session()
    client.execute(giver, "write", {"file_path": "precious", "content": ""})
    client.release(giver)
    taker = chat(
        lambda request: Reply("Done") if request.results else Reply(call("bash", command="ls")), tools=[ASKING_TOOLSET]
    )
    taker.turn("Go")
    with pytest.raises(InvalidRequest, match="while a call waits for confirmation"):
        client.pass_hand(giver, "main", taker.id)
    taker.turn({"type": "user.interrupt"})
    client.provision(taker.id)  # The call may have begun to warm one.
    client.release(taker.id)
    client.pass_hand(giver, "main", taker.id)
    model.inject(Reply(call("bash", command="ls")))
    taker.turn(confirm(only("agent.tool_use", taker.turn("Again"))[0]))
    assert "None of its processes is running.]\n\nprecious" in model.requests[-1].results[0]
