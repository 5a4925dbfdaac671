"""What the clouds share: the `anthropic` SDK's client authenticates a request that we have already encoded.

Given `/v1/messages`, the clients want the body as objects, and copy it whole. So each cloud builds its own path.
They sign requests and refresh tokens in a thread.
"""

import os
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from typing import Any, Generic, NamedTuple, TypeVar

import anthropic
import httpx2

from wakeful.errors import SetupError
from wakeful.hosts import host_and_port
from wakeful_harness.providers import failures
from wakeful_harness.providers.provider import Provider, Request
from wakeful_harness.reply import ModelFailure

Client = TypeVar(
    "Client", bound=anthropic.AsyncAnthropicBedrock | anthropic.AsyncAnthropicVertex | anthropic.AsyncAnthropicFoundry
)


class Call(NamedTuple):
    path: str
    body: bytes
    headers: dict[str, str]


class Cloud(Provider, Generic[Client]):
    def __init__(self, make_client: Callable[..., Client], **arguments: str) -> None:
        try:
            self._client = make_client(**arguments, **_client_options())
            host_and_port(str(self._client.base_url))
        except (ValueError, httpx2.InvalidURL) as error:
            raise SetupError(f"The model provider's address is not valid: {error}.") from None
        self._has_had_credentials = False

    @abstractmethod
    def _call(self, request: Request) -> Call: ...

    @asynccontextmanager
    async def post(self, request: Request) -> AsyncIterator[AsyncIterator[bytes]]:
        response = await self._send(self._call(request))
        with failures.translated(failures.credentials_in(response.request.headers)):
            async with aclosing(response), aclosing(_chunks(response)) as chunks:
                if response.status_code != 200:
                    raise await self._refusal(response, chunks)
                yield chunks

    async def aclose(self) -> None:
        await self._client.close()

    async def _refusal(self, response: httpx2.Response, chunks: AsyncIterator[bytes]) -> ModelFailure:
        return await failures.refusal(response.status_code, response.headers, chunks)

    async def _send(self, call: Call) -> httpx2.Response:
        try:
            result: object = await self._client.post(
                call.path,
                cast_to=object,
                content=call.body,
                options={"headers": call.headers},
                stream=True,
                stream_cls=anthropic.AsyncStream[Any],
            )
        except anthropic.APIConnectionError as error:  # The SDK keeps credentials out of these.
            raise failures.lost_connection(error) from None
        except Exception as error:
            # Credential sources raise all sorts, and their text can quote a secret. One that has worked may again.
            raise ModelFailure(
                f"Could not get credentials for the model provider ({type(error).__name__}). Check the harness's own.",
                retryable=self._has_had_credentials or bool(getattr(error, "retryable", False)),
                type="authentication_error",
            ) from None
        self._has_had_credentials = True
        assert isinstance(result, _Unread)
        return result.response


def required(provider: str, *variables: str) -> str:
    """The first of these variables that is set."""
    for name in variables:
        if value := os.environ.get(name, "").strip():
            return value
    raise SetupError(f"The {provider} provider needs {' or '.join(variables)}: set it, and start again.")


def _client_options() -> dict[str, Any]:
    """Retries and timeouts are ours, and credentials would follow a redirect."""
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=100)
    return {
        "http_client": anthropic.DefaultAsyncHttpxClient(follow_redirects=False, limits=limits),
        "max_retries": 0,
        "timeout": None,
        "open_telemetry": False,
        # Having any middleware also makes Bedrock's client turn AWS's frames into server-sent events.
        "middleware": [_leave_unread],
    }


class _Unread(NamedTuple):
    response: httpx2.Response


async def _leave_unread(request: anthropic.APIRequest, call_next: anthropic.AsyncCallNext) -> Any:
    """The SDK passes on a result that it does not know. It would parse a stream, and read an error however long."""
    return _Unread((await call_next(request)).http_response)


async def _chunks(response: httpx2.Response) -> AsyncGenerator[bytes, None]:
    try:
        async for chunk in response.aiter_bytes():
            yield chunk
    except (anthropic.APIConnectionError, httpx2.TransportError) as error:
        raise failures.lost_connection(error) from None
    except Exception as error:  # The decoders of AWS's frames have no common exception.
        raise ModelFailure(f"The model's stream is malformed: {type(error).__name__}") from None
