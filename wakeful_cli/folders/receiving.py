"""Unpacks what came from a sandbox, which is untrusted.

Beyond tarfile's data filter: links are made last, so nothing is written through one, and a repository keeps
only its data. Its config and hooks are programs that git would run for whoever wrote them.
"""

import errno
import os
import re
import tarfile
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from wakeful import WakefulError
from wakeful.errors import SetupError
from wakeful_cli.folders.git import Git, GitFailed

_HISTORY = re.compile(r"HEAD|packed-refs|shallow|refs(/.+)?|objects(/(pack|[0-9a-f]{2})(/[^/]+)?)?")
_ACTIVE_IN_BARE = {"config", "config.worktree", "commondir", "hooks"}
_FAULTS_OF_THE_NAME = {errno.ENAMETOOLONG, errno.ENOTDIR, errno.EEXIST, errno.EILSEQ, errno.ELOOP}
_CONFIG = "[core]\n\trepositoryformatversion = {version}\n\tbare = false\n\tlogallrefupdates = true\n"
_SHA256 = "[extensions]\n\tobjectformat = sha256\n"


@dataclass
class Unpacked:
    files: int = 0
    repositories: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)


def check_python() -> None:
    if not hasattr(tarfile, "data_filter"):
        raise SetupError("Unpacking a sandbox's files safely needs Python 3.11.4 or newer.")


def unpack(file: Path, target: Path, *, with_history: bool) -> Unpacked:
    """`target` must be empty."""
    check_python()
    target.mkdir(parents=True, exist_ok=True)
    target, unpacked = target.resolve(), Unpacked()
    try:
        with tarfile.open(file, "r:") as archive:
            members = sorted(archive.getmembers(), key=tarfile.TarInfo.issym)
            bare = _bare_repositories(members)
            for member in members:
                parts = _parts(member.name)
                if ".git" in parts:
                    inner = "/".join(PurePosixPath(member.name).parts[parts.index(".git") + 1 :])
                    is_data = _HISTORY.fullmatch(inner) and parts.count(".git") == 1 and not member.issym()
                    if with_history and is_data and not _is_active(parts, bare):
                        _extract(archive, member, target)
                elif _is_active(parts, bare) or not _extract(archive, member, target):
                    unpacked.refused.append(member.name)
                else:
                    unpacked.files += not member.isdir()
    except tarfile.TarError as error:
        raise WakefulError(f"The session's files cannot be read: {error}.") from None
    _remove_stray_links(target, unpacked)
    refused = set(unpacked.refused)
    unpacked.refused = sorted(name for name in refused if os.path.dirname(name) not in refused)
    for repository in [Path(parent, ".git") for parent, folders, _ in os.walk(target) if ".git" in folders]:
        if _revive(repository):
            unpacked.repositories.append(str(repository.parent.relative_to(target)))
    return unpacked


def _parts(name: str) -> tuple[str, ...]:
    """As macOS reads a path: without case, and without invisible characters."""
    letters = name if name.isascii() else "".join(each for each in name if unicodedata.category(each) != "Cf")
    return PurePosixPath(letters.casefold()).parts


def _bare_repositories(members: list[tarfile.TarInfo]) -> set[tuple[str, ...]]:
    """Git takes a folder of any name for a repository, if it has these."""
    paths = {parts[:depth] for parts in map(_parts, (each.name for each in members)) for depth in range(len(parts) + 1)}
    with_head = (path[:-1] for path in paths if path[-1:] == ("head",))
    return {folder for folder in with_head if (*folder, "refs") in paths or (*folder, "commondir") in paths}


def _is_active(parts: tuple[str, ...], bare: set[tuple[str, ...]]) -> bool:
    return any(part in _ACTIVE_IN_BARE and parts[:depth] in bare for depth, part in enumerate(parts))


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, target: Path) -> bool:
    path = target / member.name
    if member.islnk() or ".." in path.parts or os.path.realpath(path.parent) != str(path.parent):
        return False
    try:
        if os.path.lexists(path) and not (member.isdir() and path.is_dir()):  # Names that differ only in case.
            return False
        archive.extract(member, target, filter="data")
    except (tarfile.FilterError, RuntimeError):
        return False
    except OSError as error:
        if error.errno not in _FAULTS_OF_THE_NAME:
            raise
        return False
    return True


def _remove_stray_links(target: Path, unpacked: Unpacked) -> None:
    """A link that stayed inside when it was made can be led outside by one that was made after it."""
    paths = (Path(parent, name) for parent, folders, files in os.walk(target) for name in folders + files)
    links = [path for path in paths if path.is_symlink()]
    for link in [link for link in links if not Path(os.path.realpath(link)).is_relative_to(target)]:
        link.unlink()
        unpacked.files -= 1
        unpacked.refused.append(str(link.relative_to(target)))


def _revive(repository: Path) -> bool:
    """Gives it a config of ours, and an index. Returns whether it has a history."""
    git = Git.isolated(repository.parent, repository)
    for config in (_CONFIG.format(version=1) + _SHA256, _CONFIG.format(version=0)):
        (repository / "config").write_text(config)
        with suppress(GitFailed):
            git("read-tree", "HEAD")
            return True
    return False
