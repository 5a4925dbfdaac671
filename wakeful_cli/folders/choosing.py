"""Which of a folder's files are sent."""

import os
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase, translate
from itertools import chain
from pathlib import Path, PurePosixPath

from wakeful import InvalidRequest, TooLarge
from wakeful_cli.folders.git import Git

MAX_BYTES, MAX_FILES = 500 * 2**20, 100_000

SECRET, OUTSIDE, SPECIAL = "may hold secrets", "links that lead outside", "not ordinary files"

_SECRETS = (
    *(".env", ".env.*", "*.env", ".envrc", ".netrc", ".npmrc", ".pypirc", ".pgpass", ".git-credentials"),
    *(".ssh", ".aws", ".gnupg", ".kube", "id_rsa", "id_ecdsa", "id_ed25519", "*.pem", "*.key", "*.p12", "*.pfx"),
    *("*.tfstate", "*.tfstate.backup", "*.tfvars", ".dev.vars", ".htpasswd", ".vault-token", ".dockercfg"),
    *("id_dsa", "*.ppk", "*.jks", "*.keystore", "credentials.json", "client_secret*.json", "secrets.toml"),
)
_SECRET_PART = re.compile("|".join(map(translate, _SECRETS)))
_SAMPLES = (".example", ".sample", ".template", ".dist")


@dataclass
class Choice:
    folder: Path
    is_repository: bool
    """Whether it is the top of one."""
    files: dict[str, None] = field(default_factory=dict)
    size: int = 0
    left_out: dict[str, list[str]] = field(default_factory=dict)
    """Paths, by reason."""
    excluded: list[str] = field(default_factory=list)

    def withheld(self) -> list[str]:
        return [*self.excluded, *(path for paths in self.left_out.values() for path in paths)]


def choose(folder: Path, scratch: Path, include: Sequence[Path], exclude: Sequence[str], private: Path) -> Choice:
    """`scratch` is an empty repository, and `private` a folder that is never sent."""
    choice = Choice(folder, Git(folder).line("rev-parse", "--show-prefix") == "" and (folder / ".git").exists())
    wanted = dict.fromkeys(name for each in include for name in _named(folder, each))
    for name in chain(wanted, _listed(folder, scratch)):
        path = folder / name
        if name in choice.files or not os.path.lexists(path) or _is_in_git_folder(name) or path.is_relative_to(private):
            continue
        status = path.lstat()
        if any(_matches(name, pattern) for pattern in exclude):
            choice.excluded.append(name)
        elif reason := _objection(folder, name, status.st_mode, name in wanted):
            choice.left_out.setdefault(reason, []).append(name)
        else:
            choice.files[name] = None
            choice.size += status.st_size
            if choice.size > MAX_BYTES or len(choice.files) > MAX_FILES:
                raise _too_large(folder, name)
    return choice


def _listed(folder: Path, scratch: Path) -> Iterator[str]:
    """What git tracks or would. Submodules and other repositories inside are listed by their own rules."""
    git = Git(folder)
    if git.line("rev-parse", "--is-inside-work-tree") != "true" or git.line("check-ignore", "."):
        git = Git.isolated(folder, scratch)
    for name in git.names("--cached", "--others", "--exclude-standard"):
        path = folder / name
        if not path.is_dir() or path.is_symlink():
            yield name
        elif path != folder and (path / ".git").exists():
            yield from (f"{name.rstrip('/')}/{inner}" for inner in _listed(path, scratch))


def _named(folder: Path, given: Path) -> Iterator[str]:
    path = Path(os.path.normpath(folder / given))
    if not (path.is_relative_to(folder) and os.path.lexists(path)):
        raise InvalidRequest(f"--include {given}: {folder} has no such file or folder.")
    inside = path.rglob("*") if path.is_dir() and not path.is_symlink() else [path]
    for count, each in enumerate(each for each in inside if each.is_symlink() or not each.is_dir()):
        if count > MAX_FILES:
            raise _too_large(folder, str(given))
        yield str(each.relative_to(folder))


def _objection(folder: Path, name: str, mode: int, is_wanted: bool) -> str | None:
    path = folder / name
    is_absolute_link = stat.S_ISLNK(mode) and os.path.isabs(os.readlink(path))
    if is_absolute_link or not Path(os.path.realpath(path)).is_relative_to(folder):
        return OUTSIDE
    if not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
        return SPECIAL
    return SECRET if not is_wanted and looks_secret(name) else None


def looks_secret(name: str) -> bool:
    return not name.endswith(_SAMPLES) and any(map(_SECRET_PART.match, name.lower().split("/")))


def _is_in_git_folder(name: str) -> bool:
    return ".git" in name.lower().split("/")


def _matches(name: str, pattern: str) -> bool:
    """The path or a folder above it, whole or by its last part."""
    path, pattern = PurePosixPath(name), pattern.removeprefix("./").rstrip("/")
    return any(
        fnmatchcase(str(each), pattern) or fnmatchcase(each.name, pattern) for each in (path, *path.parents[:-1])
    )


def _too_large(folder: Path, last: str) -> TooLarge:
    return TooLarge(
        f"{folder} is past the limit of {MAX_FILES:,} files and {MAX_BYTES // 2**20} MiB, at {last}. "
        "Leave some out, with .gitignore or --exclude."
    )
