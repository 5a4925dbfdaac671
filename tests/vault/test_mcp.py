import pytest

from tests.support import confirm, database_url, eventually, only, types_of
from tests.vault.conftest import APART, audit_trail, canary, limited, mcp_agent, oauth, variable, vault_with
from tests.vault.outside import API
from wakeful.testing import HttpError, Reply, call, thinking
from wakeful_harness import mcp_tools
from wakeful_harness.transcript import EMPTY_RESULT

DONE = Reply("Done")
WHOAMI = Reply(call("mcp__test__whoami"))
SLOW = [Reply(call("mcp__test__slow")), DONE]


def each_turn(reply):
    return lambda request: DONE if request.results else reply


def error_types(events):
    return [event.error.type for event in only("session.error", events)]


def test_the_proxy_adds_the_token_and_takes_it_out_of_the_result(box, outside, model):
    outside.mcp_tokens = {token := canary()}
    auth = {"type": "static_bearer", "mcp_server_url": outside.mcp_url + "/", "token": token}
    session = box(auth, script=[WHOAMI, DONE], networking=limited(allow_mcp_servers=True), **mcp_agent(outside))
    events = session.turn("Go")

    (used,), (result,) = only("agent.mcp_tool_use", events), only("agent.mcp_tool_result", events)
    assert (used.mcp_server_name, used.name, result.mcp_tool_use_id) == ("test", "whoami", used.id)
    assert model.requests[1].results == ["You sent Bearer [redacted]"]
    assert {(each["purpose"], len(each["credential_ids"])) for each in audit_trail(session, 3)} == {("mcp", 1)}


def test_mcp_tools_ask_by_default_and_can_be_turned_off(box, outside, model):
    agent = mcp_agent(outside, policy=None, configs=[{"name": "slow", "enabled": False}])
    session = box(script=[Reply(call("mcp__test__whoami"), call("mcp__test__fails")), DONE], **agent)
    allowed, denied = only("agent.mcp_tool_use", session.turn("Go"))
    session.turn(confirm(allowed), confirm(denied, "deny"))
    assert "mcp__test__slow" not in [tool["name"] for tool in model.requests[0].body["tools"]]
    assert sorted(model.requests[1].results) == ["The user denied this call, so it did not run.", "You sent None"]


def test_cases_2_and_8_odd_names_reach_the_right_tool_and_nothing_blank_is_sent(box, outside, model):
    def script(request):
        names = [tool["name"] for tool in request.body["tools"] if "admin" in tool["name"]]
        return DONE if request.results else Reply(*map(call, [*names, "mcp__test__silent", "mcp__test__fails"]))

    sessions = [box(script=script, **mcp_agent(outside)) for _ in range(2)]
    events, _ = (session.turn("Go") for session in sessions)
    names = {used.id: used.name for used in only("agent.mcp_tool_use", events)}
    results = {names[each.mcp_tool_use_id]: each for each in only("agent.mcp_tool_result", events)}

    assert results["admin.users/list"].content[0].text == "with punctuation"
    assert results["admin_users_list"].content[0].text == "with underscores"
    assert results["fails"].is_error
    assert EMPTY_RESULT in model.requests[1].results
    assert model.requests[0].body["tools"] == model.requests[2].body["tools"]


def test_case_8_names_and_schemas_are_made_legal():
    toolset = {"type": "mcp_toolset", "mcp_server_name": "s", "default_config": {"enabled": True}, "configs": []}
    schema = {"anyOf": [{"required": ["a"]}]}
    tools = [{"name": name, "description": "", "input_schema": schema} for name in ("x" * 200, "x" * 201, "taken", "é")]
    offered = [
        each["definition"]
        for each in mcp_tools.listed({"tools": [toolset]}, "s", tools, ["mcp__s__taken"]).body["tools"]
    ]
    names = {each["name"] for each in offered}
    assert (len(names), max(map(len, names)), "mcp__s__taken" in names) == (4, 64, False)
    assert (offered[0]["input_schema"], "anyOf" in offered[0]["description"]) == ({"type": "object"}, True)


def test_a_server_that_fails_does_not_stop_the_turn_and_is_tried_at_the_next(box, outside, model):
    outside.mcp_tokens = set()
    session = box(script=[Reply(thinking("Hm"), "No tools"), WHOAMI, DONE], **mcp_agent(outside))
    events = session.turn("Go")
    assert (error_types(events), events[-1].stop_reason.type) == (["mcp_authentication_failed_error"], "end_turn")
    outside.mcp_tokens = None
    assert error_types(session.turn("Again")) == []
    assert model.requests[-1].results == ["You sent None"]


def test_the_environment_binds_mcp_too(box, outside):
    (error,) = only("session.error", box(script=[DONE], networking=limited(), **mcp_agent(outside)).turn("Go"))
    assert (error.error.type, f"does not allow {API}" in error.error.message) == ("mcp_connection_failed_error", True)


def test_rotation_and_revocation_reach_an_open_connection(box, outside, model, connected):
    outside.mcp_tokens = {"canary-old"}
    auth = {"type": "static_bearer", "mcp_server_url": outside.mcp_url, "token": "canary-old"}
    session = box(auth, script=each_turn(WHOAMI), **mcp_agent(outside))
    session.turn("Go")
    outside.mcp_tokens = {"canary-new"}
    connected.client.request("POST", session.credentials[0], {"auth": {"type": "static_bearer", "token": "canary-new"}})
    assert error_types(session.turn("Again")) == []
    connected.client.request("DELETE", session.credentials[0])
    assert error_types(session.turn("Again")) == ["mcp_authentication_failed_error"]
    assert model.requests[-1].results[0].endswith("The call did not run.")


def test_a_token_that_the_server_rejects_early_is_refreshed(box, outside, model):
    session = box(oauth(outside, expires_at="2999-01-01T00:00:00Z"), script=each_turn(WHOAMI), **mcp_agent(outside))
    session.turn("Go")
    outside.mcp_tokens = set()
    assert (error_types(session.turn("Again")), len(outside.refreshes)) == ([], 2)
    assert model.requests[-1].results == ["You sent Bearer [redacted]"]


def test_case_32_a_transient_failure_does_not_erase_the_credential(box, outside):
    session = box(oauth(outside), script=each_turn(WHOAMI), **mcp_agent(outside))
    outside.token_endpoint_status = 503
    assert error_types(session.turn("Go")) == ["mcp_authentication_failed_error"]
    outside.token_endpoint_status = 200
    assert [result.is_error for result in only("agent.mcp_tool_result", session.turn("Again"))] == [False]


@pytest.mark.slow
def test_case_32_ten_sessions_on_two_replicas_refresh_once(install, egress_settings, chat, outside):
    first = install(API_KEY="shared", **egress_settings)
    second = install(API_KEY="shared", DATABASE_URL=database_url(first), **egress_settings)
    fields, _ = vault_with(first, oauth(outside))
    sessions = [
        chat([WHOAMI, DONE], each, networking=limited(API), session=fields, **mcp_agent(outside))
        for each in (first, second) * 5
    ]
    for session in sessions:
        session.send("Go")
    results = [only("agent.mcp_tool_result", session.until())[0].content[0].text for session in sessions]
    assert (results, len(outside.refreshes)) == (["You sent Bearer [redacted]"] * 10, 1)
    assert len({audit_trail(session, 1)[-1]["id"][-8:] for session in sessions}) == 2, "one replica did all the work"


def test_an_interrupt_ends_a_call_in_flight(box, outside):
    session = box(script=SLOW, **mcp_agent(outside))
    session.send("Go")
    eventually(lambda: outside.mcp_calls)
    (result,) = only("agent.mcp_tool_result", session.turn({"type": "user.interrupt"}))
    assert "interrupted" in result.content[0].text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("victim", "expected"), [("harness", "finished"), ("session", "finished"), ("vault-proxy", "outcome is unknown")]
)
def test_a_call_in_flight_is_never_sent_twice(install, egress_settings, box, outside, model, victim, expected):
    wakeful = install(*APART, **egress_settings)
    session = box(script=SLOW, on=wakeful, **mcp_agent(outside))
    session.send("Go")
    eventually(lambda: outside.mcp_calls)
    service = wakeful.services[APART.index(victim)]
    service.kill()
    service.start()
    service.wait_until_ready()
    outside.gate.set()
    eventually(lambda: session.log("session.status_idle"))

    (used,) = session.log("agent.mcp_tool_use")
    assert outside.mcp_calls == [f"{session.id}.{used.id}"]
    assert expected in model.requests[-1].results[0]
    assert types_of(session.log("agent.mcp_tool_result")) == ["agent.mcp_tool_result"]


def test_a_call_that_ran_is_not_said_not_to_have_when_a_sibling_breaks_the_connection(box, outside, connected):
    script = [Reply(call("mcp__test__slow"), call("mcp__test__whoami")), DONE]
    asking = [{"name": "whoami", "permission_policy": {"type": "always_ask"}}]
    session = box(oauth(outside), script=script, **mcp_agent(outside, configs=asking))
    session.send("Go")
    _, whoami = only("agent.mcp_tool_use", session.until("span.model_request_end"))
    eventually(lambda: outside.mcp_calls)
    outside.mcp_tokens, outside.token_endpoint_status = set(), 503
    results = {
        each.mcp_tool_use_id == whoami.id: each.content[0].text
        for each in only("agent.mcp_tool_result", session.turn(confirm(whoami)))
    }
    assert ("outcome is unknown" in results[False], "did not run" in results[True]) == (True, True)


def test_a_tool_that_the_model_api_refuses_is_no_longer_offered(box, outside, model):
    model.inject(HttpError(400, "invalid_request_error", "tools.8.custom.input_schema: JSON schema is invalid"))
    assert box(script=[DONE], **mcp_agent(outside)).turn("Go")[-1].stop_reason.type == "end_turn"
    before, after = (request.body["tools"] for request in model.requests)
    assert after == before[:8] + before[9:]


@pytest.mark.slow
def test_case_32_a_refresh_under_way_is_saved_before_the_proxy_stops(install, egress_settings, box, outside):
    wakeful = install(*APART, **egress_settings)
    session = box(oauth(outside), on=wakeful, script=[WHOAMI, DONE], **mcp_agent(outside))
    outside.token_endpoint_seconds = 2
    session.send("Go")
    eventually(lambda: outside.refreshes)
    wakeful.services[2].stop()
    wakeful.services[2].start()
    assert (error_types(session.until()), len(outside.refreshes)) == ([], 1)


@pytest.mark.slow
def test_slow_token_endpoints_hold_up_no_other_credential(box, outside, connected):
    outside.token_endpoint_seconds = 8
    sessions = [box(oauth(outside), script=[DONE], **mcp_agent(outside)) for _ in range(7)]
    for session in sessions:
        session.send("Go")
    eventually(lambda: len(outside.refreshes) == 6)
    vault_with(connected, variable(canary()))
    assert len(outside.refreshes) == 6, "the write waited for a refresh to end"
    for session in sessions:
        session.until()
