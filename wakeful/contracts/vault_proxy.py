from typing import Protocol

from msgspec import Struct

from wakeful.contracts.hands import Origin
from wakeful.contracts.sandbox import RunsCalls
from wakeful.contracts.session import Repository
from wakeful.jsontext import Json

WEBHOOK_SECONDS = 15  # for an endpoint to answer


class SandboxSetup(Struct):
    placeholders: dict[str, str]  # by the name of their variable
    certificates: str  # PEM, to be trusted beside the public roots
    repositories: list[Repository]
    errors: list[Json]
    mirrors: dict[str, str]  # URLs by package manager


class McpListing(Struct):
    tools: list[Json]  # each with `name`, `description` and `input_schema`, as the server has them
    error: Json | None = None


class WebhookOutcome(Struct):
    status_code: int | None = None
    error: str | None = None  # None if the endpoint accepted the event


class VaultProxy(RunsCalls, Protocol):
    """No call returns a secret. The calls that it runs are MCP tools and `web_fetch`."""

    async def save_secret(self, secret_id: str, fields: dict[str, str | None]) -> None:
        """Sets these fields, and keeps the others."""

    async def copy_token(self, repository_id: str, copy_id: str) -> None:
        """From a session's repository or a deployment's, to one of a session that has not been committed yet."""

    async def discard_secrets(self, secret_ids: list[str]) -> None: ...

    async def validate_oauth(self, credential_id: str) -> Json:
        """The `status`, `mcp_probe`, `refresh` and `has_refresh_token` of a validation."""

    async def send_webhook(self, endpoint_id: str, url: str, event_id: str, body: bytes) -> WebhookOutcome:
        """One attempt, signed with the endpoint's `signing_secret`."""

    async def sandbox_setup(self, origin: Origin) -> SandboxSetup: ...

    async def list_mcp_tools(self, session_id: str, agent_id: str, server: str) -> McpListing: ...
