"""The parts of an agent that say how it is run: its models, its roster, and what is under its `wakeful` key."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StringConstraints

from wakeful import toolset
from wakeful.errors import InvalidRequest
from wakeful.jsontext import Json
from wakeful.settings import MIN_COMPACT_AT_TOKENS
from wakeful_session.api.fields import MAX_INTEGER, Body, Id, Name, NotBlank, Version, unsupported_types
from wakeful_session.api.own_harness import limits

Role = Literal["initializer", "coder", "checker", "summariser", "grader", "judge"]
HarnessName = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9-]{0,63}$")]


def _short_for(field: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {field: value} if isinstance(value, str) else value)


class Effort(Body):
    type: Literal["low", "medium", "high", "xhigh", "max"]


class Model(Body):
    id: Name
    effort: Annotated[Effort | None, _short_for("type")] = None
    inference_geo: Name | None = None
    speed: Literal["standard", "fast"] | None = None

    def normalised(self, previous: Json | None) -> Json:
        model = self.model_dump() | {"speed": self.speed or "standard"}
        if previous and previous["id"] == self.id and "effort" not in self.model_fields_set:
            model["effort"] = previous["effort"]
        return model


ModelField = Annotated[Model, _short_for("id")]


class AgentReference(Body):
    type: Literal["agent"]
    id: Id
    version: Version | None = None


def as_reference(agent: Any) -> Any:
    return {"type": "agent", "id": agent} if isinstance(agent, str) else agent


class _Self(Body):
    type: Literal["self"]


_Member = Annotated[
    AgentReference | _Self,
    Field(discriminator="type"),
    unsupported_types({"advisor": "advisors"}),
    BeforeValidator(as_reference),
]


class Coordinator(Body):
    type: Literal["coordinator"]
    agents: Annotated[list[_Member], Field(min_length=1, max_length=20)]


Multiagent = Annotated[
    Coordinator | None,
    unsupported_types(
        {"multiagent_20261001": "`multiagent_20261001`, with its workflows and advisors. Use `coordinator`"}
    ),
]


class Options(Body):
    harness: HarnessName | None = None
    tools: list[Literal["browser", "job", "wait"]] | None = None
    models: dict[Role, ModelField] | None = None
    prompts: dict[Role, Annotated[str, StringConstraints(max_length=100_000), NotBlank]] | None = None
    compact_at_tokens: Annotated[int, Field(ge=MIN_COMPACT_AT_TOKENS, le=MAX_INTEGER)] | None = None
    directory: (
        Annotated[str, StringConstraints(max_length=1000, pattern=r"^/workspace(/\.?[^/.\x00][^/\x00]*)*$")] | None
    ) = None
    max_attempts: Annotated[int, Field(ge=1, le=100)] | None = None

    def normalised(self) -> Json:
        models = (
            {"models": {role: model.normalised(None) for role, model in self.models.items()}} if self.models else {}
        )
        return self.model_dump(exclude_none=True) | models


def check_options(agent: Json) -> None:
    if toolset.harness_of(agent) not in (toolset.DEFAULT_HARNESS, toolset.LONG_RUNNING):
        limits.check_agent(agent)
    bash = toolset.enabled_tool(agent["tools"], "bash")
    has_bash = bool(bash and bash["type"] == "bash")
    if toolset.harness_of(agent) != toolset.LONG_RUNNING:
        if foreign := toolset.options(agent).keys() & {"directory", "max_attempts"}:
            raise InvalidRequest(f"wakeful.{min(foreign)}: is an option of the long-running harness.")
    elif not (bash and has_bash and bash["permission_policy"]["type"] == "always_allow"):
        raise InvalidRequest(
            "wakeful.harness: the long-running harness runs init.sh and verify commands that the agent has written, "
            "without asking. So `bash` must be enabled, with the policy always_allow."
        )
    if not has_bash and (needing := set(toolset.extra_tools(agent)) & set(toolset.LIKE_BASH)):
        raise InvalidRequest(f"wakeful.tools: `{min(needing)}` follows the policy of `bash`, which is not enabled.")
