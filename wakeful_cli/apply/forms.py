"""For each kind: the request that a document stands for, and the form in which it is compared with what exists.

The rules and the normal forms are the API's own models, so nothing about them is said twice.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from wakeful import InvalidRequest
from wakeful.events import text_content
from wakeful.jsontext import Json
from wakeful.sdk.operations import budget_of
from wakeful_cli import lookup
from wakeful_cli.kinds import AGENTS, DEPLOYMENTS, ENVIRONMENTS, SKILLS, VAULTS, Kind
from wakeful_session.api import agent_models, deployment_models, environment_models
from wakeful_session.api.errors import describe

Model = TypeVar("Model", bound=BaseModel)
Resolve = Callable[[Kind, str, str], Json]
"""Finds an item by its kind, its name or id, and the field that names it."""


@dataclass
class Wanted:
    body: Json
    """What creates it."""
    state: Json
    """Every field that a file governs, those that it leaves out included."""


def _validated(model: type[Model], body: Json) -> Model:
    try:
        return model.model_validate(body)
    except ValidationError as invalid:
        problems = ({**each, "loc": ("body", *each["loc"])} for each in invalid.errors())
        raise InvalidRequest("\n".join(dict.fromkeys(describe(each, body) for each in problems))) from None


def _pinned(agent: object, field: str, resolve: Resolve) -> object:
    """An agent's name or id stands for its latest version."""
    reference = {"type": "agent", "id": agent} if isinstance(agent, str) else agent
    if not (isinstance(reference, dict) and isinstance(reference.get("id"), str)):
        return agent
    found = resolve(AGENTS, reference["id"], field)
    if isinstance(version := reference.get("version"), int) and version > found["version"]:
        raise InvalidRequest(f"{field}.version: the agent's latest version is {found['version']}.")
    return {"type": "agent", "version": found["version"]} | reference | {"id": found["id"]}


def _skill(skill: object, field: str, resolve: Resolve) -> object:
    if not isinstance(skill, str):
        return skill
    found = resolve(SKILLS, skill, field)
    return {"type": found["source"]["type"], "skill_id": found["id"]}


def _agent(fields: Json, resolve: Resolve) -> Wanted:
    body = dict(fields)
    if isinstance(roster := body.get("multiagent"), dict) and isinstance(members := roster.get("agents"), list):
        own_name = lookup.normal_name(body["name"])
        members = [
            {"type": "self"} if isinstance(each, str) and lookup.normal_name(each) == own_name else each
            for each in members
        ]
        pinned = [_pinned(each, f"multiagent.agents.{index}", resolve) for index, each in enumerate(members)]
        body["multiagent"] = roster | {"agents": pinned}
    if isinstance(skills := body.get("skills"), list):
        body["skills"] = [_skill(each, f"skills.{index}", resolve) for index, each in enumerate(skills)]
    return Wanted(body, {"wakeful": {}} | _validated(agent_models.AgentCreate, body).document())


def _agent_now(agent: Json) -> Json:
    if roster := agent["multiagent"]:
        members = [{"type": "self"} if each["id"] == agent["id"] else each for each in roster["agents"]]
        agent = agent | {"multiagent": roster | {"agents": members}}
    return {"wakeful": {}} | agent


def _environment(fields: Json, _: Resolve) -> Wanted:
    state = _validated(environment_models.EnvironmentCreate, fields).applied_to(environment_models.BLANK)
    return Wanted(fields, {"wakeful": {}} | state)


def _environment_now(environment: Json) -> Json:
    options = {name: value for name, value in environment.get("wakeful", {}).items() if name != "tools"}
    return environment | {"wakeful": options}


def _deployment(fields: Json, resolve: Resolve) -> Wanted:
    body = dict(fields)
    for short, full in (("environment", "environment_id"), ("vaults", "vault_ids"), ("message", "initial_events")):
        if short in body and full in body:
            raise InvalidRequest(f"{short}: cannot be combined with {full}.")
        if short not in body and full not in body and short != "vaults":
            raise InvalidRequest(f"{short}: Field required.")
    if "agent" in body:
        body["agent"] = _pinned(body["agent"], "agent", resolve)
    for field in body.keys() & {"environment", "environment_id"}:
        body["environment_id"] = resolve(ENVIRONMENTS, _text(body.pop(field), field), field)["id"]
    for field in body.keys() & {"vaults", "vault_ids"}:
        if not isinstance(vaults := body.pop(field) or [], list):
            raise InvalidRequest(f"{field}: must be a list.")
        places = [f"{field}.{index}" for index in range(len(vaults))]
        body["vault_ids"] = [
            resolve(VAULTS, _text(each, at), at)["id"] for each, at in zip(vaults, places, strict=True)
        ]
    if "message" in body:
        body["initial_events"] = [
            {"type": "user.message", "content": text_content(_text(body.pop("message"), "message"))}
        ]
    if not isinstance(body.get("budget"), dict | None):
        body["budget"] = _budget(body["budget"])
    return Wanted(body, _validated(deployment_models.DeploymentCreate, body).applied_to(deployment_models.BLANK))


def _deployment_now(deployment: Json) -> Json:
    schedule = deployment["schedule"] and {
        name: deployment["schedule"][name] for name in deployment_models.Schedule.model_fields
    }
    return {"budget": None} | deployment | {"schedule": schedule}


def _text(value: object, field: str) -> str:
    if not (isinstance(value, str) and value.strip()):
        raise InvalidRequest(f"{field}: must be text, and not blank.")
    return value


def _budget(usd: object) -> Json | None:
    if not isinstance(usd, int | float) or isinstance(usd, bool):
        raise InvalidRequest("budget: must be a number of US dollars, such as 2.50.")
    try:
        return budget_of(usd)
    except InvalidRequest as refusal:
        raise InvalidRequest(f"budget: {refusal}") from None


@dataclass(frozen=True)
class Form:
    kind: Kind
    wanted: Callable[[Json, Resolve], Wanted]
    now: Callable[[Json], Json]
    """What exists, in the form of `Wanted.state`."""
    merged: tuple[str, ...] = ("metadata",)
    """Fields where an update keeps the keys that it leaves out."""


# In the order in which they can refer to each other.
FORMS = {
    "environment": Form(ENVIRONMENTS, _environment, _environment_now, ("metadata", "wakeful")),
    "agent": Form(AGENTS, _agent, _agent_now),
    "deployment": Form(DEPLOYMENTS, _deployment, _deployment_now),
}
