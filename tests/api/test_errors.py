import json

import pytest

from tests.support import LOOKUP, image_block, message, sql
from wakeful.toolset import TOOLSET
from wakeful_session.api.paging import cursor

AGENT = {"name": "A", "model": "m"}
JSON = {"content-type": "application/json"}


def refusal(response, status=400):
    body = response.json()
    assert (response.status_code, body["type"]) == (status, "error"), body
    assert body["request_id"] == response.headers["request-id"]
    return body["error"]["message"]


def toolset(*configs):
    return {"tools": [{"type": TOOLSET, "configs": list(configs)}]}


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"name": " "}, "name: must not be blank"),
        ({"name": "x" * 257}, "name: String should have at most 256"),
        ({"model": None}, "model: Input should be an object"),
        ({"model": {"effort": "high"}}, "model.id: Field required"),
        ({"model": {"id": "m", "effort": "utmost"}}, "model.effort: Input should be 'low'"),
        ({"sytem": "typo"}, "sytem: unknown field"),
        ({"system": 3}, "system: Input should be a valid string"),
        ({"metadata": {"k": 1}}, "metadata.k: Input should be a valid string"),
        ({"metadata": {str(n): "v" for n in range(17)}}, "metadata: at most 16"),
        ({"tools": [{"type": "nope"}]}, "tools.0.type: Input tag 'nope'"),
        ({"tools": [LOOKUP | {"name": "a b"}]}, "tools.0.name: String should match"),
        ({"tools": [LOOKUP | {"input_schema": {"type": "object", "oneOf": []}}]}, "tools.0.input_schema: "),
        ({"tools": [LOOKUP | {"name": "bash"}, {"type": TOOLSET}]}, "tools: `bash` is the name of two tools"),
        (toolset({"name": "bash", "enabled": "yes"}), "tools.0.configs.0.enabled: "),
        (toolset({"name": "bash", "allowed_domains": ["a.example"]}), "`allowed_domains` is not an option of bash"),
        (toolset({"name": "web_fetch", "blocked_domains": ["https://a.example"]}), "configs.0.blocked_domains.0: "),
        ({"multiagent": {"type": "multiagent_20261001"}}, "Use `coordinator`"),
        ({"multiagent": {"type": "coordinator", "agents": [{"type": "advisor"}]}}, "does not support advisors"),
        ({"multiagent": {"type": "coordinator", "agents": [{"type": "self"}] * 2}}, "each must be another agent"),
        ({"wakeful": {"harness": "long-running"}}, "`bash` must be enabled, with the policy always_allow"),
        ({"wakeful": {"tools": ["job"]}}, "`job` follows the policy of `bash`"),
        ({"wakeful": {"max_attempts": 2}}, "wakeful.max_attempts: is an option of the long-running harness"),
        ({"wakeful": {"directory": "/workspace/../etc"}}, "wakeful.directory: String should match"),
        ({"tools": [{"type": "mcp_toolset", "mcp_server_name": "s"}]}, "mcp_servers: `s` needs exactly one server"),
        ({"mcp_servers": [{"type": "url", "name": "s", "url": "https://u:p@a.example"}]}, "mcp_servers.0.url: "),
        ({"skills": [{"type": "anthropic"}]}, "skills.0.skill_id: Field required"),
    ],
)
def test_a_bad_agent_is_refused_by_field_and_nothing_is_stored(http, wakeful, fields, complaint):
    before = sql(wakeful, "SELECT count(*) FROM agents")
    assert complaint in refusal(http.post("/v1/agents", json=AGENT | fields))
    assert sql(wakeful, "SELECT count(*) FROM agents") == before


def with_source(**source):
    return message([{"type": "image", "source": image_block((2, 2))["source"] | source}])


@pytest.mark.parametrize(
    ("event", "complaint"),
    [
        (message("  \n"), "events.1: `content` must not be empty or blank"),
        (message([]), "events.1: `content` must not be empty or blank"),
        (message([{"type": "text"}]), "events.1.content.0.text: Field required"),
        (message([{"type": "text", "text": 1}]), "events.1.content.0.text: Input should be a valid string"),
        (message([{"type": "redacted"}]), "events.1.content.0.type: "),
        (with_source(data="not base64!"), "events.1.content.0.source: the data is not valid base64"),
        (with_source(data="aGVsbG8="), "events.1.content.0.source: the data is not a complete PNG"),
        (with_source(type="file"), "events.1.content.0.source.file_id: Field required"),
        ({"type": "agent.message", "content": []}, "events.1.type: "),
        ({"type": "user.define_outcome"}, "events.1.description: Field required"),
        ({"type": "user.interrupt", "session_thread_id": "sthr_x"}, "events.1.session_thread_id: "),
        ({"type": "user.custom_tool_result", "custom_tool_use_id": "sevt_x"}, "events.1.custom_tool_use_id: "),
        ({"type": "user.tool_confirmation", "tool_use_id": "x", "result": "allow", "deny_message": ""}, "deny_message"),
    ],
)
def test_one_bad_event_refuses_the_whole_send(http, wakeful, event, complaint):
    session_id = wakeful.create_session()
    assert complaint in refusal(http.post(f"/v1/sessions/{session_id}/events", json={"events": [message("Ok"), event]}))
    extras = wakeful.client.get_session(session_id).wakeful
    assert (extras.log_length, extras.queued_events) == (0, 0)


@pytest.mark.parametrize(
    ("path", "body", "feature"),
    [
        ("/v1/tunnels", {}, "tunnels"),
        ("/v1/sessions/sesn_1", {"vault_ids": []}, "changing a session's vaults"),
        ("/v1/sessions/sesn_1", {"vault_ids": None}, "changing a session's vaults"),
        ("/v1/sessions", {"agent": "a", "environment_id": "e", "async_tools": {"type": "enabled"}}, "async tools"),
    ],
)
def test_what_we_lack_is_refused_by_name(http, path, body, feature):
    assert f"Wakeful does not support {feature}" in refusal(http.post(path, json=body))


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "body: Field required"),
        (b"[]", "body: Input should be an object"),
        (b'{"name": "A",', "as UTF-8 JSON"),
        ('{"name": "é", "model": "m"}'.encode("cp1252"), "as UTF-8 JSON"),
        (b"[" * 101 + b"]" * 101, "nested more than 100"),
        (b"[" * 100_000, "nested more than 100"),
        (json.dumps(dict.fromkeys(range(50_001))).encode(), "more than 50,000 values"),
    ],
    ids=["empty", "array", "cut", "cp1252", "deep", "very deep", "wide"],
)
def test_a_bad_body_names_its_fault(http, content, complaint):
    assert complaint in refusal(http.post("/v1/agents", content=content, headers=JSON))


def test_a_body_saved_on_windows_is_read(http):
    saved = json.dumps(AGENT | {"name": "é"}, indent=2, ensure_ascii=False).replace("\n", "\r\n").encode("utf-8-sig")
    assert http.post("/v1/agents", content=saved, headers=JSON).json()["name"] == "é"


def test_a_body_past_the_limit_is_413_with_or_without_a_length(http):
    megabyte = b" " * 2**20
    assert "32 MiB" in refusal(http.post("/v1/agents", content=megabyte * 33, headers=JSON), 413)
    assert "32 MiB" in refusal(http.post("/v1/agents", content=iter([megabyte] * 33), headers=JSON), 413)


@pytest.mark.parametrize(
    ("path", "complaint"),
    [
        ("/v1/agents?limit=101", "limit: "),
        ("/v1/agents?page=page_nonsense", "page: "),
        ("/v1/agents?page=%C3%A9", "page: "),
        (f"/v1/agents?page={cursor('desc', False, '0001-01-01T00:00:00+23:00', 'id')}", "page: "),
        ("/v1/agents?limt=1", "limt: unknown field"),
        ("/v1/agents?created_at[gte]=yesterday", "created_at[gte]: "),
        ("/v1/agents/a%00b", "NUL"),
        ("/v1/sessions?statuses[]=asleep", "statuses[]"),
        ("/v1/sessions/s/events/stream?event_deltas[]=agent.tool_use", "event_deltas[]"),
    ],
)
def test_a_bad_query_names_its_parameter(http, path, complaint):
    assert complaint in refusal(http.get(path))


def test_headers_are_checked_in_the_hosted_order(http, wakeful):
    http.headers.clear()
    assert "no route" in refusal(http.get("/v1/nothing"), 404)
    assert "x-api-key" in refusal(http.get("/v1/agents"), 401)
    assert "not valid" in refusal(http.get("/v1/agents", headers={"x-api-key": "wrong"}), 401)
    http.headers["authorization"] = f"Bearer {wakeful.api_key}"
    assert "anthropic-beta" in refusal(http.get("/v1/agents"), 404)
    http.headers["anthropic-beta"] = "other, managed-agents-2026-04-01"
    assert "anthropic-version" in refusal(http.get("/v1/agents"))
    http.headers["anthropic-version"] = "2023-06-01"
    assert http.get("/v1/agents?beta=true").headers["request-id"].startswith("req_")
    assert "workspace" in refusal(http.get("/v1/agents", headers={"anthropic-workspace-id": "wrkspc_x"}), 403)


def test_the_internal_port_answers_health_checks_and_needs_its_token(http, wakeful):
    internal = wakeful.services[0].internal_url
    for base in (wakeful.url, internal):
        assert [http.get(f"{base}/{check}").status_code for check in ("healthz", "readyz")] == [200, 200]
    for service in ("session", "sandbox"):
        with_api_key = {"authorization": f"Bearer {wakeful.api_key}"}
        assert http.get(f"{internal}/rpc/{service}", headers=with_api_key).status_code == 401
