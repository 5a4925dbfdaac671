"""The folders of writable memory stores: what has changed in them, and taking in what has changed elsewhere.

All of it blocks. What we know of each store outlasts the sandbox service, so any may go on with it.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress

from .results import Json
from .tree import stamp_of, trusted_stamp

_MAX_MEMORY_BYTES = 102_400
_PAGE_BYTES = 2**22
_MAX_NOTES = 10


class Store:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._forget()

    def _forget(self) -> None:
        self._revision = 0
        self._bases: dict[str, str] = {}  # by path: the hash of what we last had from the store, or gave it
        self._stamps: dict[str, object] = {}  # of the files that need not be read again
        self._missed: dict[str, str | None] = {}  # updates that a file's unsaved change is in the way of

    def changes(self) -> Json:
        changes, notes, size = [], [], 0
        if self._bases and not os.path.exists(self.folder):  # Hosted has a mount here, which cannot be moved.
            notes.append(f"{self.folder} cannot be moved or removed, and is back. To delete a memory, delete its file.")
            self._forget()
        os.makedirs(self.folder, exist_ok=True)
        self._apply(dict(self._missed))
        found = dict(self._walk(""))
        for path, status in found.items():
            if self._stamps.get(path) == stamp_of(status):
                continue
            try:
                content = self._read(path, status)
            except (OSError, ValueError) as error:
                notes.append(
                    f"NOT SAVED: {(self.folder + path).encode(errors='replace').decode()[:300]}: {error!s:.100}."
                )
                content = None
            if content is None or _hash(content) == self._bases.get(path):
                self._stamps[path] = trusted_stamp(status)
            elif size < _PAGE_BYTES:
                changes.append({"path": path, "content": content, "base_sha256": self._bases.get(path)})
                size += len(content) + 200
        gone = [
            {"path": path, "content": None, "base_sha256": base}
            for path, base in self._bases.items()
            if path not in found
        ]
        return {
            "revision": self._revision,
            "changes": gone + changes,
            "notes": notes[:_MAX_NOTES],
            "has_more": size >= _PAGE_BYTES,
        }

    def take_in(self, sent: dict[str, str | None], updates: dict[str, str | None], revision: int) -> Json:
        """A file that has been written since it was sent stays, and so meets the store's in the next round."""
        for path, digest in sent.items():
            self._set_base(path, digest)
        notes = self._apply(updates)
        self._revision = revision
        return {"notes": notes[:_MAX_NOTES]}

    def _apply(self, updates: dict[str, str | None]) -> list[str]:
        notes = []
        for path, content in sorted(updates.items(), key=lambda update: update[1] is not None):
            digest = None if content is None else _hash(content)
            self._missed.pop(path, None)
            if digest == self._bases.get(path):
                continue
            if self._present_hash(path) != self._bases.get(path):
                self._missed[path] = content
                continue
            try:
                self._write(path, content)
                self._set_base(path, digest)
            except OSError as error:
                notes.append(f"{self.folder}{path[:300]} could not be brought up to date: {error.strerror}.")
        return notes

    def _set_base(self, path: str, digest: str | None) -> None:
        self._stamps.pop(path, None)
        self._missed.pop(path, None)
        self._bases.pop(path, None)
        if digest:
            self._bases[path] = digest

    def _walk(self, inner: str) -> Iterator[tuple[str, os.stat_result]]:
        """Raises OSError for a folder that cannot be listed: its memories must not be taken for deleted."""
        for entry in list(os.scandir(self.folder + inner)):
            with suppress(FileNotFoundError):
                if entry.is_dir(follow_symlinks=False) and inner.count("/") < 50:
                    yield from self._walk(f"{inner}/{entry.name}")
                else:
                    yield f"{inner}/{entry.name}", entry.stat(follow_symlinks=False)

    def _read(self, path: str, status: os.stat_result) -> str:
        path.encode()
        if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_MEMORY_BYTES:
            raise ValueError(f"a memory is a plain file of at most {_MAX_MEMORY_BYTES:,} bytes")
        with open(self.folder + path, "rb") as file:
            return file.read(_MAX_MEMORY_BYTES + 1).decode()

    def _present_hash(self, path: str) -> str | None:
        try:
            return _hash(self._read(path, os.lstat(self.folder + path)))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError):
            return None if os.path.isdir(self.folder + path) else "unreadable"

    def _write(self, path: str, content: str | None) -> None:
        target = self.folder + path
        if content is None:
            os.unlink(target)
            return
        for emptied, _, _ in os.walk(target, topdown=False):
            os.rmdir(emptied)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        draft = f"{self.folder}.draft"  # A part must never be taken for the agent's edit.
        with open(draft, "wb") as file:
            file.write(content.encode())
        os.replace(draft, target)


class Memory:
    def __init__(self) -> None:
        self._stores: dict[str, Store] = {}

    def keep_only(self, folders: dict[str, str]) -> None:
        """`folders` are by the id of their mount."""
        for id in self._stores.keys() - folders.keys():
            shutil.rmtree(self._stores.pop(id).folder, ignore_errors=True)
        for id, folder in folders.items():
            self._stores.setdefault(id, Store(folder))

    def answer(self, request: Json) -> Json:
        store = self._stores[request["id"]]
        try:
            return store.take_in(**request["take"]) if "take" in request else store.changes()
        except OSError as error:
            return {"notes": [f"NOT SAVED: the changes in {store.folder}: {error.strerror}."], "revision": None}


def _hash(content: str) -> str:
    return hashlib.sha256(content.encode()).hexdigest()
