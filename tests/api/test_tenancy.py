import json
import os
import re
import subprocess
import sys
from collections import defaultdict

import anthropic
import pytest

from tests.api.test_skills import PLAIN, loose
from tests.support import eventually, http_client, message, official_client, sql
from wakeful import Wakeful
from wakeful.ids import new_id
from wakeful.testing import Reply, Stall
from wakeful.toolset import TOOLSET

KEYS, WORKSPACES = "/v1/wakeful/keys", "/v1/wakeful/workspaces"
WEBHOOKS = "/v1/organizations/webhooks"
BETAS = "managed-agents-2026-04-01,webhooks-2026-10-07,dreaming-2026-04-21"


class Tenant:
    """A workspace with a session and all that it needs. `furnish` adds one of everything else."""

    def __init__(self, wakeful, stack, **limits):
        self.id = wakeful.client.request("POST", WORKSPACES, {"name": new_id("tenant")})["id"]
        self.client = stack.enter_context(Wakeful(wakeful.url, wakeful.api_key, workspace_id=self.id))
        self.ids = {"workspace_id": self.id, "key_id": self.make(KEYS, name="Spare")}
        self.ids["agent_id"] = self.make("/v1/agents", name="A", model="m")
        self.ids["environment_id"] = self.make("/v1/environments", name="E")
        self.ids["vault_id"] = self.make("/v1/vaults", display_name="V")
        auth = {"type": "static_bearer", "mcp_server_url": "https://mcp.example", "token": "long-enough"}
        self.ids["credential_id"] = self.make(f"/v1/vaults/{self.ids['vault_id']}/credentials", auth=auth)
        self.session = {"agent": self.ids["agent_id"], "environment_id": self.ids["environment_id"]}
        resources = [
            {"type": "github_repository", "url": "https://git.example/a/b", "authorization_token": "long-enough"}
        ]
        spare = {"hands": [{"name": "spare", "environment_id": self.ids["environment_id"]}]}
        session = self.client.request("POST", "/v1/sessions", self.session | {"resources": resources, "wakeful": spare})
        self.ids |= {"session_id": session["id"], "resource_id": session["resources"][0]["id"]}
        execute = self.client.execute(session["id"], "read", {"file_path": "none"}, hand="spare")
        self.ids |= {"call_id": execute.call_id, "hand_name": "spare"}
        self.ids["thread_id"] = self.client.request("GET", f"/v1/sessions/{session['id']}/threads")["data"][0]["id"]
        self.keys = {role: self.key(role) for role in ("admin", "member", "read_only")}
        self.keys["environment"] = self.key("environment", environment_id=self.ids["environment_id"])
        self.client.request("POST", f"{WORKSPACES}/{self.id}", limits)

    def furnish(self, wakeful, stack):
        beta, ids = stack.enter_context(official_client(wakeful, self.keys["admin"])).beta, self.ids
        http = stack.enter_context(http_client(wakeful))
        http.headers.update({"x-api-key": self.keys["admin"], "anthropic-beta": BETAS})
        ids["file_id"] = beta.files.upload(file=("f", b"Ours")).id
        skill = beta.skills.create(files=loose(PLAIN))
        ids |= {
            "skill_id": skill.id,
            "version_id": skill.latest_version_id,
            "model_id": next(iter(beta.models.list())).id,
        }
        ids["memory_store_id"] = beta.memory_stores.create(name="S").id
        memory = beta.memory_stores.memories.create(ids["memory_store_id"], path="/a", content="x")
        ids |= {"memory_id": memory.id, "memory_version_id": memory.memory_version_id}
        self.deployment = self.session | {"name": "D", "initial_events": [message("Hi")]}
        ids["deployment_id"] = beta.deployments.create(**self.deployment).id
        run = beta.deployments.run(ids["deployment_id"])
        ids["deployment_run_id"] = run.id
        self.dream = {"model": "m", "inputs": [store_input(ids), {"type": "sessions", "session_ids": [run.session_id]}]}
        ids["dream_id"] = http.post("/v1/dreams", json=self.dream).json()["id"]
        eventually(lambda: http.get(f"/v1/dreams/{ids['dream_id']}").json()["status"] == "completed")
        eventually(lambda: {each.status for each in beta.sessions.list()} == {"idle"})

        self.fleet = beta.environments.create(name="Fleet", config={"type": "self_hosted"}).id
        self.make("/v1/sessions", **self.session | {"environment_id": self.fleet})
        ids["work_id"] = beta.environments.work.list(self.fleet).data[0].id
        # The guard refuses loopback, so nothing is sent.
        endpoint = {"url": "https://127.0.0.1/hook", "enabled_events": ["vault.created"]}
        ids["webhook_endpoint_id"] = http.post(WEBHOOKS, json=endpoint).json()["id"]
        self.make("/v1/vaults", display_name="News")
        deliveries = f"{WEBHOOKS}/{ids['webhook_endpoint_id']}/deliveries"
        ids["delivery_id"] = eventually(lambda: http.get(deliveries).json()["data"])[0]["id"]
        stack.callback(http.delete, f"{WEBHOOKS}/{ids['webhook_endpoint_id']}")
        return self

    def ids_for(self, path):
        return self.ids | {"environment_id": self.fleet} if "}/work" in path else self.ids

    def make(self, route, **body):
        return self.client.request("POST", route, body)["id"]

    def key(self, role, **fields):
        return self.client.request("POST", KEYS, {"name": role, "role": role, **fields})["key"]


def store_input(ids):
    return {"type": "memory_store", "memory_store_id": ids["memory_store_id"]}


@pytest.fixture
def pair(wakeful, stack, model):
    model.script = lambda request: Reply("Done")
    return [Tenant(wakeful, stack).furnish(wakeful, stack) for _ in range(2)]


# A valid body for each POST that needs one, by the end of its path. A new route without one fails the walk.
BODIES = {
    "events": {"events": [message("Hi")]},
    "log": {"events": [message("Hi")]},
    "execute": {"name": "bash", "input": {"command": "true"}},
    "credentials": {
        "auth": {"type": "static_bearer", "mcp_server_url": "https://other.example", "token": "long-enough"}
    },
    "hands": {"name": "new", "environment_id": "env_any"},
    "read": {"epoch": 1},
    "append": {"epoch": 1, "revision": 0, "step": {"type": "take"}},
    "run": {"epoch": 1, "call_id": "sevt_any"},
    "previews": {"port": 8000},
    "pass": {"session_id": "sesn_any"},
    "resources": {"type": "file", "file_id": "file_any"},
    "memories": {"path": "/b", "content": "x"},
    "{memory_id}": {"content": "y"},
    "{work_id}": {"metadata": {}},
    "{resource_id}": {"authorization_token": "long-enough"},
}


def routes(http):
    paths = http.get("/openapi.json").json()["paths"]
    found = [(method.upper(), path) for path, methods in paths.items() for method in methods if path.startswith("/v1")]
    assert len(found) > 120
    return found


def ask(http, key, method, path, ids):
    body = {"json": BODIES.get(path.rpartition("/")[2], {})} if method == "POST" else {}
    if body and path.endswith("{skill_id}/versions"):
        body = {"files": [("files[]", each) for each in loose(PLAIN)]}
    if path.endswith(("}/files/content", "}/files/diff")):
        body = {"params": {"path": "/workspace/f"}}
    headers = {"x-api-key": key, "anthropic-beta": BETAS}
    with http.stream(method, path.format_map(ids), headers=headers, **body) as response:
        response.encoding = "latin-1"
        return response.status_code, "" if "event-stream" in response.headers["content-type"] else "".join(
            response.iter_text()
        )


def everything(wakeful):
    tables = """
        agents environments vaults credentials resources api_keys workspaces vault.secrets files skills skill_versions
        memory_stores memories memory_versions deployments deployment_runs dreams work_items
    """
    queries = [f"SELECT * FROM {table} ORDER BY 1" for table in tables.split()]
    queries += ["SELECT id, document FROM webhook_endpoints ORDER BY 1", "SELECT count(*) FROM events"]
    return [sql(wakeful, query) for query in queries]


def test_no_route_reads_or_changes_another_workspaces_objects(wakeful, http, pair):
    ours, theirs = pair
    before = everything(wakeful)
    for method, path in routes(http):
        assert ask(http, "wrong", method, path, theirs.ids)[0] == 401
        names = [name for name in re.findall(r"{(\w+_id)}", path) if name != "model_id"]
        own, others = ours.ids_for(path), theirs.ids_for(path)
        # All of the path's ids theirs, and then each alone, under parents of our own.
        for foreign in [names, *([name] for name in names)] if names else ():
            status, text = ask(http, ours.keys["admin"], method, path, own | {name: others[name] for name in foreign})
            assert (status, "does not exist" in text) == (
                (403, False) if path.startswith(WORKSPACES) else (404, True)
            ), path
    assert everything(wakeful) == before
    for path in (path for method, path in routes(http) if method == "GET"):
        _, text = ask(http, ours.keys["admin"], "GET", path, ours.ids_for(path))
        assert [id for id in theirs.ids.values() if "_" in id and id in text] == [], path


def test_no_request_can_refer_to_another_workspaces_objects(http, pair):
    ours, theirs = pair
    http.headers.update({"x-api-key": ours.keys["admin"], "anthropic-beta": BETAS})
    own = f"/v1/sessions/{ours.ids['session_id']}"
    their_hand = {"name": "new", "environment_id": theirs.ids["environment_id"]}
    references = {
        ("SessionCreate", "agent"): ("/v1/sessions", ours.session | {"agent": theirs.ids["agent_id"]}),
        ("SessionCreate", "environment_id"): (
            "/v1/sessions",
            ours.session | {"environment_id": theirs.ids["environment_id"]},
        ),
        ("SessionCreate", "vault_ids"): ("/v1/sessions", ours.session | {"vault_ids": [theirs.ids["vault_id"]]}),
        ("Fork", "agent"): (f"{own}/fork", {"agent": theirs.ids["agent_id"]}),
        ("HandCreate", "environment_id"): (f"{own}/hands", their_hand),
        ("HandPass", "session_id"): (f"{own}/hands/spare/pass", {"session_id": theirs.ids["session_id"], "name": "x"}),
        ("KeyCreate", "environment_id"): (
            KEYS,
            {"name": "K", "role": "environment", "environment_id": theirs.ids["environment_id"]},
        ),
    }
    their_file = {"type": "file", "file_id": theirs.ids["file_id"]}
    citing = {"type": "user.message", "content": [{"type": "document", "source": their_file}]}
    skilled = {"type": "agent_with_overrides", "id": ours.ids["agent_id"], "tools": [{"type": TOOLSET}]}
    skilled["skills"] = [{"type": "custom", "skill_id": theirs.ids["skill_id"]}]
    (our_store, our_sessions), (their_store, their_sessions) = ours.dream["inputs"], theirs.dream["inputs"]
    references |= {
        ("File", "file_id"): (f"{own}/resources", their_file),
        ("FileSource", "file_id"): (f"{own}/events", {"events": [citing]}),
        ("SkillReference", "skill_id"): ("/v1/sessions", ours.session | {"agent": skilled}),
        ("MemoryStore", "memory_store_id"): ("/v1/sessions", ours.session | {"resources": [their_store]}),
        ("DreamStore", "memory_store_id"): ("/v1/dreams", ours.dream | {"inputs": [their_store, our_sessions]}),
        ("DreamSessions", "session_ids"): ("/v1/dreams", ours.dream | {"inputs": [our_store, their_sessions]}),
    }
    for field, value in (theirs.session | {"vault_ids": [theirs.ids["vault_id"]]}).items():
        references["DeploymentCreate", field] = "/v1/deployments", ours.deployment | {field: value}
        references["DeploymentUpdate", field] = f"/v1/deployments/{ours.ids['deployment_id']}", {field: value}
    statuses = {field: http.post(route, json=body).status_code for field, (route, body) in references.items()}
    assert statuses == dict.fromkeys(references, 404)
    for resource in (their_file, their_store):
        assert http.post("/v1/deployments", json=ours.deployment | {"resources": [resource]}).status_code == 404
    for route, query in (
        ("/v1/files", {"scope_id": theirs.ids["session_id"]}),
        ("/v1/files", {"ids[]": theirs.ids["file_id"]}),
        ("/v1/deployment_runs", {"deployment_id": theirs.ids["deployment_id"]}),
    ):
        assert http.get(route, params=query).json()["data"] == []
    assert http.post("/v1/sessions", json=ours.session | {"wakeful": {"hands": [their_hand]}}).status_code == 404
    roster = {"multiagent": {"type": "coordinator", "agents": [theirs.ids["agent_id"]]}}
    assert "does not exist" in http.post(f"/v1/agents/{ours.ids['agent_id']}", json=roster).json()["error"]["message"]
    assert http.get("/v1/sessions", params={"agent_id": theirs.ids["agent_id"]}).json()["data"] == []
    assert http.get("/v1/agents", headers={"anthropic-workspace-id": theirs.id}).status_code == 403

    # A new field that takes an object's id must be added above.
    schemas = http.get("/openapi.json").json()["components"]["schemas"]
    kinds = "|".join(name.removesuffix("_id") for name in ours.ids)
    fields = {
        (name, field)
        for name, schema in schemas.items()
        for field in schema.get("properties", ())
        if re.fullmatch(f"({kinds})_ids?|agent", field)
    }
    refused_outright = {("SessionUpdate", "agent"), ("SessionUpdate", "vault_ids")}
    within_a_lease = {("Held", "session_id"), ("Run", "call_id"), ("Result", "call_id")}
    same_as_its_input = {("UpdateExisting", "memory_store_id")}
    assert fields - refused_outright - within_a_lease - same_as_its_input == set(references)


def test_each_role_is_held_to_its_routes(wakeful, http, stack):
    tenant = Tenant(wakeful, stack)
    missing = defaultdict(lambda: "missing")

    def permitted(role):
        return {
            (method, path)
            for method, path in routes(http)
            if ask(http, tenant.keys[role], method, path, missing)[0] != 403
        }

    admin = {(method, path) for method, path in routes(http) if not path.startswith(WORKSPACES)}
    member = {(method, path) for method, path in admin if not path.startswith((KEYS, WEBHOOKS))}
    assert permitted("admin") == admin
    assert permitted("member") == member
    assert permitted("read_only") == {
        (method, path) for method, path in member if method == "GET" and not path.endswith("poll")
    } | {("POST", "/v1/console/links")}
    beyond_work = {(method, path) for method, path in permitted("environment") if "}/work" not in path}
    assert (len(beyond_work), beyond_work - permitted("read_only")) == (
        8,
        {("POST", "/v1/sessions/{session_id}/events")},
    )


def test_an_environment_key_sees_only_its_environments_sessions(wakeful, http, stack):
    tenant = Tenant(wakeful, stack)
    elsewhere = {"environment_id": tenant.make("/v1/environments", name="F")}
    elsewhere["session_id"] = tenant.make("/v1/sessions", **tenant.session | elsewhere)
    for path in ("/v1/environments/{environment_id}", "/v1/sessions/{session_id}/events"):
        assert [ask(http, tenant.keys["environment"], "GET", path, ids)[0] for ids in (tenant.ids, elsewhere)] == [
            200,
            404,
        ]


def test_a_key_is_stored_only_as_a_hash_and_revoking_it_ends_its_streams(wakeful, stack):
    tenant = Tenant(wakeful, stack)
    made = tenant.client.request("POST", KEYS, {"name": "Temporary"})
    assert made["key"] not in repr(
        sql(wakeful, "SELECT * FROM api_keys") + sql(wakeful, "SELECT response FROM idempotent_requests")
    )
    with (
        official_client(wakeful, made["key"]) as client,
        client.beta.sessions.events.stream(tenant.ids["session_id"]) as stream,
    ):
        tenant.client.request("POST", f"{KEYS}/{made['id']}/revoke")
        assert list(stream) == []
        with pytest.raises(anthropic.AuthenticationError):
            client.beta.agents.list()


def test_a_workspace_past_its_rate_gets_429_and_others_do_not(wakeful, stack):
    tenant, http = Tenant(wakeful, stack, requests_per_minute=3), stack.enter_context(http_client(wakeful))
    responses = [http.get("/v1/agents", headers={"x-api-key": tenant.keys["member"]}) for _ in range(4)]
    assert [response.status_code for response in responses] == [200, 200, 200, 429]
    assert (responses[-1].json()["error"]["type"], 0 < int(responses[-1].headers["retry-after"]) <= 20) == (
        "rate_limit_error",
        True,
    )
    assert http.get("/v1/agents").status_code == 200
    assert http.post(f"{KEYS}/{tenant.ids['key_id']}/revoke", headers={"x-api-key": tenant.keys["admin"]}).is_success


def test_a_workspace_runs_no_more_sessions_than_it_may(wakeful, stack, model):
    tenant = Tenant(wakeful, stack, max_running_sessions=1)
    model.script = lambda request: Stall(pings=True) if request.text == "Stall" else Reply("Done")
    sessions = stack.enter_context(official_client(wakeful, tenant.keys["member"])).beta.sessions
    running = sessions.create(**tenant.session)
    with sessions.events.stream(running.id) as stream:
        sessions.events.send(running.id, events=[message("Stall")])
        for events in ([message("Go")], [message("Go"), {"type": "user.interrupt"}]):
            with pytest.raises(anthropic.RateLimitError, match="1 sessions at once"):
                sessions.events.send(tenant.ids["session_id"], events=events)
        next(event for event in stream if event.type == "span.model_request_start")
        sessions.events.send(running.id, events=[{"type": "user.interrupt"}])
        next(event for event in stream if event.type == "session.status_idle")
    started = sessions.create(**tenant.session, initial_events=[message("Go")])
    assert next(tenant.client.get_events(started.id, types=["session.status_idle"], follow=True))


@pytest.mark.slow
def test_the_cli_makes_and_revokes(wakeful):
    def cli(*arguments):
        environment = os.environ | {"WAKEFUL_URL": wakeful.url, "WAKEFUL_API_KEY": wakeful.api_key}
        output = subprocess.check_output([sys.executable, "-m", "wakeful_cli", *arguments], env=environment)
        return [json.loads(line) for line in output.splitlines()]

    cli("workspaces", "create", "Équipe", "--max-running-sessions", "2")
    (workspace,) = cli("workspaces", "limit", "Équipe", "--requests-per-minute", "99")
    assert (workspace["max_running_sessions"], workspace["requests_per_minute"]) == (2, 99)
    (key,) = cli("keys", "create", "CI", "--role", "read_only", "--workspace", "Équipe")
    with Wakeful(wakeful.url, key["key"]) as client:
        assert client.request("GET", "/v1/agents")["data"] == []
    assert [each["id"] for each in cli("keys", "list", "--workspace", workspace["id"])] == [key["id"]]
    cli("keys", "revoke", key["id"], "--workspace", "Équipe")
    assert cli("keys", "list", "--workspace", "Équipe") == []
