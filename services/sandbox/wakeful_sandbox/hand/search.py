"""`glob` and `grep`."""

from __future__ import annotations

import asyncio
import fnmatch
import heapq
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress

from . import processes
from .capture import Capture
from .results import WORKSPACE, Json, ToolError, text_result

MAX_GLOB_RESULTS = 200
MAX_GREP_BYTES = 100 * 1024
_MAX_ALTERNATIVES = 256
_GREP_SECONDS = 120

_NO_MATCHES = "No matches. Binary and git-ignored files may be skipped, and text is matched as UTF-8."
_INNERMOST_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")


def glob(pattern: str, root: str, is_cancelled: Callable[[], bool]) -> Json:
    if not os.path.isdir(root):
        raise ToolError(f"path: {root} is not a folder.")
    modified: dict[str, float] = {}
    for alternative in _without_braces(pattern):
        parts = [part for part in alternative.split("/") if part not in ("", ".")]
        if alternative.startswith("/") or ".." in parts or not parts:
            raise ToolError("pattern: must be relative and without `..`. Give the folder as `path`.")
        for match in _matches(root, parts, is_cancelled):
            with suppress(OSError):
                if alternative.endswith("/") and not _is_folder(match):
                    continue
                modified[match.path + "/" * _is_folder(match)] = match.stat(follow_symlinks=False).st_mtime
    lines = heapq.nsmallest(MAX_GLOB_RESULTS, modified, key=lambda path: (-modified[path], path))
    if len(modified) > len(lines):
        lines.append(f"[These are the newest {len(lines)} of {len(modified):,} matches.]")
    return text_result(os.fsencode("\n".join(lines)).decode(errors="replace") or "No files match.")


def _without_braces(pattern: str) -> list[str]:
    unexpanded, expanded = [pattern], []
    while unexpanded:
        candidate = unexpanded.pop()
        if braces := _INNERMOST_BRACES.search(candidate):
            before, after = candidate[: braces.start()], candidate[braces.end() :]
            unexpanded += [before + option + after for option in braces[1].split(",")]
        else:
            expanded.append(candidate)
        if len(unexpanded) + len(expanded) > _MAX_ALTERNATIVES:
            raise ToolError(f"pattern: has more than {_MAX_ALTERNATIVES} alternatives.")
    return expanded


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that loops, or leads through a file or a locked folder.
        return False


def _matches(root: str, parts: list[str], is_cancelled: Callable[[], bool]) -> Iterator[os.DirEntry[str]]:
    """Lists each folder once, tracking which parts of the pattern could come next. `**` skips links and `.git`."""
    if parts[-1] == "**":
        parts = [*parts, "*"]
    matchers = [re.compile(fnmatch.translate(part)).match for part in parts]
    last = len(parts) - 1
    folders = [(root, {0})]
    while folders:
        if is_cancelled():
            raise ToolError("The user interrupted this search.")
        folder, upcoming = folders.pop()
        for index in range(last):
            if index in upcoming and parts[index] == "**":
                upcoming.add(index + 1)
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if last in upcoming and matchers[last](entry.name):
                    yield entry
                if not _is_folder(entry):
                    continue
                is_passed_by = entry.is_symlink() or entry.name == ".git"
                inside = {
                    index if parts[index] == "**" else index + 1
                    for index in upcoming - {last}
                    if (not is_passed_by if parts[index] == "**" else matchers[index](entry.name))
                }
                if inside:
                    folders.append((entry.path, inside))


async def grep(pattern: str, path: str, cancelled: asyncio.Event) -> Json:
    """In a process of its own, so that a pattern that never ends can be stopped."""
    if not (os.path.isdir(path) or os.path.isfile(path)):
        raise ToolError(f"path: {path} is not a file or folder.")
    if not os.access(path, os.R_OK):
        raise ToolError(f"path: {path} cannot be read.")
    if shutil.which("rg"):
        command = ["rg", "--no-config", "--hidden", "--glob=!.git", "--crlf", "--no-heading"]
        command += ["--max-columns=500", "--max-columns-preview"]
    else:
        command = ["grep", "--recursive", "--perl-regexp", "--binary-files=without-match", "--exclude-dir=.git"]
    command += ["--line-number", "--with-filename", "--no-messages", "--regexp", pattern, "--", path]
    with Capture.of_pipe(MAX_GREP_BYTES) as (found, stdout), Capture.of_pipe(4096) as (complaints, stderr):
        process = processes.spawn(command, cwd=WORKSPACE, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)
        await processes.first_of([process.exited, found.overflowed, cancelled], _GREP_SECONDS)
        finished = process.exited.is_set()
        process.kill_session()
    if cancelled.is_set() and not finished:
        raise ToolError("The user interrupted this search.")
    if complaints.size and not found.size:
        raise ToolError(f"pattern: {complaints.start()}")
    if found.overflowed.is_set():
        whole_lines = found.start().rpartition("\n")[0] or found.start()
        return text_result(f"{whole_lines}\n[Cut at {MAX_GREP_BYTES // 1024} KiB. Narrow the search.]")
    if not finished:
        raise ToolError(f"{found.start()}[The search was stopped after {_GREP_SECONDS} s.]")
    return text_result(found.start() or _NO_MATCHES)
