"""What a user and an operator are told when files cannot be written."""

import sys

import pytest

from tests.support import only, stop_reason
from wakeful.errors import SetupError
from wakeful.settings import Settings
from wakeful.testing import Installation, Reply, call

IMPATIENT_WAKEFUL = """
from wakeful_cli.main import main
from wakeful_harness import tools
from wakeful_sandbox import stalls

tools._REPORT_OUTAGE_AFTER_SECONDS = stalls._TELL_AFTER_SECONDS = 0.2
main()
"""


@pytest.mark.slow
def test_a_call_that_waits_for_the_object_store_says_so_and_runs_once(model, chat, stack, tmp_path):
    (store := tmp_path / "store").mkdir()
    settings = {"BLOB_URL": store.as_uri(), "SANDBOX_POOL": "0"}
    command = sys.executable, "-c", IMPATIENT_WAKEFUL
    wakeful = stack.enter_context(Installation(model.url, settings=settings, command=command))
    script = [Reply(call("bash", command="echo ran >> log")), Reply("."), Reply(call("bash", command="cat log"))]
    session = chat([*script, Reply(".")], on=wakeful)

    def turn_through_an_outage():
        away = store.rename(tmp_path / "away")
        store.touch()
        session.send("Go")
        error = session.until("session.error")[-1].error
        assert (error.retry_status.type, "object store is unavailable" in error.message) == ("retrying", True)
        store.unlink()
        away.rename(store)
        rest = session.until()
        assert stop_reason(rest) == "end_turn"
        (result,) = only("agent.tool_result", rest)
        assert not result.is_error
        return "".join(block.text for block in result.content)

    turn_through_an_outage()  # It saves a file.
    wakeful.client.release(session.id)
    assert turn_through_an_outage().count("ran\n") == 1  # A new sandbox fetches it.
    assert "Traceback" not in wakeful.services[0].log.read_text()


def test_a_secret_that_is_not_set_and_cannot_be_saved_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match="WAKEFUL_ENCRYPTION_KEY is not set"):
        Settings(data_dir=tmp_path / "file/data").ensure_secret("encryption_key")
