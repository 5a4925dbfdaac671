"""Real objects for generated requests to name. Each attribute is called after the field it fills, and made on use."""

from functools import cached_property

from tests.support import eventually, message
from wakeful.ids import new_id

SKILL_FILE = ("report/SKILL.md", b"---\nname: report\ndescription: Writes reports.\n---\n")


class Objects:
    def __init__(self, http, route, url):
        self._http, self._route = http, route
        self.url = url

    def _post(self, path, body=None, **form):
        response = self._http.post(f"/v1/{path}", json=body, **form)
        assert response.is_success, response.text
        return response.json()

    def _first(self, path):
        return eventually(lambda: self._http.get(f"/v1/{path}").json()["data"])[0]

    @property
    def path(self):
        return f"/{new_id('note')}"

    @property
    def mcp_server_url(self):
        return f"{self.url}/{new_id('mcp')}"

    @property
    def secret_name(self):
        return new_id("SECRET")

    @cached_property
    def agent_id(self):
        own = {"wakeful": {"harness": self.harness}} if self._has_own_harness else {}
        body = {"name": "A", "model": "claude-sonnet-4-5", "tools": [{"type": "agent_toolset_20260401"}]}
        return self._post("agents", body | own)["id"]

    @cached_property
    def environment_id(self):
        config = {"type": "self_hosted" if "/work" in self._route else "cloud"}
        return self._post("environments", {"name": "E", "config": config})["id"]

    @cached_property
    def session_id(self):
        body = {"agent": self.agent_id, "environment_id": self.environment_id}
        if "{resource_id}" in self._route:
            body["resources"] = [{"type": "github_repository", "url": self.url}]
        if self._has_own_harness or self._route.endswith("/fork"):
            body["initial_events"] = [message("Go")]
        return self._post("sessions", body)["id"]

    @cached_property
    def other_session_id(self):
        return self._post("sessions", {"agent": self.agent_id, "environment_id": self.environment_id})["id"]

    @cached_property
    def export(self):
        return self._http.get(f"/v1/sessions/{self.session_id}/export").content

    @cached_property
    def thread_id(self):
        return self._first(f"sessions/{self.session_id}/threads")["id"]

    @cached_property
    def event_id(self):
        return self._post(f"sessions/{self.session_id}/log", {"events": [{"type": "custom.note"}]})["data"][0]["id"]

    @cached_property
    def resource_id(self):
        return self._first(f"sessions/{self.session_id}/resources")["id"]

    @cached_property
    def work_id(self):
        assert self.session_id
        return self._first(f"environments/{self.environment_id}/work")["id"]

    @property
    def _has_own_harness(self):
        return "/turn/" in self._route or "/calls/" in self._route

    @cached_property
    def harness(self):
        return new_id("own").lower().replace("_", "-")

    @cached_property
    def epoch(self):
        assert self.session_id
        return self._post("harness/claim", {"harness": self.harness, "worker_id": "one"})["data"][0]["epoch"]

    def _turn(self):
        return self._http.post(f"/v1/sessions/{self.session_id}/turn/read", json={"epoch": self.epoch}).json()

    @property
    def revision(self):
        return self._turn().get("revision", 0)

    @cached_property
    def call_id(self):
        reply = {"type": "reply", "content": [{"type": "tool_use", "name": "bash", "input": {"command": "true"}}]}
        for step in ({"type": "take"}, reply):
            body = {"epoch": self.epoch, "revision": self.revision, "step": step}
            self._http.post(f"/v1/sessions/{self.session_id}/turn/append", json=body)
        return next((call["id"] for call in self._turn().get("calls", ())), "sevt_gone")

    @cached_property
    def file_id(self):
        return self._post("files", files={"file": ("a.txt", b"Words", "text/plain")})["id"]

    @cached_property
    def skill_id(self):
        return self._post("skills", files={"files[]": SKILL_FILE})["id"]

    @cached_property
    def version_id(self):
        return self._post(f"skills/{self.skill_id}/versions", files={"files[]": SKILL_FILE})["id"]

    @cached_property
    def model_id(self):
        return self._first("models")["id"]

    @cached_property
    def vault_id(self):
        return self._post("vaults", {"display_name": "V"})["id"]

    @cached_property
    def credential_id(self):
        refresh = {"refresh_token": "long enough", "client_id": "c", "token_endpoint": self.url}
        auth = {"type": "mcp_oauth", "access_token": "long enough", "mcp_server_url": self.url}
        auth["refresh"] = refresh | {"token_endpoint_auth": {"type": "none"}}
        return self._post(f"vaults/{self.vault_id}/credentials", {"auth": auth})["id"]

    @cached_property
    def memory_store_id(self):
        return self._post("memory_stores", {"name": "M"})["id"]

    @cached_property
    def _memory(self):
        return self._post(f"memory_stores/{self.memory_store_id}/memories", {"path": "/old", "content": "Old"})

    @cached_property
    def memory_id(self):
        return self._memory["id"]

    @cached_property
    def memory_version_id(self):
        self._post(f"memory_stores/{self.memory_store_id}/memories/{self.memory_id}", {"content": "New"})
        return self._memory["memory_version_id"]

    @cached_property
    def deployment_id(self):
        body = {"name": "D", "agent": self.agent_id, "environment_id": self.environment_id}
        return self._post("deployments", body | {"initial_events": [message("Go")]})["id"]

    @cached_property
    def deployment_run_id(self):
        return self._post(f"deployments/{self.deployment_id}/run")["id"]

    @cached_property
    def inputs(self):
        store = {"type": "memory_store", "memory_store_id": self.memory_store_id}
        return [store, {"type": "sessions", "session_ids": [self.session_id]}]

    @cached_property
    def dream_id(self):
        dream_id = self._post("dreams", {"inputs": self.inputs, "model": "claude-sonnet-4-5"})["id"]
        if self._route.endswith("/archive"):
            self._post(f"dreams/{dream_id}/cancel")
        return dream_id

    @cached_property
    def webhook_endpoint_id(self):
        for endpoint in self._http.get("/v1/organizations/webhooks?limit=100").json()["data"]:  # There is room for few.
            self._http.delete(f"/v1/organizations/webhooks/{endpoint['id']}")
        return self._post("organizations/webhooks", {"url": self.url, "enabled_events": ["vault.created"]})["id"]

    @cached_property
    def delivery_id(self):
        path = f"organizations/webhooks/{self.webhook_endpoint_id}/deliveries"
        assert self.vault_id
        return self._first(path)["id"]

    @cached_property
    def workspace_id(self):
        """Never the one in use, whose limits would starve the rest of the run."""
        return self._post("wakeful/workspaces", {"name": new_id("name")})["id"]

    @cached_property
    def key_id(self):
        return self._post("wakeful/keys", {"name": "K"})["id"]

    def value_for(self, field):
        """Something that this field accepts, or None where the schema's own values will do."""
        if field in ("call_id", "epoch", "revision") and not self._has_own_harness:
            return None
        if field == "name" and self._route.endswith("/execute"):
            return "read"
        if field in _LISTS:
            return [self.value_for(_LISTS[field])]
        return _CONSTANTS.get(field) or (getattr(self, name) if (name := _NAMES.get(field, field)) in _MADE else None)


_MADE = {name for name, value in vars(Objects).items() if isinstance(value, property | cached_property)}
_MADE = {name for name in _MADE if not name.startswith("_")} | {"url"}
_LISTS = {"vault_ids": "vault_id", "ids[]": "file_id", "allowed_hosts": "host"}
_LISTS |= {"allowed_domains": "host", "blocked_domains": "host"}
_NAMES = {
    "token_endpoint": "url",
    "session_thread_id": "thread_id",
    "scope_id": "session_id",
    "around": "event_id",
}
_CONSTANTS = {
    "hand": "main",
    "hand_name": "main",
    "host": "host.invalid",
    "expression": "0 3 1 1 *",
    "timezone": "Europe/Paris",
    "enabled_events": ["vault.archived"],
    "path_prefix": "/",
    **dict.fromkeys(("token", "access_token", "refresh_token", "authorization_token", "secret_value"), "long enough"),
}
