import pytest

from tests.api.test_self_hosted import Fleet
from tests.api.test_skills import PLAIN, loose
from tests.foreign import scenario
from tests.foreign.running import python_program
from wakeful.testing import Reply, call

pytestmark = pytest.mark.slow


def test_the_old_sdk_runs_a_turn_with_files_and_tools(wakeful, model):
    model.script = scenario.script

    seen = python_program(wakeful, "old_sdk.py", "turn")["turn"]

    scenario.check_turn(seen)
    assert seen["of_thread"] == scenario.TURN
    assert (seen["versions"], seen["mounts"]) == ([2, 1], ["/mnt/session/uploads/in.txt"])
    assert (seen["archived"], seen["deleted"]) == ("terminated", ["session_deleted", "environment_deleted"])


def test_the_old_sdk_gets_files_skills_memory_and_vaults_in_the_shapes_of_its_time(wakeful):
    seen = python_program(wakeful, "old_sdk.py", "files", "skills", "memory", "vaults")
    files, skills, memory, vaults = seen.values()

    assert files == {"older": ["1.txt", "0.txt"], "newer": ["1.txt", "2.txt"], "size": 1, "deleted": "file_deleted"}
    second, first = skills.pop("versions")
    assert int(second) > int(first)
    assert skills == {
        "title": "Greeting",
        "listed": [second, first],
        "first": "One",
        "archive": ["greet/SKILL.md"],
        "deleted": [first, second],
        "emptied": [None, "skill_deleted"],
    }
    assert memory == {"paths": ["/a/", "/e"], "content": "Two", "versions": ["modified", "created"]}
    assert vaults == {"credentials": ["static_bearer"], "deleted": "vault_deleted"}


def test_the_old_sdks_worker_fetches_a_skill_and_runs_a_call(chat, wakeful, official, model, stack, tmp_path):
    fleet, skill = Fleet(wakeful, official, stack), official.beta.skills.create(files=loose(PLAIN))
    steps = [Reply(call("bash", command="bash skills/report/scripts/run.sh")), Reply("Done")]
    chat(steps, session=fleet.session, skills=[{"type": "custom", "skill_id": skill.id}]).send("Go")

    assert python_program(wakeful, "old_worker.py", fleet.id, fleet.key["key"], tmp_path) == ["stopped"]
    assert [result.strip() for result in model.requests[1].results] == ["ran"]
