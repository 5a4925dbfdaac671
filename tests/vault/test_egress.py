import base64
import hashlib
import json
from pathlib import Path
from urllib.parse import parse_qs

import psutil
import pytest

from tests.support import eventually, only
from tests.vault.conftest import APART, UNRESTRICTED, audit_trail, canary, limited, variable
from tests.vault.outside import API, OTHER, UNLISTED, UNTRUSTED
from wakeful.testing import Reply, call

CURL = 'curl -sS -H "Authorization: Bearer $KEY"'


def sent(outside):
    return outside.requests[-1][2].get("Authorization")


def placeholder(session):
    value = session.bash("printf %s $KEY")
    assert value.startswith("wakeful_placeholder_")
    return value


@pytest.mark.parametrize("echoed_as", ["plain", "gzip", "deflate", "chunks", "large"])
def test_the_host_gets_the_secret_and_its_echo_is_swapped_back(box, outside, echoed_as):
    session = box(variable(secret := canary()))
    output = session.bash(
        f'{CURL} -i {outside.urls[API]}/echo?as={echoed_as} -d "body $KEY" -H content-type:text/plain | tr -d .'
    )
    assert (sent(outside), outside.requests[-1][3]) == (f"Bearer {secret}", f"body {secret}".encode())
    assert output.endswith(f"Bearer {placeholder(session)}||body {placeholder(session)}")
    assert "canary" not in output


def test_a_response_that_cannot_be_checked_is_withheld(box, outside):
    output = box(variable(canary())).bash(f"{CURL} -i {outside.urls[API]}/echo?as=unknown")
    assert "502 Bad Gateway" in output
    assert "cannot be checked for secrets" in output


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_basic_auth_is_swapped_inside_its_encoding_both_ways(box, outside, user):
    session = box(variable(secret := canary()))
    output = session.bash(f"curl -sS -u {user}:$KEY {outside.urls[API]}/echo")
    login = f"{user}:{placeholder(session)}"
    assert base64.b64decode(sent(outside)[6:]).decode() == f"{user}:{secret}"
    assert output == f"Basic {base64.b64encode(login.encode()).decode()}|{login}|"


def test_a_secret_is_encoded_as_its_body_needs_and_cleaned_for_a_header(box, outside):
    session = box(variable(secret := 'canary "quoted" & é/+\n'))
    outputs = session.bash(f"""{CURL} {outside.urls[API]}/echo --json '{{"key": "'$KEY'"}}'""")
    assert (json.loads(outside.requests[-1][3]), sent(outside)) == ({"key": secret}, f"Bearer {secret.strip()}")
    outputs += session.bash(f"curl -sS {outside.urls[API]}/echo -H 'Transfer-Encoding: chunked' -d key=$KEY")
    assert parse_qs(outside.requests[-1][3].decode()) == {"key": [secret]}
    assert "canary" not in outputs


def test_a_secret_with_a_line_break_cannot_add_a_header(box, outside):
    assert "line break" in box(variable("canary\r\nX-Evil: 1")).bash(f"{CURL} {outside.urls[API]}/echo")
    assert outside.requests == []


@pytest.mark.parametrize("location", ["header", "body"])
def test_only_enabled_locations_are_swapped_and_never_the_url(box, outside, location):
    session = box(variable(secret := canary(), injection_location={location: True}))
    session.bash(f"{CURL} {outside.urls[API]}/echo/$KEY?key=$KEY -d $KEY")
    _, path, _, body = outside.requests[-1]
    assert (secret in sent(outside), secret in body.decode(), secret in path) == (
        location == "header",
        location == "body",
        False,
    )


def test_nowhere_else_gets_the_secret(box, outside):
    session = box(variable(canary()))
    session.bash(f"{CURL} {outside.urls[OTHER]}/echo; {CURL} {outside.plain_url}/echo -d $KEY")
    session.bash(f"{CURL} --proxytunnel {outside.plain_url}/echo")
    for elsewhere in (outside.urls[OTHER], outside.plain_url):
        session.bash(f"{CURL} --location-trusted {outside.urls[API]}/redirect?to={elsewhere}/echo")
    echoed = [request for request in outside.requests if request[1] == "/echo"]
    assert [headers["Authorization"] for _, _, headers, _ in echoed] == [f"Bearer {placeholder(session)}"] * 5
    assert "canary" not in repr(echoed)


@pytest.mark.parametrize(
    "trick",
    [
        "-H 'Host: {other}'",
        "-H 'Host: {api}@{other}'",
        "-H 'Host:'",
        "--request-target https://{other}/echo",
        f"-H 'Host: {API}:1'",
    ],
)
def test_a_request_that_names_another_host_than_the_checked_one_is_refused(box, outside, trick):
    trick = trick.format(api=outside.urls[API][8:], other=outside.urls[OTHER][8:])
    output = box(variable(canary())).bash(f"{CURL} -i {trick} {outside.urls[API]}/echo")
    assert ("403 Forbidden" in output, outside.requests) == (True, [])


def test_an_unverified_server_gets_nothing_even_if_the_client_would_accept_it(box, outside):
    session = box(variable(canary(), limited(UNTRUSTED)), networking=UNRESTRICTED)
    assert "certificate" in session.bash(f"{CURL} --insecure {outside.urls[UNTRUSTED]}/echo")
    assert outside.requests == []


def test_a_placeholder_is_useless_in_another_session_with_the_same_vault(box, outside, connected, chat):
    session = box(variable(canary()))
    vault_ids = connected.client.request("GET", f"/v1/sessions/{session.id}")["vault_ids"]
    other = chat(on=connected, networking=UNRESTRICTED, session={"vault_ids": vault_ids})
    other.bash(f"KEY={placeholder(session)}; {CURL} {outside.urls[API]}/echo")
    assert sent(outside) == f"Bearer {placeholder(session)}"


def test_the_first_vault_with_a_match_wins(box, outside, connected, chat):
    vault_ids = [box(variable(secret)).credentials[0].split("/")[3] for secret in ("canary-second", "canary-first")]
    chat(on=connected, networking=UNRESTRICTED, session={"vault_ids": vault_ids[::-1]}).bash(
        f"{CURL} {outside.urls[API]}/echo"
    )
    assert sent(outside) == "Bearer canary-first"


def test_rotation_and_revocation_reach_a_connection_that_is_already_open(box, outside, connected):
    session = box(variable("canary-old"))
    session.bash(f"""cat > client.py <<'END'
import http.client, os, sys
connection = http.client.HTTPSConnection("127.0.0.1", 3128)
connection.set_tunnel("{outside.urls[API][8:]}")
for line in sys.stdin:
    connection.request("GET", "/echo", headers={{"Authorization": os.environ["KEY"]}})
    print(len(connection.getresponse().read()), flush=True)
END
coproc python3 client.py""")

    def ask():
        session.bash("echo >&${COPROC[1]}; read -u ${COPROC[0]}")
        return sent(outside)

    assert ask() == "canary-old"
    connected.client.request(
        "POST", session.credentials[0], {"auth": {"type": "environment_variable", "secret_value": "canary-new"}}
    )
    assert ask() == "canary-new"
    connected.client.request("POST", f"{session.credentials[0]}/archive")
    assert ask() == placeholder(session)


def test_limited_networking_refuses_with_a_reason_and_every_decision_is_audited(box, outside):
    session = box(variable(canary()), networking=limited(API))
    session.bash(f"{CURL} {outside.urls[API]}/echo?private=1; curl -sS {outside.plain_url}/echo")
    refused = session.bash(f"curl -sS -w '%{{http_code}}' {outside.urls[OTHER]}/echo")
    assert refused.endswith(f"limited networking, which does not allow {OTHER}.\n403")
    assert [
        (each["method"], each["host"], each["path"], each["outcome"], len(each["credential_ids"]))
        for each in audit_trail(session, 3)
    ] == [
        ("GET", API, "/echo", "allowed", 1),
        ("GET", API, "/echo", "allowed", 0),
        ("CONNECT", OTHER, None, "refused", 0),
    ]


def test_a_process_that_ignores_the_proxy_reaches_nothing(box, outside):
    assert "Couldn't connect" in box(networking=UNRESTRICTED).bash(f"curl -sS --noproxy '*' {outside.urls[API]}/echo")
    assert outside.requests == []


def test_private_addresses_are_refused_by_default_however_they_are_spelt(chat, outside):
    session, port = chat(networking=UNRESTRICTED), outside.plain_url.rpartition(":")[2]
    by_name = outside.urls["localhost"]
    for url in (
        outside.urls[API],
        by_name,
        f"http://2130706434:{port}",
        f"http://[::ffff:{API}]:{port}",
        f"http://0x7f.2:{port}",
    ):
        assert "is a private address" in session.bash(f"curl -sS --noproxy '' '{url}/echo'")
    assert outside.requests == []


def test_a_name_is_allowed_and_intercepted_by_name(box, outside):
    session = box(variable(secret := canary(), limited("localhost")), networking=UNRESTRICTED)
    session.bash(f"{CURL} --noproxy '' {outside.urls['localhost']}/echo")
    assert sent(outside) == f"Bearer {secret}"
    assert "is a private address" in session.bash(f"curl -sS {outside.urls[UNLISTED]}/echo")


@pytest.mark.slow
def test_opening_a_network_opens_neither_wakeful_nor_what_is_for_another_purpose(install, chat, outside):
    wakeful = install(EGRESS_ALLOW_PRIVATE=f"127.0.0.0/31 mcp={API}")
    session = chat(on=wakeful, networking=UNRESTRICTED)
    for url in (wakeful.url, wakeful.services[0].internal_url):
        assert "a port of Wakeful itself" in session.bash(f"curl -sS --noproxy '' {url}/healthz")
    assert "is a private address" in session.bash(f"curl -sS {outside.plain_url}/echo")


def test_a_credential_for_a_barred_host_is_reported_to_client_and_model(box, model):
    session = box(
        variable(canary()), networking=limited(OTHER), script=[Reply(call("bash", command="true")), Reply("Done")]
    )
    (error,) = only("session.error", session.turn("Go"))
    assert error.error.type == "credential_host_unreachable_error"
    assert f"KEY is for {API}" in model.requests[1].results[0]


@pytest.mark.parametrize("host", [API, OTHER], ids=["intercepted", "tunnelled"])
def test_events_arrive_as_they_are_sent_and_a_cut_response_is_seen_to_be_cut(box, outside, host):
    session, url = box(variable(canary())), outside.urls[host]
    assert (
        session.bash(f"curl -sSN {url}/events | (read first; curl -sS {url}/open; echo $first; cat)")
        == "data: first\n\ndata: second\n\n"
    )
    assert "Exit status" in session.bash(f"curl -sS {url}/cut")


WEBSOCKET_CLIENT = r"""
import http.client, os, sys
connection = http.client.HTTPSConnection("127.0.0.1", 3128)
connection.set_tunnel(sys.argv[1])
connection.connect()
connection.sock.sendall((
    f"GET /socket HTTP/1.1\r\nHost: {sys.argv[1]}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n"
    f"Sec-WebSocket-Extensions: {sys.argv[2]}\r\nAuthorization: {os.environ['KEY']}\r\n\r\n").encode())
stream = connection.sock.makefile("rb")
while stream.readline().strip():
    pass
connection.sock.sendall(b"\x81\x82\0\0\0\0hi")
kind, length = stream.read(2)
print(hex(kind), stream.read(length).decode())
"""


@pytest.mark.parametrize(
    ("host", "extensions"), [(API, "permessage-deflate"), (OTHER, "none")], ids=["intercepted", "tunnelled"]
)
def test_websockets_pass_and_their_echoes_are_swapped_back(box, outside, connected, host, extensions):
    session = box(variable(secret := canary()))
    connected.client.execute(session.id, "write", {"file_path": "client.py", "content": WEBSOCKET_CLIENT})
    assert (
        session.bash(f"python3 client.py {outside.urls[host][8:]} {extensions}") == f"0x81 hi {placeholder(session)}\n"
    )
    assert (sent(outside) == secret) == (host == API)


@pytest.mark.slow
def test_large_bodies_stream_in_flat_memory(install, egress_settings, box, outside):
    wakeful = install(**egress_settings)
    session, server = box(variable(secret := canary()), on=wakeful), psutil.Process(wakeful.services[0].process.pid)
    session.bash("head -c 300M /dev/zero > big; printf %s $KEY >> big")
    digest = hashlib.sha256(bytes(300 * 2**20) + secret.encode()).hexdigest()

    def peak():
        return int(Path(f"/proc/{server.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024

    before, size = peak(), 300 * 2**20 + len(secret)
    assert session.bash(f"curl -sS -T big {outside.urls[API]}/digest") == f"{size} {size} {digest}"
    assert session.bash(f"curl -sS -T - {outside.urls[API]}/digest < big") == f"{size} None {digest}"
    for download in (
        f"{outside.urls[API]}/zeros?",
        f"{outside.urls[API]}/zeros?gzip&",
        f"{outside.urls[OTHER]}/zeros?",
    ):
        assert session.bash(f"curl -sS '{download}mib=300' | (sleep 1; wc -c)") == f"{300 * 2**20}\n"
    assert peak() - before < 40 * 2**20


@pytest.mark.slow
def test_abandoned_requests_give_their_connections_back(box, outside, connected):
    session, server = box(variable(canary())), psutil.Process(connected.services[0].process.pid)

    def outward():
        return {each.laddr for each in server.net_connections() if each.raddr and each.raddr.ip in (API, OTHER)}

    of_other_tests = outward()
    for url in (outside.urls[API], outside.urls[OTHER], outside.plain_url):
        session.bash(f"for n in {{1..5}}; do curl -sm 1 {url}/events & done; wait")
    assert len(outside.requests) == 15
    eventually(lambda: outward() <= of_other_tests)


RAW_CLIENT = """
import os, socket, ssl, sys, time
host, port = sys.argv[1].split(":")
connection = socket.create_connection(("127.0.0.1", 3128))
def ask(start):
    lines = [f"{start} HTTP/1.1", f"Host: {host}:{port}", f"Authorization: {os.environ['KEY']}", "", ""]
    connection.sendall("\\r\\n".join(lines).encode())
    time.sleep(0.2)
    print(connection.recv(65536).decode())
def start_tls():
    global connection
    connection = ssl.create_default_context().wrap_socket(connection, server_hostname=host)
"""


def run_raw(session, url, steps):
    session.wakeful.client.execute(session.id, "write", {"file_path": "raw.py", "content": RAW_CLIENT + steps})
    return session.bash(f"python3 raw.py {url.partition('//')[2]}")


def test_a_plain_connection_is_never_reused_for_a_secret(box, outside):
    steps = "ask(f'GET http://{host}:{port}/echo'); ask(f'CONNECT {host}:{port}'); start_tls(); ask('GET /echo')"
    assert "502 Bad Gateway" in run_raw(box(variable(canary())), outside.plain_url, steps)
    assert (len(outside.requests), "canary" in repr(outside.requests)) == (1, False)


@pytest.mark.slow
def test_waiting_before_the_handshake_does_not_get_a_blind_tunnel(box, outside):
    steps = "ask(f'CONNECT {host}:{port}'); time.sleep(3.5); start_tls(); ask('GET /echo')"
    assert "Error" in run_raw(box(variable(canary())), outside.urls[API], steps)
    assert outside.requests == []


def test_a_client_that_sends_an_https_url_without_connect_is_served_over_tls(box, outside):
    output = run_raw(box(variable(secret := canary())), outside.urls[API], "ask(f'GET https://{host}:{port}/echo')")
    assert (sent(outside), "canary" in output, "200 OK" in output) == (secret, False, True)


def test_an_allowed_host_is_no_front_for_another_name(box, outside):
    session = box()
    session.bash(f"curl -sk --connect-to barred.test:443:{outside.urls[OTHER][8:]} https://barred.test/echo")
    session.bash(f"curl -s --proxytunnel -H 'Host: barred.test' {outside.plain_url}/echo")
    assert ([each["outcome"] for each in audit_trail(session, 2)], outside.requests) == (["refused"] * 2, [])


def test_an_offer_of_http2_is_declined_without_losing_the_body(box, outside):
    assert box().bash(f"curl -sS -m 10 --http2 -d hello {outside.plain_url}/echo") == "||hello"


@pytest.mark.slow
def test_a_background_job_gets_out_again_after_a_restart_of_the_sandbox_service(install, egress_settings, box, outside):
    wakeful = install(*APART, **egress_settings)
    box(on=wakeful).bash(f"while sleep 0.1; do curl -s {outside.plain_url}/echo; done &")
    wakeful.services[1].kill()
    outside.requests.clear()
    wakeful.services[1].start()
    eventually(lambda: len(outside.requests) > 3)
