"""Providers that take a plain `POST /v1/messages`, for which an SDK would only cost time."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp

from wakeful.errors import SetupError
from wakeful.hosts import host_and_port, upstream_proxy
from wakeful.settings import ModelFeature, Settings
from wakeful_harness.providers import failures
from wakeful_harness.providers.provider import API_VERSION, Provider, Request


class _Direct(Provider):
    def __init__(self, url: str, headers: dict[str, str]) -> None:
        self._url = f"{url}/v1/messages"
        self._headers = headers | {"content-type": "application/json"}
        self._credentials = failures.credentials_in(headers)
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=upstream_proxy(url.partition(":")[0], *host_and_port(url)),  # `trust_env` would ask on every request.
        )

    @asynccontextmanager
    async def post(self, request: Request) -> AsyncIterator[AsyncIterator[bytes]]:
        with failures.translated(self._credentials):
            try:
                async with self._http.post(
                    self._url,
                    data=aiohttp.BytesPayload(request.body(model=request.model_id, stream=True)),
                    headers=self._headers | request.beta_header(),
                    allow_redirects=False,  # The key would follow.
                ) as response:
                    if response.status != 200:
                        raise await failures.refusal(response.status, response.headers, response.content.iter_any())
                    yield response.content.iter_any()
            except (aiohttp.ClientError, OSError) as error:
                raise failures.lost_connection(error) from None

    async def aclose(self) -> None:
        await self._http.close()


class Anthropic(_Direct):
    features = frozenset(ModelFeature)

    def __init__(self, settings: Settings) -> None:
        headers = {"x-api-key": settings.model_key() or "", "anthropic-version": API_VERSION}
        super().__init__(settings.model_base_url or "https://api.anthropic.com", headers)


class Compatible(_Direct):
    features = frozenset({ModelFeature.IMAGES})
    max_tokens = 8192

    def __init__(self, settings: Settings) -> None:
        if not settings.model_base_url:
            raise SetupError("The compatible provider needs WAKEFUL_MODEL_BASE_URL: set it to your server's address.")
        headers = {"anthropic-version": "2023-06-01"}  # The version that other servers copy.
        if key := settings.model_key():
            headers |= {"x-api-key": key, "authorization": f"Bearer {key}"}  # Some read one, and some the other.
        super().__init__(settings.model_base_url, headers)
