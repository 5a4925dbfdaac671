import base64
import hashlib
import json
import os
import socket
import subprocess
import sys
import tarfile

import pytest
import zstandard

from tests.api.test_forks import DONE, TOOLS, append, files, run
from tests.api.test_skills import PLAIN, zipped
from tests.support import by_task, eventually, http_client, official_client, only, sql
from wakeful import AsyncWakeful, InvalidRequest, NotFound, Wakeful
from wakeful.errors import TooLarge
from wakeful.ids import new_id
from wakeful.testing import Installation, Reply, call, thinking
from wakeful_session.api.exports import archive

pytestmark = pytest.mark.slow

LIMIT_MB = 16
TABLES = ("sessions", "events", "agents", "environments", "hands", "checkpoints", "blobs", "files", "resources")


@pytest.fixture(scope="module")
def other(model_server):
    with Installation(model_server.url, settings={"IMPORT_MB": str(LIMIT_MB)}) as installation:
        yield installation


@pytest.fixture
def export(wakeful, tmp_path):
    def write(session_id):
        wakeful.client.export_session(session_id, path := tmp_path / f"{session_id}.tar")
        return path

    return write


@pytest.fixture(scope="module")
def sample(wakeful, official, model_server, tmp_path_factory):
    """The export of a session with a turn, two checkpoints, a mounted file, an output and a skill."""
    skill = official.beta.skills.create(files=zipped(PLAIN))
    upload = official.beta.files.upload(file=("data.csv", b"1,2\n"))
    session_id = wakeful.create_session(
        session={"title": "Moved", "resources": [{"type": "file", "file_id": upload.id, "mount_path": "data.csv"}]},
        skills=[{"type": "custom", "skill_id": skill.id}],
        tools=TOOLS,
    )
    work = call("bash", command="echo b >> f; echo out > /mnt/session/outputs/o.txt; seq 20000")
    model_server.reset([Reply(thinking("Hm"), append("a")), Reply(work), DONE])
    assert run(wakeful.client, session_id, "Remember the heron") == "end_turn"
    wakeful.client.export_session(session_id, path := tmp_path_factory.mktemp("export") / "sample.tar")
    return path


def members_of(path):
    with tarfile.open(path) as tar:
        found = {each.name: tar.extractfile(each).read() for each in tar.getmembers()[1:-1]}
    return {name: json.loads(content) if name.endswith(".json") else content for name, content in found.items()}


def rewritten(path, change):
    """A copy with a valid checksum, after `change` has edited its members."""
    change(members := members_of(path))
    with (copy := path.with_name(new_id("changed"))).open("wb") as file:
        writer = archive.Writer(file)
        writer.add((name, each if type(each) is bytes else json.dumps(each).encode()) for name, each in members.items())
        writer.end()
    return copy


def named(members, folder):
    return [name for name in members if name.startswith(folder)]


def first(members, folder):
    return members[named(members, folder)[0]]


def logged(members, kind):
    return next(event for event in first(members, "events") if event["type"] == kind)


def counts(installation):
    return [sql(installation, f"SELECT count(*) FROM {table}")[0][0] for table in TABLES]


def shell(client, session_id, command):
    return client.execute(session_id, "bash", {"command": command}).text


def workspace_of(installation, stack):
    made = installation.client.request("POST", "/v1/wakeful/workspaces", {"name": new_id("tenant")})
    return stack.enter_context(Wakeful(installation.url, installation.api_key, made["id"]))


def test_a_session_goes_on_at_another_server_with_its_context_and_files(sample, wakeful, other, model, stack):
    client, official = other.client, stack.enter_context(official_client(other))
    source = wakeful.client.get_session(members_of(sample)["session.json"]["id"])
    session = client.import_session(sample)
    assert (session.status, session.title, session.usage["output_tokens"]) == ("idle", "Moved", 0)
    assert session.agent | {"id": source.agent["id"]} == source.agent
    before, after = list(wakeful.client.get_events(source.id)), list(client.get_events(session.id))
    assert [each for each in after[: len(before)] if each.type != "sandbox.checkpoint"] == [
        each for each in before if each.type != "sandbox.checkpoint"
    ]
    listed = {each.filename: each.id for each in official.beta.files.list(scope_id=session.id)}
    contents = {name: official.beta.files.download(id).read() for name, id in listed.items()}
    assert contents == {"data.csv": b"1,2\n", "o.txt": b"out\n"}

    model.script = lambda _: DONE
    assert run(client, session.id, "Go on") == "end_turn"
    (request,) = model.requests
    assert ("Remember the heron" in request.first_text, "Writes reports" in request.system) == (True, True)
    reading = "cat f /mnt/session/uploads/data.csv skills/report/scripts/run.sh; echo; tail -qn1 /tmp/wakeful-output/*"
    assert shell(client, session.id, reading).split() == ["a", "b", "1,2", "echo", "ran", "20000"]
    assert files(client, client.fork(session.id, only("agent.tool_result", after)[0].id).id) == ["a"]


def test_imports_at_the_source_share_nothing_that_a_deletion_could_take(sample, wakeful, stack, export):
    clients = [wakeful.client, wakeful.client, workspace_of(wakeful, stack)]
    sessions = [client.import_session(sample) for client in clients]
    ids = [
        id
        for each in sessions
        for id in (each.id, each.agent["id"], each.environment_id, each.wakeful.hands[0].checkpoint_id)
    ]
    assert len(set(ids)) == 12
    again = wakeful.client.import_session(export(sessions[0].id))
    wakeful.client.request("DELETE", f"/v1/sessions/{sessions[0].id}")
    eventually(lambda: not sql(wakeful, "SELECT FROM checkpoints WHERE id = $1", ids[3]))
    for client, session in zip(clients, [again, *sessions[1:]], strict=True):
        assert files(client, session.id) == ["a", "b"]
    with pytest.raises(NotFound):
        clients[2].export_session(again.id, sample.with_name("stolen"))
    assert not sample.with_name("stolen").exists()
    assert len({wakeful.client.import_session(sample, idempotency_key=again.id).id for _ in range(2)}) == 1


def test_a_call_in_flight_is_not_repeated_and_nothing_runs_by_itself(chat, other, model, export):
    source = chat([Reply(append("a")), Reply(call("bash", command="echo b >> f; sleep 60")), DONE])
    source.send("Go")
    eventually(lambda: len(source.log("agent.tool_use")) == 2)
    source.send("Queued")
    session = other.client.import_session(export(source.id))
    source.send({"type": "user.interrupt"})
    eventually(lambda: source.api.retrieve(source.id).status == "idle")
    assert [each.split(" (")[0] for each in session.wakeful.left_out] == [
        "Events that the agent had not taken yet",
        "The processes of running sandboxes",
    ]
    assert other.client.get_session(session.id).wakeful.log_length == session.wakeful.log_length
    assert run(other.client, session.id) == "end_turn"
    assert "It was not repeated here" in model.requests[-1].results[0]
    assert files(other.client, session.id) == ["a"]


def test_threads_and_the_roster_come_along(chat, wakeful, other, model, export, stack):
    worker = wakeful.client.request("POST", "/v1/agents", {"name": "Worker", "model": "scripted", "system": "Dig"})
    delegate, wait = call("create_agent", agent="Worker", task="TASK"), Reply(call("wait_for_agents"))
    script = [Reply(delegate), wait, DONE, Reply(delegate), wait, DONE]
    roster = {"type": "coordinator", "agents": [worker["id"], {"type": "self"}]}
    source = chat(by_task(Go=script, TASK=[Reply(call("submit_result", result="Found"))]), multiagent=roster)
    source.turn("Go")
    session = other.client.import_session(export(source.id))
    assert run(other.client, session.id, "Again") == "end_turn"
    threads = list(stack.enter_context(official_client(other)).beta.sessions.threads.list(session.id))
    member, itself = session.agent["multiagent"]["agents"]
    assert [(each.agent.id, each.agent.system) for each in threads[1:]] == [(member["id"], "Dig")] * 2
    assert (member["id"] != worker["id"], itself["id"]) == (True, session.agent["id"])


def test_every_hand_keeps_its_files_and_its_environment_as_it_was(chat, wakeful, other, export):
    source, taker, client = chat(), chat(), wakeful.client
    environment_id = wakeful.create_environment(env={"WORD": "then"})
    client.add_hand(source.id, "spare", environment_id)
    client.request("POST", f"/v1/environments/{environment_id}", {"wakeful": {"env": {"WORD": "now"}}})
    client.execute(source.id, "bash", {"command": "echo s > f"}, hand="spare")
    source.bash("echo given > f")
    early = source.log()[-1]
    client.pass_hand(source.id, "main", taker.id)
    session = other.client.import_session(export(source.id))
    read = other.client.execute(session.id, "bash", {"command": "cat f; echo $WORD"}, hand="spare")
    assert (read.text.split(), files(other.client, session.id)) == (["s", "then"], [])
    assert files(other.client, other.client.fork(session.id, early.id).id) == ["given"]
    assert files(other.client, other.client.import_session(export(taker.id)).id) == ["given"]


def test_secrets_stay_behind_and_the_caller_names_what_to_use(wakeful, other, export):
    def make(client, route, **body):
        return client.request("POST", route, body)["id"]

    vault_id = make(wakeful.client, "/v1/vaults", display_name="V")
    auth = {"type": "static_bearer", "mcp_server_url": "https://mcp.example", "token": "CANARY-of-the-vault"}
    make(wakeful.client, f"/v1/vaults/{vault_id}/credentials", auth=auth)
    resources = [
        {"type": "github_repository", "url": "https://git.example/a/b", "authorization_token": "CANARY-of-git"},
        {"type": "memory_store", "memory_store_id": make(wakeful.client, "/v1/memory_stores", name="Notes")},
    ]
    path = export(wakeful.create_session(session={"vault_ids": [vault_id], "resources": resources}))
    assert not [word for word in ("CANARY", vault_id, wakeful.api_key) if word.encode() in path.read_bytes()]

    own_vault, environment_id = make(other.client, "/v1/vaults", display_name="V"), other.create_environment()
    session = other.client.import_session(path, environment_id=environment_id, vault_ids=[own_vault])
    shown = other.client.request("GET", f"/v1/sessions/{session.id}")
    assert (shown["vault_ids"], session.wakeful.hands[0].environment_id) == ([own_vault], environment_id)
    assert [each["url"] for each in shown["resources"]] == ["https://git.example/a/b"]
    assert [each.split()[0] for each in session.wakeful.left_out] == ["Vaults", "Tokens", "Memory"]
    with pytest.raises(NotFound, match=vault_id):
        other.client.import_session(path, vault_ids=[vault_id])


def test_a_self_hosted_session_stays_one_or_moves_to_a_sandbox(wakeful, other, export):
    made = wakeful.client.request("POST", "/v1/environments", {"name": "Own", "config": {"type": "self_hosted"}})
    path = export(wakeful.create_session(session={"environment_id": made["id"]}))
    kept = other.client.import_session(path)
    environment = other.client.request("GET", f"/v1/environments/{kept.environment_id}")
    assert (environment["config"], kept.wakeful.hands) == ({"type": "self_hosted"}, [])
    moved = other.client.import_session(path, environment_id=other.create_environment())
    assert shell(other.client, moved.id, "echo here").strip() == "here"


def test_history_fires_no_webhook_and_costs_nothing_even_if_dated_ahead(sample, other, stack):
    def postdate(members):
        logged(members, "span.model_request_end")["data"]["wakeful"]["cost"] = 10**9
        for event in first(members, "events"):
            event["processed_at"] = "2999-01-01T00:00:00Z"

    client = workspace_of(other, stack)
    # An endpoint without an address is enough to fill the outbox.
    sql(
        other,
        """INSERT INTO webhook_endpoints (id, workspace, document, event_types)
        SELECT 'wep_quiet', max(key), '{}', '{session.running}' FROM workspaces""",
    )
    session = client.import_session(rewritten(sample, postdate))
    assert (session.updated_at.year < 2999, session.wakeful.cost_usd) == (True, 0)
    assert sql(other, "SELECT FROM webhook_deliveries") == []
    assert sql(other, "SELECT FROM spending WHERE workspace = (SELECT max(key) FROM workspaces)") == []


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "not a Wakeful export"),
        (zstandard.compress, "not a Wakeful export"),
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: data[:-2048], "truncated"),
        (lambda data: flipped(data, 1600), "checksum does not match"),
        (lambda data: flipped(data, 1030), "corrupt: bad checksum at byte 1,024"),
        (lambda data: data[:512] + b"2" + data[513:], "has format 2, and this server reads format 1"),
    ],
)
def test_a_damaged_file_is_refused_with_its_cause(sample, other, tmp_path, damage, cause):
    (path := tmp_path / "damaged").write_bytes(damage(sample.read_bytes()))
    with pytest.raises(InvalidRequest, match=cause):
        other.client.import_session(path)


def encoded(data):
    return base64.b64encode(data).decode()


def add_blob(members, content):
    members[f"blobs/{hashlib.sha256(content).hexdigest()}.zst"] = zstandard.compress(content)
    for name in named(members, ("checkpoints", "files", "skills")):  # These come after the blobs.
        members[name] = members.pop(name)


def largest_blob(members):
    return hashlib.sha256(
        max((zstandard.decompress(members[name]) for name in named(members, "blobs")), key=len)
    ).digest()


ESCAPING_MANIFEST = encoded(zstandard.compress(b'{"/workspace/../etc": null}'))
ESCAPING_SKILL = encoded(zipped(PLAIN | {"../x": ""})[0][1])
FILE_BLOCK = {"type": "image", "source": {"type": "file", "file_id": "file_of_the_operator"}}
FORGERIES = {
    "does not have that hash": lambda m: m.update({named(m, "blobs")[0]: zstandard.compress(b"other")}),
    "expands to more than 262,144": lambda m: add_blob(m, bytes(2**24)),
    r"the blob \w+ is not in the file": lambda m: m.pop(named(m, "blobs")[0]),
    "files.json: the blob 0+ is not": lambda m: m["files.json"]["outputs"][0].update(hashes=[encoded(bytes(32))]),
    "its parent does not come before": lambda m: first(m, "checkpoints").update(parent=first(m, "checkpoints")["id"]),
    "checkpoint is not in the file": lambda m: m["session.json"]["hands"][0].update(checkpoint=new_id("ckpt")),
    "entry for '/workspace/../etc'": lambda m: first(m, "checkpoints").update(manifest=ESCAPING_MANIFEST),
    "`mount_path` must name a file": lambda m: m["files.json"]["mounts"][0].update(mount_path="../../etc/passwd"),
    "not inside the skill's folder": lambda m: first(m, "skills").update(archive=ESCAPING_SKILL),
    "the sandbox needs HOME": lambda m: m["session.json"]["environment"]["wakeful"].update(env={"HOME": "/"}),
    "session.json: tools.0": lambda m: m["session.json"]["agent"].update(tools=[{"type": "unheard_of"}]),
    "session.json: it must come first": lambda m: m.pop("session.json"),
    "it does not belong here": lambda m: m.update({"../extra": b""}),
    r"tool_use at position \d+ is malformed": lambda m: logged(m, "agent.tool_use")["data"].clear(),
    "its log is malformed": lambda m: logged(m, "user.message").update(type="span.outcome_evaluation_end"),
    "two events have the same id": lambda m: first(m, "events").append(logged(m, "user.message")),
    "names a file": lambda m: logged(m, "user.message")["data"].update(content=[FILE_BLOCK]),
}


@pytest.mark.parametrize("cause", FORGERIES)
def test_a_forged_file_is_refused_and_leaves_nothing(sample, other, cause):
    other.client.import_session(sample)  # What the workspace has already must not make up for what a file lacks.
    before = counts(other)
    with pytest.raises(InvalidRequest, match=cause):
        other.client.import_session(rewritten(sample, FORGERIES[cause]))
    assert counts(other) == before


def test_a_logged_checkpoint_cannot_lead_to_one_of_this_server(sample, other):
    existing = other.client.import_session(sample).wakeful.hands[0].checkpoint_id
    forged = rewritten(sample, lambda m: logged(m, "sandbox.checkpoint")["data"].update(checkpoint_id=existing))
    session = other.client.import_session(forged)
    event = next(other.client.get_events(session.id, types=["sandbox.checkpoint"]))
    with pytest.raises(InvalidRequest, match="checkpoint that does not exist"):
        other.client.fork(session.id, event.id)


def test_a_log_that_the_harness_cannot_fold_parks_its_session_once(sample, other, model):
    forged = rewritten(sample, lambda m: logged(m, "agent.tool_result")["data"].update(tool_use_id="sevt_none"))
    session = other.client.import_session(forged)
    assert run(other.client, session.id, "Go on") == "retries_exhausted"
    row = sql(other, "SELECT owner, wake_at, crashes FROM sessions WHERE id = $1", session.id)[0]
    assert (tuple(row), model.requests) == ((None, None, 0), [])


def test_the_limit_holds_for_the_file_and_for_what_it_expands_to(sample, other):
    def inflate(members):
        for number in range(4 * LIMIT_MB + 1):
            add_blob(members, bytes([number]) * 2**18)

    def repeat_in_output(members):
        members["files.json"]["outputs"][0]["hashes"] = [encoded(largest_blob(members))] * 1000

    def repeat_in_checkpoint(members):
        manifest = {"/workspace/big": [0o100644, 0, 1, [largest_blob(members).hex()] * 1000]}
        first(members, "checkpoints")["manifest"] = encoded(zstandard.compress(json.dumps(manifest).encode()))

    before = counts(other)
    for place, change in {
        "the database": inflate,
        "outputs": repeat_in_output,
        "sandboxes": repeat_in_checkpoint,
    }.items():
        with pytest.raises(TooLarge, match=f"expands to more than {LIMIT_MB} MiB in {place}"):
            other.client.import_session(rewritten(sample, change))
    with http_client(other) as http:
        assert http.post("/v1/sessions/import", content=iter([bytes(2**20)] * (LIMIT_MB + 1))).status_code == 413
    with socket.create_connection(("127.0.0.1", int(other.url.rpartition(":")[2])), timeout=10) as connection:
        head = f"POST /v1/sessions/import HTTP/1.1\r\nx-api-key: {other.api_key}\r\ncontent-length: {2**40}\r\n\r\n"
        connection.sendall(head.encode())
        assert connection.recv(12) == b"HTTP/1.1 413"
    assert counts(other) == before


async def test_the_async_client_moves_a_session(sample, other, tmp_path):
    async with AsyncWakeful(other.url, other.api_key) as client:
        await client.export_session((await client.import_session(sample)).id, tmp_path / "again.tar")
    assert named(members_of(tmp_path / "again.tar"), "blobs") == named(members_of(sample), "blobs")


def test_the_commands_move_a_session(chat, wakeful, other, tmp_path):
    def command(server, *arguments):
        variables = {"WAKEFUL_URL": server.url, "WAKEFUL_API_KEY": server.api_key, "WAKEFUL_DATA_DIR": str(tmp_path)}
        line = [sys.executable, "-m", "wakeful_cli", "sessions", *map(str, arguments)]
        return subprocess.run(line, env=os.environ | variables, capture_output=True, text=True)

    source, path = chat(), tmp_path / "session.tar"
    source.bash("echo a > f")
    assert command(wakeful, "export", source.id, path).returncode == 0
    imported = command(other, "import", path)
    assert (files(other.client, imported.stdout.strip()), imported.stderr[:9]) == (["a"], "Left out:")
    failed = command(wakeful, "export", source.id, tmp_path / "none/session.tar")
    assert (failed.returncode, failed.stderr[:12]) == (1, "Cannot write")
