"""What a tool gives back."""

from __future__ import annotations

from typing import Any

Json = dict[str, Any]

WORKSPACE = "/workspace"
HOME = "/home/agent"
SAVED_FOLDERS = (WORKSPACE, HOME, "/tmp", "/mnt/user", "/mnt/session/outputs")
# Only the sandbox service writes these two. Skills and read-only memory stores are links into the second.
UPLOADS, LIBRARY = READ_ONLY_FOLDERS = ("/mnt/session/uploads", "/mnt/library")
MARKS = f"{LIBRARY}/.mounted"  # A file for each mount that is complete, which holds its path.
MEMORY = "/mnt/memory"  # Not saved with the rest: it is filled from the stores.
PACKAGES = "/opt/packages"  # Where an environment's packages are installed, other than by apt.
SCRATCH = "/run/wakeful"

# For a backend that cannot pass a socket in. Commands can reach this one, so it takes a key.
ADDRESS = "\0wakeful-hand"
KEY_VARIABLE = "WAKEFUL_HAND_KEY"

MAX_TEXT_CHARACTERS = 200_000  # The service takes a hand that sends more for broken.


class ToolError(Exception):
    """Its message is the call's result."""


def text_result(text: str, is_error: bool = False) -> Json:
    return {"text": text, "is_error": is_error}


def media_result(kind: str, base64_data: str) -> Json:
    return {"text": "", "is_error": False, "media": {"type": kind, "data": base64_data}}


def with_notice(notice: str, result: Json) -> Json:
    return {**result, "text": f"[{notice}]\n{result['text']}"}


def with_problem(problem: str, result: Json) -> Json:
    text = result["text"].removesuffix("\n")
    return {**result, "text": f"{text}\n[{problem}]".lstrip("\n"), "is_error": True}


def within_limit(result: Json) -> Json:
    """Keeps both ends, which is where notices and problems are."""
    text, kept = result["text"], MAX_TEXT_CHARACTERS // 2 - 50
    if len(text) <= MAX_TEXT_CHARACTERS:
        return result
    return {**result, "text": f"{text[:kept]}\n[{len(text) - 2 * kept:,} characters left out]\n{text[-kept:]}"}
