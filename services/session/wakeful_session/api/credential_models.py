"""A credential's `auth` as clients write it, and its two halves: what may be shown, and the secret."""

import re
from datetime import UTC, datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from wakeful import hosts
from wakeful.errors import InvalidRequest
from wakeful.jsontext import Json
from wakeful_session.api.fields import Body, HostPattern, NotBlank, Recognisable, Token, Url, VariableName
from wakeful_session.api.paging import Moment

SecretFields = dict[str, str | None]

_BY_TYPE = Field(discriminator="type")
_Expiry = Annotated[Moment, Field(strict=False)]
_Text = Annotated[str, StringConstraints(max_length=2048)]
_Value = Annotated[str, StringConstraints(max_length=65_536), Recognisable]

_NO_PLACE_FOR_A_PLACEHOLDER = re.compile(r"PATH|SHELL|LANG|TERM|IFS|BASH_ENV|NODE_OPTIONS|LD_\w+", re.IGNORECASE)


def _harmless(name: str) -> str:
    if _NO_PLACE_FOR_A_PLACEHOLDER.fullmatch(name):
        raise ValueError(f"the sandbox needs {name} for itself")
    return name


def unique_key(auth: Json) -> str:
    """No two active credentials of a vault share it."""
    return str(auth.get("secret_name") or hosts.normal_url(auth["mcp_server_url"]))


class BearerUpdate(Body):
    type: Literal["static_bearer"]
    token: Token | None = None

    def split(self, shown: Json) -> tuple[Json, SecretFields]:
        return shown, {"token": self.token} if self.token else {}


class BearerCreate(BearerUpdate):
    token: Token
    mcp_server_url: Url

    def blank(self) -> Json:
        return {"type": self.type, "mcp_server_url": self.mcp_server_url}


class ClientAuth(Body):
    type: Literal["none", "client_secret_basic", "client_secret_post"]
    client_secret: Token | None = None

    @model_validator(mode="after")
    def _public_clients_have_no_secret(self) -> Self:
        if self.type == "none" and self.client_secret:
            raise ValueError('`client_secret` cannot go with the type "none"')
        return self


class RefreshUpdate(Body):
    refresh_token: Token | None = None
    scope: _Text | None = None
    token_endpoint_auth: ClientAuth | None = None


class RefreshCreate(RefreshUpdate):
    refresh_token: Token
    token_endpoint_auth: ClientAuth
    client_id: Annotated[_Text, NotBlank]
    token_endpoint: Url
    resource: _Text | None = None


class OAuthUpdate(Body):
    type: Literal["mcp_oauth"]
    access_token: Token | None = None
    expires_at: _Expiry | None = None
    refresh: RefreshUpdate | None = None

    def split(self, shown: Json) -> tuple[Json, SecretFields]:
        secret: SecretFields = {"token": self.access_token} if self.access_token else {}
        if "expires_at" in self.model_fields_set:
            secret["expires_at"] = self.expires_at.isoformat() if self.expires_at else None
        if not self.refresh:
            return shown, secret
        if not shown["refresh"]:
            raise InvalidRequest("auth.refresh: this credential was made without a token endpoint.")
        refresh = shown["refresh"] | self.refresh.model_dump(include={"scope"}, exclude_unset=True)
        if self.refresh.refresh_token:
            secret["refresh_token"] = self.refresh.refresh_token
        if client := self.refresh.token_endpoint_auth:
            if client.client_secret or client.type == "none":
                secret["client_secret"] = client.client_secret
            elif refresh["token_endpoint_auth"]["type"] == "none":
                raise InvalidRequest("auth.refresh.token_endpoint_auth.client_secret: Field required.")
            refresh["token_endpoint_auth"] = {"type": client.type}
        return shown | {"refresh": refresh}, secret

    def check_expiry(self) -> None:
        if self.expires_at and self.expires_at < datetime.now(UTC):
            raise InvalidRequest("auth.expires_at: must be in the future.")


class OAuthCreate(OAuthUpdate):
    access_token: Token
    mcp_server_url: Url
    refresh: RefreshCreate | None = None

    def blank(self) -> Json:
        fixed = self.refresh and self.refresh.model_dump(include={"client_id", "token_endpoint", "resource"})
        refresh = fixed and {**fixed, "scope": None, "token_endpoint_auth": {"type": "none"}}
        return {"type": self.type, "mcp_server_url": self.mcp_server_url, "refresh": refresh}


class AnyHost(Body):
    type: Literal["unrestricted"]


class ListedHosts(Body):
    type: Literal["limited"]
    allowed_hosts: Annotated[list[HostPattern], Field(min_length=1, max_length=16)]


class Location(Body):
    header: bool = False
    body: bool = False


class VariableUpdate(Body):
    type: Literal["environment_variable"]
    secret_value: _Value | None = None
    networking: Annotated[AnyHost | ListedHosts, _BY_TYPE] | None = None
    injection_location: Location = Location()

    def split(self, shown: Json) -> tuple[Json, SecretFields]:
        location = shown["injection_location"] | self.injection_location.model_dump(exclude_unset=True)
        if not any(location.values()):
            raise InvalidRequest("auth.injection_location: `header` or `body` must be true.")
        networking = self.networking.model_dump() if self.networking else shown["networking"]
        secret: SecretFields = {"secret_value": self.secret_value} if self.secret_value else {}
        return shown | {"networking": networking, "injection_location": location}, secret


class VariableCreate(VariableUpdate):
    secret_name: Annotated[VariableName, AfterValidator(_harmless)]
    secret_value: _Value
    networking: Annotated[AnyHost | ListedHosts, _BY_TYPE]

    def blank(self) -> Json:
        everywhere = "injection_location" not in self.model_fields_set
        location = {"header": everywhere, "body": everywhere}
        return {"type": self.type, "secret_name": self.secret_name, "injection_location": location}


AuthCreate = Annotated[BearerCreate | OAuthCreate | VariableCreate, _BY_TYPE]
AuthUpdate = Annotated[BearerUpdate | OAuthUpdate | VariableUpdate, _BY_TYPE]
