import re

import pytest
from playwright.sync_api import expect

from tests.support import LOOKUP, message
from wakeful.testing import Reply
from wakeful.toolset import TOOLSET

pytestmark = pytest.mark.slow


def heading(page, name):
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
    return page.url.rpartition("/")[2]


def test_a_newcomer_on_a_phone_gets_to_a_first_session(console):
    console.model.script = [Reply("Welcome aboard.")]
    console.page.set_viewport_size({"width": 390, "height": 844})
    page = console.open()
    heading(page, "Start your first session")
    page.get_by_label("Task").fill("Say hello")
    page.get_by_label("Network").select_option("limited")
    page.get_by_label("Budget").fill("2.5")
    console.press("Start session")
    expect(page.get_by_role("article").last).to_contain_text("Welcome aboard.")
    assert console.read(f"sessions/{heading(page, 'Say hello')}")["budget"]["max_list_cost"]["amount"] == "250"
    assert (
        page.evaluate("[document.documentElement, document.querySelector('main')].map(e => e.scrollWidth)") == [390] * 2
    )


def test_an_agent_is_edited_without_losing_a_field_and_its_versions_compared(console):
    tools = [{"type": TOOLSET, "configs": [{"name": "web_fetch", "allowed_domains": ["docs.example"]}]}, LOOKUP]
    model = {"id": "m", "effort": "high", "inference_geo": "us", "speed": "fast"}
    fields = {"model": model, "metadata": {"a": "b"}, "wakeful": {"tools": ["wait"]}}
    route = f"agents/{console.make('agents', name='Owl', system='Be brief.', tools=tools, **fields)}"
    before, page = console.read(route), console.open(route)
    console.press("Edit")
    console.submit("Save as a new version", System_prompt="Be kind.")
    expect(page.locator(".change .line")).to_have_text(["-Be brief.", "+Be kind."])
    after = console.read(route)
    assert {name for name in after if after[name] != before[name]} == {"system", "version", "updated_at"}
    console.press("Edit")
    page.get_by_role("combobox", name="Model").fill("n")
    console.submit("Save as a new version")
    expect(page.locator(".change")).to_contain_text("model", ignore_case=True)
    assert console.read(route)["model"] == before["model"] | {"id": "n"}

    console.expected_statuses = {409}
    console.press("Edit")
    console.make(route, description="Changed meanwhile")
    console.submit("Save as a new version", System_prompt="Be quick.")
    expect(page.get_by_role("alert")).to_contain_text("at version 4")
    expect(page.get_by_role("textbox", name="System prompt")).to_have_value("Be quick.")


def test_an_environment_an_agent_and_a_deployment_of_them_are_made_and_run(console):
    console.model.script = [Reply("The report.")]
    page = console.open("environments")
    page.keyboard.press("n")
    page.get_by_role("combobox", name="Network").select_option("limited")
    console.submit("Create environment", Name="Narrow", Allowed_hosts="a.example\n\n b.example ")
    networking = console.read(f"environments/{heading(page, 'Narrow')}")["config"]["networking"]
    assert networking["allowed_hosts"] == ["a.example", "b.example"]
    page.keyboard.type("ga")
    console.press("New agent")
    page.get_by_role("combobox", name="Built-in tools").select_option("always_ask")
    console.submit("Create agent", Name="Reporter")
    heading(page, "Reporter")
    expect(page.get_by_text("ask me first")).to_be_visible()

    page.keyboard.type("gd")
    console.press("New deployment")
    console.submit("Create deployment", Name="Yearly", Task="Report", Schedule="0 9 29 2 *")
    route = f"deployments/{heading(page, 'Yearly')}"
    console.press("Pause")
    console.press("Edit")
    console.submit("Save", Name="Leap")
    heading(page, "Leap")
    assert (console.read(route)["status"], console.read(route)["schedule"]["expression"]) == ("paused", "0 9 29 2 *")
    console.press("Run now")
    expect(page.get_by_role("article").last).to_contain_text("The report.")


def test_editing_a_deployment_does_not_move_it_out_of_an_archived_environment(console):
    environment, _ = (console.make("environments", name=name) for name in ("Old", "Other"))
    agent = console.make("agents", name="Owl", model="scripted")
    made = console.make(
        "deployments", name="Daily", agent=agent, environment_id=environment, initial_events=[message("Go")]
    )
    console.make(f"environments/{environment}/archive")
    page = console.open(f"deployments/{made}")
    console.press("Edit")
    expect(page.get_by_role("combobox", name="Environment")).to_have_value(environment)


def test_a_vault_takes_a_secret_and_a_store_a_memory(console):
    page = console.open("vaults")
    console.press("New vault")
    console.submit("Create vault", Name="Tokens")
    vault_id = heading(page, "Tokens")
    console.press("Add credential")
    console.submit("Add credential", Variable="TOKEN", Hosts="api.example", Secret="never-shown-again")
    expect(page.get_by_role("row").last).to_contain_text(re.compile("TOKEN.*api.example"))
    expect(page.locator("input")).to_have_count(0)
    console.press("Actions for TOKEN")
    console.press("Delete")
    console.submit("Delete")
    expect(page.get_by_text("No credentials yet")).to_be_visible()
    assert console.read(f"vaults/{vault_id}/credentials")["data"] == []

    page.get_by_role("link", name="Memory").click()
    console.press("New memory store")
    console.submit("Create store", Name="Notes")
    console.press("New memory")
    console.submit("Save", Path="/été.md", Content="Tabs")
    console.press("Edit")
    console.submit("Save", Content="Spaces")
    expect(page.locator(".line .text")).to_have_text("Spaces")
    expect(page.locator("td.main")).to_have_text(["Modified", "Created"])


def test_a_webhook_and_a_key_show_their_secrets_once(console):
    page = console.open("webhooks")
    console.press("New webhook")
    console.submit("Create webhook", URL="https://127.0.0.1/hook", Name="Pager")  # The proxy refuses loopback.
    expect(page.locator(".secret")).to_contain_text("whsec_")
    console.press("Done")
    console.press("Disable")
    expect(page.locator(".page-head .pill")).to_have_text("Disabled")

    page.get_by_role("link", name="Keys").click()
    console.press("New key")
    console.submit("Create key", Name="CI")
    client = console.client_of({"key": page.locator(".secret code").inner_text()})
    assert client.get_identity().role == "member"
    console.press("Done")
    console.press("Revoke CI")
    console.submit("Revoke")
    expect(page.get_by_role("row")).to_have_count(2)
    assert [each["name"] for each in console.read("wakeful/keys")["data"]] == ["The admin"]
