"""Turns each provider's errors into those of the Messages API, by which the harness retries and repairs."""

import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager

from wakeful.jsontext import Json, loads
from wakeful_harness.reply import ModelFailure

_MAX_ERROR_BYTES = 2**20
_MAX_RETRY_AFTER_SECONDS = 24 * 3600
_MIN_CREDENTIAL_LENGTH = 8

_TYPE_OF_STATUS = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    429: "rate_limit_error",
    503: "overloaded_error",
    529: "overloaded_error",
}
# Bedrock names its errors, and in mid-stream the name is all there is. Each has a type, and is transient or not.
_AWS_ERRORS = {
    "throttlingexception": ("rate_limit_error", True),
    "servicequotaexceededexception": ("rate_limit_error", True),
    "serviceunavailableexception": ("overloaded_error", True),
    "modelnotreadyexception": ("overloaded_error", True),
    "modeltimeoutexception": ("timeout_error", True),
    "internalserverexception": ("api_error", True),
    "modelstreamerrorexception": ("api_error", True),
    "modelerrorexception": ("api_error", True),
    "validationexception": ("invalid_request_error", False),
    "expiredtokenexception": ("authentication_error", False),
    "unrecognizedclientexception": ("authentication_error", False),
    "invalidsignatureexception": ("authentication_error", False),
}
# Bedrock and Google say so with a 400.
_TOO_MANY_BYTES = re.compile(r"at 'body' failed to satisfy constraint: Member must have length|payload size exceeds")
# The words of Bedrock, llama.cpp and vLLM.
_TOO_MANY_TOKENS = re.compile(r"Input is too long|exceeds the available context size|maximum context length")


def lost_connection(error: Exception) -> ModelFailure:
    return ModelFailure(f"The connection to the model failed: {type(error).__name__}: {error}")


async def refusal(status: int, headers: Mapping[str, str], chunks: AsyncIterator[bytes]) -> ModelFailure:
    body = b""
    async for chunk in chunks:
        if len(body := body + chunk) >= _MAX_ERROR_BYTES:
            break
    error = _error_in(body)
    aws_name = headers.get("x-amzn-errortype", "").partition(":")[0]
    if status == 413:  # Often from a gateway, in words of its own.
        error["type"] = "request_too_large"
    elif aws_name.lower() in _AWS_ERRORS:
        error["type"] = aws_name
    elif not str(error.get("type")).endswith(("_error", "request_too_large")):
        error["type"] = _TYPE_OF_STATUS.get(status, "api_error")
    failure = ModelFailure.from_api(error, f"The model API answered {status}")
    transient = status in (408, 409, 429) or status >= 500
    advice = headers.get("x-should-retry")
    failure.retryable = failure.type != "billing_error" and (advice == "true" if advice else transient)
    if re.fullmatch(r"\d+(\.\d+)?", retry_after := headers.get("retry-after", "")):
        failure.retry_after = min(float(retry_after), _MAX_RETRY_AFTER_SECONDS)
    return failure


def _error_in(body: bytes) -> Json:
    match _parsed(body):
        # Google puts the envelope in a list when a stream was asked for. Bedrock has no envelope.
        case {"error": dict(error)} | [{"error": dict(error)}]:
            return error
        case {"error": str(message)} | {"message": str(message)} | {"Message": str(message)}:
            return {"message": message}
    return {"message": body[:200].decode(errors="replace")}


def _parsed(body: bytes) -> object:
    try:
        return loads(body)
    except ValueError:
        return None


def credentials_in(headers: Mapping[str, str]) -> list[str]:
    """Gateways quote the key that they refuse, and AWS the headers of a signature that it refuses."""
    found = re.findall(r"(?<=^Bearer )\S+|(?<=Credential=)\w+|(?<=Signature=)\w+", headers.get("authorization", ""))
    found += [headers.get(name, "") for name in ("x-api-key", "x-amz-security-token")]
    return [each for each in found if len(each) >= _MIN_CREDENTIAL_LENGTH]


@contextmanager
def translated(credentials: list[str]) -> Iterator[None]:
    try:
        yield
    except ModelFailure as failure:
        failure.type, failure.retryable = _AWS_ERRORS.get(failure.type.lower(), (failure.type, failure.retryable))
        if _TOO_MANY_BYTES.search(failure.api_message):
            failure.type = "request_too_large"
        elif _TOO_MANY_TOKENS.search(failure.api_message):  # The Messages API has no code for this, only its words.
            failure.type, failure.retryable = "invalid_request_error", False
            failure.api_message = f"prompt is too long: {failure.api_message}"
        for credential in credentials:
            failure.message = _without(credential, failure.message)
            failure.api_message = _without(credential, failure.api_message)
        raise


def _without(credential: str, text: str) -> str:
    """A message that was cut short may hold only the start of it."""
    first, *others = text.split(credential[:_MIN_CREDENTIAL_LENGTH])
    rest = credential[_MIN_CREDENTIAL_LENGTH:]
    return "[the model key]".join(
        [first, *("" if rest.startswith(each) else each.removeprefix(rest) for each in others)]
    )
