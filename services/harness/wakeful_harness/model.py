"""Streams one request from the Messages API."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import aiohttp

from wakeful.hosts import host_and_port, upstream_proxy
from wakeful.jsontext import Json, dumps, loads
from wakeful.settings import NO_MODEL_KEY, Settings
from wakeful_harness.reply import ModelFailure, Reply

OnPreview = Callable[[list[Json]], Awaitable[None]]

_API_VERSION = "2026-10-21"
_MAX_ERROR_BYTES = 2**20
_MAX_RETRY_AFTER_SECONDS = 24 * 3600
_WITHOUT_ADAPTIVE_THINKING = re.compile(r"claude-(3|(opus|sonnet|haiku)-4(-[015])?(-\d{8})?$)")


def request_options(model: Json) -> bytes:
    """The fields of a request that are not part of the conversation, as the start of a JSON object."""
    options: Json = {"model": model["id"], "stream": True, "cache_control": {"type": "ephemeral"}}
    if not model["id"].startswith("claude-"):
        options["max_tokens"] = 8192
    elif _WITHOUT_ADAPTIVE_THINKING.match(model["id"]):
        options["max_tokens"] = 32_000
    else:
        options |= {"max_tokens": 64_000, "thinking": {"type": "adaptive"}}
    if model["effort"]:
        options["output_config"] = {"effort": model["effort"]["type"]}
    if model["speed"] == "fast":
        options["speed"] = "fast"
    if model["inference_geo"]:
        options["inference_geo"] = model["inference_geo"]
    return dumps(options)[:-1]


class Model:
    def __init__(self, http: aiohttp.ClientSession, settings: Settings) -> None:
        self._http = http
        self._settings = settings
        self._key = settings.model_key()
        self._headers = {
            "x-api-key": self._key or "",
            "anthropic-version": _API_VERSION,
            "content-type": "application/json",
        }

    async def stream(self, model: Json, conversation: bytes, reply: Reply, preview: OnPreview | None = None) -> None:
        """Fills `reply`, which ends up either complete or with a failure. It never retries."""
        try:
            await self._stream(model, conversation, reply, preview)
            failure = ModelFailure("The model's stream ended before the reply did.")
        except ModelFailure as raised:
            failure = raised
        except TimeoutError:
            failure = ModelFailure("The model stopped answering.")
        except (aiohttp.ClientError, OSError) as error:
            failure = ModelFailure(f"The connection to the model failed: {type(error).__name__}: {error}")
        if not reply.complete:
            if self._key and len(self._key) >= 8:  # Gateways quote the key that they refuse.
                failure.message = failure.message.replace(self._key, "[the model key]")
                failure.api_message = failure.api_message.replace(self._key, "[the model key]")
            reply.failure = failure

    async def _stream(self, model: Json, conversation: bytes, reply: Reply, preview: OnPreview | None) -> None:
        if not self._key:
            raise ModelFailure(NO_MODEL_KEY, retryable=False)
        headers = self._headers
        if model["speed"] == "fast":
            headers = headers | {"anthropic-beta": "fast-mode-2026-02-01"}
        clock = asyncio.get_running_loop().time
        silence, stall = self._settings.model_silence_seconds, self._settings.model_stall_seconds
        stalled_at = clock() + stall
        async with (
            asyncio.timeout(silence) as deadline,
            self._http.post(
                f"{self._settings.model_base_url}/v1/messages",
                data=aiohttp.BytesPayload(request_options(model) + conversation),
                headers=headers,
                allow_redirects=False,  # The key would follow.
            ) as response,
        ):
            if response.status != 200:
                raise await _refusal(response)
            async for chunk in response.content.iter_any():
                seen_before = reply.events_seen
                if (previews := reply.feed(chunk)) and preview:
                    await preview(previews)
                if reply.complete:
                    if response.content.at_eof():
                        return
                    deadline.reschedule(clock() + 0.2)  # Only to keep the connection.
                    continue
                if reply.events_seen > seen_before:
                    stalled_at = clock() + stall
                deadline.reschedule(min(clock() + silence, stalled_at))


async def _refusal(response: aiohttp.ClientResponse) -> ModelFailure:
    body = b""
    while len(body) < _MAX_ERROR_BYTES and (chunk := await response.content.readany()):
        body += chunk
    try:
        error = loads(body)["error"]
    except (ValueError, LookupError, TypeError):
        error = body[:200].decode(errors="replace")
    failure = ModelFailure.from_api(error, f"The model API answered {response.status}")
    if response.status == 413:  # Often from a gateway, in words of its own.
        failure.type = "request_too_large"
    transient = response.status in (408, 409, 429) or response.status >= 500
    advice = response.headers.get("x-should-retry")
    failure.retryable = failure.type != "billing_error" and (advice == "true" if advice else transient)
    if re.fullmatch(r"\d+(\.\d+)?", retry_after := response.headers.get("retry-after", "")):
        failure.retry_after = min(float(retry_after), _MAX_RETRY_AFTER_SECONDS)
    return failure


@asynccontextmanager
async def open_model(settings: Settings) -> AsyncIterator[Model]:
    url = settings.model_base_url
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(),
        cookie_jar=aiohttp.DummyCookieJar(),
        proxy=upstream_proxy(url.partition(":")[0], *host_and_port(url)),  # `trust_env` would ask on every request.
    ) as http:
        yield Model(http, settings)
