"""Live output, and forwarded ports."""

import hashlib
import os
import socket
import subprocess
import sys

import httpx
import pytest

from tests.api.test_tenancy import KEYS, Tenant
from wakeful import AuthenticationFailed, InvalidRequest, NotFound, PermissionDenied, Wakeful
from wakeful.testing import Reply, call

DIGEST_SERVER = """python3 -c "
import hashlib, socket
server = socket.create_server(('localhost', 7000)); open('ready', 'w').write('yes')
while True:
    with server.accept()[0] as client:
        data = client.makefile('rb').read()
        client.sendall(hashlib.sha256(data).digest() + data)
" & until [ -s ready ]; do sleep 0.02; done"""


def serve_page(box):
    box.bash("echo app > index.html; python3 -m http.server 2> log & until curl -s localhost:8000; do :; done")


def test_output_arrives_while_the_command_runs_and_never_splits_a_character(site, chat):
    command = r"echo one; printf '\303'; until [ -e go ]; do sleep 0.02; done; printf '\251'; sleep 0.05; echo two >&2"
    session = chat(
        [Reply(call("bash", command=command)), Reply(call("bash", command="true")), Reply("Done")], on=site.wakeful
    )
    session.send("Go")
    output = site.wakeful.client.follow_output(session.id, session.until("agent.tool_use")[-1].id)
    assert next(output) == "one\n"
    session.bash("touch go")
    session.until()
    assert "".join(output) == "étwo\n"


def test_a_reader_that_falls_behind_is_told_what_it_missed(box):
    call_id = box.bash("seq 200000").call_id
    output = "".join(box.client.follow_output(box.session_id, call_id))
    assert (output.startswith("\n[1,157,823 bytes are left out here.]\n"), output.endswith("200000\n")) == (True, True)


def test_a_forwarded_port_carries_bytes_both_ways_and_a_half_close(box):
    box.bash(DIGEST_SERVER)
    data = os.urandom(5_000_000)
    with box.client.forward(box.session_id, 7000) as port, socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        with connection.makefile("rb") as reply:
            assert reply.read() == hashlib.sha256(data).digest() + data


def test_forwarding_says_why_it_cannot(box):
    def refusal(port, **options):
        with pytest.raises((InvalidRequest, NotFound)) as raised, box.client.forward(box.session_id, port, **options):
            pass
        return raised.value.message

    assert "not running" in refusal(8000)
    box.bash("true")
    assert "Nothing listens on port 8000" in refusal(8000)
    assert "from 1 to 65535" in refusal(70000)
    assert "does not exist" in refusal(8000, hand="other")


def test_forwarding_needs_a_key_that_may_write_in_that_workspace_and_ends_with_it(local_site, stack):
    box, tenant = local_site.box(), Tenant(local_site.wakeful, stack)
    serve_page(box)
    reader, member = (
        box.client.request("POST", KEYS, {"name": role, "role": role}) for role in ("read_only", "member")
    )
    for key, refusal in {
        "wrong": AuthenticationFailed,
        reader["key"]: PermissionDenied,
        tenant.keys["admin"]: NotFound,
    }.items():
        with Wakeful(box.wakeful.url, key) as client, pytest.raises(refusal), client.forward(box.session_id, 8000):
            pass
    with (
        Wakeful(box.wakeful.url, member["key"]) as client,
        client.forward(box.session_id, 8000) as port,
        socket.create_connection(("127.0.0.1", port), timeout=10) as held,
    ):
        assert httpx.get(f"http://127.0.0.1:{port}").text == "app\n"
        box.client.request("POST", f"{KEYS}/{member['id']}/revoke")
        assert held.recv(1) == b""


@pytest.mark.slow
def test_the_cli_forwards_through_services_in_separate_processes(local_site, stack):
    box = local_site.box(
        on=stack.enter_context(local_site.installation("session", "sandbox", "vault-proxy", "harness"))
    )
    serve_page(box)
    environment = os.environ | {"WAKEFUL_URL": box.wakeful.url, "WAKEFUL_API_KEY": box.wakeful.api_key}
    command = [sys.executable, "-m", "wakeful_cli", "forward", box.session_id, "8000"]
    process = stack.enter_context(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True))
    stack.callback(process.terminate)
    assert httpx.get(process.stdout.readline().split()[-3]).text == "app\n"
    assert box.fork().bash("cat index.html").text == "app\n"
    assert not [log for each in box.wakeful.services if "Traceback" in (log := each.log.read_text())]
