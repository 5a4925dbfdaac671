"""Valid bodies with the nested fields that generation seldom gets right all at once. Each `REAL` is filled in."""

from tests.support import LOOKUP, budget_of, image_block, message, text
from wakeful.toolset import TOOLSET

REAL = "real"

_LABELS = {"description": "Words", "metadata": {"key": "value"}}
_MODEL = {"id": "claude-sonnet-4-5", "effort": "low", "inference_geo": "us"}
_WEB = [
    {"name": "web_fetch", "allowed_domains": [REAL], "max_content_tokens": 100},
    {"name": "web_search", "user_location": {"type": "approximate", "city": "Paris", "timezone": REAL}},
]
_MCP = {"type": "mcp_toolset", "mcp_server_name": "docs", "configs": [{"name": "find", "enabled": False}]}
_SCHEMA = {"type": "object", "properties": {"word": {"type": "string", "maxLength": 9}}, "required": ["word"]}
_TOOLS = {
    "tools": [{"type": TOOLSET, "configs": _WEB}, LOOKUP | {"input_schema": _SCHEMA}, _MCP],
    "mcp_servers": [{"type": "url", "name": "docs", "url": REAL}],
}
_OVERRIDES = {"model": _MODEL, "system": "Be brief.", **_TOOLS}
_OVERRIDES["skills"] = [{"type": "custom", "skill_id": REAL, "version": "latest"}]
_AGENT = {
    "name": "A",
    **_LABELS,
    **_OVERRIDES,
    "multiagent": {"type": "coordinator", "agents": [{"type": "self"}]},
    "wakeful": {"compact_at_tokens": 5000, "prompts": {"grader": "Be fair."}, "models": {"judge": "small"}},
}
_DOCUMENT = {"type": "document", "title": "T", "source": {"type": "text", "media_type": "text/plain", "data": "Words"}}
_EVENTS = [
    {"type": "user.define_outcome", "description": "D", "rubric": {"type": "text", "content": "R"}},
    message([*text("Go"), image_block((2, 2)), _DOCUMENT]),
    {"type": "system.message", "content": text("Mind.")},
]
_FROM_FILE = message([{"type": "document", "source": {"type": "file", "file_id": REAL}}])
_REPOSITORY = {"type": "github_repository", "url": REAL, "authorization_token": REAL, "mount_path": "/code"}
_FILE = {"type": "file", "file_id": REAL, "mount_path": "/data"}
_SESSION = {
    "agent": {"type": "agent", "id": REAL, "version": 1},
    "environment_id": REAL,
    "budget": budget_of(100),
    "vault_ids": [REAL],
    "metadata": {"key": "value"},
    "initial_events": _EVENTS,
    "resources": [
        _REPOSITORY | {"checkout": {"type": "branch", "name": "main"}},
        _FILE,
        {"type": "memory_store", "memory_store_id": REAL, "instructions": "Read it."},
    ],
}
_DEPLOYMENT = {"name": "D", **_LABELS, **_SESSION, "schedule": {"type": "cron", "expression": REAL, "timezone": REAL}}
_NETWORKING = {"type": "limited", "allowed_hosts": [REAL]}
_ENVIRONMENT = {
    "name": "E",
    **_LABELS,
    "config": {"type": "cloud", "networking": _NETWORKING},
    "wakeful": {"env": {"NAME": "value"}, "setup": "true", "resources": {"processes": 100}},
}
_REFRESH = {"refresh_token": REAL, "scope": "all"}
_REFRESH["token_endpoint_auth"] = {"type": "client_secret_post", "client_secret": "long enough"}
_OAUTH = {"type": "mcp_oauth", "access_token": REAL, "expires_at": "2999-01-01T00:00:00Z", "refresh": _REFRESH}
_NEW_OAUTH = _OAUTH | {"mcp_server_url": REAL, "refresh": _REFRESH | {"client_id": "us", "token_endpoint": REAL}}
_VARIABLE = {"type": "environment_variable", "secret_name": REAL, "secret_value": REAL, "networking": _NETWORKING}
_SPENDING = {"usage": {"input_tokens": 1, "output_tokens": 1}, "model": "claude-sonnet-4-5", "cost_usd": 0.5}
_BLOCKS = [*text("Words"), {"type": "tool_use", "id": "toolu_1", "name": "read", "input": {"file_path": "/a"}}]
_STEPS = [{"type": "usage", **_SPENDING}, {"type": "reply", "content": _BLOCKS}, {"type": "idle", "error": "Failed"}]

EXEMPLARS = {
    "POST /v1/agents": [_AGENT],
    "POST /v1/agents/{agent_id}": [_AGENT],
    "POST /v1/environments": [_ENVIRONMENT],
    "POST /v1/environments/{environment_id}": [_ENVIRONMENT],
    "POST /v1/sessions": [
        _SESSION | {"title": "T"},
        {"agent": {"type": "agent_with_overrides", "id": REAL, **_OVERRIDES}, "environment_id": REAL},
    ],
    "POST /v1/sessions/{session_id}": [{"agent": _TOOLS, "title": "T", "budget": budget_of(100)}],
    "POST /v1/sessions/{session_id}/events": [{"events": _EVENTS}, {"events": [_FROM_FILE]}],
    "POST /v1/sessions/{session_id}/log": [
        {"events": [{"type": "custom.note", "input": {"a": 1.5}}, {"type": "signal", "name": "go", "text": "Now"}]}
    ],
    "POST /v1/sessions/{session_id}/resources": [_FILE],
    "POST /v1/sessions/{session_id}/turn/append": [{"epoch": 0, "revision": 0, "step": step} for step in _STEPS],
    "POST /v1/vaults/{vault_id}/credentials": [{"auth": _NEW_OAUTH, "display_name": "C"}, {"auth": _VARIABLE}],
    "POST /v1/vaults/{vault_id}/credentials/{credential_id}": [{"auth": _OAUTH}],
    "POST /v1/deployments": [_DEPLOYMENT],
    "POST /v1/deployments/{deployment_id}": [_DEPLOYMENT],
}
