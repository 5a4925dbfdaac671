import io
import subprocess
import sys
import zipfile

import pytest

from tests.cli.conftest import write
from tests.support import eventually
from wakeful import AsyncWakeful
from wakeful.testing import Reply
from wakeful.testing.installation import free_port

SKILL = {"SKILL.md": "---\nname: thing\ndescription: Does it.\n---\nSteps", "bin/run": "1", ".git/config": "private"}


@pytest.mark.parametrize(
    ("group", "creation", "removal"),
    [
        ("agents", ["thing", "--model", "scripted"], "archive"),
        ("environments", ["thing", "--allow-host", "example.com"], "delete"),
        ("deployments", ["thing", "Go", "--agent", "A", "--environment", "E", "--cron", "0 0 1 1 *"], "archive"),
        ("vaults", ["thing"], "archive"),
        ("credentials", ["thing", "--host", "example.com"], "delete"),
        ("memory", ["thing"], "delete"),
        ("files", ["thing/thing"], "delete"),
        ("skills", ["thing"], "delete"),
        ("webhooks", ["https://hooks.invalid/", "--event", "memory_store.deleted", "--name", "thing"], "delete"),
    ],
)
def test_every_kind_has_the_same_habits(cli, tmp_path, monkeypatch, group, creation, removal):
    monkeypatch.chdir(write(tmp_path / "thing", SKILL | {"thing": "content"}).parent)
    for other, name in {"deployments": [("agents", "A"), ("environments", "E")], "credentials": [("vaults", "V")]}.get(
        group, ()
    ):
        cli(other, "create", name)
    where = ["--vault", "V"] * (group == "credentials")

    def listed():  # Other tests register skills that every workspace sees.
        return [row[:2] for row in cli(group, "list", *where).rows if "anthropic" not in row]

    id = cli(group, "create", *creation, *where, input="a-long-secret\n").rows[0][0]
    assert listed() == [[id, "thing"]]
    assert id in [each["id"] for each in cli(group, "list", "--json", *where).objects]
    assert cli(group, "show", "thing", "--json", *where).objects[0]["id"] == id
    assert ["id", id] in cli(group, "show", id[:-16], *where).rows
    assert 'Did you mean "thing"?' in cli(group, "show", "thnig", *where, status=1).err
    assert "--yes" in cli(group, removal, "thing", *where, status=1).err
    for too_vague in ("", id[:-22], "../agents"):
        cli(group, removal, "thing", too_vague, "--yes", *where, status=1)
    assert listed() == [[id, "thing"]]
    cli(group, removal, "thing", "--yes", *where)
    assert listed() == []


def test_names_stay_text_and_an_ambiguous_one_is_refused(cli):
    hostile = "a\tb\nc\x1b[2J\x9b\u202e[red]"
    cli("vaults", "create", hostile)
    assert cli("vaults", "list").rows[0][1] == r"a\tb\nc\x1b[2J\x9b\u202e[red]"
    as_json = cli("vaults", "list", "--json")
    assert (as_json.objects[0]["display_name"], as_json.out.strip().isprintable()) == (hostile, True)
    first, second = (cli("vaults", "create", "Équipe").out.strip() for _ in range(2))
    assert f"fits 2 vaults: {second}, {first}" in cli("vaults", "show", "E\u0301quipe", status=1).err
    cli("vaults", "archive", first, "-y")
    assert ["id", second] in cli("vaults", "show", "E\u0301quipe").rows
    assert len(cli("vaults", "list", "--all").rows) == 3


def test_memory_files_skills_and_uploads_come_back_as_they_went(cli, tmp_path):
    cli("memory", "create", "Notes")
    cli("memory", "write", "Notes", "team/style.md", input="Tabs")
    cli("memory", "write", "Notes", "/team/style.md", input="\ufeffSpaces, café\n")
    assert [row[0] for row in cli("memory", "files", "Notes").rows] == ["/team/style.md"]
    assert cli("memory", "read", "Notes", "team/style.md").out == "Spaces, café\n"
    cli("memory", "remove", "Notes", "team/style.md", "--yes")
    assert "has no file /team" in cli("memory", "read", "Notes", "team", status=1).err

    cli("files", "create", write(tmp_path, {"é.bin": b"\0\xff\x1b"}) / "é.bin")
    assert cli("files", "download", "é.bin").raw == b"\0\xff\x1b"
    assert "Cannot write" in cli("files", "download", "é.bin", "-o", tmp_path / "no/place", status=1).err

    cli("skills", "create", write(tmp_path / "skill", SKILL))
    cli("skills", "update", "thing", write(tmp_path / "skill", {"bin/run": "2"}))
    with zipfile.ZipFile(io.BytesIO(cli("skills", "download", "thing").raw)) as archive:
        assert (archive.namelist(), archive.read("thing/bin/run")) == (["thing/SKILL.md", "thing/bin/run"], b"2")
    assert cli("agents", "create", "A", "--skill", "thing", "--json").objects[0]["skills"]


def test_a_deployment_is_paused_and_run(cli, model):
    model.script = [Reply("Reported")]
    cli("agents", "create", "A", "--model", "scripted")
    cli("environments", "create", "E", "--limited")
    cli("deployments", "create", "D", "Report", "--agent", "A", "--environment", "E", "--budget", "1")
    assert cli("deployments", "pause", "D", "--json").objects[0]["status"] == "paused"
    session_id = cli("deployments", "run", "D").out.strip()
    assert cli("sessions", "tail", session_id).out.endswith("Reported\n")
    assert cli("deployments", "runs", "D").rows[0][1:3] == ["manual", session_id]
    assert cli("agents", "versions", "A").rows[0][:2] == ["1", "scripted"]


def test_a_webhooks_secret_is_shown_once_and_its_deliveries_are_listed(cli):
    url = f"https://127.0.0.1:{free_port()}/"  # Private, so the proxy never dials it.
    _, secret = cli("webhooks", "create", url, "--event", "vault.created").out.split()
    assert secret.startswith("whsec_")
    assert secret not in cli("webhooks", "show", url).out
    assert cli("webhooks", "rotate", url, "--yes").out.split()[1] not in (secret, "")
    cli("vaults", "create", "V")
    ((delivery, event, *_),) = eventually(lambda: cli("webhooks", "deliveries", url).rows)
    assert (event, cli("webhooks", "redeliver", url, delivery).out.strip()) == ("vault.created", delivery)
    assert cli("webhooks", "disable", url, "--json").objects[0]["state"] == "disabled"
    cli("webhooks", "delete", url, "--yes")


def test_a_secret_is_never_an_argument(cli):
    cli("vaults", "create", "V")
    refusal = cli("credentials", "create", "TOKEN=a-long-secret", "--any-host", "--vault", "V", status=1).err
    assert ("standard input" in refusal, "a-long-secret" in refusal) == (True, False)
    assert "--host" in cli("credentials", "create", "TOKEN", "--vault", "V", status=1).err
    assert "is empty" in cli("credentials", "create", "TOKEN", "--any-host", "--vault", "V", input="\n", status=1).err
    cli("credentials", "create", "https://mcp.example/", "--vault", "V", input="\ufeffa-long-secret\r\n")
    assert (
        "8 characters" in cli("credentials", "rotate", "https://mcp.example/", "--vault", "V", input="x", status=1).err
    )


def test_a_missing_server_or_a_wrong_key_gets_one_line(cli, monkeypatch):
    monkeypatch.setenv("WAKEFUL_API_KEY", "wrong")
    assert cli("agents", "list", status=1).err.endswith("Check WAKEFUL_API_KEY.\n")
    monkeypatch.setenv("WAKEFUL_URL", f"http://127.0.0.1:{free_port()}")
    assert "Start one with `wakeful serve`" in cli("agents", "list", status=1).err


async def test_the_async_sdk_uploads_and_pages(variables, tmp_path):
    async with AsyncWakeful(workspace_id=variables["WAKEFUL_WORKSPACE"]) as client:
        ids = [(await client.upload("/v1/files", write(tmp_path, {"a": text}) / "a"))["id"] for text in "123"]
        assert [each["id"] async for each in client.get_list("/v1/files", limit=2)] == ids[::-1]
        await client.download(f"/v1/files/{ids[0]}/content", tmp_path / "b")
    assert (tmp_path / "b").read_text() == "1"


def test_a_closed_pipe_ends_quietly(cli):
    cli("vaults", "create", "V")
    command = [sys.executable, "-m", "wakeful_cli", "vaults", "list"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_help_imports_nothing_slow():
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "wakeful_cli", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in ran.stderr.splitlines()}
    assert ("sessions" in ran.stdout, "typer" in imported) == (True, True)
    assert not imported & {
        "wakeful",
        "wakeful_session",
        "httpx",
        "rich",
        "asyncio",
        "yaml",
        "psutil",
        "pydantic_settings",
    }
