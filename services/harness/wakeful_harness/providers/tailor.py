"""Cuts a request down to what its provider supports. No I/O happens here.

The same conversation always gives the same result, which thinking blocks and the prompt cache depend on. A block
is replaced in place and never removed, so that the paths in the provider's errors still hold for the transcript.
"""

import re
from collections.abc import Iterator, Sequence

from wakeful.events import text_content
from wakeful.jsontext import Json, dumps, loads
from wakeful.settings import ModelFeature, Settings
from wakeful_harness.providers.provider import Provider, Request
from wakeful_harness.reply import ModelFailure

_CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
_FAST_BETA = "fast-mode-2026-02-01"
_FEATURE_OF_BETA = {_FAST_BETA: ModelFeature.SPEED, "compact-2026-09-04": ModelFeature.COMPACTION}
_FEATURE_OF_BLOCK = {
    "image": ModelFeature.IMAGES,
    "document": ModelFeature.DOCUMENTS,
    "search_result": ModelFeature.SEARCH_RESULTS,
    "compaction": ModelFeature.COMPACTION,  # A session can outlive a change of provider.
}
_FEATURES_OF_CONVERSATIONS = {
    *_FEATURE_OF_BLOCK.values(),
    ModelFeature.AUTO_CACHE,
    ModelFeature.CACHE_CONTROL,
    ModelFeature.URL_SOURCES,
    ModelFeature.WEB_SEARCH,
}
# These have neither adaptive thinking nor compaction.
_BEFORE_CLAUDE_4_6 = re.compile(r"claude-(3|(opus|sonnet|haiku)-4(-[015])?(-\d{8})?$)")


class Tailor:
    def __init__(self, provider: Provider, settings: Settings) -> None:
        self._provider = provider
        self._features = settings.features_of_model(provider.features)
        self._ids = settings.model_id_map()
        self._max_tokens = settings.model_max_tokens or provider.max_tokens

    def compacts(self, model: Json) -> bool:
        return ModelFeature.COMPACTION in self._features and _is_current_claude(model["id"])

    def request(self, model: Json, conversation: bytes, betas: Sequence[str]) -> Request:
        """Raises `ModelFailure` if the request is for something that the provider lacks."""
        options = self._options(model)
        wanted = dict.fromkeys([*betas, _FAST_BETA] if "speed" in options else betas)
        allowed = [beta for beta in wanted if _FEATURE_OF_BETA.get(beta, ModelFeature.BETAS) in self._features]
        if not self._features >= _FEATURES_OF_CONVERSATIONS:  # Otherwise it need not even be parsed.
            conversation = b"," + dumps(self._fitted(loads(b"{" + conversation[1:])))[1:]
        return Request(self._model_id(model["id"]), options, conversation, allowed)

    def _model_id(self, anthropic_id: str) -> str:
        if mapped := self._ids.get(anthropic_id) or self._ids.get("*"):
            return mapped.replace("*", anthropic_id)
        return self._provider.model_id(anthropic_id)

    def _options(self, model: Json) -> Json:
        is_current = _is_current_claude(model["id"])
        usual_max_tokens = 64_000 if is_current else 32_000 if model["id"].startswith("claude-") else 8192
        options: Json = {"max_tokens": self._max_tokens or usual_max_tokens}
        if self._features >= {ModelFeature.CACHE_CONTROL, ModelFeature.AUTO_CACHE}:
            options |= _CACHE_MARK
        if is_current and ModelFeature.THINKING in self._features:
            options["thinking"] = {"type": "adaptive"}
        if model["effort"] and ModelFeature.EFFORT in self._features:
            options["output_config"] = {"effort": model["effort"]["type"]}
        if model["speed"] == "fast" and ModelFeature.SPEED in self._features:
            options["speed"] = "fast"
        if model["inference_geo"] not in (None, "global"):  # Left out, it would let the data go anywhere.
            self._require(ModelFeature.INFERENCE_GEO)
        if model["inference_geo"] and ModelFeature.INFERENCE_GEO in self._features:
            options["inference_geo"] = model["inference_geo"]
        return options

    def _fitted(self, conversation: Json) -> Json:
        tools, messages = conversation.get("tools", []), conversation["messages"]
        if "compaction" in conversation:
            self._require(ModelFeature.COMPACTION)
        if any(tool.get("type", "").startswith("web_search_") for tool in tools):
            self._require(ModelFeature.WEB_SEARCH)
        blocks = [block for message in messages for block in _blocks_in(message["content"])]
        for block in blocks:
            if not self._can_read(block):
                _turn_into_text(block)
        if ModelFeature.CACHE_CONTROL not in self._features:
            for each in (*tools, *_blocks_in(conversation.get("system")), *blocks):
                each.pop("cache_control", None)
        elif ModelFeature.AUTO_CACHE not in self._features and messages:
            _mark_end(messages[-1])
        return conversation

    def _require(self, feature: ModelFeature) -> None:
        if feature not in self._features:
            message = f"The provider's features do not include {feature} (see WAKEFUL_MODEL_FEATURES)."
            raise ModelFailure(message, retryable=False, type="invalid_request_error")

    def _can_read(self, block: Json) -> bool:
        if (feature := _FEATURE_OF_BLOCK.get(block["type"])) is None:
            return True
        return feature in self._features and (ModelFeature.URL_SOURCES in self._features or not _url_of(block))


def _is_current_claude(model_id: str) -> bool:
    return model_id.startswith("claude-") and not _BEFORE_CLAUDE_4_6.match(model_id)


def _blocks_in(content: list[Json] | str | None) -> Iterator[Json]:
    for block in content if isinstance(content, list) else ():
        yield block
        if block["type"] == "tool_result":
            yield from _blocks_in(block.get("content"))


def _mark_end(message: Json) -> None:
    """Where a top-level `cache_control` would put its mark."""
    if isinstance(message["content"], str):
        message["content"] = text_content(message["content"])
    if message["content"]:
        message["content"][-1] |= _CACHE_MARK


def _url_of(block: Json) -> str | None:
    source = block.get("source")
    return source.get("url") if isinstance(source, dict) else None


def _turn_into_text(block: Json) -> None:
    text = "\n".join(filter(None, _lines_of(block)))
    for name in block.keys() - {"cache_control"}:
        del block[name]
    block |= {"type": "text", "text": text if text.strip() else "(empty)"}


def _lines_of(block: Json) -> list[str | None]:
    heading = [block.get("title"), block.get("context")]
    match block:
        case {"type": "compaction"}:
            return [block.get("content")]
        case {"type": "search_result"}:
            return [*heading, block["source"], *(each["text"] for each in block["content"])]
        case {"source": {"type": "text", "data": text}}:
            return [*heading, text]
    place = f" at {url}" if (url := _url_of(block)) else ""
    return [*heading, f"[The {block['type']}{place} is not shown, because this model's provider cannot read it.]"]
