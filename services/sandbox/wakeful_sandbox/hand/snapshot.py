"""Turns what has changed in the saved folders into a checkpoint: new chunks, then a manifest. All of it blocks.

A manifest maps each changed path to [mode, mtime in ns, size, content], or to null if it is gone. The content
is a file's chunks by SHA-256, or a link's target. Paths and targets are bytes, written as Latin-1.
"""

from __future__ import annotations

import hashlib
import json
import os
import stat
from collections.abc import Collection, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .tree import Difference, Record, Tree, trusted_stamp
from .wire import message

CHUNK_BYTES = 2**18

_BATCH_BYTES = 2**20
_NAMED_PATHS = 5
_MAX_TIME_NS = 2**63 - 1  # In 2262. File systems hold later times than a manifest can.


@dataclass
class Quota:
    bytes: int
    files: int


class Snapshot:
    """One attempt at a checkpoint."""

    def __init__(self, tree: Tree, quota: Quota, stored: Collection[str], mapped: Collection[bytes]) -> None:
        """`stored` are the chunks that earlier checkpoints hold. `mapped` files can change without a trace."""
        self.sent: set[str] = set()
        self.may_have_missed_a_move = False  # What it found gone may now be in a place that it had already searched.
        self._tree = tree
        self._quota = quota
        self._stored = stored
        self._mapped = mapped
        self._changes: dict[bytes, Record | None] = {}
        self._unsaved: dict[bytes, str] = {}
        self._spare_bytes = 0

    def batches(self) -> Generator[tuple[bytes, bool], None, None]:
        """The bytes to send, and whether they are the last. If nothing differs, there are none."""
        batch = bytearray()
        self._tree.suspect(self._mapped)
        with self._tree.compared() as found:
            self._unsaved.update(found.unreadable)
            self._changes.update(dict.fromkeys(found.removed))
            for path, status in self._within_quota(found).items():
                for chunk in self._record(path, status):
                    batch += message(chunk)
                    if len(batch) >= _BATCH_BYTES:
                        yield bytes(batch), False
                        batch.clear()
        self.may_have_missed_a_move = found.was_outrun or None in self._changes.values()
        records, skip = self._tree.records, len(self._tree.root)
        manifest = {
            path[skip:].decode("latin-1"): record and record[:4]
            for path, record in self._changes.items()
            if (record.differs_from(records.get(path)) if record else path in records)
        }
        if manifest or self.sent:
            yield bytes(batch) + message(b"") + message(json.dumps(manifest, separators=(",", ":")).encode()), True

    def commit(self) -> None:
        self._tree.apply(self._changes, [*self._unsaved, *(path for path in self._mapped if path in self._changes)])

    def problem(self) -> str:
        """Names what is not in the checkpoint, if anything."""
        by_cause: dict[str, list[bytes]] = {}
        for path, cause in self._unsaved.items():
            by_cause.setdefault(cause, []).append(path)
        sentences = []
        for cause, paths in list(by_cause.items())[:_NAMED_PATHS]:
            named = ", ".join(
                path[len(self._tree.root) :][:300].decode(errors="replace") for path in paths[:_NAMED_PATHS]
            )
            more = f" and {len(paths) - _NAMED_PATHS:,} more" if len(paths) > _NAMED_PATHS else ""
            sentences.append(f"NOT SAVED: {named}{more}. Cause: {cause}.")
        if not sentences:
            return ""
        return " ".join([*sentences, "These would be lost with the sandbox. All other changes are saved."])

    def _within_quota(self, found: Difference) -> dict[bytes, os.stat_result]:
        """Leaves out the deepest new paths and the files that have grown most, so that small edits still count."""
        records, kept = self._tree.records, found.changed
        new = [path for path in kept if path not in records]
        if (excess := len(records) - len(found.removed) + len(new) - self._quota.files) > 0:
            cause = f"the saved folders may hold {self._quota.files:,} files and folders, so delete some"
            for path in sorted(new, key=lambda path: (path.count(b"/"), path))[-excess:]:
                self._unsaved[path] = cause
                del kept[path]
        growth = {path: _size(status) - (records[path].size if path in records else 0) for path, status in kept.items()}
        excess = self._tree.size - sum(records[path].size for path in found.removed) + sum(growth.values())
        excess -= self._quota.bytes
        for path in sorted(growth, key=growth.__getitem__, reverse=True) if excess > 0 else ():
            if excess <= 0 or growth[path] <= 0:
                break
            self._leave_out_for_size(path)
            excess -= growth[path]
            del kept[path]
        self._spare_bytes = max(-excess, 0)
        return kept

    def _leave_out_for_size(self, path: bytes) -> None:
        self._unsaved[path] = f"the saved folders may hold {self._quota.bytes // 2**20:,} MB, so delete something"

    def _record(self, path: bytes, status: os.stat_result) -> Iterator[bytes]:
        """Yields the chunks that are new."""
        try:
            if stat.S_ISDIR(status.st_mode):
                self._changes[path] = Record(status.st_mode, 0, 0, None)
            elif stat.S_ISLNK(status.st_mode):
                self._changes[path] = self._without_chunks(path, status, os.readlink(path).decode("latin-1"))
            elif _size(status):
                yield from self._record_file(path, status)
            else:
                self._changes[path] = self._without_chunks(path, status, [] if stat.S_ISREG(status.st_mode) else None)
        except (FileNotFoundError, NotADirectoryError):
            self._changes[path] = None
        except OSError as error:
            self._unsaved[path] = str(error.strerror)

    def _record_file(self, path: bytes, found: os.stat_result) -> Iterator[bytes]:
        """As much as it holds when we open it, however fast it grows. It may have been replaced since it was found."""
        with _opened(path, found.st_mode) as descriptor:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                raise FileNotFoundError
            if (growth := status.st_size - found.st_size) > self._spare_bytes:
                self._leave_out_for_size(path)
                return
            self._spare_bytes -= growth
            record, size = self._without_chunks(path, status, []), 0
            while size < status.st_size and (chunk := os.read(descriptor, min(status.st_size - size, CHUNK_BYTES))):
                record.content.append(digest := hashlib.sha256(chunk).hexdigest())
                size += len(chunk)
                if digest not in self._stored and digest not in self.sent:
                    self.sent.add(digest)
                    yield chunk
        self._changes[path] = record._replace(size=size)

    def _without_chunks(self, path: bytes, status: os.stat_result, content: object) -> Record:
        mtime_ns = min(max(status.st_mtime_ns, -_MAX_TIME_NS), _MAX_TIME_NS)
        return Record(status.st_mode, mtime_ns, 0, content, None if path in self._mapped else trusted_stamp(status))


def _size(status: os.stat_result) -> int:
    return status.st_size if stat.S_ISREG(status.st_mode) else 0


@contextmanager
def _opened(path: bytes, mode: int) -> Iterator[int]:
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    if mode & stat.S_IRUSR:
        descriptor = os.open(path, flags)
    else:
        os.chmod(path, mode | stat.S_IRUSR)
        try:
            descriptor = os.open(path, flags)
        finally:
            os.chmod(path, mode)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
