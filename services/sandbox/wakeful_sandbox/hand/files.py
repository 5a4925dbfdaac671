"""`read`, `write` and `edit`. They work on bytes, so what a call does not touch never changes."""

from __future__ import annotations

import base64
import codecs
import os
import re
import stat
from contextlib import suppress
from typing import BinaryIO

from .results import Json, ToolError, media_result, text_result, with_notice

MAX_TEXT_BYTES = 110_000
MAX_EDIT_BYTES = 16 * 2**20
MAX_MEDIA_BYTES = 30 * 2**20  # The harness scales images down, and has its own limit for PDFs.

_IMAGE = re.compile(rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", re.DOTALL)
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_NOT_UTF8 = "This is not UTF-8, so some characters are shown as \ufffd. Do not write them back: convert it with iconv."
_CHUNK_BYTES = 2**20


def read(path: str, view_range: list[int] | None) -> Json:
    with _open_regular(path) as file:
        start = file.read(MAX_TEXT_BYTES + 1)
        is_pdf = start.startswith(b"%PDF-") or (path.lower().endswith(".pdf") and b"%PDF-" in start[:1024])
        if is_pdf or _IMAGE.match(start):
            data = start + file.read(MAX_MEDIA_BYTES)
            if len(data) > MAX_MEDIA_BYTES:
                raise ToolError(f"{path} is larger than {MAX_MEDIA_BYTES // 2**20} MiB.")
            return media_result("document" if is_pdf else "image", base64.b64encode(data).decode())
        _refuse_unless_text(path, start)
        data = start if view_range is None else _read_lines(file, view_range)
    if len(data) > MAX_TEXT_BYTES:
        advice = "Ask for fewer lines, or use bash." if view_range else "Read it in parts, with `view_range`."
        raise ToolError(f"That is more than {MAX_TEXT_BYTES:,} bytes of {path}. {advice}")
    result = text_result(data.decode("utf-8-sig", errors="replace"))
    return result if _is_utf8(data) else with_notice(_NOT_UTF8, result)


def write(path: str, content: str) -> Json:
    data = content.encode()
    os.makedirs(os.path.dirname(os.path.realpath(path)), exist_ok=True)
    _replace_contents(path, data)
    return text_result(f"Wrote {len(data):,} bytes to {path}.")


def edit(path: str, old_string: str, new_string: str, replace_all: bool) -> Json:
    if not old_string:
        raise ToolError("old_string: must not be empty.")
    with _open_regular(path) as file:
        data = file.read(MAX_EDIT_BYTES + 1)
    if len(data) > MAX_EDIT_BYTES:
        raise ToolError(f"{path} is larger than {MAX_EDIT_BYTES // 2**20} MiB. Edit it with bash.")
    _refuse_unless_text(path, data)
    old, new = old_string.encode(), new_string.encode()
    is_utf8 = _is_utf8(data)
    if not is_utf8 and not (old + new).isascii():
        raise ToolError(f"{path} is not UTF-8, so only ASCII text can be edited in it. Convert it with iconv first.")
    # Models write LF whatever the file has, so a bare LF matches either ending.
    lines = re.split(rb"(?<!\r)\n", old)
    pattern = re.compile(rb"\r?\n".join(map(re.escape, lines)))
    matches = list(pattern.finditer(data))
    if not matches:
        raise ToolError(f"old_string was not found in {path}.")
    count = len(matches)
    # In Shift-JIS, GBK and Big5, the second byte of a character can look like ASCII.
    if not is_utf8 and any(
        re.match(rb"[\x80-\xff][@-~]", data[each.start() - 1 : each.start() + 1]) for each in matches
    ):
        raise ToolError(f"{path} is not UTF-8, and this edit could split a character. Convert it with iconv first.")
    if (
        count == 1
        and not replace_all
        and pattern.search(data, matches[0].start() + 1 + matches[0][0].startswith(b"\r"))
    ):
        count = 2  # They overlap.
    if count > 1 and not replace_all:
        raise ToolError(f"old_string occurs {count} times in {path}. Make it longer, or set `replace_all`.")
    new_with_crlf = re.sub(rb"(?<!\r)\n", b"\r\n", new)
    follows_file = b"\n" in new and b"\r\n" in data and old.replace(b"\r\n", b"\n") != new  # unless converting

    def replacement(match: re.Match[bytes]) -> bytes:
        return new_with_crlf if follows_file and _line_ends_in_crlf(data, match.start()) else new

    _replace_contents(path, pattern.sub(replacement, data))
    return text_result(f"Replaced {count} occurrence{'s' * (count > 1)} in {path}.")


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="ignore").encode() == data


def _line_ends_in_crlf(data: bytes, offset: int) -> bool:
    """A last line that has no ending takes after the line before it."""
    end = data.find(b"\n", offset)
    return data.endswith(b"\r", 0, end if end >= 0 else data.rfind(b"\n"))


def _open_regular(path: str) -> BinaryIO:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # Opening a named pipe must not hang.
    mode = os.fstat(descriptor).st_mode
    if not stat.S_ISREG(mode):
        os.close(descriptor)
        raise ToolError(f"{path} is {'a folder' if stat.S_ISDIR(mode) else 'not a regular file'}.")
    return open(descriptor, "rb")


def _refuse_unless_text(path: str, data: bytes) -> None:
    if data.startswith(_UTF16_MARKS):
        raise ToolError(f"{path} is UTF-16. Convert it first: iconv -f UTF-16 -t UTF-8")
    if b"\0" in data[:8192]:
        raise ToolError(f"{path} is a binary file. Look at it with bash.")


def _read_lines(file: BinaryIO, view_range: list[int]) -> bytes:
    """At most one byte more than the limit, however long the file or its lines."""
    if [type(bound) for bound in view_range] != [int, int]:
        raise ToolError("view_range: must be two integers, the first and the last line.")
    first, last = view_range
    if first < 1 or 0 < last < first:
        raise ToolError("view_range: lines count from 1, and the last cannot come before the first.")
    file.seek(0)
    to_skip, chunk = first - 1, file.read(_CHUNK_BYTES)
    while chunk and chunk.count(b"\n") < to_skip:
        to_skip -= chunk.count(b"\n")
        chunk = file.read(_CHUNK_BYTES)
    rest = (chunk.split(b"\n", to_skip)[-1] + file.read(MAX_TEXT_BYTES + 1))[: MAX_TEXT_BYTES + 1]
    if not rest and first > 1:
        raise ToolError(f"view_range: the file ends before line {first}.")
    wanted = last - first + 1
    if last < 1 or rest.count(b"\n") < wanted:
        return rest
    return rest[: len(rest) - len(rest.split(b"\n", wanted)[-1])]


def _replace_contents(path: str, data: bytes) -> None:
    """By renaming, so that a full disk or a crash leaves the old contents whole."""
    target = os.path.realpath(path)
    try:
        mode: int | None = os.stat(target).st_mode
    except FileNotFoundError:
        mode = None
    if path.endswith("/") or (mode and not stat.S_ISREG(mode)):
        raise ToolError(f"{path} is not a regular file.")
    if mode and not os.access(target, os.W_OK):
        raise ToolError(f"{path} is read-only.")
    draft = os.path.join(os.path.dirname(target), f".wakeful-{os.urandom(6).hex()}")
    try:
        with open(draft, "xb") as file:
            file.write(data)
        if mode:
            os.chmod(draft, stat.S_IMODE(mode))
        os.replace(draft, target)
    except OSError as error:
        with suppress(OSError):
            os.unlink(draft)
        raise ToolError(f"{path}: {error.strerror}") from None
