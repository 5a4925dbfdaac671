import json
import re
import tarfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.harness.test_long_running import LONG, feature, planning, project
from tests.support import ASKING_TOOLSET, LOOKUP, by_task, eventually, image_block, message, text
from wakeful.testing import Reply, Stall, call

pytestmark = pytest.mark.slow

DONE = Reply("All done.")
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"


def tab(page, name):
    page.get_by_role("tab", name=name).click()


def test_a_turn_shows_output_and_text_as_they_come_and_can_be_interrupted(console):
    command = "echo $((6 * 7)) so far; until [ -e go ]; do sleep 0.02; done; echo and the rest"
    session_id = console.session([Reply(call("bash", command=command)), Stall(Reply("Half a **thought**"), pings=True)])
    page = console.open(f"sessions/{session_id}")
    page.keyboard.press("/")
    page.keyboard.type("Work it out")
    page.keyboard.press("Enter")
    expect(page.locator(".said")).to_have_text("Work it out")
    expect(page.locator(".live")).to_have_text("42 so far")
    expect(page.get_by_label("Message")).to_have_value("")
    console.client.execute(session_id, "bash", {"command": "touch go"})
    expect(page.locator(".result").first).to_have_text("42 so far and the rest")
    expect(page.locator(".draft strong")).to_have_text("thought")

    console.sql("UPDATE sessions SET owner = 'one that has died' WHERE id = $1", session_id)
    expect(page.get_by_role("button", name="Recovery: A harness took over")).to_be_visible()
    expect(page.get_by_role("button", name="Crash")).to_be_visible()
    console.press("Interrupt")
    expect(page.get_by_role("article").filter(has_text="Interrupted.")).to_be_visible()
    expect(page.locator(".draft")).to_have_count(0)
    expect(page.locator(".page-head .pill")).to_have_text("Idle")
    expect(page.get_by_role("progressbar", name="Context")).to_be_attached()

    page.locator(".lanes .tool").first.click(force=True)
    expect(page.locator(".target")).to_contain_text("so far")
    page.locator(".lanes > svg").drag_to(page.locator(".lanes > svg"), source_position={"x": 2, "y": 45})
    expect(page.get_by_role("button", name="Show all")).to_be_visible()


def test_an_open_page_leaves_a_turn_to_the_program_that_streams_after_sending(console):
    session_id = console.session([DONE])
    with console.page.expect_response("**/events/stream*"):
        page = console.open(f"sessions/{session_id}")
    console.client.request("POST", f"/v1/sessions/{session_id}/events", {"events": [message("Go")]})
    expect(page.get_by_role("article").last).to_contain_text("All done.")
    page.reload()
    expect(page.locator(".page-head .pill")).to_have_text("Idle")
    assert console.sql("SELECT unseen_from FROM sessions WHERE id = $1", session_id)[0][0] == 0


def test_a_page_outlasts_an_outage_and_shows_images(console):
    session_id = console.session([DONE])
    page = console.open(f"sessions/{session_id}")
    page.get_by_label("Message").fill("Not sent yet")
    page.route("**/v1/**", lambda route: route.fulfill(status=529, body="{}"))
    console.expected_statuses = {529}
    console.client.emit_event(session_id, message([*text("Look"), image_block((30, 20))]))
    expect(page.get_by_text("The server cannot be reached. Trying again")).to_be_visible()
    page.unroute("**/v1/**")
    expect(page.get_by_role("article").last).to_contain_text("All done.")
    expect(page.locator(".said img")).to_have_js_property("naturalWidth", 30)
    expect(page.get_by_text("The server cannot be reached.")).to_be_hidden()
    expect(page.get_by_label("Message")).to_have_value("Not sent yet")


def test_the_fleet_leads_to_calls_that_are_approved_denied_and_answered(console):
    script = [
        Reply(call("bash", command="echo $((1 + 1)) ran # \u202e", timeout_ms=9000)),
        Reply(call("bash", command="rm -r everything")),
        Reply(call("lookup", word="owl")),
        DONE,
    ]
    console.session(script, "Go", "Careful work", tools=[ASKING_TOOLSET, LOOKUP])
    console.session(script, title="Later, and idle")
    page = console.open()
    rows = page.locator(".fleet-row")
    expect(rows).to_contain_text([re.compile("Needs you.*Careful work.*Approve bash"), "Later, and idle"])
    page.get_by_label("Search sessions").fill("later")
    expect(rows).to_have_text([re.compile("Later, and idle")])
    page.get_by_label("Search sessions").fill("")
    page.get_by_role("button", name="Needs you").click()
    expect(rows).to_have_text([re.compile("Careful work")])
    page.keyboard.press("j")
    page.keyboard.press("Enter")

    request = page.locator(".request")
    expect(request).to_contain_text(re.compile(r"ran # <U\+202E>.*timeout_ms", re.DOTALL))
    console.press("Approve")
    expect(page.locator(".result")).to_have_text("2 ran")
    expect(request).to_contain_text("rm -r everything")
    page.get_by_role("button", name="Approve").dispatch_event("click", {"detail": 2})  # The rest of a double click.
    console.press("Deny")
    console.submit("Deny", Tell_the_agent_why="Not that folder")
    console.press("Answer")
    console.submit("Send result", Result="A bird")
    expect(page.get_by_role("article").last).to_contain_text("All done.")
    expect(request).to_have_count(0)
    told = [result for each in console.model.requests for result in each.results]
    assert ("Not that folder" in told[1], told[2]) == (True, "A bird")


def test_an_approval_shows_every_character(console):
    shown = {
        "echo a \\␍ rm b<U+00A0># c<U+200D>": call("bash", command="echo a \\\r\nrm b\xa0# c\u200d"),
        "-# off␊+# off": call("edit", file_path="a", old_string="# off\n", new_string="# off"),
        '"content": ""': call("write", file_path="b", content=""),
        "Read to its end": call("bash", command="ls" + "\n" * 60 + "rm c"),
    }
    page = console.open(f"sessions/{console.session([Reply(*shown.values())], 'Go', tools=[ASKING_TOOLSET])}")
    expect(page.locator(".request")).to_contain_text(list(shown))


def test_a_failed_jump_leaves_the_transcript_whole(console):
    session_id = console.session([Reply("First."), DONE, DONE], "One")
    page = console.open(f"sessions/{session_id}")
    expect(page.get_by_role("article").last).to_contain_text("First.")
    console.expected_statuses = {529}

    def fail_the_old_reply(route):
        route.fulfill(status=529, body="{}") if "First." in route.request.post_data else route.continue_()

    page.route("**/console/markdown", fail_the_old_reply)
    page.get_by_label("Message").fill("Two")
    with page.expect_response(lambda response: response.status == 529):
        console.press("Send")
    console.client.emit_event(session_id, message("Three"))
    expect(page.locator(".said")).to_have_text(["One", "Two", "Three"])


def test_files_are_seen_compared_and_forked_as_of_an_event(console):
    edit = call("edit", file_path="plan.txt", old_string="first", new_string="second")
    script = [Reply(call("write", file_path="plan.txt", content="The\nfirst\ndraft\n")), Reply(edit), DONE]
    session_id = console.session(script, "Write")
    page = console.open(f"sessions/{session_id}")
    expect(page.get_by_role("article").last).to_contain_text("All done.")
    calls = page.locator("[data-type='agent.tool_use']")
    expect(calls.last.locator(".line")).to_have_text(["-first", "+second"])

    console.press("Files at this point", calls.last)
    expect(page.locator(".viewer [data-sign='-'] .text, .viewer [data-sign='+'] .text")).to_have_text(
        ["first", "second"]
    )
    tab(page, "Transcript")
    console.press("Files at this point", calls.first)
    console.press("Browse")
    page.reload()
    expect(page.locator(".viewer .text")).to_have_text(["The", "first", "draft"])
    with page.expect_download() as saving:
        console.press("Download this folder")
    with tarfile.open(saving.value.path()) as archive:
        assert archive.extractfile("plan.txt").read() == b"The\nfirst\ndraft\n"

    tab(page, "Transcript")
    console.press("Fork from here", calls.first)
    console.submit("Fork", Title="Another way")
    expect(page.get_by_role("heading", name="Another way")).to_be_visible()
    expect(calls).to_have_count(1)
    fork_id = page.url.rpartition("/")[2]
    assert (fork_id != session_id, console.client.read_file(fork_id, "/workspace/plan.txt")) == (
        True,
        b"The\nfirst\ndraft\n",
    )


def test_whatever_a_model_or_tool_wrote_stays_text(console):
    command = f"echo '{MARKUP}' | tee page.html; printf 'red\\033]0;title\\007'; curl -s https://shut.example/"
    links = (
        "[bad](javascript:alert(3)) [home](/console/keys) [good](https://ok.example/) ![spy](https://spy.example/x.png)"
    )
    odd = [call("edit", file_path=7, old_string=[]), call("constructor", command=MARKUP)]
    script = [Reply(call("bash", command=command), *odd), Reply(f"{MARKUP}\x1b[2J\n\n{links}")]
    session_id = console.session(script, MARKUP, MARKUP, name=MARKUP)
    page, asked = console.page, []
    page.on("request", lambda request: asked.append(request.url))
    console.open(f"sessions/{session_id}")
    expect(page.locator("article .markdown")).to_contain_text(f"{MARKUP}␛[2J")
    expect(page.locator(".result").first).to_contain_text(f"{MARKUP} red␛]0;title␇")
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    expect(page.locator("main img, main script")).to_have_count(0)
    addresses = page.locator("article .markdown a").evaluate_all("links => links.map(link => link.href)")
    assert addresses == ["https://ok.example/", "https://spy.example/x.png"]

    tab(page, "Files")
    expect(page.locator(".viewer .text")).to_have_text(MARKUP)
    with page.expect_download() as saving:
        console.press("Download")
    assert (saving.value.suggested_filename, Path(saving.value.path()).read_text()) == ("page.html", f"{MARKUP}\n")
    tab(page, "Network")
    expect(page.get_by_role("row").last).to_contain_text(re.compile("shut.example.*Refused"))
    tab(page, "Log")
    page.locator(".raw summary", has_text="user.message").click()
    expect(page.locator(".raw[open] .output")).to_contain_text(MARKUP)
    assert [url for url in asked if not url.startswith(console.wakeful.url)] == []

    assert console.complaints == []
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>'")
    console.complaints.clear()


def test_a_session_of_50000_events_opens_at_its_end_and_pages_on_scroll(console):
    session_id = console.session()
    console.sql(
        """
        WITH session AS (UPDATE sessions SET length = 50000 WHERE id = $1 RETURNING key, workspace)
        INSERT INTO events (session, position, processed_at, workspace, id, type, body)
        SELECT key, n, now(), workspace, $1 || n, 'agent.message', convert_to(format($2, n), 'UTF8')
        FROM session, generate_series(0, 49999) AS n
        """,
        session_id,
        json.dumps({"content": [{"type": "text", "text": "Note %s"}]}),
    )
    page = console.open(f"sessions/{session_id}")
    rows, scroller = page.get_by_role("article"), page.get_by_role("region", name="Transcript")

    def positions():
        return page.locator("article").evaluate_all("rows => rows.map(row => +row.dataset.position)")

    expect(page.get_by_text("Note 49999")).to_be_in_viewport()
    assert rows.count() < 200
    for _ in range(6):
        first = positions()[0]
        scroller.evaluate("element => element.scrollTop = 0")
        expect(page.locator(f"[data-position='{first - 1}']")).to_be_attached()
        expect(page.locator(f"[data-position='{first}']")).to_be_in_viewport()
    held = positions()
    assert (len(held) <= 600, held) == (True, list(range(held[0], held[-1] + 1)))
    assert held[-1] < 49_999
    console.press("Latest")
    expect(page.get_by_text("Note 49999")).to_be_in_viewport()
    page.goto(f"{page.url}?at=25000")
    expect(page.locator(".target")).to_contain_text("Note 25000")
    expect(page.locator(".target")).to_be_in_viewport()


def test_a_long_run_shows_its_checklist_as_reviewed(console):
    script = project(planning([feature("one"), feature("two", priority=2)]), always={"two": Stall(pings=True)})
    session_id = console.session(script, "Build", wakeful=LONG)
    page = console.open(f"sessions/{session_id}")
    tab(page, "Features")
    expect(page.locator(".feature summary")).to_have_text(
        [re.compile("Make onePasses"), re.compile("Make twoIn progress")]
    )
    expect(page.get_by_role("tabpanel").get_by_role("progressbar")).to_have_attribute("aria-valuenow", "50")
    console.press("Interrupt")
    eventually(lambda: console.client.get_session(session_id).status == "idle")


def test_one_thread_can_be_read_alone(console):
    script = by_task(
        Lead=[Reply(call("create_agent", agent="Scout", task="Look")), Reply(call("wait_for_agents")), DONE],
        Look=[Reply("I see a hill.", call("submit_result", result="A hill")), DONE],
    )
    roster = {"type": "coordinator", "agents": [console.make("agents", name="Scout", model="scripted")]}
    page = console.open(f"sessions/{console.session(script, 'Lead', multiagent=roster)}")
    expect(page.get_by_role("article").filter(has_text="I see a hill.")).to_contain_text("Scout")
    expect(page.get_by_role("article").last).to_contain_text("All done.")
    tab(page, "Threads")
    console.press("Read", page.get_by_role("row").filter(has_text="Scout"))
    expect(page.get_by_text("I see a hill.")).to_be_visible()
    expect(page.locator(".said")).to_have_count(0)
