"""Runs git: with the user's settings on what is theirs, and with none on what came from a sandbox."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from wakeful.errors import SetupError, WakefulError

_NO_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
# These outrank any .gitattributes, so bytes stay as they are and no filter runs.
_NO_CONVERSIONS = "* -text -eol -ident -filter -working-tree-encoding !diff\n"
_GENERATED = "node_modules/ __pycache__/ .venv/ .mypy_cache/ .pytest_cache/ .ruff_cache/ .DS_Store"


class GitFailed(WakefulError):
    pass


@dataclass(frozen=True)
class Git:
    folder: Path
    variables: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def isolated(cls, folder: Path, repository: Path) -> Self:
        """Whatever `.git` the folder has, or is inside, goes unread."""
        return cls(folder, _NO_SETTINGS | {"GIT_DIR": str(repository), "GIT_WORK_TREE": str(folder)})

    def __call__(self, *arguments: str | Path, input: bytes = b"") -> bytes:
        done = subprocess.run(_command(arguments), input=input, capture_output=True, cwd=self.folder, env=self._env())
        if done.returncode:
            raise GitFailed(done.stderr.decode(errors="replace").strip()[:2000] or f"git {arguments[0]} failed.")
        return done.stdout

    def line(self, *arguments: str) -> str | None:
        """None if git fails."""
        try:
            return os.fsdecode(self(*arguments)).removesuffix("\n")
        except GitFailed:
            return None

    def names(self, *arguments: str) -> Iterator[str]:
        """Of `ls-files`. They come as they are found, so that a huge tree can be given up early."""
        command = _command(("ls-files", "-z", *arguments))
        pipes = subprocess.PIPE, subprocess.DEVNULL
        with subprocess.Popen(command, stdout=pipes[0], stderr=pipes[1], cwd=self.folder, env=self._env()) as process:
            assert process.stdout
            rest = b""
            with closing(process.stdout):
                while chunk := os.read(process.stdout.fileno(), 2**16):
                    *whole, rest = (rest + chunk).split(b"\0")
                    yield from map(os.fsdecode, whole)
        if process.returncode:
            raise GitFailed(f"git cannot list the files of {self.folder}. Try `git status` there.")

    def _env(self) -> dict[str, str]:
        # Inside a hook, GIT_DIR and its like would point every command at that hook's repository.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        return inherited | {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "file", **self.variables}


def scratch_repository(path: Path) -> Path:
    """For `Git.isolated`."""
    Git(path.parent, _NO_SETTINGS)("init", "--quiet", "--bare", "--template=", path)
    (path / "info").mkdir()
    (path / "info/attributes").write_text(_NO_CONVERSIONS)
    (path / "info/exclude").write_text("\n".join(_GENERATED.split()))
    return path


def _command(arguments: tuple[str | Path, ...]) -> list[str | Path]:
    if not (program := shutil.which("git")):
        raise SetupError("This needs git, which is not on PATH. Install it.")
    return [program, *arguments]
