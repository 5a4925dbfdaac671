"""What a memory's path and content may be. Each check raises ValueError, with words that follow the field's name."""

import hashlib
import unicodedata

MAX_MEMORIES = 10_000
MAX_CONTENT_BYTES = 102_400
MAX_PATH_BYTES = 1024
MAX_SEGMENTS = 20

_UNPRINTABLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}


def check_path(path: str) -> str:
    if len(path) > MAX_PATH_BYTES or len(path.encode(errors="replace")) > MAX_PATH_BYTES:
        raise ValueError(f"must have at most {MAX_PATH_BYTES:,} bytes")
    if not path.startswith("/"):
        raise ValueError("must start with `/`")
    segments = path.split("/")[1:]
    if len(segments) > MAX_SEGMENTS:
        raise ValueError(f"must have at most {MAX_SEGMENTS} segments")
    if {"", ".", ".."}.intersection(segments):
        raise ValueError("must have no segment that is empty, `.` or `..`")
    if not path.isprintable() and _UNPRINTABLE.intersection(map(unicodedata.category, path)):
        raise ValueError("must have no control characters, format characters or line separators")
    if not unicodedata.is_normalized("NFC", path):
        raise ValueError("must be in Unicode Normalization Form C")
    return path


def check_content(content: str) -> str:
    try:
        size = len(content.encode())
    except UnicodeEncodeError:
        raise ValueError("must be UTF-8 text") from None
    if size > MAX_CONTENT_BYTES:
        raise ValueError(f"must have at most {MAX_CONTENT_BYTES:,} bytes, and has {size:,}")
    return content


def sha256(content: str | None) -> str | None:
    return None if content is None else hashlib.sha256(content.encode()).hexdigest()
