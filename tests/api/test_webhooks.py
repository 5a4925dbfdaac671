import threading
import time
from collections import Counter
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import pytest
from anthropic.types.beta import BetaWebhookEvent
from standardwebhooks import WebhookVerificationError

from tests.api.test_deployments import OUTCOME, RARELY, deploy, fire
from tests.support import LOOKUP, budget_of, by_task, database_url, eventually, message, official_client, sql
from wakeful import Wakeful
from wakeful.errors import InvalidRequest, NotFound
from wakeful.ids import new_id
from wakeful.testing import HttpError, Installation, Reply, call
from wakeful_session.queries import SQL

pytestmark = pytest.mark.slow

ROUTE = "/v1/organizations/webhooks"
DONE = Reply("Done")


class Receiver(ThreadingHTTPServer):
    """Answers each path with its status, by default 200, once its gate, if it has one, is open."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.requests, self.statuses, self.gates = [], {}, {}
        threading.Thread(target=self.serve_forever, args=[0.02]).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        self.server.requests.append((self.path, dict(self.headers), body))
        if gate := self.server.gates.get(self.path):
            gate.wait(30)
        self.send_response(self.server.statuses.get(self.path, 200))
        self.send_header("location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


class Hook:
    """An endpoint at a path of its own."""

    def __init__(self, tenant, receiver, events):
        self.tenant, self.receiver, self.path = tenant, receiver, f"/{new_id('hook')}"
        made = tenant.webhooks.create(url=f"http://{receiver.address}{self.path}", enabled_events=events)
        self.id, self.secret = made.id, made.signing_secret

    def events(self, count=0):
        """All that have arrived, in the order in which they happened, once there are `count`."""

        def arrived():
            return [(headers, body) for path, headers, body in self.receiver.requests if path == self.path]

        eventually(lambda: len(arrived()) >= count)
        events = []
        for headers, body in arrived():
            events.append(self.tenant.beta.webhooks.unwrap(body, headers=headers, key=self.secret))
            assert BetaWebhookEvent.model_validate_json(body).id == headers["webhook-id"]
        return sorted(events, key=lambda event: event.created_at)

    def history(self, query=""):
        return self.tenant.own.request("GET", f"{ROUTE}/{self.id}/deliveries?limit=100&{query}")["data"]

    def settled(self):
        eventually(lambda: not self.history("status=pending"))
        return self.events()

    def after_attempts(self, count):
        eventually(lambda: len(self.history()[0]["attempts"]) == count)
        return self.history()[0]

    def change_deliveries(self, assignments):
        sql(self.tenant.wakeful, f"UPDATE webhook_deliveries SET {assignments} WHERE endpoint_id = $1", self.id)


class Tenant:
    def __init__(self, wakeful, receiver, stack):
        self.wakeful, self.receiver = wakeful, receiver
        self.id = wakeful.client.request("POST", "/v1/wakeful/workspaces", {"name": new_id("tenant")})["id"]
        self.own = stack.enter_context(Wakeful(wakeful.url, wakeful.api_key, workspace_id=self.id))
        self.official = stack.enter_context(official_client(wakeful, self.key("admin")))
        self.beta, self.webhooks = self.official.beta, self.official.beta.organization.webhooks

    def key(self, role):
        return self.own.request("POST", "/v1/wakeful/keys", {"name": role, "role": role})["key"]

    def hook(self, *prefixes, receiver=None):
        known = [row["type"] for row in sql(self.wakeful, "SELECT type FROM webhook_event_types")]
        return Hook(self, receiver or self.receiver, [each for each in known if each.startswith(prefixes or "")])

    def vault(self):
        return self.beta.vaults.create(display_name="V").id

    def session(self, event, agent=None, **fields):
        agent_id = self.beta.agents.create(name="A", model="scripted", **agent or {}).id
        fields |= {"agent": agent_id, "environment_id": self.beta.environments.create(name="E").id}
        return self.at_rest(self.beta.sessions.create(initial_events=[event], **fields).id)

    def at_rest(self, session_id):
        eventually(lambda: self.beta.sessions.retrieve(session_id).status == "idle")
        return session_id


def types_of(events):
    return [event.data.type for event in events]


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture(scope="module")
def settings(receiver):
    allowed = f"webhooks={receiver.address} mcp={receiver.address}"
    shared = {"API_KEY": "shared", "ENCRYPTION_KEY": "the same for installations that share a database"}
    return shared | {"EGRESS_ALLOW_PRIVATE": allowed, "MODEL_RETRY_SECONDS": "0.05", "SANDBOX_POOL": "0"}


@pytest.fixture(scope="module")
def connected(model_server, settings):
    with Installation(model_server.url, ["session harness sandbox", "vault-proxy"], settings) as installation:
        yield installation
        logs = "".join(service.log.read_text() for service in installation.services)
        assert "Traceback" not in logs, logs
        assert "whsec_" not in logs


@pytest.fixture
def tenant(connected, receiver, stack):
    return Tenant(connected, receiver, stack)


def test_endpoints_are_made_changed_listed_and_deleted_by_admins_alone(tenant, stack):
    api = tenant.webhooks
    first, second, third = (tenant.hook("vault.created").id for _ in range(3))
    made = api.retrieve(first)
    assert (made.name, made.state, made.wakeful) == ("", "enabled", {"enabled_events": ["vault.created"]})
    assert api.update(first, enabled_events=[]) == made
    changed = api.update(first, name="CI", state="disabled", enabled_events=["agent.created"])
    assert (changed.name, changed.state, changed.disabled_reason, changed.url) == ("CI", "disabled", "", made.url)
    assert changed.wakeful["enabled_events"] == ["agent.created"]

    assert [each.id for each in api.list(limit=2)] == [third, second, first]
    assert [each.id for each in api.list(order="asc", after_id=first)] == [second, third]
    assert [each.id for each in api.list(before_id=first, limit=1).data] == [third]
    assert api.delete(second).webhook_endpoint_id == second
    with pytest.raises(anthropic.NotFoundError, match="does not exist"):
        api.retrieve(second)
    with pytest.raises(anthropic.BadRequestError, match=r"does not support the webhook event external_key\.failed"):
        api.update(first, enabled_events=["external_key.failed"])
    for role in ("member", "read_only"):
        with pytest.raises(anthropic.PermissionDeniedError):
            stack.enter_context(official_client(tenant.wakeful, tenant.key(role))).beta.organization.webhooks.list()
    for _ in range(30):
        api.create(url=made.url, enabled_events=["vault.deleted"])
    with pytest.raises(anthropic.BadRequestError, match="at most 32"):
        api.create(url=made.url, enabled_events=["vault.deleted"])


def test_a_secret_is_shown_once_and_kept_only_by_the_proxy(tenant):
    hook = tenant.hook("vault.created")
    old, once = hook.secret, {"extra_headers": {"idempotency-key": "once"}}
    new, repeated = (tenant.webhooks.regenerate_signing_secret(hook.id, **once).signing_secret for _ in range(2))
    assert (len(new), new != old, repeated) == (50, True, "")
    tenant.vault()
    with pytest.raises(WebhookVerificationError):
        hook.events(1)
    hook.secret = new
    assert types_of(hook.events(1)) == ["vault.created"]
    for table in ("webhook_endpoints", "webhook_deliveries", "idempotent_requests", "vault.secrets"):
        assert "whsec_" not in repr([tuple(row) for row in sql(tenant.wakeful, f"SELECT * FROM {table}")])
    assert len(sql(tenant.wakeful, SQL["still_wanted"], [hook.id])) == 1  # Or the proxy would sweep it away.
    tenant.webhooks.delete(hook.id)
    assert hook.id not in repr([tuple(row) for row in sql(tenant.wakeful, "SELECT * FROM vault.secrets")])


def test_changes_to_objects_reach_their_own_workspace_and_no_other(tenant, connected, receiver, stack):
    hook, strangers, beta = tenant.hook(), Tenant(connected, receiver, stack).hook(), tenant.beta
    agent, environment, vault = (
        beta.agents.create(name="A", model="m"),
        beta.environments.create(name="E"),
        tenant.vault(),
    )
    for _ in range(2):  # The second time changes nothing.
        beta.agents.update(agent.id, name="B")
        beta.environments.update(environment.id, name="F")
    for _ in range(2):
        beta.agents.archive(agent.id)
        beta.environments.archive(environment.id)
    beta.environments.delete(environment.id)
    server = f"http://{receiver.address}/refuses"
    receiver.statuses["/refuses"] = 401
    refresh = {"client_id": "c", "refresh_token": "long-enough", "token_endpoint": server}
    auth = {"type": "mcp_oauth", "mcp_server_url": server, "access_token": "long-enough"}
    auth["refresh"] = refresh | {"token_endpoint_auth": {"type": "none"}}
    credential = beta.vaults.credentials.create(vault, auth=auth)
    beta.vaults.credentials.mcp_oauth_validate(credential.id, vault_id=vault)
    beta.vaults.archive(vault)
    beta.vaults.delete(vault)
    with pytest.raises(anthropic.BadRequestError):
        beta.agents.create(name="Rolled back", model="m", multiagent={"type": "coordinator", "agents": [agent.id]})

    events = hook.settled()
    assert {
        id: [e.data.type.partition(".")[2] for e in events if e.data.id == id] for id in {e.data.id for e in events}
    } == {
        agent.id: ["created", "updated", "archived"],
        environment.id: ["created", "updated", "archived", "deleted"],
        vault: ["created", "archived", "deleted"],
        credential.id: ["created", "refresh_failed", "archived", "deleted"],
    }
    assert {event.data.workspace_id for event in events} == {tenant.id}
    assert {event.data.vault_id for event in events if event.data.id == credential.id} == {vault}
    assert (strangers.history(), strangers.events()) == ([], [])
    for parent in (hook, strangers):
        with pytest.raises(NotFound, match="does not exist"):
            strangers.tenant.own.request("POST", f"{ROUTE}/{parent.id}/deliveries/{hook.history()[0]['id']}/redeliver")


def test_a_sessions_life_is_told_and_a_fork_does_not_tell_it_again(tenant, model):
    hook, sessions = tenant.hook("session."), tenant.beta.sessions
    replies = iter([HttpError(529), Reply(call("lookup"))])
    model.script = lambda _: next(replies)
    session = tenant.session(message("Go"), {"tools": [LOOKUP]})
    sessions.update(session, title="Holds a \0")
    fork = tenant.own.request("POST", f"/v1/sessions/{session}/fork")["id"]
    sessions.archive(session)
    sessions.delete(session)

    def told_of(id):
        return " ".join(types_of(e for e in hook.settled() if e.data.session_id == id)).replace("session.", "")

    assert told_of(session) == (
        "created status_run_started running status_rescheduled status_run_started running "
        "status_idled idled requires_action updated archived status_terminated deleted"
    )
    assert told_of(fork) == "created status_idled idled"


def test_threads_outcomes_and_budgets_are_told(tenant, model):
    hook, sessions = tenant.hook("session.thread_", "session.outcome_", "session.budget_"), tenant.beta.sessions
    scripts = {
        "Lead": [Reply(call("create_agent", agent="Worker", task="Toil")), Reply(call("wait_for_agents")), DONE],
        "Toil": [Reply(call("submit_result", result="Toiled"))],
        "Produce the following": [DONE],
        "says that it is done": [Reply(call("submit_verdict", result="satisfied", explanation="Fine"))],
        "Spend": lambda _: Reply("x" * 1000, call("unknown")),
    }
    model.script = by_task(**scripts)
    worker = tenant.beta.agents.create(name="Worker", model="scripted").id
    team = tenant.session(message("Lead"), {"multiagent": {"type": "coordinator", "agents": [worker]}})
    thread = list(sessions.threads.list(team))[1].id
    sessions.threads.archive(thread, session_id=team)
    graded, spender = tenant.session(OUTCOME), tenant.session(message("Spend"), budget=budget_of(1))
    sessions.update(spender, budget=budget_of(int(sessions.retrieve(spender).usage.list_cost.amount) + 1))
    tenant.at_rest(spender)

    events = hook.settled()
    assert [(event.data.type, event.data.session_id) for event in events] == [
        *((f"session.thread_{verb}", team) for verb in ("created", "idled", "terminated")),
        ("session.outcome_evaluation_ended", graded),
        *[("session.budget_reached", spender)] * 2,
    ]
    assert {event.data.session_thread_id for event in events[:3]} == {thread}


def test_deployments_and_their_scheduled_runs_are_told(tenant, model):
    model.script = [DONE]
    hook, api = tenant.hook("deployment", "session.created"), tenant.beta.deployments
    deployment = deploy(tenant.official, schedule=RARELY)
    for _ in range(2):
        api.update(deployment.id, name="Renamed")
    tenant.at_rest(api.run(deployment.id).session_id)
    tenant.at_rest(fire(tenant.wakeful, tenant.official, deployment).session_id)
    tenant.beta.environments.archive(deployment.environment_id)
    failed = fire(tenant.wakeful, tenant.official, deployment)
    api.unpause(deployment.id)
    tenant.beta.agents.archive(deployment.agent.id)
    events = hook.settled()
    assert " ".join(types_of(events)).replace("deployment", "") == (
        ".created .updated session.created session.created _run.started _run.succeeded "
        "_run.started _run.failed .paused .unpaused .archived"
    )
    assert events[7].data.deployment_run_id == failed.id


def test_a_failing_endpoint_is_retried_for_a_day_then_disabled_and_can_be_redelivered_to(tenant, receiver):
    hook = tenant.hook("vault.created")
    receiver.statuses[hook.path] = 503
    tenant.vault()

    def seconds_to_wait(delivery):
        attempted_at = datetime.fromisoformat(delivery["attempts"][-1]["attempted_at"])
        return (datetime.fromisoformat(delivery["next_attempt_at"]) - attempted_at).total_seconds()

    assert 4 <= seconds_to_wait(hook.after_attempts(1)) < 8
    hook.change_deliveries("due_at = now()")
    assert 8 <= seconds_to_wait(hook.after_attempts(2)) < 13
    hook.change_deliveries("due_at = now(), failures = 30, queued_at = now() - interval '23 hours'")
    assert 2880 <= seconds_to_wait(hook.after_attempts(3)) < 3605
    sql(tenant.wakeful, "UPDATE webhook_endpoints SET updated_at = now() - interval '2 days' WHERE id = $1", hook.id)
    hook.change_deliveries("due_at = now(), queued_at = now() - interval '25 hours'")
    failed = hook.after_attempts(4)
    assert (failed["status"], {each["status_code"] for each in failed["attempts"]}) == ("failed", {503})
    assert "answered 503" in eventually(lambda: tenant.webhooks.retrieve(hook.id).disabled_reason)

    tenant.vault()
    redeliver = f"{ROUTE}/{hook.id}/deliveries/{failed['id']}/redeliver"
    with pytest.raises(InvalidRequest, match="is disabled"):
        tenant.own.request("POST", redeliver)
    receiver.statuses[hook.path] = 204
    assert tenant.webhooks.update(hook.id, state="enabled").disabled_reason == ""
    assert tenant.own.request("POST", redeliver)["status"] == "pending"
    assert (hook.after_attempts(5)["status"], len(hook.history())) == ("delivered", 1)
    assert [event.id for event in hook.events()] == [failed["event"]["id"]] * 5


def test_neither_a_redirect_nor_a_private_address_is_followed(tenant, receiver, stack):
    unlisted = stack.enter_context(Receiver())
    redirecting, private = tenant.hook("vault.created"), tenant.hook("vault.created", receiver=unlisted)
    receiver.statuses[redirecting.path] = 307
    tenant.vault()
    assert "redirects are not followed" in redirecting.after_attempts(1)["attempts"][0]["error"]
    assert "is a private address" in private.after_attempts(1)["attempts"][0]["error"]
    assert ("/elsewhere" in [path for path, _, _ in receiver.requests], unlisted.requests) == (False, [])
    tenant.webhooks.delete(private.id)


def test_a_slow_endpoint_holds_up_no_other(tenant, receiver, stack):
    slow, quick = tenant.hook("vault.created"), tenant.hook("vault.created")
    gate = receiver.gates[slow.path] = threading.Event()
    stack.callback(gate.set)
    vaults = [tenant.vault() for _ in range(20)]
    assert [event.data.vault_id for event in quick.settled()] == vaults
    assert len(slow.events(8)) == 8
    gate.set()
    assert [event.id for event in slow.settled()] == [event.id for event in quick.events()]


def test_two_replicas_send_each_event_once_and_old_history_is_removed(tenant, receiver, settings, install, stack):
    old = tenant.hook("agent.created")
    tenant.beta.agents.create(name="A", model="m")
    old.settled()
    old.change_deliveries("queued_at = now() - interval '31 days'")
    proxy = {"VAULT_PROXY_URL": tenant.wakeful.services[1].internal_url}
    proxy["INTERNAL_TOKEN"] = (tenant.wakeful.data_dir / "internal_token").read_text().strip()
    replica = install("session", **settings, **proxy, DATABASE_URL=database_url(tenant.wakeful)).services[0]
    eventually(lambda: not old.history())

    hook = tenant.hook("vault.created")
    gate = receiver.gates[hook.path] = threading.Event()
    stack.callback(gate.set)
    vaults = [tenant.vault() for _ in range(30)]
    hook.events(16)
    time.sleep(0.6)  # Each replica has looked again.
    under_way = [event.data.vault_id for event in hook.events()]
    assert len(set(under_way)) == len(under_way) == 16

    replica.kill()
    gate.set()
    eventually(lambda: len(hook.history("status=delivered")) == 22)
    assert sorted(event.data.vault_id for event in hook.events()) == sorted(vaults)
    hook.change_deliveries(f"claimed_until = '{datetime.now(UTC)}'")
    assert Counter(Counter(event.id for event in hook.settled()).values()) == {1: 22, 2: 8}
