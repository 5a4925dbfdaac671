"""The saved folders as the last checkpoint has them, and the search for what differs now. All of it blocks.

Paths are bytes, since a name need not be text. A file counts as unchanged only while its `stamp` is.
"""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from .watcher import Watcher

# Scanning fewer takes about a millisecond, and a user has only 128 inotify instances for all boxes.
_WATCH_FROM_ENTRIES = 200
_CLOCK_TICK_NS = 20_000_000  # Two writes this close can leave a file the same times.
_READ_AND_ENTER = stat.S_IRUSR | stat.S_IXUSR

Stamp = tuple[int, int, int, int, int]


class Record(NamedTuple):
    mode: int
    mtime_ns: int
    size: int
    content: Any  # a file's chunks by hash, or a link's target
    stamp: Stamp | None = None  # None if the file must be read to know

    def differs_from(self, other: Record | None) -> bool:
        return other is None or self[:4] != other[:4]


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def trusted_stamp(status: os.stat_result) -> Stamp | None:
    return stamp_of(status) if time.time_ns() - status.st_ctime_ns > _CLOCK_TICK_NS else None


class Difference:
    def __init__(self) -> None:
        self.changed: dict[bytes, os.stat_result] = {}  # Parents come before their children.
        self.removed: set[bytes] = set()
        self.unreadable: dict[bytes, str] = {}
        self.was_outrun = False  # Something went between our seeing its name and our looking at it.


class Tree:
    def __init__(self, folders: Collection[str], left_out: Collection[str] = (), root: str = "/") -> None:
        """`folders` and `left_out` are paths as a box sees them, under `root`."""
        self.root = os.fsencode(root).rstrip(b"/")
        self.folders = [self.root + os.fsencode(folder) for folder in folders]
        self.records: dict[bytes, Record] = {}
        self.size = 0
        self._left_out = {self.root + os.fsencode(folder) for folder in left_out}
        self._children: dict[bytes, set[bytes]] = {}
        self._watcher: Watcher | None = None
        self._suspects: set[bytes] | None = None  # None for all
        self._locked: set[bytes] = set()  # folders that their owner may not list
        self._unlocked: dict[bytes, int] = {}  # their own modes, while we have opened them

    def apply(self, changes: dict[bytes, Record | None], still_suspect: Iterable[bytes]) -> None:
        """Once these are in a checkpoint. Until then, each search finds them again."""
        for path, record in changes.items():
            old, parent = self.records.pop(path, None), path[: path.rindex(b"/")]
            self.size += (record.size if record else 0) - (old.size if old else 0)
            if record:
                self.records[path] = record
                self._children.setdefault(parent, set()).add(path)
            else:
                self._children.get(parent, set()).discard(path)
                self._children.pop(path, None)
        self._suspects = set(still_suspect) if self._watcher else None

    def suspect(self, paths: Iterable[bytes]) -> None:
        """The next search finds those that are files changed, whatever their events and times say."""
        for path in paths:
            if record := self.records.get(path):
                self.records[path] = record._replace(stamp=None)
                if self._suspects is not None:
                    self._suspects.add(path)

    def suspect_all(self) -> None:
        self._suspects = None

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()

    @contextmanager
    def compared(self) -> Iterator[Difference]:
        """While this lasts, folders that the agent has locked are open, so that their files can be read."""
        if not self._watcher and len(self.records) >= _WATCH_FROM_ENTRIES:
            self._watcher, self._suspects = Watcher(), None
        noticed = self._watcher.changes() if self._watcher else None
        self._suspects = None if noticed is None or self._suspects is None else self._suspects | noticed
        try:
            for folder in (*self.folders, *sorted(self._locked)):
                with suppress(OSError):
                    self._unlock(folder, os.lstat(folder))
            yield self._search()
        finally:
            self._locked = set(self._unlocked)
            while self._unlocked:
                folder = max(self._unlocked)
                with suppress(OSError):
                    os.chmod(folder, self._unlocked.pop(folder))

    def _search(self) -> Difference:
        found, walked = Difference(), set()
        for folder in self.folders if self._suspects is None else ():
            walked |= self._walk(folder, found)
        for path in sorted(self._suspects or ()):
            parent = path[: path.rindex(b"/")]
            if parent not in walked and self._is_folder(parent, found) and self._look_at(path, found):
                walked |= self._walk(path, found)
        # A write through one name of a file raises no event for its others.
        linked = {each.st_ino for each in found.changed.values() if each.st_nlink > 1 and stat.S_ISREG(each.st_mode)}
        for path, record in self.records.items() if linked and self._suspects is not None else ():
            may_be_linked = record.stamp[0] in linked if record.stamp else stat.S_ISREG(record.mode)
            if may_be_linked and path not in found.changed and path not in found.removed:
                self._look_at(path, found)
        return found

    def _walk(self, top: bytes, found: Difference) -> set[bytes]:
        walked, folders = set(), [top]
        while folders:
            folder = folders.pop()
            walked.add(folder)
            if self._watcher:
                self._watcher.watch(folder)  # First, so that nothing falls between the two.
            try:
                paths = {b"%b/%b" % (folder, name) for name in os.listdir(folder)}
            except (FileNotFoundError, NotADirectoryError):
                paths, found.was_outrun = set(), True
            except OSError as error:
                found.unreadable[folder] = str(error.strerror)
                continue
            for path in self._children.get(folder, paths) - paths:
                self._remove(path, found)
            folders += [path for path in paths if self._look_at(path, found, was_listed=True)]
        return walked

    def _look_at(self, path: bytes, found: Difference, was_listed: bool = False) -> bool:
        """Whether it is a folder to walk."""
        try:
            status = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            found.was_outrun |= was_listed
            self._remove(path, found)
            return False
        except OSError as error:
            found.unreadable[path] = str(error.strerror)
            return False
        record, is_folder = self.records.get(path), stat.S_ISDIR(status.st_mode)
        if record and record.stamp == stamp_of(status) and not is_folder:
            return False
        if stat.S_ISSOCK(status.st_mode) or (is_folder and path in self._left_out):
            self._remove(path, found)
            return False
        if stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):  # Anyone may make an overlay's whiteout.
            found.unreadable[path] = "device files cannot be saved"
            return False
        if is_folder:
            mode = self._unlock(path, status)
            if record and record.mode == mode:
                return True
            status = os.stat_result((mode, *status[1:6], 0, 0, 0, 0))
        for child in () if is_folder else self._children.get(path, ()):
            self._remove(child, found)
        found.changed[path] = status
        return is_folder

    def _is_folder(self, path: bytes, found: Difference) -> bool:
        """An event can name a path whose parent has since gone, or become a link."""
        if path in found.changed:
            return stat.S_ISDIR(found.changed[path].st_mode)
        record = None if path in found.removed else self.records.get(path)
        return stat.S_ISDIR(record.mode) if record else path in self.folders

    def _remove(self, top: bytes, found: Difference) -> None:
        paths = [top] if top in self.records else []
        while paths:
            found.removed.add(path := paths.pop())
            paths += self._children.get(path, ())

    def _unlock(self, folder: bytes, status: os.stat_result) -> int:
        """Returns its own mode."""
        if stat.S_ISDIR(status.st_mode) and status.st_mode & _READ_AND_ENTER != _READ_AND_ENTER:
            with suppress(OSError):
                os.chmod(folder, status.st_mode | _READ_AND_ENTER)
                self._unlocked[folder] = status.st_mode
        return self._unlocked.get(folder, status.st_mode)
