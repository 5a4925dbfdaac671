from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.console.browsing import chromium, link_to
from tests.support import message, sql
from wakeful import Wakeful
from wakeful.ids import new_id
from wakeful.toolset import TOOLSET

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
def browser():
    with chromium() as running:
        yield running


class Console:
    """A browser of its own, and a workspace of its own with an admin's client."""

    def __init__(self, wakeful, page, model, stack):
        self.wakeful, self.page, self.model, self._stack = wakeful, page, model, stack
        self.workspace = wakeful.client.request("POST", "/v1/wakeful/workspaces", {"name": new_id("console")})
        self.operator = stack.enter_context(Wakeful(wakeful.url, wakeful.api_key, workspace_id=self.workspace["id"]))
        self.key = self.new_key("admin")
        self.client = self.client_of(self.key)
        self.complaints = []
        self.expected_statuses = set()  # Chromium reports each refused request as an error.
        page.on("console", lambda said: said.type == "error" and self.complaints.append(said.text))
        page.on("pageerror", lambda error: self.complaints.append(error.stack or error.message))

    def new_key(self, role):
        return self.operator.request("POST", "/v1/wakeful/keys", {"name": f"The {role}", "role": role})

    def client_of(self, key):
        return self._stack.enter_context(Wakeful(self.wakeful.url, key["key"]))

    def make(self, route, **body):
        return self.client.request("POST", f"/v1/{route}", body)["id"]

    def read(self, route):
        return self.client.request("GET", f"/v1/{route}")

    def session(self, script=(), task=None, title=None, **agent):
        self.model.script = script
        agent_id = self.make(
            "agents", **{"name": "Scripted", "model": "scripted", "tools": [{"type": TOOLSET}]} | agent
        )
        environment = self.make(
            "environments", name="Shut", config={"type": "cloud", "networking": {"type": "limited"}}
        )
        events = [message(task)] if task else None
        return self.make("sessions", agent=agent_id, environment_id=environment, title=title, initial_events=events)

    def open(self, path="", client=None):
        self.page.goto(link_to(client or self.client, f"/console/{path}"))
        expect(self.page.get_by_role("heading", level=1)).to_be_visible()
        return self.page

    def press(self, name, within=None):
        (within or self.page).get_by_role("button", name=name, exact=True).click()

    def submit(self, name, **fields):
        """Fills in the open dialog, by label, and sends it."""
        dialog = self.page.get_by_role("dialog")
        for label, value in fields.items():
            dialog.get_by_role("textbox", name=label.replace("_", " "), exact=True).fill(value)
        self.press(name, dialog)

    def sql(self, query, *arguments):
        with ThreadPoolExecutor() as pool:  # Playwright has this thread's event loop.
            return pool.submit(sql, self.wakeful, query, *arguments).result()


@pytest.fixture
def console(wakeful, browser, model, stack):
    """Any error in the page, a violation of its content security policy included, fails the test."""
    with browser.new_context(viewport={"width": 1280, "height": 860}) as context:
        opened = Console(wakeful, context.new_page(), model, stack)
        yield opened
        expected = tuple(f"responded with a status of {status}" for status in opened.expected_statuses)
        assert [each for each in opened.complaints if not any(text in each for text in expected)] == []
