"""Google Cloud's Vertex AI, through streamRawPredict."""

import re
from collections.abc import AsyncIterator
from urllib.parse import quote

import anthropic
import google.auth.transport.requests  # noqa: F401  # The SDK would find it missing only at the first request.
import httpx2

from wakeful.settings import ModelFeature
from wakeful_harness.providers.cloud import Call, Cloud, required
from wakeful_harness.providers.provider import API_VERSION, Request
from wakeful_harness.reply import ModelFailure


class Vertex(Cloud[anthropic.AsyncAnthropicVertex]):
    features = frozenset(ModelFeature) - {
        ModelFeature.AUTO_CACHE,
        ModelFeature.INFERENCE_GEO,
        ModelFeature.SPEED,
        ModelFeature.URL_SOURCES,
    }
    max_request_bytes = 30_000_000

    def __init__(self) -> None:
        region, project = required("vertex", "CLOUD_ML_REGION"), required("vertex", "ANTHROPIC_VERTEX_PROJECT_ID")
        super().__init__(anthropic.AsyncAnthropicVertex, region=region, project_id=project)
        self._models = f"/projects/{project}/locations/{region}/publishers/anthropic/models"
        self._accepted_authorization: str | None = None

    def model_id(self, anthropic_id: str) -> str:
        return re.sub(r"-(\d{8})$", r"@\1", anthropic_id)

    def _call(self, request: Request) -> Call:
        path = f"{self._models}/{quote(request.model_id, safe='@')}:streamRawPredict"
        return Call(path, request.body(anthropic_version=API_VERSION, stream=True), request.beta_header())

    async def _send(self, call: Call) -> httpx2.Response:
        response = await super()._send(call)
        if response.status_code == 200:
            self._accepted_authorization = response.request.headers["authorization"]
        return response

    async def _refusal(self, response: httpx2.Response, chunks: AsyncIterator[bytes]) -> ModelFailure:
        failure = await super()._refusal(response, chunks)
        if response.status_code == 401:
            # The SDK would send a revoked token until it was due to expire. Where that one worked, so may a new one.
            self._client.credentials = None
            failure.retryable = response.request.headers["authorization"] == self._accepted_authorization
        return failure
