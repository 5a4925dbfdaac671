"""What differs between two trees, and between two versions of a file. All of it blocks."""

import difflib
import heapq
import io
import itertools
import json
import time
from collections.abc import Iterator
from typing import Any

from wakeful.manifests import File
from wakeful_session.api.saved_files import names
from wakeful_session.trees import Tree

MAX_DIFF_BYTES = 2**20  # of each version

_MAX_DIFF_SECONDS = 2


def changes(old: Tree, new: Tree, path: str, after: str) -> Iterator[tuple[str, str, File]]:
    """At or below `path`. A new modification time alone is no change."""
    is_file = any(file and file.content is not None for file in (old.files.get(path), new.files.get(path)))
    itself = [path] if is_file and path > after else []
    for each, _ in itertools.groupby(heapq.merge(itself, old.below(path, after), new.below(path, after))):
        before, now = old.files.get(each), new.files.get(each)
        if not (before and now):
            yield (each, "added", now) if now else (each, "deleted", old.files[each])
        elif (before.mode, before.content) != (now.mode, now.content):
            yield each, "modified", now


def unified_diff(path: str, old: bytes | None, new: bytes | None) -> str | None:
    """None unless both are text. Raises TimeoutError."""
    try:
        texts = [(content or b"").decode() for content in (old, new)]
    except UnicodeDecodeError:
        return None
    if any("\0" in text for text in texts):
        return None
    before, after = (_Hurried(io.StringIO(text, newline="\n")) for text in texts)
    labels = ["/dev/null" if each is None else _label(side + path) for side, each in (("a", old), ("b", new))]
    return "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
        for line in difflib.unified_diff(before, after, labels[0], labels[1])
    )


def _label(path: str) -> str:
    shown = names.shown(path)
    return shown if shown.isprintable() else json.dumps(shown)


class _Hurried(list[str]):
    """`difflib` can take cubic time and has no limit of its own, but it keeps looking at the lines."""

    def __init__(self, lines: Iterator[str]) -> None:
        super().__init__(lines)
        self._deadline = time.monotonic() + _MAX_DIFF_SECONDS

    def __getitem__(self, index: Any) -> Any:
        if time.monotonic() > self._deadline:
            raise TimeoutError
        return super().__getitem__(index)
