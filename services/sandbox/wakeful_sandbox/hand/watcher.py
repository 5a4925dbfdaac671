"""Tells which paths have changed, through inotify, so that a large tree need not be scanned."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import struct
import termios

_EVENT = struct.Struct("iIII")
_MODIFY, _ATTRIB, _CLOSE_WRITE, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x2, 0x4, 0x8, 0x40, 0x80, 0x100, 0x200
_OVERFLOW, _IGNORED, _ONLY_FOLDERS, _NO_FOLLOW = 0x4000, 0x8000, 0x1000000, 0x2000000
_MASK = _MODIFY | _ATTRIB | _CLOSE_WRITE | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE | _ONLY_FOLDERS | _NO_FOLLOW

_libc = ctypes.CDLL(None, use_errno=True)


class Watcher:
    """Once it fails, as at the system's limit on watches, it says of everything that it may have changed."""

    def __init__(self) -> None:
        self._folders: dict[int, bytes] = {}
        self._descriptor = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if hasattr(_libc, "inotify_init1") else -1

    def watch(self, folder: bytes) -> None:
        """A folder that has moved keeps its watch, which this gives the new path."""
        if self._descriptor < 0:
            return
        watch = _libc.inotify_add_watch(self._descriptor, folder, _MASK)
        if watch >= 0:
            self._folders[watch] = folder
        elif ctypes.get_errno() not in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
            self.close()

    def changes(self) -> set[bytes] | None:
        """Since the last call. None if any path may have changed."""
        if self._descriptor < 0:
            return None
        paths, overflowed = set(), False
        # What is queued now, and no more: a busy writer must not keep us here.
        (queued,) = struct.unpack("i", fcntl.ioctl(self._descriptor, termios.FIONREAD, bytes(4)))
        data, offset = os.read(self._descriptor, queued) if queued else b"", 0
        while offset < len(data):
            watch, mask, _, size = _EVENT.unpack_from(data, offset)
            offset += _EVENT.size + size
            overflowed |= bool(mask & _OVERFLOW)
            if mask & _IGNORED:
                self._folders.pop(watch, None)
            elif size and watch in self._folders:
                paths.add(b"%b/%b" % (self._folders[watch], data[offset - size : offset].rstrip(b"\0")))
        return None if overflowed else paths

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        self._descriptor = -1
        self._folders.clear()
