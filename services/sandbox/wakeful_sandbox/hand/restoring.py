"""Writes a checkpoint's files into the saved folders, in place of whatever is there. All of it blocks."""

from __future__ import annotations

import os
import stat
import subprocess
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from .results import Json
from .snapshot import CHUNK_BYTES
from .tree import Record, Tree, stamp_of

_ZEROS = bytes(CHUNK_BYTES)


def restore(tree: Tree, manifest: Json, failures: list[str]) -> Generator[None, bytes, None]:
    """`manifest` has the whole tree, with parents first. Each chunk of each file is then sent in, in that order."""
    _empty(tree.folders)
    records: dict[bytes, Record | None] = {}
    folders = set(tree.folders)
    for name, (mode, mtime_ns, size, content) in manifest.items():
        path, unread = tree.root + name.encode("latin-1"), len(content) if stat.S_ISREG(mode) else 0
        try:
            if os.path.dirname(path) not in folders:  # Nothing is written through a link.
                raise NotADirectoryError(0, "its folder is missing")
            if stat.S_ISDIR(mode):
                os.mkdir(path, 0o700)
                folders.add(path)
                records[path] = Record(mode, 0, 0, None)
                continue
            if stat.S_ISLNK(mode):
                os.symlink(content.encode("latin-1"), path)
            elif stat.S_ISFIFO(mode):
                os.mkfifo(path)
            else:
                with _whole_or_absent(path) as file:
                    while unread:
                        chunk = yield
                        unread -= 1
                        if _ZEROS.startswith(chunk):  # Written out, a sparse file could pass the limit on disk use.
                            file.truncate(file.seek(len(chunk), os.SEEK_CUR))
                        else:
                            file.write(chunk)
            if not stat.S_ISLNK(mode):
                os.chmod(path, stat.S_IMODE(mode))
            os.utime(path, ns=(mtime_ns, mtime_ns), follow_symlinks=False)
            # Any later write gives it a new mtime, so this stamp holds however fresh it is.
            records[path] = Record(mode, mtime_ns, size, content, stamp_of(os.lstat(path)))
        except OSError as error:
            failures.append(f"{name.encode('latin-1')[:300].decode(errors='replace')} ({error.strerror})")
            for _ in range(unread):
                yield
    for path, record in reversed(records.items()):
        if record and stat.S_ISDIR(record.mode):
            os.chmod(path, stat.S_IMODE(record.mode))
    tree.apply(records, ())


@contextmanager
def _whole_or_absent(path: bytes) -> Iterator[BinaryIO]:
    """The next checkpoint would put a part that was left in the place of the whole."""
    try:
        with open(path, "xb") as file:
            yield file
    except OSError:
        with suppress(OSError):
            os.unlink(path)
        raise


def _empty(folders: list[bytes]) -> None:
    """These two cope with folders that are read-only or nested too deep for `shutil.rmtree`."""
    if any(map(os.listdir, folders)):
        with suppress(OSError):
            subprocess.run([b"chmod", b"-Rf", b"u+rwx", *folders])
            subprocess.run([b"find", *folders, b"-mindepth", b"1", b"-delete"])
