"""What a tool gives back."""

from __future__ import annotations

from typing import Any

Json = dict[str, Any]

WORKSPACE = "/workspace"
SCRATCH = "/run/wakeful"


class ToolError(Exception):
    """Its message is the call's result."""


def text_result(text: str, is_error: bool = False) -> Json:
    return {"text": text, "is_error": is_error}


def media_result(kind: str, base64_data: str) -> Json:
    return {"text": "", "is_error": False, "media": {"type": kind, "data": base64_data}}


def with_notice(notice: str, result: Json) -> Json:
    return {**result, "text": f"[{notice}]\n{result['text']}"}
