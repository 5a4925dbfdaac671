"""Amazon Bedrock, through InvokeModelWithResponseStream."""

import re
from urllib.parse import quote

import anthropic
from boto3 import Session  # type: ignore[import-untyped]
from botocore.exceptions import BotoCoreError  # type: ignore[import-untyped]

from wakeful.errors import SetupError
from wakeful.settings import ModelFeature
from wakeful_harness.providers.cloud import Call, Cloud, required
from wakeful_harness.providers.provider import API_VERSION, Request
from wakeful_harness.reply import ModelFailure


class Bedrock(Cloud[anthropic.AsyncAnthropicBedrock]):
    features = frozenset(ModelFeature) - {
        ModelFeature.AUTO_CACHE,
        ModelFeature.COMPACTION,
        ModelFeature.INFERENCE_GEO,
        ModelFeature.SPEED,
        ModelFeature.URL_SOURCES,
        ModelFeature.WEB_SEARCH,
    }
    max_request_bytes = 20_000_000

    def __init__(self) -> None:
        try:
            if not Session().region_name:
                required("bedrock", "AWS_REGION")
        except BotoCoreError as error:
            raise SetupError(f"The bedrock provider cannot use the AWS configuration: {error}.") from None
        super().__init__(anthropic.AsyncAnthropicBedrock)

    def model_id(self, anthropic_id: str) -> str:
        """Current models are served only through an inference profile."""
        if not anthropic_id.startswith("claude-"):
            return anthropic_id
        return "global.anthropic." + re.sub(r"-\d{8}$", r"\g<0>-v1:0", anthropic_id)

    def _call(self, request: Request) -> Call:
        if request.model_id.partition(";")[0] in ("", ".", ".."):  # It would have us sign a request to another path.
            raise ModelFailure(f"There is no model {request.model_id!r}.", retryable=False, type="not_found_error")
        betas = {"anthropic_beta": request.betas} if request.betas else {}
        path = f"/model/{quote(request.model_id, safe=':')}/invoke-with-response-stream"
        return Call(path, request.body(anthropic_version=API_VERSION, **betas), {})
