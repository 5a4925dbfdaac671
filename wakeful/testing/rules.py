"""The rules by which the Messages API refuses a request, from its documentation."""

import base64
import hashlib
import io
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, NoReturn

from PIL import Image

from wakeful.jsontext import Json
from wakeful.testing.script import HttpError, blocks_of

MAX_REQUEST_BYTES = 32_000_000
MAX_IMAGES = 100
MAX_IMAGE_BASE64_BYTES = 5 * 2**20

THINKING_TYPES = ("thinking", "redacted_thinking")

_BASE64_DATA = re.compile(rb'"data": "[A-Za-z0-9+/=]{100,}"')
_MEDIA_TOKENS = 1000  # however many bytes it has


def check(body: Json, betas: str) -> None:
    """Raises `HttpError`."""
    for name in ("model", "max_tokens", "messages"):
        if not body.get(name):
            _refuse(f"{name}: Field required")
    for name in {"temperature", "top_p", "top_k"} & body.keys():
        _refuse(f"{name}: Extra inputs are not permitted")
    _check_tools(body.get("tools", []))
    _check_text(body)
    _check_pairing(body["messages"])
    _check_thinking(body)
    _check_compaction(body, betas)
    _check_media(body["messages"])
    marked = [body, *body.get("tools", []), *_system(body), *(block for _, block in _walk(body["messages"]))]
    if sum("cache_control" in each for each in marked) > 4:
        _refuse("A maximum of 4 blocks with cache_control may be provided.")


def sign_summary(summary: str) -> str:
    return hashlib.sha256(summary.encode()).hexdigest()


class Prefix:
    """A digest of a conversation so far, blind to what the API also ignores."""

    def __init__(self, body: Json) -> None:
        self._digest = hashlib.sha256()
        self.tokens = 0
        self._add([sorted(body.get("tools", []), key=lambda tool: tool["name"]), _system(body)])

    def add(self, role: str, block: Json) -> None:
        if block["type"] not in THINKING_TYPES:  # Removing all of them is allowed.
            self._add([role, block])

    def key(self) -> str:
        return self._digest.hexdigest()

    def sign(self, block: Json) -> str:
        said = {name: value for name, value in block.items() if name != "signature"}
        return hashlib.sha256(self.key().encode() + _canonical(said)).hexdigest()

    def _add(self, value: object) -> None:
        encoded = _canonical(value)
        self._digest.update(encoded)
        self.tokens += len(_BASE64_DATA.sub(b"." * 4 * _MEDIA_TOKENS, encoded)) // 4


def _canonical(value: object) -> bytes:
    def unmarked(each: Any) -> Any:
        if isinstance(each, dict):
            return {name: unmarked(inner) for name, inner in each.items() if name != "cache_control"}
        return [unmarked(inner) for inner in each] if isinstance(each, list) else each

    return json.dumps(unmarked(value), sort_keys=True).encode()


def _refuse(message: str, details: Json | None = None) -> NoReturn:
    raise HttpError(400, "invalid_request_error", message, details)


def _system(body: Json) -> list[Json]:
    return blocks_of({"content": body.get("system")})


def _walk(messages: list[Json]) -> Iterator[tuple[str, Json]]:
    for number, message in enumerate(messages):
        for index, block in enumerate(blocks_of(message)):
            path = f"messages.{number}.content.{index}"
            yield path, block
            for place, inner in enumerate(blocks_of(block) if block["type"] == "tool_result" else ()):
                yield f"{path}.content.{place}", inner


def _check_tools(tools: list[Json]) -> None:
    if len({tool["name"] for tool in tools}) < len(tools):
        _refuse("tools: Tool names must be unique.")
    for index, tool in enumerate(tools):
        if not re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", tool["name"]):
            _refuse(f"tools.{index}.name: String should match pattern '^[a-zA-Z0-9_-]{{1,128}}$'")
        schema = {"type": "object"} if tool.get("type", "").startswith("web_search_") else tool["input_schema"]
        if schema.get("type") != "object" or schema.keys() & {"oneOf", "anyOf", "allOf"}:
            _refuse(f"tools.{index}.input_schema: must be an object, without oneOf, anyOf or allOf at its root")


def _check_text(body: Json) -> None:
    for number, message in enumerate(body["messages"]):
        if not blocks_of(message):
            _refuse(f"messages.{number}: all messages must have non-empty content")
    for path, block in [*(("system", block) for block in _system(body)), *_walk(body["messages"])]:
        if block["type"] == "text" and not block["text"].strip():
            _refuse(f"{path}: text content blocks must contain non-whitespace text")
        if block["type"] == "tool_result" and block.get("is_error") and not blocks_of(block):
            _refuse(f"{path}: a tool_result's content cannot be empty if is_error is true")


def _check_pairing(messages: list[Json]) -> None:
    unanswered: list[str] = []
    for role, turn in itertools.groupby(messages, key=lambda message: message["role"]):
        blocks = [block for message in turn for block in blocks_of(message)]
        if role == "assistant":
            unanswered = [block["id"] for block in blocks if block["type"] == "tool_use"]
            continue
        answered = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        if sorted(answered) != sorted(unanswered):
            _refuse(f"messages: the calls {unanswered} need one tool_result each in the next turn, not {answered}")
        if any(block["type"] != "tool_result" for block in blocks[: len(answered)]):
            _refuse("messages: tool_result blocks must come before other content")
        unanswered = []
    if unanswered:
        _refuse(f"messages: the calls {unanswered} have no tool_result")


def _check_thinking(body: Json) -> None:
    prefix = Prefix(body)
    for number, message in enumerate(body["messages"]):
        for index, block in enumerate(blocks_of(message)):
            if block["type"] == "thinking" and block.get("signature") != prefix.sign(block):
                _refuse(f"messages.{number}.content.{index}: Invalid `signature` in `thinking` block")
            prefix.add(message["role"], block)
        if blocks_of(message)[-1]["type"] in THINKING_TYPES:
            _refuse(f"messages.{number}: The final block in an assistant message cannot be `thinking`.")


def _check_compaction(body: Json, betas: str) -> None:
    summaries = [(path, block) for path, block in _walk(body["messages"]) if block["type"] == "compaction"]
    if (summaries or "compaction" in body) and "compact-2026-09-04" not in betas:
        _refuse("compaction: needs the beta compact-2026-09-04")
    for path, block in summaries:
        if path != "messages.0.content.0" or block.get("signature") != sign_summary(block["content"]):
            _refuse(f"{path}: a compaction block must come first, and unaltered")


def _check_media(messages: list[Json]) -> None:
    images = [(path, block["source"]) for path, block in _walk(messages) if block["type"] == "image"]
    if len(images) > MAX_IMAGES:
        _refuse(f"messages: at most {MAX_IMAGES} images are allowed")
    max_side = 2000 if len(images) > 20 else 8000
    for path, source in images:
        if source["type"] != "base64":
            continue
        if len(source["data"]) > MAX_IMAGE_BASE64_BYTES:
            _refuse(f"{path}: the image exceeds the 5 MB maximum")
        try:
            with Image.open(io.BytesIO(base64.b64decode(source["data"], validate=True))) as image:
                code = "image_dimensions_too_large" if max(image.size) > max_side else None
                if source["media_type"] != f"image/{str(image.format).replace('MPO', 'JPEG').lower()}":
                    code = "media_processing_failed"
        except (OSError, ValueError):
            code = "media_processing_failed"
        if code:
            _refuse(f"{path}: the image cannot be used", {"error_code": code, "paths": [path]})
