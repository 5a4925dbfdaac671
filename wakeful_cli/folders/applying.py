"""Applies a patch to the user's folder, whole or not at all.

`git apply` removes every file that it changes, and then writes each anew. If one cannot be written it stops, and
those that would have followed are gone.
"""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from wakeful_cli import signals
from wakeful_cli.folders.git import Git, GitFailed, scratch_repository
from wakeful_cli.folders.patches import Patch
from wakeful_cli.folders.sending import some


def apply(patch: Patch, folder: Path) -> None:
    """Raises `GitFailed` if it does not fit, as where the user has changed the same lines meanwhile."""
    if blocked := _blocked(patch, folder):
        raise GitFailed(f"A file or folder of yours is in the way of {some(blocked)}.")
    private = {path: mode for name in patch.paths if (mode := _private_mode(path := folder / name))}
    with tempfile.TemporaryDirectory(prefix="wakeful-") as temporary, signals.ignored():
        git = Git.isolated(folder, scratch_repository(Path(temporary, "git")))
        git("apply", "--check", "--whitespace=nowarn", "-", input=patch.content)
        with _undone_on_failure(folder, patch.paths, Path(temporary)):
            git("apply", "--whitespace=nowarn", "-", input=patch.content)
            # Git reports success for a file whose folder it could not make.
            git("apply", "--check", "--reverse", "--whitespace=nowarn", "-", input=patch.content)
    for path, mode in private.items():  # Git knows only 644 and 755.
        if _is_file(path) and not path.is_symlink():
            path.chmod(path.stat().st_mode & (mode | 0o700))


def command(patch: Patch, file: Path, folder: Path, *options: str) -> str:
    """For the user to run. Below the top of a repository, plain `git apply` would silently skip every file."""
    prefix = Git(folder).line("rev-parse", "--show-prefix") or ""
    excluded = ["--exclude=" + re.sub(r"([*?[\\])", r"\\\1", prefix + name) for name in _blocked(patch, folder)]
    directory = [f"--directory={prefix}"] * bool(prefix)
    return shlex.join(["git", "-C", str(folder), "apply", *options, *directory, *excluded, str(file)])


def _blocked(patch: Patch, folder: Path) -> list[str]:
    """Where the patch needs a file and the user has a folder that it does not empty, or the other way round."""
    touched = {folder / name for name in patch.paths}

    def is_blocked(name: str) -> bool:
        path = folder / name
        if any(_is_file(folder / each) and folder / each not in touched for each in _folders_of(name)):
            return True
        if not path.is_dir() or path.resolve() != path:
            return False
        # A folder goes only with its last file, so an empty one below it stays.
        emptied = {parent for each in touched if each.is_relative_to(path) for parent in each.parents}
        return any(each not in touched and each not in emptied for each in path.rglob("*"))

    return list(filter(is_blocked, patch.paths))


@contextmanager
def _undone_on_failure(folder: Path, names: list[str], temporary: Path) -> Iterator[None]:
    paths = [folder / name for name in names]
    copies = {path: temporary / str(index) for index, path in enumerate(paths) if _is_file(path)}
    for path, copy in copies.items():
        shutil.copy2(path, copy, follow_symlinks=False)
    new_folders = {folder / each for name in names for each in _folders_of(name) if not os.path.isdir(folder / each)}
    try:
        yield
    except GitFailed:
        for path in paths:
            with suppress(PermissionError):  # Then git could not remove it either.
                if _is_file(path):
                    path.unlink()
        for path in sorted(new_folders, reverse=True):
            with suppress(OSError):
                path.rmdir()
        for path, copy in copies.items():
            if not os.path.lexists(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(copy, path, follow_symlinks=False)
        raise


def _folders_of(name: str) -> list[PurePosixPath]:
    return list(PurePosixPath(name).parents)[:-1]


def _is_file(path: Path) -> bool:
    """Or a link. What is reached through a link does not count."""
    is_direct = os.path.realpath(path.parent) == str(path.parent)
    return is_direct and (os.path.islink(path) or os.path.isfile(path))


def _private_mode(path: Path) -> int | None:
    mode = path.lstat().st_mode & 0o777 if os.path.lexists(path) else None
    return mode if mode and not mode & 0o004 else None
