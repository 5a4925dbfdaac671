"""An agent as clients write it, and its normal form: the document that is stored and returned."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from wakeful.errors import InvalidRequest
from wakeful.jsontext import Json
from wakeful.toolset import enabled_tools
from wakeful_session.api.agent_options import ModelField, Multiagent, Options, check_options
from wakeful_session.api.fields import (
    Body,
    Description,
    HostAndPath,
    Id,
    MetadataPatch,
    Name,
    NotBlank,
    Url,
    Version,
    merge_metadata,
    unsupported,
)

_ALLOW = {"type": "always_allow"}
_SERVICE_ACCOUNT = {"type": "service_account"}


class _Policy(Body):
    type: Literal["always_allow", "always_ask", "auto"]


Policy = _Policy | None


class ToolDefaults(Body):
    enabled: bool | None = None
    permission_policy: Policy = None

    def over(self, defaults: Json) -> Json:
        return defaults | self.model_dump(include={"enabled", "permission_policy"}, exclude_none=True)


_Domains = Annotated[list[HostAndPath], Field(min_length=1, max_length=64)] | None
_WEB_OPTIONS = {
    "web_fetch": {"allowed_domains", "blocked_domains", "max_content_tokens"},
    "web_search": {"allowed_domains", "blocked_domains", "user_location"},
}


class UserLocation(Body):
    type: Literal["approximate"]
    city: Name | None = None
    country: Name | None = None
    region: Name | None = None
    timezone: Name | None = None


class ToolConfig(ToolDefaults):
    name: Literal["bash", "read", "write", "edit", "glob", "grep", "web_fetch", "web_search"]
    type: str | None = None
    allowed_domains: _Domains = None
    blocked_domains: _Domains = None
    max_content_tokens: Version | None = None
    user_location: UserLocation | None = None
    url_sources: Annotated[Json | None, unsupported("url_sources")] = None

    @model_validator(mode="after")
    def _fits_its_tool(self) -> Self:
        if self.type not in (None, self.name):
            raise ValueError("`type` must be the same as `name`")
        if foreign := self._options().keys() - _WEB_OPTIONS.get(self.name, set()):
            raise ValueError(f"`{min(foreign)}` is not an option of {self.name}")
        if self.allowed_domains and self.blocked_domains:
            raise ValueError("`allowed_domains` cannot be combined with `blocked_domains`")
        if self.name == "web_fetch" and any("/" in each for each in self.allowed_domains or self.blocked_domains or ()):
            raise ValueError("the domains of web_fetch must be without a path")
        return self

    def normalised(self, defaults: Json) -> Json:
        return {"name": self.name, "type": self.name, **self.over(defaults), **self._options()}

    def _options(self) -> Json:
        return self.model_dump(include=set.union(*_WEB_OPTIONS.values()), exclude_none=True)


class McpToolConfig(ToolDefaults):
    name: Name

    def normalised(self, defaults: Json) -> Json:
        return {"name": self.name, **self.over(defaults)}


class _Toolset(Body):
    default_config: ToolDefaults | None = None

    def _normalised(self, policy: Json, configs: Sequence[ToolConfig | McpToolConfig]) -> Json:
        _refuse_repeats([config.name for config in configs], "is configured twice")
        defaults = (self.default_config or ToolDefaults()).over({"enabled": True, "permission_policy": policy})
        own_fields = self.model_dump(exclude={"default_config", "configs"})
        return {**own_fields, "default_config": defaults, "configs": [each.normalised(defaults) for each in configs]}


class Toolset(_Toolset):
    type: Literal["agent_toolset_20260401"]
    configs: list[ToolConfig] | None = None

    def normalised(self) -> Json:
        return self._normalised(_ALLOW, self.configs or ())


class McpToolset(_Toolset):
    type: Literal["mcp_toolset"]
    mcp_server_name: Name
    configs: list[McpToolConfig] | None = None

    def normalised(self) -> Json:
        return self._normalised({"type": "always_ask"}, self.configs or ())


class McpServer(Body):
    type: Literal["url"]
    name: Name
    url: Url


def _check_schema(schema: Json) -> Json:
    """One schema that the model API refuses would fail every request of every session."""
    if schema.get("type") != "object":
        raise ValueError('its `type` must be "object"')
    if combinator := next((word for word in ("oneOf", "anyOf", "allOf") if word in schema), None):
        raise ValueError(f"the model API refuses `{combinator}` at the root of a schema")
    properties, required = schema.get("properties"), schema.get("required")
    if not isinstance(properties, dict | None):
        raise ValueError("its `properties` must be an object")
    if not isinstance(required, list | None) or not all(isinstance(name, str) for name in required or ()):
        raise ValueError("its `required` must be a list of names")
    return {key: value for key, value in schema.items() if value is not None}


class CustomTool(Body):
    type: Literal["custom"]
    name: Annotated[str, StringConstraints(pattern=r"^[a-zA-Z0-9_-]{1,128}$")]
    description: Annotated[str, StringConstraints(max_length=100_000), NotBlank]
    input_schema: Annotated[Json, AfterValidator(_check_schema)]
    permission_policy: Policy = None

    def normalised(self) -> Json:
        tool = self.model_dump()
        return tool | {"permission_policy": tool["permission_policy"] or _ALLOW}


def _refuse_repeats(names: list[str], complaint: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"`{name}` {complaint}")


def _check_tools(tools: list[Toolset | McpToolset | CustomTool]) -> list[Toolset | McpToolset | CustomTool]:
    _refuse_repeats([tool.type for tool in tools if isinstance(tool, Toolset)], "is listed twice")
    offered = enabled_tools([tool.normalised() for tool in tools])
    _refuse_repeats([tool["name"] for tool in offered], "is the name of two tools")
    return tools


def _check_mcp_pairs(agent: Json) -> None:
    servers = Counter(server["name"] for server in agent["mcp_servers"])
    toolsets = Counter(tool["mcp_server_name"] for tool in agent["tools"] if tool["type"] == "mcp_toolset")
    for name in servers | toolsets:
        if (servers[name], toolsets[name]) != (1, 1):
            raise InvalidRequest(f"mcp_servers: `{name}` needs exactly one server here and one mcp_toolset in `tools`.")


class SkillReference(Body):
    type: Literal["custom", "anthropic"]
    skill_id: Id
    version: Id | None = None


Tool = Annotated[Toolset | McpToolset | CustomTool, Field(discriminator="type")]


class ToolFields(Body):
    """What an update of a session can change."""

    tools: Annotated[list[Tool], Field(max_length=256), AfterValidator(_check_tools)] | None = None
    mcp_servers: Annotated[list[McpServer], Field(max_length=20)] | None = None

    def applied_to(self, current: Json) -> Json:
        document = current | self._changes(current)
        _check_mcp_pairs(document)
        check_options(document)
        return document

    def _changes(self, current: Json) -> Json:
        changes = {
            "tools": [tool.normalised() for tool in self.tools or ()],
            "mcp_servers": [server.model_dump() for server in self.mcp_servers or ()],
        }
        return self._given(changes)

    def _given(self, changes: Json) -> Json:
        return {field: value for field, value in changes.items() if field in self.model_fields_set}


class _Overridable(ToolFields):
    model: ModelField | None = None
    system: Annotated[str, StringConstraints(max_length=100_000)] | None = None
    skills: Annotated[list[SkillReference], Field(max_length=500)] | None = None

    @model_validator(mode="after")
    def _keeps_name_and_model(self) -> Self:
        for required in {"name", "model"} & self.model_fields_set:
            if getattr(self, required) is None:
                raise ValueError(f"{required}: cannot be cleared")
        return self

    def _changes(self, current: Json) -> Json:
        changes = {
            "model": self.model and self.model.normalised(current["model"]),
            "system": self.system or None,
            "skills": [skill.model_dump() | {"version": skill.version or "latest"} for skill in self.skills or ()],
        }
        return super()._changes(current) | self._given(changes)


class AgentWithOverrides(_Overridable):
    type: Literal["agent_with_overrides"]
    id: Id
    version: Version | None = None


class _AgentFields(_Overridable):
    name: Name | None = None
    description: Description | None = None
    metadata: MetadataPatch = None
    multiagent: Multiagent = None
    wakeful: Options | None = None
    execution_identity: Annotated[Json | None, unsupported("AWS execution roles", _SERVICE_ACCOUNT)] = None

    def _changes(self, current: Json) -> Json:
        changes = {
            "name": self.name,
            "description": self.description or None,
            "metadata": merge_metadata(current["metadata"], self.metadata),
            "multiagent": self.multiagent and self.multiagent.model_dump(),
            "wakeful": self.wakeful.normalised() if self.wakeful else {},
        }
        return super()._changes(current) | self._given(changes)


class AgentCreate(_AgentFields):
    name: Name
    model: ModelField

    def document(self) -> Json:
        blank: Json = {
            "name": None,
            "model": None,
            "description": None,
            "system": None,
            "tools": [],
            "metadata": {},
            "mcp_servers": [],
            "skills": [],
            "multiagent": None,
            "execution_identity": _SERVICE_ACCOUNT,
        }
        return self.applied_to(blank)


class AgentUpdate(_AgentFields):
    version: Version | None = None
