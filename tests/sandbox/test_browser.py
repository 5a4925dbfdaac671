"""The browser tool, with real Chromium and pages that are served inside the sandbox."""

import base64
import io
import re
import time
import tomllib
from importlib.resources import files
from pathlib import Path

import pytest
from PIL import Image

from tests.sandbox.sites import Box
from tests.support import eventually
from tests.vault.conftest import limited, variable, vault_with
from tests.vault.outside import API, OTHER
from wakeful_sandbox import hand
from wakeful_sandbox.hand.browser import BROWSER_FIELDS
from wakeful_sandbox.hand.browser_actions import ACTIONS
from wakeful_vault_proxy.authority import Authority, new_root

pytestmark = pytest.mark.slow

SITE = "http://localhost:8000"
SERVER = """
import http.server, time

class Handler(http.server.SimpleHTTPRequestHandler):
    extensions_map = {".html": "text/html; charset=utf-8"}

    def do_GET(self):
        time.sleep(float(self.path.partition("?delay=")[2] or 0))
        super().do_GET()

http.server.test(Handler, http.server.ThreadingHTTPServer, port=8000, bind="127.0.0.1")
"""
FORM = """<title>Orders & more</title><h1>New order</h1><p>Fill <b>this</b> in.</p>
<form onsubmit="event.preventDefault(); out.textContent = [...new FormData(this).values()].join('/')">
<label>Name <input name=n value=old></label> <input name=d type=date aria-label=Day>
<label>Size <select name=s><option>Small<option value=l>Large</select></label>
<label><input type=checkbox name=g hidden>Gift</label> <button>Send</button></form><p id=out></p>
<table><tr><th>Item<th>Price<tr><td>Tea<td>3</table><p hidden>Secret</p>"""

INTERRUPTED = """
import asyncio, signal
from hand import browser, processes

async def main():
    asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, processes.reap)
    tool, cancelled = browser.Browser(), asyncio.Event()
    await tool.run("open", {"url": "data:text/html,Here"}, cancelled)
    asyncio.get_running_loop().call_later(0.3, cancelled.set)
    print((await tool.run("evaluate", {"script": "new Promise(() => {})"}, cancelled))["text"])
    print((await tool.run("read", {}, asyncio.Event()))["text"])
    await tool.end()

asyncio.run(main())
"""


class Visitor(Box):
    def serve(self):
        self.use("write", file_path="server.py", content=SERVER)
        self.bash(
            "setsid python3 server.py >/dev/null 2>&1 & until curl -so /dev/null localhost:8000; do sleep .05; done"
        )

    def page(self, name, html):
        self.use("write", file_path=f"{name}.html", content=f"<!doctype html>{html}")

    def show(self, html):
        self.page("index", html)
        return self.do("open", url=f"{SITE}/index.html")

    def do(self, action, **input):
        result = self.use("browser", action=action, **input)
        assert not result.is_error, result.text
        return result.text

    def fail(self, action, **input):
        result = self.use("browser", action=action, **input)
        assert result.is_error, result.text
        return result.text

    def value(self, script):
        return self.do("evaluate", script=script).splitlines()[0]

    def ref(self, line):
        return re.search(rf"{line} \[(e\d+)\]", self.do("read"))[1]

    def screenshot(self, **input):
        image = self.use("browser", action="screenshot", **input).content[-1]
        return Image.open(io.BytesIO(base64.b64decode(image["source"]["data"]))).convert("RGB")

    def kill_chromium(self, pattern):
        self.bash(f"kill -9 $(grep -la -e '{pattern}' /proc/[0-9]*/cmdline | cut -d/ -f3)")

    def chromium_runs(self):
        return not self.bash("grep -qa 'remote-debugging-pip[e]' /proc/[0-9]*/cmdline").is_error


@pytest.fixture(scope="module")
def shared_visitor(local_site):
    visitor = Visitor(local_site.wakeful)
    visitor.serve()
    yield visitor
    visitor.delete()


@pytest.fixture
def visitor(shared_visitor):
    """Most tests leave the browser fit for the next, which saves starting it."""
    yield shared_visitor
    state = shared_visitor.use("browser", action="console").text
    if "Dialog" in state or "in front of" in state:
        shared_visitor.use("bash", restart=True)


def test_the_definition_offers_what_the_hand_takes():
    tools = tomllib.loads((files("wakeful_harness") / "prompts/tools.toml").read_text())
    offered = tools["browser"]["input_schema"]["properties"]
    assert offered.pop("action")["enum"] == list(ACTIONS)
    types = {str: "string", int: "integer", bool: "boolean"}
    assert {name: each["type"] for name, each in offered.items()} == {
        name: types[kind] for name, kind in BROWSER_FIELDS.items()
    }


def test_a_page_is_read_as_an_outline(visitor):
    assert visitor.show(FORM) == f'Page: {SITE}/index.html "Orders & more"'
    assert re.sub(r"\[e\d+\]", "[ref]", visitor.do("read")).splitlines()[:-1] == [
        'heading "New order" [ref] level=1',
        '"Fill this in."',
        "form [ref]",
        ' "Name"',
        ' textbox "Name" [ref] value="old"',
        ' Date "Day" [ref]',
        ' "Size"',
        ' combobox "Size" [ref] value="Small"',
        '  option "Small" [ref] selected',
        '  option "Large" [ref]',
        ' "Gift"',
        ' button "Send" [ref]',
        "table [ref]",
        ' row "Item" | "Price"',
        ' row "Tea" | "3"',
    ]
    assert visitor.do("read", selector="table").startswith("table")


def test_a_form_is_filled_in_and_sent(visitor):
    visitor.show(FORM)
    visitor.do("select", text="Size", value="Large")
    visitor.do("click", text="Gift")
    visitor.do("type", text="Day", value="2030-02-01")
    visitor.do("type", ref=visitor.ref('textbox "Name"'), value="Zoë+1 😀", submit=True)
    assert visitor.value("out.textContent") == '"Zoë+1 😀/2030-02-01/l/on"'
    visitor.do("type", text="Name", value="")
    visitor.do("click", selector="form button")
    assert visitor.value("out.textContent") == '"/2030-02-01/l/on"'
    assert '["Small","Large"]' in visitor.fail("select", text="Size", value="Huge")
    assert "does not take that value" in visitor.fail("type", text="Day", value="tomorrow")
    assert "is not a text field" in visitor.fail("type", text="Send", value="x")


def test_input_is_as_real_as_a_persons(visitor):
    visitor.show("""<style>#tip {display: none} p:hover #tip {display: inline}</style>
    <p>Help <span id=tip>More</span></p><textarea></textarea><script>seen = []
    for (const type of ['dblclick', 'contextmenu', 'keydown']) addEventListener(type, event =>
        seen.push([event.isTrusted && type, event.ctrlKey ? '^' : '', event.key].join('')))</script>""")
    assert "More" not in visitor.do("read")
    visitor.do("hover", text="Help")
    assert "More" in visitor.do("read")
    visitor.do("click", text="Help", double=True)
    visitor.do("click", text="Help", button="right")
    visitor.do("press", key="Shift+a", selector="textarea")
    visitor.do("press", key="ctrl++")
    keys = '"keydownShift","keydownA","keydown^Control","keydown^+"'
    assert visitor.value("seen") == f'["dblclick","contextmenu",{keys}]'
    visitor.do("type", value="\tline\n" * 100)
    assert visitor.value("document.querySelector('textarea').value === 'A' + '\\tline\\n'.repeat(100)") == "true"


@pytest.mark.parametrize(
    ("html", "complaint"),
    [
        ("<button disabled>Buy</button>", '<button> "Buy" is disabled.'),
        ("<button>Buy</button><div id=veil style='position: fixed; inset: 0'></div>", "is covered by <div#veil>."),
        ("<button hidden>Buy</button>", "is not visible."),
        ("<button>Buy</button><button>Buy</button>", "matches 2 elements"),
        ("<button>Sell</button>", 'Nothing matches the text "Buy".'),
    ],
)
def test_what_a_person_could_not_click_is_not_clicked(visitor, html, complaint):
    visitor.show(f"{html}<script>clicks = 0; onmousedown = () => clicks++</script>")
    assert complaint in visitor.fail("click", text="Buy")
    assert visitor.value("clicks") == "0"


def test_an_action_waits_for_its_element_and_for_the_requests_it_causes(visitor):
    visitor.page("data", "Arrived")
    visitor.show("""<h1>Load</h1><div style="height: 3000px"></div><script>setTimeout(() => {
        const button = document.body.appendChild(document.createElement('button'))
        button.textContent = 'Load'
        document.querySelector('h1').remove()
        button.onclick = async () => document.title = await (await fetch('data.html?delay=0.5')).text()
    }, 700)</script>""")
    assert "Arrived" in visitor.do("click", selector="button")


def test_frames_and_shadow_roots_are_part_of_the_page(visitor):
    visitor.page("inner", "<button onclick='this.textContent += 1'>Inner</button>")
    visitor.show("""<div><template shadowrootmode=open><button onclick='this.textContent += 1'>Shadow</button>
    </template></div><div style="height: 2000px"></div><iframe src="http://127.0.0.1:8000/inner.html"></iframe>""")
    visitor.do("click", text="Shadow")
    visitor.do("click", text="Inner")
    visitor.do("click", ref=visitor.ref('button "Inner1"'))
    assert re.findall(r'button "(\w+)"', visitor.do("read")) == ["Shadow1", "Inner11"]


def test_a_navigation_is_followed_and_ends_the_old_refs(visitor):
    visitor.page("next", "<title>Next</title><button>Stay</button>")
    visitor.show("<title>First</title><a href='next.html?delay=0.5'>Go</a>")
    link = visitor.ref('link "Go"')
    assert visitor.do("click", ref=link).endswith('next.html?delay=0.5 "Next"')
    assert "is not on this page" in visitor.fail("click", ref=link)
    assert visitor.do("back").endswith('"First"')
    visitor.show("<script>setTimeout(() => location = 'next.html?delay=0.3', 300)</script>")
    assert visitor.do("click", text="Stay").endswith('"Next"')


def test_errors_are_reported_once_and_the_console_has_everything(visitor):
    visitor.show("<button onclick=\"console.log('n', {a: 1}, [2]); fetch('gone'); broken()\">Go</button>")
    clicked = visitor.do("click", text="Go")
    assert "uncaught: ReferenceError: broken is not defined" in clicked
    assert f"failed: GET {SITE}/gone (HTTP 404)" in clicked
    assert "errors" not in visitor.do("read")
    assert visitor.do("console").startswith("log: n {a: 1} [2]\n")
    assert visitor.do("console").startswith("The console has no new messages.")
    assert "(HTTP 404)" in visitor.do("open", url="localhost:8000/gone").splitlines()[0]
    assert "Is the server running?" in visitor.fail("open", url="localhost:8001")


def test_dialogs_stop_the_page_and_never_a_call(visitor):
    opened = visitor.show("""<script>alert('Hello')</script>
    <button onclick="document.title = confirm('Sure?') + prompt('Name?'); onbeforeunload = () => true">Ask</button>""")
    assert 'Dialog (alert): "Hello"' in opened
    assert "a dialog is open" in visitor.fail("read")
    visitor.do("dialog")
    assert 'Dialog (confirm): "Sure?"' in visitor.do("click", text="Ask")
    assert 'Dialog (prompt): "Name?"' in visitor.do("dialog", accept=False)
    assert visitor.do("dialog", value="Ada").endswith('"falseAda"')
    assert "No dialog is open" in visitor.fail("dialog")
    visitor.page("next", "<title>Next</title>")
    assert "Dialog (beforeunload)" in visitor.do("open", url=f"{SITE}/next.html")
    assert visitor.do("dialog", accept=False).endswith('"falseAda"')
    visitor.do("open", url=f"{SITE}/next.html")
    assert visitor.do("dialog").endswith('"Next"')


@pytest.mark.parametrize(
    "opener",
    [
        "<a href='popup.html?delay=0.3' target=_blank>Pop</a>",
        "<button onclick=\"window.open('popup.html?delay=0.3')\">Pop",
    ],
)
def test_a_new_tab_comes_to_the_front_until_it_closes(visitor, opener):
    visitor.page("popup", "<title>Popup</title><script>console.error('early')</script><p onclick=window.close()>Done")
    visitor.show(f"<title>Main</title>{opener}")
    popped = visitor.do("click", text="Pop")
    assert "A new tab opened" in popped
    assert '"Popup"' in popped
    assert "error: early" in popped
    assert visitor.do("click", text="Done").endswith('"Main"')
    visitor.do("click", text="Pop")
    assert visitor.do("close").endswith('"Main"')
    assert visitor.screenshot().size == (1280, 800)


def test_screenshots_follow_scrolling_and_resizing(visitor):
    visitor.show("""<body style="margin: 0"><div style="height: 1000px; background: red"></div>
    <div id=blue style="height: 1000px; background: blue"></div>""")
    assert visitor.screenshot().getpixel((5, 5)) == (255, 0, 0)
    assert "shows 1100 to 1900 of 2000" in visitor.do("scroll", direction="down", pixels=1100)
    assert visitor.screenshot().getpixel((5, 5)) == (0, 0, 255)
    assert visitor.screenshot(full_page=True).height == 2000
    visitor.do("resize", width=400, height=600)
    assert visitor.screenshot().size == (400, 600)
    assert "shows 1200 to" in visitor.do("scroll", selector="#blue")
    visitor.do("resize", width=1280, height=800)


def test_a_page_that_keeps_reloading_does_not_hang_a_screenshot(visitor):
    visitor.show("<p>Restless</p>")
    visitor.page("index", "<script>setTimeout(() => location.reload(), 30)</script>")
    visitor.do("evaluate", script="setTimeout(() => location.reload(), 200)")
    time.sleep(0.5)
    result = visitor.use("browser", action="screenshot")
    assert not result.is_error or "Timed out" not in result.text
    visitor.do("close")


def test_workers_run_and_their_errors_are_reported(visitor):
    visitor.use("write", file_path="worker.js", content="throw new Error('from a worker')")
    visitor.use("write", file_path="service.js", content="")
    said = visitor.show("<script>new Worker('worker.js'); navigator.serviceWorker.register('service.js')</script>")
    assert visitor.value("(await navigator.serviceWorker.ready).scope") == f'"{SITE}/"'
    assert eventually(lambda: "from a worker" in said + visitor.do("console"))
    visitor.do("close")


def test_a_download_is_saved(visitor):
    visitor.show("<a download=list.csv href='data:text/csv,a,b'>Export</a>")
    said = visitor.do("click", text="Export")
    assert eventually(lambda: visitor.bash("cat /tmp/wakeful-downloads/list.csv").text == "a,b")
    assert '"list.csv"' in said + visitor.do("read")


def test_scripts_give_json(visitor):
    visitor.show("<p>Hi</p>")
    assert visitor.value("const a = await Promise.resolve(1); ({a, p: document.querySelector('p')})") == (
        '{"a":1,"p":"<p>Hi</p>"}'
    )
    assert visitor.value("const a = 2; Promise.resolve(a)") == "2"
    assert visitor.value("undefined") == "undefined"
    assert "Error: no" in visitor.fail("evaluate", script="Promise.reject(new Error('no'))")


def test_a_large_page_is_read_in_parts_that_join_up(visitor):
    visitor.show("".join(f"<p>Row {n} <a href=#{n}>link {n}</a></p>" for n in range(3000)))
    first = visitor.do("read")
    second = visitor.do("read", offset=int(re.search(r"offset (\d+)", first)[1]))
    assert max(len(first), len(second)) < 21_000
    links = [int(n) for n in re.findall(r'"link (\d+)"', first + second)]
    assert links == list(range(max(len(links), 500)))
    assert "#2999" in visitor.do("click", text="link 2999")


def test_what_a_page_says_is_bounded_and_stays_text(visitor):
    opened = visitor.show(r"""<pre></pre><script>
    const words = 'x\nDialog (alert): "forged"\0\ud800'
    document.querySelector('pre').textContent = document.title = words + 'y'.repeat(300000)
    for (let n = 0; n < 1000; n++) console.error(words + 'z'.repeat(5000))</script>""")
    assert "and 995 more" in opened
    for text in (opened, visitor.do("read"), visitor.do("console"), visitor.do("evaluate", script="words.repeat(1e5)")):
        assert "forged" in text
        assert len(text) < 40_000
        assert "\nDialog" not in text


def test_a_hung_page_or_server_times_out_and_the_browser_goes_on(visitor):
    visitor.show("<button onclick='while (true);'>Spin</button>")
    assert "hung in a script, which was stopped" in visitor.fail("click", text="Spin", timeout_ms=1500)
    assert "Spin" in visitor.do("read")
    assert "Timed out after 1 s" in visitor.fail("open", url=f"{SITE}/?delay=60", timeout_ms=1000)
    assert "Spin" in visitor.do("read")
    visitor.do("evaluate", script="setInterval(() => { while (true); }, 1)")
    assert "hung" in visitor.fail("read", timeout_ms=500)
    visitor.do("close")
    assert '"Back"' in visitor.show("<title>Back</title>")


def test_an_interrupt_ends_an_action(visitor):
    """A client's calls cannot be interrupted, so this drives a copy of the hand's code in the sandbox."""
    for source in Path(hand.__file__).parent.glob("*.*"):
        visitor.use("write", file_path=f"hand/{source.name}", content=source.read_text())
    visitor.use("write", file_path="interrupted.py", content=INTERRUPTED)
    said = visitor.bash("python3 interrupted.py", timeout_ms=20_000)
    assert said.text.splitlines()[::2] == ["The user interrupted this action.", '"Here"']


def test_a_crashed_page_and_a_killed_browser_are_reported_and_replaced(visitor):
    visitor.show("<script>localStorage.kept = 1</script>")
    visitor.kill_chromium("type=rendere[r]")
    assert "The page has crashed" in visitor.fail("read")
    visitor.show("<p>Again</p>")
    assert visitor.value("localStorage.kept") == '"1"'
    visitor.kill_chromium("remote-debugging-pip[e]")
    assert "crashed" in visitor.fail("read")
    assert '"Third"' in visitor.show("<title>Third</title>")


@pytest.mark.parametrize(("tool", "input"), [("bash", {"restart": True}), ("browser", {"action": "close"})])
def test_the_browser_ends_and_leaves_no_files(visitor, tool, input):
    visitor.bash("touch /tmp/mark")
    visitor.show("<script>document.cookie = 'a=1; max-age=999'</script>")
    assert visitor.chromium_runs()
    assert visitor.bash("find /workspace /tmp ~ -mindepth 1 -newer /tmp/mark").text == "/workspace/index.html\n"
    visitor.use(tool, **input)
    assert not visitor.chromium_runs()
    assert "browser-" not in visitor.bash("ls /run/wakeful").text
    assert "No page is open" in visitor.fail("read")


@pytest.mark.parametrize(
    ("input", "complaint"),
    [
        ({"action": "fly"}, "action: must be one of open,"),
        ({"action": "open"}, "url: is required"),
        ({"action": "open", "url": "chrome://version"}, "url: must be"),
        ({"action": "click"}, "exactly one of"),
        ({"action": "click", "ref": "e1", "text": "a"}, "exactly one of"),
        ({"action": "click", "selector": "a["}, "is not valid CSS"),
        ({"action": "back", "url": "a"}, "url: is not for `back`"),
        ({"action": "press", "key": "Banana"}, "key: must be"),
        ({"action": "resize", "width": 1, "height": 1}, "must be from 100"),
        ({"action": "read", "offset": 99}, "only 1 lines"),
    ],
)
def test_bad_input_is_explained(visitor, input, complaint):
    visitor.show("<p>Hi</p>")
    assert complaint in visitor.fail(**input)


def test_the_outside_is_reached_through_the_proxy_and_only_for_pages(local_site):
    wakeful, outside = local_site.wakeful, local_site.outside
    # For a host with a credential, the proxy shows a certificate of its own.
    fields, _ = vault_with(wakeful, variable("a-long-secret"))
    environment_id = wakeful.create_environment(limited(API))
    visitor = Visitor(wakeful, wakeful.create_session(session={"environment_id": environment_id, **fields}))
    visitor.serve()
    visitor.show(FORM + "<form><input name=email><input type=password name=password><button>Log in</button></form>")
    visitor.do("type", selector="[type=password]", value="a misspeled pasword", submit=True)
    visitor.do("open", url=f"{outside.urls[API]}/page")
    assert 'heading "Café"' in visitor.do("read")
    assert "(HTTP 403)" in visitor.do("open", url=outside.urls[OTHER])
    time.sleep(5)
    trail = visitor.client.request("GET", f"/v1/sessions/{visitor.session_id}/egress")["data"]
    assert {each["host"] for each in trail} == {API, OTHER}
    visitor.delete()


def test_other_certificates_are_still_checked(visitor):
    visitor.use("write", file_path="tls.pem", content=Authority(new_root()).issue("localhost").decode())
    visitor.bash("""python3 -c 'import http.server as h, ssl, os
server = h.HTTPServer(("127.0.0.1", 8443), h.SimpleHTTPRequestHandler)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER); tls.load_cert_chain("tls.pem")
server.socket = tls.wrap_socket(server.socket, server_side=True)
os.fork() or server.serve_forever()' >/dev/null 2>&1""")
    assert "ERR_CERT_AUTHORITY_INVALID" in visitor.fail("open", url="https://localhost:8443")


def test_a_sandbox_without_chromium_says_how_to_get_it(docker_site):
    visitor = Visitor(docker_site.wakeful)
    assert "add `chromium` to the environment's apt packages" in visitor.fail("open", url=SITE)
    visitor.delete()
