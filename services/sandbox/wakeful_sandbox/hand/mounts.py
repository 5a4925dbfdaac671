"""What the hand does for a session's files and skills. The sandbox service writes their content."""

from __future__ import annotations

import glob
import os
from contextlib import suppress

from .results import LIBRARY, MARKS, MEMORY, WORKSPACE, Json

_LINK_FOLDERS = (f"{WORKSPACE}/skills", MEMORY)
_MAX_SKILLS = 100
_SKILL_HEAD_BYTES = 16_384


def link(links: dict[str, str]) -> Json:
    """Makes these the only links into the library. Returns what is mounted, and the links that cannot be made."""
    for path in (f"{folder}/{name}" for folder in _LINK_FOLDERS for name in _names(folder)):
        with suppress(OSError):
            if os.readlink(path).startswith(f"{LIBRARY}/") and path not in links:
                os.unlink(path)
    blocked = []
    for path, target in links.items():
        with suppress(OSError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.symlink(target, path)
        if os.path.realpath(path) != target:
            blocked.append(path)
    return {"mounted": {name: _head(f"{MARKS}/{name}") for name in _names(MARKS)}, "blocked": blocked}


def skills_of(repositories: list[str]) -> dict[str, str]:
    """The start of each SKILL.md, by its path."""
    paths = [
        path
        for folder in repositories
        for path in sorted(glob.glob(f"{glob.escape(folder)}/.claude/skills/*/SKILL.md"))
    ]
    return {path: _head(path) for path in paths[:_MAX_SKILLS] if os.path.isfile(path) and path.isprintable()}


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _head(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return file.read(_SKILL_HEAD_BYTES).decode(errors="replace")
    except OSError:
        return ""
