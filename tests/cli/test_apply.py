import unicodedata
from pathlib import Path

import pytest

from tests.cli.conftest import write

EXAMPLE = Path(__file__).parents[2] / "examples/agent.yaml"

TEAM = """\
kind: deployment
name: Nightly
agent: Lead
environment: Café
vaults: [V]
message: Go
budget: 2.5
schedule: {type: cron, expression: "0 0 1 1 *", timezone: UTC}
resources: [{type: github_repository, url: "https://git.example/a/b", authorization_token: a-long-secret}]
---
kind: agent
name: Lead
model: {id: scripted, effort: high}
multiagent: {type: coordinator, agents: [Helper, Lead]}
metadata: {since: 2026-01-02, country: NO, at: 12:30}
wakeful: {tools: [wait]}
---
kind: agent
name: Helper
model: scripted
system: |
  Réponds
  bien.
tools: [{type: agent_toolset_20260401, configs: [{name: bash, enabled: false}]}]
---
kind: environment
name: Café
config: {type: cloud, networking: {type: limited, allowed_hosts: [Example.com]}}
wakeful: {env: {TZ: UTC}}
"""


@pytest.fixture
def apply(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, *options, status=0):
        ran = cli(
            "apply", "-f", write(tmp_path, {"a.yaml": text}).joinpath("a.yaml").name, "--json", *options, status=status
        )
        return ran.err if status else {each["name"]: (each["result"], *each["changes"]) for each in ran.objects}

    return run


def test_the_example_applies(cli):
    pasted = EXAMPLE.read_text().replace("Weekly digest", "Weekly\u00a0digest")
    assert [row[2] for row in cli("apply", "-f", EXAMPLE).rows] == ["created"] * 3
    assert [row[2] for row in cli("apply", "-f", "-", input=pasted).rows] == ["unchanged"] * 3


def test_a_file_changes_nothing_the_second_time_however_it_was_saved(apply, cli):
    cli("vaults", "create", "V")
    assert list(apply(TEAM, "--dry-run").values()) == [("created",)] * 4
    assert cli("agents", "list").out == ""
    assert list(apply(TEAM)) == ["Café", "Helper", "Lead", "Nightly"]
    assert cli("agents", "show", "Lead", "--json").objects[0]["metadata"] == {
        "since": "2026-01-02",
        "country": "NO",
        "at": "12:30",
    }
    windows = TEAM.replace("\n", "\r\n")
    decomposed = TEAM.replace("Café", unicodedata.normalize("NFD", "Café"))
    for saved in (TEAM, windows.encode("utf-8-sig"), windows.encode("utf-16"), decomposed, f"---\n{TEAM}---\n"):
        assert set(apply(saved).values()) == {("unchanged",)}
    assert {each["version"] for each in cli("agents", "list", "--json").objects} == {1}
    assert apply(windows.encode("cp1252"), status=1).startswith("a.yaml:4: this is not UTF-8 text")


def test_a_change_reaches_what_depends_on_it_and_what_is_left_out_is_reset(apply, cli):
    cli("vaults", "create", "V")
    apply(TEAM)
    changed = TEAM.replace("bien", "vite")
    for gone in (
        ", effort: high",
        ", country: NO",
        "wakeful: {tools: [wait]}\n",
        "wakeful: {env: {TZ: UTC}}\n",
        "budget: 2.5\n",
    ):
        changed = changed.replace(gone, "")
    expected = {
        "Café": ("updated", "wakeful"),
        "Helper": ("updated", "system"),
        "Lead": ("updated", "wakeful", "model", "metadata", "multiagent"),
        "Nightly": ("updated", "budget", "agent"),
    }
    for options in (["--dry-run"], []):
        assert {name: set(each) for name, each in apply(changed, *options).items()} == {
            name: set(each) for name, each in expected.items()
        }
    assert set(apply(changed).values()) == {("unchanged",)}
    assert cli("deployments", "show", "Nightly", "--json").objects[0]["agent"]["version"] == 2


GOOD = "kind: environment\nname: E\n---\n"
DEPLOYMENT = "kind: agent\nname: A\nmodel: m\n---\nkind: deployment\nname: D\nagent: A\nmessage: Go\n"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("kind: agent\nname: A\nmodel: m\nsytem: x\n", "7: sytem: unknown field"),
        ("kind: agent\nname: A\n", "4: model: Field required"),
        (
            "kind: agent\nname: A\nmodel: m\ntools:\n- type: agent_toolset_20260401\n  configs:\n  - name: bsh\n",
            "10: tools.0.configs.0.name: ",
        ),
        ("kind: agent\nname: A\nmodel: m\nwakeful:\n  max_attempts: 2\n", "8: wakeful.max_attempts: is an option"),
        ("kind: agnet\nname: A\n", "4: kind: must be one of"),
        ("kind: environment\nname: E\n", "5: name: this environment is also at a.yaml:2"),
        ("kind: agent\nname: A\nname: B\n", "6: name: is given twice"),
        ("kind: agent\n\tname: A\n", "5: found character '\\t'"),
        ("kind:\u00a0agent\nname: A\n", "5: mapping values are not allowed here. Line 4 has a no-break space"),
        ("- kind: agent\n", "4: a document must be a mapping"),
        ("kind: !!python/name:os.getcwd\n", "4: the tag python/name:os.getcwd has no meaning"),
        ("a: &a [*a]\n", "4: a document has at most"),
        (f"{DEPLOYMENT}environment: F\n", '12: environment: There is no environment "F"'),
        (f"{DEPLOYMENT}environment: E\nbudget: $5\n", "13: budget: must be a number"),
        (
            f"{DEPLOYMENT}environment: E\nschedule:\n  type: cron\n  timezone: UTC\n  expression: daily\n",
            "16: schedule.expression: ",
        ),
    ],
)
def test_a_mistake_is_reported_with_its_place_and_nothing_changes(apply, api, text, complaint):
    assert apply(GOOD + text, status=1).startswith(f"a.yaml:{complaint}")
    assert not list(api.get_list("/v1/environments"))


def test_files_and_folders_refer_to_each_other_and_all_mistakes_come_at_once(cli, tmp_path):
    write(tmp_path, {"all/d.yml": f"{DEPLOYMENT}environment: E\n", "all/._d.yml": b"\0\xff", "e.yaml": GOOD})
    assert len(cli("apply", "-f", tmp_path / "all", "-f", tmp_path / "e.yaml").rows) == 3
    write(
        tmp_path,
        {
            "all/d.yml": "kind: agent\nname: A\nmodel: 4\nx: 1\n",
            "e.yaml": "kind: environment\nname: E\nconfig: {type: self_hosted}",
        },
    )
    complaints = cli("apply", "-f", tmp_path / "all", "-f", tmp_path / "e.yaml", status=1).err.splitlines()
    assert [line.removeprefix(f"{tmp_path}/").split(": ")[0] for line in complaints[:-1]] == [
        "e.yaml:3",
        "all/d.yml:3",
        "all/d.yml:4",
    ]


def test_what_only_the_server_can_refuse_is_placed_too(apply, cli):
    assert apply(f"{GOOD}kind: environment\nname: F\nwakeful:\n  backend: none\n", status=1).startswith(
        "a.yaml:7: wakeful.backend"
    )
    assert [row[1] for row in cli("environments", "list").rows] == ["E"]
