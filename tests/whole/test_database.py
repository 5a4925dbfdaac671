"""Embedded Postgres, and the other databases that Wakeful can be pointed at."""

import os
import stat
import subprocess
import sys

import psutil
import pytest

from tests.support import database_url, eventually, only, postmaster, sql
from wakeful import AuthenticationFailed, Wakeful
from wakeful.errors import SetupError
from wakeful.testing import Installation, Reply, call

pytestmark = pytest.mark.slow

NOT_ROOT = ["unshare", "--user", "--map-user=65534", "--map-group=65534"] if os.geteuid() == 0 else []
SCRIPT = [Reply(call("bash", command="echo hi")), Reply("Done")]


def mode_of(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def test_embedded_postgres_is_durable_and_private(wakeful):
    settings = dict(map(tuple, sql(wakeful, "SELECT name, setting FROM pg_settings")))
    assert [settings[name] for name in ("fsync", "synchronous_commit", "listen_addresses")] == ["on", "on", ""]
    assert mode_of(postmaster(wakeful)[1]) == mode_of(wakeful.data_dir) == 0o700
    assert mode_of(wakeful.data_dir / "internal_token") == 0o600


@pytest.mark.parametrize("prefix", [[], NOT_ROOT], ids=["as this user", "not as root"])
@pytest.mark.parametrize("name", ["Application Support é", "a,b:" + "long" * 30], ids=["spaces", "long"])
def test_it_runs_in_any_private_folder_loosens_nothing_and_leaves_nothing_running(model, chat, tmp_path, prefix, name):
    private = tmp_path / "private"
    private.mkdir(mode=0o700)
    command = ["sh", "-c", 'umask 077; exec "$@"', "sh", *prefix, sys.executable, "-m", "wakeful_cli"]
    with Installation(model.url, settings={"DATA_DIR": str(private / name)}, command=command) as wakeful:
        session = chat(SCRIPT, on=wakeful)
        assert only("agent.tool_result", session.turn("Go"))[0].content[0].text == "hi\n"
        session.bash("setsid sleep 600 &")
        (service,) = wakeful.services
        assert {"postgres", "sleep"} <= {each.name() for each in psutil.Process(service.process.pid).children(True)}
        service.stop()
        assert service.process.returncode == 0
        eventually(lambda: service.survivors() == [], timeout=5)
    assert mode_of(private) == mode_of(private / name) == 0o700


def test_a_second_server_on_the_same_folder_is_refused(wakeful, install):
    with pytest.raises(SetupError, match="Another Wakeful is using"):
        install(DATA_DIR=str(wakeful.data_dir))
    assert wakeful.create_session()


def test_a_pid_file_left_by_a_power_cut_does_not_stop_it_or_harm_the_pids_new_owner(install, stack):
    wakeful = install()
    session_id = wakeful.create_session()
    pid_file = wakeful.data_dir / "postgres/data/postmaster.pid"
    rest = pid_file.read_text().partition("\n")[2]
    wakeful.services[0].stop()
    bystander = stack.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
    pid_file.write_text(f"{bystander.pid}\n{rest}")
    wakeful.services[0].start()
    assert wakeful.client.get_session(session_id).status == "idle"
    assert bystander.poll() is None


def test_a_new_api_key_revokes_the_old_one(install):
    first = install("session vault-proxy")
    second = install("session vault-proxy", DATABASE_URL=database_url(first))
    with Wakeful(first.url, second.api_key) as client:
        assert client.request("GET", "/v1/agents")["data"] == []
    with pytest.raises(AuthenticationFailed):
        first.create_session()
