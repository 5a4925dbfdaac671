"""Two replicas of each called service behind round-robin addresses, on PgBouncer and an S3-compatible store."""

import asyncio
import os
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import parse_qs, urlsplit

import anthropic
import asyncpg
import httpx
import pytest

from tests.forwarder import Forwarder
from tests.seaweed import BUCKET
from tests.support import eventually, official_client, only, types_of
from tests.vault.conftest import limited, variable, vault_with
from tests.vault.outside import API, Outside
from tests.whole.conftest import outcome
from tests.whole.test_database import NOT_ROOT
from wakeful import Wakeful
from wakeful.ids import new_id
from wakeful.testing import Installation, Reply, call
from wakeful.testing.installation import free_port

pytestmark = pytest.mark.slow

CALLED = ("session", "sandbox", "vault-proxy")
PREFIX = new_id("cluster")


def port_of(url):
    return urlsplit(url).port


def pgbouncer(stack, folder, postgres):
    """Returns the URL of a new database behind it."""
    name, port = new_id("test").lower(), free_port()

    async def create():
        admin = await asyncpg.connect(postgres)
        await admin.execute(f"CREATE DATABASE {name}")
        await admin.close()

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    asyncio.run(create())
    (folder / "users").write_text('"wakeful" ""\n')
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n{name} = host={parse_qs(urlsplit(postgres).query)['host'][0]}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"pool_mode = transaction\nserver_round_robin = 1\nauth_type = trust\nauth_file = {folder}/users\n"
    )
    assert shutil.which("pgbouncer"), "scripts/test provides PgBouncer"
    pooler = stack.enter_context(subprocess.Popen([*NOT_ROOT, "pgbouncer", "--quiet", folder / "pgbouncer.ini"]))
    stack.callback(pooler.kill)
    eventually(listens)
    return f"postgresql://wakeful@127.0.0.1:{port}/{name}"


class Cluster:
    def __init__(self, stack, model_url, settings, variables):
        self.halves = []
        self.addresses = {name: stack.enter_context(Forwarder(self._ports_of(name))) for name in CALLED}
        self.public = stack.enter_context(Forwarder(lambda: [port_of(half.url) for half in self.halves]))
        settings |= {f"{name.upper().replace('-', '_')}_URL": each.url for name, each in self.addresses.items()}
        self.halves += [
            Installation(model_url, each, settings, variables=variables) for each in ([*CALLED, "harness"], CALLED)
        ]
        with ThreadPoolExecutor() as pool:  # Together, so that they also race to migrate.
            list(pool.map(stack.enter_context, self.halves))

    def replicas(self, name):
        index = CALLED.index(name)
        return [half.services[index] for half in self.halves if len(half.services) > index]

    def _ports_of(self, name):
        return lambda: [port_of(each.internal_url) for each in self.replicas(name)]


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    with Outside(tmp_path_factory.mktemp("outside")) as servers:
        servers.reset()
        yield servers


@pytest.fixture(scope="module")
def cluster(model_server, postgres, seaweed, outside, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with ExitStack() as stack:
        settings = {
            "DATABASE_URL": pgbouncer(stack, folder, postgres),
            "BLOB_URL": f"s3://{BUCKET}/{PREFIX}",
            "DATA_DIR": str(folder / "data"),
            "API_KEY": "shared",
            "SANDBOX_POOL": "0",
            "DRAIN_SECONDS": "2",
            "EGRESS_ALLOW_PRIVATE": API,
            "EGRESS_CA_FILE": str(outside.ca_file),
        }
        running = Cluster(stack, model_server.url, settings, seaweed.variables)
        yield running
        services = [each for half in running.halves for each in half.services]
        logs = "".join(each.log.read_text() for each in services)
        for service in services:
            service.kill()
        assert "Traceback" not in logs, logs


def test_streams_on_both_replicas_get_every_event_and_delta_in_the_same_order(cluster, chat, stack):
    first, second = cluster.halves
    words = "A reply that is long enough to come in several parts. " * 4
    session = chat(lambda _: Reply(words, pause=0.005), on=first, deltas=["agent.message"])
    api = stack.enter_context(official_client(second)).beta.sessions
    other = stack.enter_context(api.events.stream(session.id, event_deltas=["agent.message"]))
    for _ in range(2):
        seen = session.turn("Go")
        assert [next(other) for _ in seen] == seen
        assert "".join(each.delta.content.text for each in only("event_delta", seen)) == words
        assert "event_delta" not in types_of(seen)[types_of(seen).index("agent.message") :]


def test_a_turn_is_replayed_to_a_late_stream_on_another_replica_unless_one_there_has_seen_it(cluster, chat, stack):
    first, second = cluster.halves
    watching = chat(lambda _: Reply("Hello"), on=first)
    watching.api = stack.enter_context(official_client(second)).beta.sessions
    watching.turn("Seen")
    with watching.api.events.stream(watching.id) as late:
        watching.api.update(watching.id, title="Next")
        assert next(late).type == "session.updated"

    watching.id = first.create_session()
    watching.send("Unseen")
    with stack.enter_context(official_client(first)).beta.sessions.events.stream(watching.id) as late:
        assert next(late).type == "session.status_running"


def test_a_credential_that_is_changed_or_deleted_through_one_proxy_is_so_on_both(cluster, chat, outside):
    wakeful = cluster.halves[0]
    fields, (route,) = vault_with(wakeful, variable("the-first-secret"))
    session = chat(on=wakeful, networking=limited(API), session=fields)

    def sent():
        session.bash(f'for _ in 1 2 3 4; do curl -sS -H "Authorization: $KEY" {outside.urls[API]}/echo; done')
        return {headers["Authorization"] for _, _, headers, *_ in outside.requests[-4:]}

    assert sent() == {"the-first-secret"}
    wakeful.client.request("POST", route, {"auth": {"type": "environment_variable", "secret_value": "the-second"}})
    eventually(lambda: sent() == {"the-second"}, timeout=10)
    wakeful.client.request("DELETE", route)
    eventually(lambda: all(each.startswith("wakeful_placeholder_") for each in sent()), timeout=10)


def test_files_checkpoints_and_exports_go_through_the_store_and_a_lost_object_is_an_error_until_it_is_back(
    cluster, seaweed, stack, tmp_path
):
    first, second = cluster.halves
    here, there = (stack.enter_context(official_client(each)).beta for each in cluster.halves)
    content, before = os.urandom(1000), seaweed.objects(PREFIX)
    file_id = here.files.upload(file=("f", content)).id
    assert there.files.download(file_id).read() == content
    session_id = first.create_session(session={"resources": [{"type": "file", "file_id": file_id, "mount_path": "/f"}]})
    first.client.execute(session_id, "bash", {"command": "for n in $(seq 99); do echo $n$n > $n; done"})
    for number in range(2):
        second.client.export_session(session_id, tmp_path / f"{number}.tar")
    copy = first.client.import_session(tmp_path / "1.tar").id
    new = {name: data for name, data in seaweed.objects(PREFIX).items() if name not in before}
    (uploaded,), (saved,) = ([name for name in new if part in new[name]] for part in (content, b"9999\n"))

    def read_back():
        return first.client.execute(copy, "bash", {"command": "cat 99; wc -c < /mnt/session/uploads/f"}).text

    for name in (saved, uploaded):
        seaweed.store(PREFIX).delete(name)
    for name in (saved, uploaded):
        assert f"{name} is missing from the object store" in read_back()
        seaweed.store(PREFIX).put(name, new[name])
    assert read_back().endswith("9999\n1000\n")


def test_either_sandbox_replica_shows_live_output_and_saves_what_a_job_left_in_memory(cluster, chat):
    wakeful = cluster.halves[0]
    store = wakeful.client.request("POST", "/v1/memory_stores", {"name": "notes"})["id"]
    script = [Reply(call("bash", command="echo live; until [ -e go ]; do sleep 0.02; done")), Reply("Done")]
    address = cluster.addresses["sandbox"]
    both = address.ports
    session = chat(script, on=wakeful, session={"resources": [{"type": "memory_store", "memory_store_id": store}]})

    def only_through(index):
        address.ports = lambda: [both()[index]]
        address.cut()

    try:
        only_through(0)
        session.send("Go")
        running = session.until("agent.tool_use")[-1]
        session.bash("true")
        for index in (1, 0):
            only_through(index)
            assert next(iter(wakeful.client.follow_output(session.id, running.id))) == "live\n"
        session.bash("touch go")
        session.until()

        quiet = chat(on=wakeful, session={"resources": [{"type": "memory_store", "memory_store_id": store}]})
        quiet.bash("(sleep 0.5; echo late > /mnt/memory/notes/late.md) &> /dev/null &")
        only_through(1)
        time.sleep(1.5)  # Any call that looked for the file would also save it.
        wakeful.client.release(quiet.id)
    finally:
        address.ports = both
    listed = wakeful.client.request("GET", f"/v1/memory_stores/{store}/memories")["data"]
    assert [each["path"] for each in listed] == ["/late.md"]


def test_sessions_and_clients_go_on_through_a_rolling_restart(cluster, model, stack):
    first = cluster.halves[0]
    step = "echo {0} >> log; sleep 0.2"
    is_rolled = False
    model.script = lambda request: (
        Reply("Done") if is_rolled else Reply(call("bash", command=step.format(request.turn)))
    )
    official = stack.enter_context(anthropic.Anthropic(base_url=cluster.public.url, api_key=first.api_key))
    ours = stack.enter_context(Wakeful(cluster.public.url, first.api_key))
    ids = [first.create_session() for _ in range(2)]

    def follow(session_id):
        ours.emit_event(session_id, {"type": "user.message", "content": [{"type": "text", "text": "Go"}]})
        seen = []
        for event in ours.get_events(session_id, follow=True):
            seen.append(event)
            if event.type == "session.status_idle":
                break
        return seen

    def keep_asking():
        while not is_rolled:
            official.beta.sessions.update(ids[0], title="Rolling")
            time.sleep(0.05)

    def is_refusing(url):
        return httpx.get(f"{url}/readyz", trust_env=False, verify=False).status_code in (503, 529)

    with ThreadPoolExecutor(8) as pool:
        asking, following = pool.submit(keep_asking), [pool.submit(follow, each) for each in ids]
        try:
            eventually(lambda: len(model.requests) > 3)
            for half in cluster.halves:
                rolled = half.services[: len(CALLED)]
                stopping = [pool.submit(service.stop) for service in rolled]
                eventually(lambda half=half: is_refusing(half.url))
                for service, stopped in zip(rolled, stopping, strict=True):
                    stopped.result()
                    assert service.process.returncode == 0
                    service.start()
                for service in rolled:
                    service.wait_until_ready()
        finally:
            is_rolled = True
    asking.result()
    for session_id, followed in zip(ids, following, strict=True):
        seen = followed.result()
        assert seen == list(ours.get_events(session_id))[: len(seen)]
        assert only("session.error", seen) == []
        ran = ours.execute(session_id, "bash", {"command": "cat log"}).text.split()
        assert ran == list(map(str, range(len(only("agent.tool_use", seen)))))


def test_doctor_tries_the_store(cluster, seaweed, start, model):
    model.script = [Reply("OK")]
    there = {
        "WAKEFUL_URL": cluster.public.url,
        "WAKEFUL_API_KEY": "shared",
        "WAKEFUL_BLOB_URL": f"s3://{BUCKET}/doctor",
    }
    good, bad = (
        start("doctor", **there | seaweed.variables | wrong) for wrong in ({}, {"AWS_SECRET_ACCESS_KEY": "wrong"})
    )
    assert "ok      storage" in outcome(good)[1]
    status, output, _ = outcome(bad)
    assert (status, "FAILED  storage" in output, "403" in output, seaweed.objects("doctor")) == (1, True, True, {})
