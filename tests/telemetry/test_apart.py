"""Logs, metrics and traces of four services in four processes."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.conftest import IMPATIENT
from tests.support import LOOKUP, eventually, http_client, local_hand, message, only, result_for
from tests.telemetry.collector import Collector, get, log_lines, logged, samples, total
from wakeful.testing import HttpError, Installation, Reply, Stall, call

pytestmark = pytest.mark.slow

MONITORING = Path(__file__).parents[2] / "deploy/monitoring"
PRIVATE = "zebra-words"  # In every message, command and error.
DONE = Reply(f"Done with {PRIVATE}")
CLIENT_TRACE, CLIENT_SPAN = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


@pytest.fixture(scope="module")
def collector():
    with Collector() as running:
        yield running


@pytest.fixture(scope="module")
def apart(model_server, collector):
    settings = IMPATIENT | {"LOG_FORMAT": "json", "LOG_LEVEL": "DEBUG", "SANDBOX_POOL": "1", "STUCK_AFTER_SECONDS": "1"}
    processes = ("session", "sandbox", "vault-proxy", "harness")
    with Installation(model_server.url, processes, settings, variables=collector.variables) as installation:
        yield installation
        for service in reversed(installation.services):
            service.stop()
        lines = log_lines(*installation.services)
        assert all({"time", "level", "service", "message"} <= line.keys() for line in lines)
        assert [line for line in lines if "exception" in line or PRIVATE in str(line)] == []
        assert not any(PRIVATE.encode() in body for body in collector.bodies)


def rise(before, after, name, **labels):
    return total(after, name, **labels) - total(before, name, **labels)


def test_a_turn_is_one_trace_through_all_services_and_is_counted(apart, chat, collector):
    eventually(lambda: total(samples(apart.services[1]), "wakeful_sandbox_pool_boxes") == 1)
    before = samples(*apart.services)
    command = call("bash", command=f"curl -sS http://{PRIVATE}.invalid/; echo {PRIVATE}")
    session = chat([Reply(command, call("web_fetch", url=f"http://{PRIVATE}.invalid/")), DONE, DONE], apart)
    events = session.turn(f"Go, {PRIVATE}")

    (root,) = collector.roots(session)
    assert (root.name, root.service, root.failed) == ("invoke_agent Scripted agent", "wakeful-session", False)
    first, second = collector.named(root, "chat scripted", 2)
    (bash,) = collector.named(root, "execute_tool bash")
    (fetch,) = collector.named(root, "execute_tool web_fetch")
    assert {each.parent for each in (first, second, bash, fetch)} == {root.id}
    assert root.start < first.start < second.end < root.end
    usage = only("span.model_request_end", events)[0].model_usage
    assert (
        first.attributes.items()
        >= {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "anthropic",
            "gen_ai.request.model": "scripted",
            "gen_ai.response.finish_reasons": ["tool_use"],
            "gen_ai.usage.output_tokens": usage.output_tokens,
        }.items()
    )
    assert bash.attributes["gen_ai.tool.call.id"] == only("agent.tool_use", events)[0].id
    assert (bash.failed, fetch.failed) == (False, True)
    served = {each.service: each for each in collector.named(root, "execute", 2)}
    assert (served["wakeful-sandbox"].parent, served["wakeful-vault-proxy"].parent) == (bash.id, fetch.id)
    assert served["wakeful-sandbox"].id in [each.parent for each in collector.named(root, "egress refused", 2)]
    assert {each.service for each in collector.named(root, "append", 3)} == {"wakeful-session"}
    assert logged(apart.services[1], "sandbox was made", session_id=session.id)["service"] == "sandbox"

    after, spent = samples(*apart.services), session.api.retrieve(session.id).usage
    assert rise(before, after, "wakeful_tokens_total", type="output") == spent.output_tokens > 0
    ends = session.log("span.model_request_end")
    cost = sum(each.data["wakeful"]["cost"] for each in ends) / 1e6
    assert rise(before, after, "wakeful_cost_dollars_total") == pytest.approx(cost)
    for name, labels, expected in [
        ("time_to_first_token_seconds_count", {}, 2),
        ("step_seconds_count", {}, 2),
        ("model_requests_total", {"outcome": "ok"}, 2),
        ("tool_calls_total", {"tool": "bash", "outcome": "ok"}, 1),
        ("tool_calls_total", {"tool": "web_fetch", "outcome": "error"}, 1),
        ("proxy_decisions_total", {"purpose": "sandbox", "outcome": "refused"}, 1),
        ("sandbox_pool_requests_total", {"result": "hit"}, 1),
        ("turns_total", {"stop_reason": "end_turn"}, 1),
    ]:
        assert rise(before, after, f"wakeful_{name}", **labels) == expected, name


def test_a_turn_keeps_its_trace_while_it_waits_for_its_client_and_the_next_has_another(apart, chat, collector):
    session = chat([Reply(call("lookup", word=PRIVATE)), DONE, DONE], apart, tools=[LOOKUP])
    (use,) = only("agent.custom_tool_use", session.turn("Go"))
    session.turn(result_for(use, PRIVATE))
    session.turn("Again")
    before = samples(apart.services[0])
    apart.client.request("POST", f"/v1/sessions/{session.id}/fork", {"event_id": use.id})
    assert rise(before, samples(apart.services[0]), "wakeful_turns_total") == 0
    first, second = collector.roots(session, 2)
    assert first.trace != second.trace
    assert [len(collector.named(first, name, 2)) for name in ("chat scripted", "receive events")] == [2, 2]
    assert len(collector.named(second, "chat scripted")) == 1


def test_a_queued_message_that_follows_at_once_gets_a_trace_of_its_own(apart, chat, collector):
    session = chat([Reply("One two three", pause=0.05), DONE], apart)
    session.send("First")
    session.until("span.model_request_start")
    session.send({"type": "user.interrupt"}, "Second")
    first, second = collector.roots(session, 2)
    assert [collector.named(root, "chat scripted")[0].parent for root in (first, second)] == [first.id, second.id]


@pytest.mark.parametrize("is_valid", [True, False])
def test_a_clients_traceparent_is_the_requests_parent_and_the_turns_link(apart, chat, collector, is_valid):
    session = chat([DONE], apart)
    traceparent = f"00-{CLIENT_TRACE}-{CLIENT_SPAN}-01" if is_valid else f"00-{PRIVATE}"
    session.api.events.send(session.id, events=[message("Go")], extra_headers={"traceparent": traceparent})
    (root,) = collector.roots(session)
    (received,) = collector.named(root, "receive events")
    assert (root.trace != CLIENT_TRACE, len(received.links)) == (True, is_valid)
    for link in received.links:
        (request,) = eventually(lambda link=link: [each for each in collector.spans if (each.trace, each.id) == link])
        assert (request.trace, request.parent) == (CLIENT_TRACE, CLIENT_SPAN)
        assert request.name == "POST /v1/sessions/{session_id}/events"
        assert collector.named(request, "feed turn")[0].links == [(root.trace, root.id)]


def test_model_failures_are_logged_counted_and_traced_without_the_providers_words(apart, chat, collector):
    before = samples(*apart.services)
    faults = iter([HttpError(message=PRIVATE), HttpError(400, f"{PRIVATE}_error", PRIVATE)])
    session = chat(lambda _: next(faults), apart)
    session.turn("Go")
    (root,) = collector.roots(session)
    errors = [each.attributes["error.type"] for each in (root, *collector.named(root, "chat scripted", 2))]
    assert errors == ["retries_exhausted", "overloaded_error", "other"]
    ids = {"session_id": session.id, "trace_id": root.trace}
    assert "529" in logged(apart.services[-1], "failed with overloaded_error", **ids)["message"]
    assert logged(apart.services[-1], "will be tried again", **ids)["level"] == "info"
    after = samples(*apart.services)
    assert rise(before, after, "wakeful_model_requests_total", outcome="overloaded_error") == 1
    assert rise(before, after, "wakeful_turns_total", stop_reason="retries_exhausted") == 1


def test_a_failed_request_is_logged_with_its_ids_and_no_label_holds_a_clients_text(apart):
    missing = "sesn_" + "0" * 24
    with http_client(apart) as http:
        refused = http.get(f"/v1/sessions/{missing}", params={"q": PRIVATE})
        http.get(f"/v1/sessions/{PRIVATE}")
        http.request("PROPFIND", f"/{PRIVATE}")
    line = logged(apart.services[0], "answered", request_id=refused.headers["request-id"])
    route = "/v1/sessions/{session_id}"
    assert (line["session_id"], line["status"], line["route"]) == (missing, refused.status_code, route)
    scraped = samples(*apart.services)
    assert total(scraped, "wakeful_http_requests_total", method="GET", route=route, status="404") >= 1
    assert total(scraped, "wakeful_http_requests_total", method="other", route="other") == 1
    assert not re.search(rf"{PRIVATE}|_01[A-Za-z0-9]{{22}}|box-", str([each.labels for each in scraped]))


def test_a_lost_sandbox_is_logged_and_counted(apart, chat):
    session = chat(on=apart)
    session.bash("true")
    os.kill(local_hand(apart, session.id), signal.SIGKILL)
    session.bash("true")
    assert logged(apart.services[1], "sandbox was lost", session_id=session.id)["box_id"].startswith("box-")
    assert total(samples(apart.services[1]), "wakeful_sandboxes_total", event="lost") == 1


def test_a_silent_session_is_counted_as_stuck_and_named_in_the_log(apart, chat):
    session = chat(lambda _: Stall(pings=True), apart)
    session.send("Go")
    eventually(lambda: total(samples(apart.services[0]), "wakeful_stuck_sessions") == 1)
    assert logged(apart.services[0], "stuck", session_id=session.id)["level"] == "warning"
    session.turn({"type": "user.interrupt"})
    eventually(lambda: total(samples(apart.services[0]), "wakeful_stuck_sessions") == 0)


def test_a_takeover_goes_on_in_the_same_trace(apart, chat, collector):
    gated = call("bash", command="echo x > f; until [ -e go ]; do sleep 0.02; done")
    session = chat([Reply(gated), DONE], apart)
    session.send("Go")
    session.wait_for_file("f")
    eventually(lambda: any(each.attributes.get("gen_ai.conversation.id") == session.id for each in collector.spans))
    harness = apart.services[-1]
    harness.kill()

    def waiting():
        scraped = samples(apart.services[0])
        return total(scraped, "wakeful_queue_age_seconds", harness="builtin") > 0 and scraped

    scraped = eventually(waiting)
    assert [total(scraped, f"wakeful_{name}") for name in ("takeovers_total", "harnesses", "queued_sessions")] == [
        1,
        0,
        1,
    ]
    assert logged(apart.services[0], "takeover", session_id=session.id)
    harness.start()
    session.bash("touch go")
    session.until()
    (root,) = collector.roots(session)
    assert len(collector.named(root, "chat scripted", 2)) == 2
    eventually(
        lambda: any(each.attributes["wakeful.call.resumed"] for each in collector.named(root, "execute_tool bash"))
    )


def queries():
    rules = [
        rule for group in yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"] for rule in group["rules"]
    ]
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    written = [each["expr"] for each in rules + [target for panel in panels for target in panel.get("targets", ())]]
    return [
        each.replace("$__rate_interval", "5m").replace("$__range", "1h").replace("$namespace", ".*") for each in written
    ]


def test_every_query_is_valid_and_asks_for_what_is_served(apart, tmp_path):
    rules = [{"record": f"query_{number}", "expr": query} for number, query in enumerate(queries())]
    (tmp_path / "all.yaml").write_text(yaml.safe_dump({"groups": [{"name": "all", "rules": rules}]}))
    subprocess.run(["promtool", "check", "rules", tmp_path / "all.yaml"], check=True)
    with http_client(apart) as http:
        http.get("/v1/agents")
    scraped = samples(*apart.services)
    selectors = re.findall(r"\b((?:wakeful|process)_\w+)(?:\{([^}]*)\})?", "\n".join(queries()))
    assert len(selectors) > 40
    for name, matchers in selectors:
        total(scraped, name, **dict(re.findall(r'(\w+)="(.*?)"', matchers)))
    labels = {label for each in scraped for label in each.labels} | {"namespace", "instance", "job"}
    grouped = {
        label for group in re.findall(r"(?:by|on) \((.*?)\)", "\n".join(queries())) for label in group.split(", ")
    }
    assert grouped <= labels


def test_figures_of_the_whole_installation_are_never_added_up_across_replicas():
    shared = "(?:queued_|stuck_|suspect_)?sessions|queue_age_seconds|harnesses|oldest_heartbeat_age_seconds"
    uses = re.findall(rf"(.{{0,40}})\bwakeful_(?:{shared})\b", "\n".join(queries()))
    assert len(uses) > 10
    assert [each for each in uses if not re.search(r"max( by \([\w, ]+\) )?\($", each)] == []


def test_every_metric_is_documented_and_well_formed(apart):
    manual = (MONITORING.parents[1] / "docs/observability.md").read_text()
    pages = [get(each, "/metrics").text for each in apart.services]
    names = set(re.findall(r"^# TYPE wakeful_(\w+)", "".join(pages), re.MULTILINE))
    assert [name for name in names if f"`{name}`" not in manual] == []
    for page in pages:
        subprocess.run(["promtool", "check", "metrics"], input=page, text=True, check=True)


def test_the_alerts_fire_when_they_should():
    subprocess.run(["promtool", "test", "rules", Path(__file__).with_name("alerts_test.yaml")], check=True)
    cases = yaml.safe_load(Path(__file__).with_name("alerts_test.yaml").read_text())["tests"]
    fired = set(re.findall(r'alertname="(\w+)"', str(cases)))
    (group,) = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"]
    assert {rule["alert"] for rule in group["rules"]} == fired
    assert all(rule["annotations"].keys() == {"summary", "action"} for rule in group["rules"])
