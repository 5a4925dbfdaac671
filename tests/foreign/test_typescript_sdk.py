import pytest

from tests.foreign import scenario
from tests.foreign.running import node_program

pytestmark = pytest.mark.slow


def test_the_typescript_sdk_runs_a_turn_uploads_pages_and_gets_typed_errors(wakeful, model, tmp_path):
    model.script = scenario.script

    seen = node_program(wakeful, "typescript_sdk.mjs", tmp_path)

    scenario.check_turn(seen)
    assert seen["previewed"] == "".join(seen["said"])
    assert seen["upload"] == ["é.txt", "text/plain", 5]
    assert "/workspace/skills/greet" in model.requests[0].system
    assert seen["filtered"] == ["agent.tool_use", "user.message"]
    assert seen["pages"] == [["4", "3"], ["2", "1"], ["0"]]
    assert seen["errors"] == [
        ["NotFoundError", 404, "not_found_error", True],
        ["ConflictError", 409, "invalid_request_error", True],
        ["BadRequestError", 400, "invalid_request_error", True],
    ]
    assert seen["ended"] == ["terminated", "session_deleted"]
