import stat
import zipfile

import pytest

from tests.docker_engine import IMAGE
from tests.support import Chat, box_of, eventually, official_client, only, stop_reason
from tests.whole.conftest import outcome
from wakeful.testing import Installation, Reply, call

pytestmark = pytest.mark.slow


def test_a_backup_of_a_running_server_resumes_with_its_files_and_secrets_and_leaves_the_original_alone(
    start, model, engine, stack, tmp_path
):
    def serve(**settings):
        docker = {"SANDBOX": "docker", "DOCKER_IMAGE": IMAGE, "SANDBOX_POOL": "1", **settings}
        return stack.enter_context(
            Installation(model.url, settings=docker, variables={"DOCKER_HOST": engine.socket_url})
        )

    original, file = serve(), tmp_path / "my backup é.zip"
    model.script = [
        Reply(call("bash", command="echo kept > note")),
        Reply(call("bash", command="echo began > /tmp/began; until [ -e /tmp/go ]; do sleep 0.05; done")),
        Reply(call("bash", command="cat note; test -n $TOKEN && echo has a token")),
        Reply("Done"),
    ]
    client = stack.enter_context(official_client(original))
    vault = client.beta.vaults.create(display_name="V")
    auth = {"type": "environment_variable", "secret_name": "TOKEN", "secret_value": "long-enough"}
    client.beta.vaults.credentials.create(vault.id, auth=auth | {"networking": {"type": "unrestricted"}})
    session = Chat(original, client, session={"vault_ids": [vault.id]})
    stack.callback(session.stream.close)
    session.send("Go")
    session.wait_for_file("/tmp/began")
    box = box_of(original, session.id)

    assert outcome(start("backup", file, WAKEFUL_DATA_DIR=str(original.data_dir)))[::2] == (0, "")
    assert outcome(start("restore", file))[::2] == (0, "")
    assert {stat.S_IMODE(each.stat().st_mode) for each in (file, tmp_path / "data/encryption_key")} == {0o600}
    copy = serve(DATA_DIR=str(tmp_path / "data"))
    next(copy.client.get_events(session.id, types=["session.status_idle"], follow=True))
    _, open_call, after = (each.text for each in copy.client.get_events(session.id, types=["agent.tool_result"]))
    assert ("unknown" in open_call, "kept\nhas a token" in after) == (True, True)

    copy.client.request("DELETE", f"/v1/sessions/{session.id}")
    eventually(lambda: len({each["Labels"]["wakeful.installation"] for each in engine.api.containers()}) >= 2)
    session.bash("sleep 3; touch /tmp/go")  # Longer than the copy's sweep takes.
    events = session.until()
    assert (stop_reason(events), box_of(original, session.id)) == ("end_turn", box)
    assert [each.is_error for each in only("agent.tool_result", events)] == [False] * 3


def test_a_backup_says_what_is_in_the_object_store_though_its_shell_lacks_that_setting(start, install, tmp_path):
    (tmp_path / "store").mkdir()
    wakeful = install(BLOB_URL=(tmp_path / "store").as_uri(), SANDBOX_POOL="0")

    def warns(name):
        status, output, _ = outcome(start("backup", tmp_path / name, WAKEFUL_DATA_DIR=str(wakeful.data_dir)))
        assert status == 0
        return "WAKEFUL_BLOB_URL" in output

    assert not warns("before")
    wakeful.client.execute(wakeful.create_session(), "bash", {"command": "echo kept > note"})
    assert warns("after")


def test_a_stopped_server_is_backed_up_and_nothing_is_overwritten_or_half_restored(start, install, tmp_path):
    wakeful, file, data = install(), tmp_path / "backup", tmp_path / "data"
    wakeful.services[0].stop()
    stopped = {"WAKEFUL_DATA_DIR": str(wakeful.data_dir)}
    assert outcome(start("backup", file, **stopped))[0] == 0
    whole = file.read_bytes()
    (tmp_path / "cut").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "damaged").write_bytes(whole[:5000] + bytes(100) + whole[5100:])
    zipfile.ZipFile(tmp_path / "other", "w").close()
    for arguments, variables, cause in (
        (("backup", file), stopped, "exists already"),
        (("backup", tmp_path / "no/folder"), stopped, "Cannot write"),
        (("backup", tmp_path / "new"), {}, "There is no database"),
        (("backup", tmp_path / "new"), {"WAKEFUL_DATABASE_URL": "postgresql://"}, "pg_dump"),
        (("restore", file), stopped, "is not empty"),
        (("restore", tmp_path / "cut"), {}, "not a zip"),
        (("restore", tmp_path / "damaged"), {}, "CRC"),
        (("restore", tmp_path / "other"), {}, "not a backup"),
    ):
        status, _, complaint = outcome(start(*arguments, **variables))
        assert (status, cause in complaint, "Traceback" in complaint) == (1, True, False), complaint
    assert (file.read_bytes() == whole, list(data.iterdir())) == (True, [])
