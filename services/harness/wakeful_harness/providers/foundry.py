"""Microsoft Foundry, where a model's id is the name of a deployment."""

import os

import anthropic

from wakeful.errors import SetupError
from wakeful.settings import ModelFeature
from wakeful_harness.providers.cloud import Call, Cloud, required
from wakeful_harness.providers.provider import Request

_ADDRESSES = ("ANTHROPIC_FOUNDRY_RESOURCE", "ANTHROPIC_FOUNDRY_BASE_URL")


class Foundry(Cloud[anthropic.AsyncAnthropicFoundry]):
    features = frozenset(ModelFeature) - {ModelFeature.INFERENCE_GEO, ModelFeature.SPEED}

    def __init__(self) -> None:
        key = required("foundry", "ANTHROPIC_FOUNDRY_API_KEY")
        required("foundry", *_ADDRESSES)
        if all(name in os.environ for name in _ADDRESSES):
            raise SetupError(f"The foundry provider takes only one of {' and '.join(_ADDRESSES)}: unset the other.")
        super().__init__(anthropic.AsyncAnthropicFoundry, api_key=key)

    def _call(self, request: Request) -> Call:
        return Call("/v1/messages", request.body(model=request.model_id, stream=True), request.beta_header())
