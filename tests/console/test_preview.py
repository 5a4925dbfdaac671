import json
import re
import socket
from itertools import islice
from urllib.parse import urlsplit

import httpx
import pytest
from playwright.sync_api import expect
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.console.test_sign_in import signed_in
from tests.support import database_url
from wakeful.errors import InvalidRequest
from wakeful.settings import Settings
from wakeful_session.api.caller import BETA

pytestmark = pytest.mark.slow

# It answers each request with what it was sent, and each WebSocket with one message.
APP = r"""
import base64, hashlib, json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Echo(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if key := self.headers["sec-websocket-key"]:
            digest = hashlib.sha1((key + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11").encode()).digest()
            self.wfile.write(b"HTTP/1.1 101 OK\r\nupgrade: websocket\r\nconnection: upgrade\r\n")
            self.wfile.write(b"sec-websocket-accept: %b\r\n\r\n\x81\x05Hello" % base64.b64encode(digest))
            self.rfile.read(1)
            self.close_connection = True
            return
        body = self.rfile.read(int(self.headers["content-length"] or 0)).decode()
        seen = json.dumps({"path": self.path, "body": body} | {name: self.headers[name] for name in ("cookie", "host")})
        self.send_response(200)
        self.send_header("set-cookie", "own=1; Domain=localhost")
        self.send_header("cdn-cache-control", "max-age=600")
        self.send_header("content-type", "text/html")
        self.send_header("content-length", len(seen))
        self.end_headers()
        self.wfile.write(seen.encode())

    do_POST = do_GET

ThreadingHTTPServer(("127.0.0.1", 8000), Echo).serve_forever()
"""
INIT = "python3 app.py >/dev/null 2>&1 &\nuntil curl -s 127.0.0.1:8000 >/dev/null; do sleep 0.05; done; echo Started"


def test_a_preview_has_its_own_origin_and_its_own_authorisation(console):
    session_id, url = console.session(), console.wakeful.url
    for name, content in {"app.py": APP, "init.sh": INIT}.items():
        console.client.execute(session_id, "write", {"file_path": name, "content": content})
    console.expected_statuses = {400}
    page = console.open(f"sessions/{session_id}")
    page.get_by_role("tab", name="Preview").click()
    console.press("Open the preview")
    expect(page.get_by_role("alert")).to_contain_text("8000")
    console.press("Run init.sh")
    expect(page.locator(".result")).to_have_text("Started")
    with page.context.expect_page() as opening:
        console.press("Open the preview")
    app = opening.value
    expect(app.locator("body")).to_contain_text("localhost:8000")
    host = urlsplit(app.url).netloc
    assert re.fullmatch(rf"p8000-\w+\.localhost:{urlsplit(url).port}", host)
    assert json.loads(app.inner_text("body"))["cookie"] is None
    assert app.evaluate("[opener, localStorage.length, document.cookie]") == [None, 0, "own=1"]

    # Even the API's own paths are the app's here.
    posted = app.evaluate(
        "fetch('/v1/me?a=%20', {method: 'POST', body: 'x'.repeat(300000)}).then(answer => answer.json())"
    )
    assert posted == {"path": "/v1/me?a=%20", "body": "x" * 300_000, "cookie": "own=1", "host": "localhost:8000"}
    listening = "new Promise(done => new WebSocket('/live').onmessage = event => done(event.data))"
    assert app.evaluate(listening) == "Hello"
    reading = "url => fetch(url, {credentials: 'include'}).then(() => 'read', () => 'blocked')"
    assert app.evaluate(reading, f"{url}/v1/me") == "blocked"

    (cookie,) = [each for each in page.context.cookies() if each["name"] == "wakeful_preview"]
    assert (cookie["domain"], cookie["httpOnly"]) == (host.partition(":")[0], True)
    own = {"host": host, "cookie": f"wakeful_preview={cookie['value']}"}
    changes = [{}, {"cookie": ""}, {"host": host.replace("p8000", "p8001")}, {"origin": "http://other.localhost"}]
    assert [httpx.get(url, headers=own | each).status_code for each in changes] == [200, 401, 401, 403]
    returned = httpx.get(url, headers=own).headers
    assert (returned["set-cookie"], returned.get("cdn-cache-control")) == ("own=1", None)
    entrance = urlsplit(page.get_by_role("link", name="open it here").get_attribute("href"))
    assert httpx.get(f"{url}{entrance.path}?{entrance.query}", headers={"host": host}).status_code == 401
    console.press("Sign out")
    expect(page.get_by_label("API key")).to_be_visible()
    assert httpx.get(url, headers=own).status_code == 401


def enter(console, http):
    """Starts the app in a new session. Returns that session's route, and the headers that its preview admits."""
    session_id = console.session()
    console.client.execute(session_id, "write", {"file_path": "app.py", "content": APP})
    console.client.execute(session_id, "bash", {"command": INIT})
    link = urlsplit(http.post(f"/v1/sessions/{session_id}/previews", json={"port": 8000}).json()["url"])
    entered = httpx.get(f"{console.wakeful.url}{link.path}?{link.query}", headers={"host": link.netloc})
    return f"/v1/sessions/{session_id}", {
        "host": link.netloc,
        "cookie": entered.headers["set-cookie"].partition(";")[0],
    }


@pytest.mark.parametrize("ending", ["sign-out", "revocation"])
def test_streams_and_preview_sockets_end_with_their_sign_in(console, stack, ending):
    http = signed_in(console.wakeful.url, stack, {"x-api-key": console.key["key"]})
    route, own = enter(console, http)
    connection = stack.enter_context(socket.create_connection(("127.0.0.1", http.base_url.port)))
    app = stack.enter_context(connect(f"ws://{own.pop('host')}/", sock=connection, additional_headers=own))
    assert app.recv(30) == "Hello"
    hosted = {"anthropic-version": "2023-06-01", "anthropic-beta": BETA}
    stream = stack.enter_context(http.stream("GET", f"{route}/events/stream", headers=hosted, timeout=30))
    if ending == "sign-out":
        http.post("/console/sign-out").raise_for_status()
    else:
        console.operator.request("POST", f"/v1/wakeful/keys/{console.key['id']}/revoke")
    with pytest.raises(ConnectionClosed):
        app.recv(30)
    assert list(islice(filter(None, stream.iter_lines()), 2)) == [": connected"]  # An open one is kept alive.


def test_a_preview_cannot_use_up_the_requests_of_its_workspace(console, stack):
    http = signed_in(console.wakeful.url, stack, {"x-api-key": console.key["key"]})
    route, own = enter(console, http)
    console.operator.request("POST", f"/v1/wakeful/workspaces/{console.workspace['id']}", {"requests_per_minute": 2})
    assert [httpx.get(console.wakeful.url, headers=own).status_code for _ in range(3)] == [200, 200, 429]
    assert http.get(f"{route}/log").status_code == 200


def test_away_from_localhost_a_preview_needs_its_domain(wakeful, http, install):
    session_id = wakeful.create_session()
    route = f"/v1/sessions/{session_id}/previews"
    refusal = http.post(route, json={"port": 8000}, headers={"host": "wakeful.example"})
    assert (refusal.status_code, "WAKEFUL_PREVIEW_DOMAIN" in refusal.text) == (InvalidRequest.status, True)

    wakeful.client.execute(session_id, "write", {"file_path": "app.py", "content": APP})
    wakeful.client.execute(session_id, "bash", {"command": INIT})
    replica = install(
        "session",
        LOG_FORMAT="json",
        PREVIEW_DOMAIN="*.Preview.example",
        DATABASE_URL=database_url(wakeful),
        API_KEY=wakeful.api_key,
        INTERNAL_TOKEN=(wakeful.data_dir / "internal_token").read_text(),
        SANDBOX_URL=wakeful.services[0].internal_url,
    )
    proxied = {"host": "wakeful.example", "x-forwarded-proto": "https"}
    link = urlsplit(http.post(replica.url + route, json={"port": 8000}, headers=proxied).json()["url"])
    assert re.fullmatch(r"https p8000-\w+\.preview\.example", f"{link.scheme} {link.netloc}")
    proxied["host"] = link.netloc
    cookie = httpx.get(f"{wakeful.url}{link.path}?{link.query}", headers=proxied).headers["set-cookie"]
    assert cookie.endswith("; Secure")
    proxied["cookie"] = f"{cookie.partition(';')[0]}; wakeful_console_=half; own=2"
    assert httpx.get(replica.url, headers=proxied).json()["cookie"] == "own=2"
    log = replica.services[0].log.read_text()
    assert ("Serving" in log, "link=" in log) == (True, False)  # Neither the console's link nor the preview's.
    with pytest.raises(ValueError, match="no scheme"):
        Settings(preview_domain="https://preview.example")
