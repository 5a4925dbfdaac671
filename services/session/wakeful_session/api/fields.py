"""Building blocks of request models."""

import re
from typing import Annotated, Any, NoReturn

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from wakeful import hosts
from wakeful.errors import InvalidRequest, not_supported

MAX_INTEGER = 2**31 - 1

# The sandbox sets these itself, and its way out depends on them.
_RESERVED_NAME = re.compile(
    r"HOME|USER|PWD|APT_CONFIG|PIP_CERT|WAKEFUL_(CALL_ID|SHELL)"
    r"|(HTTPS?|ALL|NO)_PROXY|SSL_CERT_FILE|\w+_CA_BUNDLE|\w+_CAINFO|NODE_EXTRA_CA_CERTS|NPM_CONFIG_CAFILE",
    re.IGNORECASE,
)


class Body(BaseModel):
    """Strict, so that a misspelt field or a wrong type is refused rather than guessed at."""

    model_config = ConfigDict(extra="forbid", strict=True)


def refuse(feature: str) -> NoReturn:
    raise ValueError(not_supported(feature))


def unsupported(feature: str, *allowed: object) -> BeforeValidator:
    """For a field of the hosted API that we accept only when it asks for nothing."""
    return BeforeValidator(lambda value: refuse(feature) if value and value not in allowed else value)


def unsupported_types(features: dict[str, str]) -> BeforeValidator:
    """For members of a tagged union that the hosted API has and we lack."""

    def check(value: Any) -> Any:
        if isinstance(value, dict) and (feature := features.get(str(value.get("type")))):
            refuse(feature)
        return value

    return BeforeValidator(check)


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


def _host(name: str) -> str:
    try:
        if ":" not in name:
            return hosts.normal_host(name.strip())
    except ValueError:
        pass
    raise ValueError("must be a host name or an IPv4 address, without a scheme, port or path")


def _host_pattern(entry: str) -> str:
    return f"*.{_host(entry[2:])}" if entry.startswith("*.") else _host(entry)


def _host_and_path(entry: str) -> str:
    host, slash, path = entry.strip().partition("/")
    if not re.fullmatch(r"[^\x00-\x20\x7f?#*]{0,1000}", path):
        raise ValueError("its path must have at most 1,000 characters, and no space, wildcard or query")
    return _host(host) + slash + path


def _url(url: str) -> str:
    hosts.host_and_port(url)
    return url


def _free_name(name: str) -> str:
    if _RESERVED_NAME.fullmatch(name):
        raise ValueError(f"the sandbox needs {name} for itself")
    return name


def _recognisable(secret: str) -> str:
    if len(secret.strip()) < 8:
        raise ValueError("must have 8 characters or more, so that an echo of it can be told from other text")
    return secret


Recognisable = AfterValidator(_recognisable)
Host = Annotated[str, AfterValidator(_host)]
HostAndPath = Annotated[str, AfterValidator(_host_and_path)]
HostPattern = Annotated[str, AfterValidator(_host_pattern)]
Url = Annotated[str, StringConstraints(max_length=2048), AfterValidator(_url)]
# It goes in a header, and often comes from a file with a newline at its end.
Token = Annotated[str, StringConstraints(strip_whitespace=True, max_length=16_384, pattern=r"^[ -~]+$"), Recognisable]
NotBlank = AfterValidator(_not_blank)
Id = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]{1,128}$")]
Name = Annotated[str, StringConstraints(max_length=256), NotBlank]
HandName = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9-]{0,31}$")]
VariableName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,254}$"), AfterValidator(_free_name)]
Description = Annotated[str, StringConstraints(max_length=2048)]
Version = Annotated[int, Field(ge=1, le=MAX_INTEGER)]
MetadataPatch = dict[str, str | None] | None


def merge_metadata(current: dict[str, str], patch: MetadataPatch) -> dict[str, str]:
    merged = {key: value for key, value in (current | (patch or {})).items() if value is not None}
    if len(merged) > 16:
        raise InvalidRequest("metadata: at most 16 keys are allowed.", "invalid_metadata")
    for key, value in merged.items():
        if not 0 < len(key) <= 64:
            raise InvalidRequest("metadata: a key must have 1 to 64 characters.", "invalid_metadata")
        if len(value) > 512:
            raise InvalidRequest(f"metadata.{key}: at most 512 characters are allowed.", "invalid_metadata")
    return merged
