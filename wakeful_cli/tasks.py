"""Makes the session for a task of `wakeful run`."""

import hashlib
import json
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from wakeful import InvalidRequest, Session
from wakeful.jsontext import Json
from wakeful.sdk.operations import budget_of
from wakeful.toolset import LONG_RUNNING, TOOLSET, WEB_TOOLS
from wakeful_cli import asking, lookup
from wakeful_cli.invocation import Invocation
from wakeful_cli.kinds import AGENTS, ENVIRONMENTS, VAULTS, Kind
from wakeful_cli.options import DEFAULT_MODEL, Approvals

_NAME = "wakeful run"
_DIGEST = "wakeful.digest"
_SEARCHED = 100
_POLICIES = {Approvals.ASK: "always_ask", Approvals.AUTO: "auto"}


@dataclass
class Task:
    text: str
    agent: str | Json
    """One that the user named, or one to make."""
    environment: str | None
    vaults: list[str]
    budget: float | None

    def __post_init__(self) -> None:
        if not self.text.strip():
            raise InvalidRequest("The task is empty.")
        budget_of(self.budget)

    def create_session(self, cli: Invocation) -> Session:
        agent, environment = self.agent, self.environment
        body = {
            "vault_ids": [cli.id_of(VAULTS, each) for each in self.vaults],
            "environment_id": cli.id_of(ENVIRONMENTS, environment) if environment else _ours(cli, ENVIRONMENTS, {}),
            "agent": cli.id_of(AGENTS, agent) if isinstance(agent, str) else _ours(cli, AGENTS, agent),
            "budget": budget_of(self.budget),
            "title": self.text.strip().splitlines()[0][:100],
        }
        return cli.client.get_session(cli.client.request("POST", "/v1/sessions", body)["id"])


def agent_of(model: str | None, system: str | None, is_long: bool, prompts: Path | None, approvals: Approvals) -> Json:
    options: Json = {"harness": LONG_RUNNING} if is_long else {}
    if prompts:
        options["prompts"] = {file.stem: _read(file) for file in sorted(prompts.glob("[!.]*.md"))}
        if not options["prompts"]:
            raise InvalidRequest(f"{prompts} has no prompt. Name each after its role, such as coder.md.")
    # The file tools cannot reach past the sandbox, and what they change is in the diff.
    guarded = ("bash", *WEB_TOOLS) if approvals in _POLICIES else ()
    configs = [{"name": name, "permission_policy": {"type": _POLICIES[approvals]}} for name in guarded]
    tools = [{"type": TOOLSET, "configs": configs}]
    return {"model": model or DEFAULT_MODEL, "system": system, "tools": tools, "wakeful": options}


def _read(file: Path) -> str:
    return asking.decoded(file.read_bytes(), file).replace("\r\n", "\n")


def _ours(cli: Invocation, kind: Kind, fields: Json) -> str:
    """One that an earlier run made serves again, unless it has been edited, so that runs do not pile them up."""
    metadata = {_DIGEST: hashlib.sha256(json.dumps(fields).encode()).hexdigest()}
    for item in islice(lookup.items_of(cli.client, kind), _SEARCHED):
        if item["metadata"] == metadata and item["updated_at"] == item["created_at"]:
            return str(item["id"])
    return str(cli.client.request("POST", kind.path, {"name": _NAME, "metadata": metadata, **fields})["id"])
