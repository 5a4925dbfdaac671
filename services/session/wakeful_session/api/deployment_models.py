"""What clients say about a deployment, and the document that it comes to."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, GetPydanticSchema, StringConstraints, model_validator

from wakeful.jsontext import Json
from wakeful_session import schedules
from wakeful_session.api.agent_options import AgentReference, as_reference
from wakeful_session.api.fields import Body, Description, Id, MetadataPatch, Name, merge_metadata
from wakeful_session.api.resource_models import Repository
from wakeful_session.api.sessions import SessionCreate

# The members of a deployment's document that each of its sessions is made with.
SESSION_FIELDS = ("agent", "environment_id", "initial_events", "resources", "vault_ids", "budget")

BLANK: Json = {"description": None, "metadata": {}, "resources": [], "vault_ids": [], "budget": None, "schedule": None}

_NEVER_EMPTY = ("name", "agent", "environment_id", "initial_events", "async_tools")

_Agent = Annotated[AgentReference, BeforeValidator(as_reference)]


def _as_in_a_session(field: str) -> GetPydanticSchema:
    annotation = SessionCreate.model_fields[field].rebuild_annotation()
    return GetPydanticSchema(lambda _, handler: handler.generate_schema(annotation))


_InitialEvents = Annotated[Any, _as_in_a_session("initial_events")]


class Schedule(Body):
    type: Literal["cron"]
    expression: Annotated[str, StringConstraints(max_length=256), AfterValidator(schedules.check_expression)]
    timezone: Annotated[str, AfterValidator(schedules.check_timezone)]


class DeploymentUpdate(Body):
    name: Name | None = None
    description: Description | None = None
    metadata: MetadataPatch = None
    schedule: Schedule | None = None
    agent: _Agent | None = None
    environment_id: Id | None = None
    initial_events: _InitialEvents = None
    resources: Annotated[Any, _as_in_a_session("resources")] = None
    vault_ids: Annotated[Any, _as_in_a_session("vault_ids")] = None
    budget: Annotated[Any, _as_in_a_session("budget")] = None
    async_tools: Annotated[Any, _as_in_a_session("async_tools")] = None

    @model_validator(mode="after")
    def _keeps_what_it_needs(self) -> Self:
        for field in _NEVER_EMPTY:
            if field in self.model_fields_set and not getattr(self, field):
                raise ValueError(f"{field}: must not be null or empty")
        return self

    def applied_to(self, current: Json) -> Json:
        """Without tokens. The agent's version is as the client gave it."""
        tokens = {"resources": {"__all__": {"authorization_token"}}}
        given = self.model_dump(mode="json", exclude_none=True, exclude=tokens)
        replaced = {field: given.get(field) or BLANK[field] for field in self.model_fields_set - {"async_tools"}}
        return current | replaced | {"metadata": merge_metadata(current["metadata"], self.metadata)}

    def tokens(self) -> dict[str, str]:
        """By the mount path of their repository."""
        repositories = (each for each in self.resources or () if isinstance(each, Repository))
        return {each.folder(): each.authorization_token for each in repositories if each.authorization_token}


class DeploymentCreate(DeploymentUpdate):
    name: Name
    agent: _Agent
    environment_id: Id
    initial_events: _InitialEvents
