"""Runs inside a box. `churn.py SEED COUNT` changes the saved folders at random, and `churn.py` describes them."""

import hashlib
import mmap
import os
import random
import shutil
import stat
import sys
from contextlib import suppress

ROOTS = [b"/workspace", b"/home/agent", b"/tmp", b"/mnt/user", b"/mnt/session/outputs"]
NAMES = [
    b"a",
    b"b",
    b"c",
    b".git",
    b".gitignore",
    b"new\nline",
    b"\xff\xfe",
    b" -rf ",
    b"caf\xc3\xa9",
    b"x" * 255,
    b'"\\',
]
KINDS = [*["write", "move"] * 2, *["mkdir"] * 3, "link", "hard", "fifo", "remove", "mode", "append", "same", "mmap"]
MODES = [0o644, 0o755, 0o400, 0o000, 0o600, 0o1777, 0o2755, 0o100]


def walk(folder, visit):
    """Through locked folders too, leaving them as they were."""
    for name in sorted(os.listdir(folder)):
        path = os.path.join(folder, name)
        status = os.lstat(path)
        is_locked = not stat.S_ISLNK(status.st_mode) and status.st_mode & 0o500 != 0o500 and visit is describe
        if is_locked:
            os.chmod(path, status.st_mode | 0o500)
        visit(path, status)
        if stat.S_ISDIR(status.st_mode):
            with suppress(PermissionError):
                walk(path, visit)
        if is_locked:
            os.chmod(path, status.st_mode)


def describe(path, status):
    content = None
    if stat.S_ISREG(status.st_mode):
        with open(path, "rb") as file:
            content = hashlib.sha256(file.read()).hexdigest()[:12]
    elif stat.S_ISLNK(status.st_mode):
        content = os.readlink(path)
    modified = None if stat.S_ISDIR(status.st_mode) else status.st_mtime_ns
    digest.update(repr((path, status.st_mode, modified, content)).encode())
    paths.append(path)


def change(random):
    old = random.choice(paths)
    new = os.path.join(random.choice([*ROOTS, *paths]), random.choice(NAMES))
    data = random.randbytes(random.choice([0, 1, 100, 5000, 2**18, 600_000]))
    kind = random.choice(KINDS)
    if kind in ("append", "same", "mmap", "hard") and not stat.S_ISREG(os.lstat(old).st_mode):
        return
    if kind == "write" and not os.path.lexists(new):
        with open(new, "wb") as file:
            file.write(data)
    elif kind == "mkdir":
        os.mkdir(new)
    elif kind == "link":
        os.symlink(random.choice([old, b"../nowhere", b"\xff"]), new)
    elif kind == "hard":
        os.link(old, new)
    elif kind == "fifo":
        os.mkfifo(new)
    elif kind == "move":
        os.rename(old, new)
    elif kind == "remove":
        shutil.rmtree(old) if stat.S_ISDIR(os.lstat(old).st_mode) else os.unlink(old)
    elif kind == "mode" and not os.path.islink(old):
        os.chmod(old, random.choice(MODES))
    elif kind == "append":
        with open(old, "ab") as file:
            file.write(data)
    elif kind == "same":  # Neither its size nor its time gives this away.
        before = os.stat(old)
        with open(old, "r+b") as file:
            file.write(random.randbytes(min(before.st_size, 8)))
        os.utime(old, ns=(before.st_atime_ns, before.st_mtime_ns))
    elif kind == "mmap":
        with open(old, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
            mapped[0] = file.read(1)[0] ^ 1  # On tmpfs, reading through the mapping first would hide the write.
    if os.path.lexists(new):
        paths.append(new)


paths, digest = [], hashlib.sha256()
if sys.argv[1:]:
    for root in ROOTS:
        walk(root, lambda path, _: b"/ballast" in path or paths.append(path))
    paths, generator = paths or [b"/workspace/none"], random.Random(sys.argv[1])
    for _ in range(int(sys.argv[2])):
        with suppress(OSError, ValueError):
            change(generator)
else:
    for root in ROOTS:
        walk(root, describe)
    print(len(paths), digest.hexdigest())
