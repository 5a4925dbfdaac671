import asyncio
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from playwright.sync_api import expect

from tests.console.browsing import link_to
from tests.support import database_url, eventually
from wakeful.errors import InvalidRequest
from wakeful.settings import Settings
from wakeful.testing import Reply
from wakeful_cli.serve import _console_line

pytestmark = pytest.mark.slow


def signed_in(url, stack, headers, route="/console/sign-in"):
    """An HTTP client that holds what a browser would."""
    http = stack.enter_context(httpx.Client(base_url=url))
    http.headers["x-wakeful-proof"] = http.post(route, headers=headers).json()["proof"]
    return http


def test_a_key_signs_in_and_signing_out_ends_the_cookie(console):
    page, url = console.page, console.wakeful.url
    console.expected_statuses = {401}
    page.goto(url)
    page.get_by_label("API key").fill("wk_wrong")
    console.press("Sign in")
    expect(page.get_by_role("alert")).to_have_text("The API key is not valid.")
    page.get_by_label("API key").fill(f" {console.key['key']} ")
    console.press("Sign in")
    expect(page.get_by_text("The admin")).to_be_visible()

    (cookie,) = page.context.cookies()
    proof = page.evaluate("localStorage['wakeful.proof']")
    assert (cookie["httpOnly"], cookie["sameSite"], cookie["secure"]) == (True, "Strict", False)
    assert console.key["key"] not in cookie["value"] + page.evaluate("JSON.stringify([localStorage, sessionStorage])")
    assert cookie["value"] not in repr(console.sql("SELECT * FROM console_passes"))
    copied = {"cookie": f"{cookie['name']}={cookie['value']}", "x-wakeful-proof": proof}
    assert httpx.get(f"{url}/v1/me", headers=copied).json()["role"] == "admin"
    console.press("Sign out")
    expect(page.get_by_label("API key")).to_be_visible()
    assert (httpx.get(f"{url}/v1/me", headers=copied).status_code, page.context.cookies()) == (401, [])


def test_a_link_works_once_and_its_sign_in_ends_with_its_key(console):
    page = console.page
    console.expected_statuses = {401}
    link = link_to(console.client, "/console/vaults")
    page.goto(link)
    expect(page.get_by_role("heading", name="Vaults", exact=True)).to_be_visible()
    assert page.url == f"{console.wakeful.url}/console/vaults"
    console.operator.request("POST", f"/v1/wakeful/keys/{console.key['id']}/revoke")
    page.get_by_role("link", name="Agents").click()
    expect(page.get_by_text("This sign-in has ended.")).to_be_visible()
    page.goto(link)
    expect(page.get_by_text("This link has been used, or has expired.")).to_be_visible()


def test_links_are_single_use_expire_and_lead_only_to_the_console(console):
    def follow(link):
        headers = {"x-wakeful-link": link.partition("#link=")[2]}
        return httpx.post(f"{console.wakeful.url}/console/sign-in/link", headers=headers).status_code

    used, old = link_to(console.client), link_to(console.client)
    assert [follow(used), follow(used)] == [200, 401]
    console.sql("UPDATE console_passes SET expires_at = now() WHERE workspace_id = $1", console.workspace["id"])
    assert follow(old) == 401
    for path in ("//elsewhere.example", "/console/../v1", "/console#link=x", "/console\n"):
        with pytest.raises(InvalidRequest, match="path"):
            link_to(console.client, path)


def test_another_port_of_the_host_gets_the_cookie_but_can_do_nothing_with_it(console, stack):
    cookies = []

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            cookies.append(self.headers["cookie"])
            self.send_response(200)
            self.send_header("content-type", "text/html")
            self.end_headers()

        def log_message(self, *_):
            pass

    server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Neighbour))
    threading.Thread(target=server.serve_forever, args=[0.05]).start()
    stack.callback(server.shutdown)
    url, session_id = console.wakeful.url, console.session()
    proof = console.open().evaluate("localStorage['wakeful.proof']")
    other = console.page.context.new_page()
    other.goto(f"http://127.0.0.1:{server.server_port}/")
    wake = f"{url}/v1/sessions/{session_id}/wake"

    with other.expect_response(wake) as answer:
        other.evaluate(
            "url => fetch(url, {method: 'POST', credentials: 'include', mode: 'no-cors'}).catch(() => {})", wake
        )
    assert answer.value.status == 401
    with_proof = "([url, proof]) => fetch(url, {credentials: 'include', headers: {'x-wakeful-proof': proof}})"
    assert other.evaluate(f"{with_proof}.then(() => 'read', () => 'blocked')", [f"{url}/v1/me", proof]) == "blocked"
    refusals = []
    other.on("console", lambda said: refusals.append(said.text))
    other.evaluate(
        "url => new Promise(done => new WebSocket(url).onerror = () => done())",
        f"ws{url[4:]}/v1/sessions/{session_id}/hands/main/ports/80",
    )
    eventually(
        lambda: (
            other.title() is not None
            and any("WebSocket" in each and re.search("401|Authentication", each) for each in refusals)
        )
    )

    halves = {"cookie": cookies[0], "x-wakeful-proof": proof}
    changes = [{}, {"x-wakeful-proof": ""}, {"cookie": ""}, {"sec-fetch-site": "same-site"}]
    assert [httpx.post(wake, headers=halves | each).status_code for each in changes] == [200, 401, 401, 403]


def test_a_sign_in_has_its_keys_role_and_workspace_and_no_more(console, stack):
    url, reader = console.wakeful.url, console.new_key("read_only")
    session_id = console.session([Reply("**Hello**")], "Hi")
    page = console.open(f"sessions/{session_id}", console.client_of(reader))
    expect(page.locator("strong")).to_have_text("Hello")
    for hidden in (
        page.get_by_label("Message"),
        page.get_by_label("Fork from here"),
        page.get_by_role("link", name="Keys"),
    ):
        expect(hidden).to_have_count(0)

    http = signed_in(url, stack, {"x-api-key": reader["key"]})
    assert http.get("/v1/fleet").status_code == 200
    elsewhere = {"anthropic-workspace-id": console.wakeful.client.get_identity().workspace.id}
    refused = [
        http.post(f"/v1/sessions/{session_id}/wake"),
        http.post(f"/v1/sessions/{session_id}/previews", json={"port": 80}),
        http.get("/v1/wakeful/keys"),
        http.get("/v1/fleet", headers=elsewhere),
        http.post("/v1/console/links"),
        http.post("/console/sign-in"),
    ]
    assert [each.status_code for each in refused] == [403] * len(refused)


def test_the_operator_switches_workspaces(console):
    console.make("vaults", display_name="Only here")
    page = console.open("agents", console.wakeful.client)
    with page.expect_navigation():
        page.get_by_label("Workspace").select_option(console.workspace["id"])
    page.get_by_role("link", name="Vaults").click()
    expect(page.get_by_role("link", name="Only here")).to_be_visible()


def test_the_link_that_one_replica_prints_signs_in_on_all(wakeful, install, stack):
    shared = {"DATABASE_URL": database_url(wakeful), "API_KEY": wakeful.api_key}
    replica = install("session", **shared)
    printed = eventually(lambda: re.search(rf"{replica.url}/console#link=(\w+)", replica.services[0].log.read_text()))
    http = signed_in(replica.url, stack, {"x-wakeful-link": printed[1]}, "/console/sign-in/link")
    behind_one_address = {"host": replica.url.removeprefix("http://")}
    assert http.get(f"{wakeful.url}/v1/me", headers=behind_one_address).json()["role"] == "operator"

    for over_https in ({"x-forwarded-proto": "https"}, {"origin": "https://wakeful.example"}):
        answer = httpx.post(f"{replica.url}/console/sign-in", headers={"x-api-key": wakeful.api_key} | over_https)
        assert "; Secure" in answer.headers["set-cookie"]


def test_no_link_is_printed_off_loopback(wakeful):
    def line(host):
        with ThreadPoolExecutor() as pool:  # Playwright may have this thread's event loop.
            return pool.submit(
                asyncio.run, _console_line(wakeful.url, host, Settings(api_key=wakeful.api_key))
            ).result()

    assert ["#link=" in line(host) for host in ("127.0.0.1", "0.0.0.0", "::")] == [True, False, False]


def test_a_link_does_not_replace_the_sign_in_of_another_key(console, stack):
    def follow(link):
        return http.post("/console/sign-in/link", headers={"x-wakeful-link": link.partition("#link=")[2]})

    http = signed_in(console.wakeful.url, stack, {"x-api-key": console.key["key"]})
    http.headers["x-wakeful-proof"] = follow(link_to(console.client)).json()["proof"]
    other = link_to(console.client_of(console.new_key("member")))
    assert (follow(other).status_code, http.get("/v1/me").json()["role"]) == (403, "admin")
    console.operator.request("POST", f"/v1/wakeful/keys/{console.key['id']}/revoke")
    assert follow(other).status_code == 200
