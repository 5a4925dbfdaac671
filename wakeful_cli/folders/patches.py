"""What an agent changed, as a patch that is made here, by git, from its files before and after."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from rich.text import Text

from wakeful import Wakeful
from wakeful.jsontext import Json
from wakeful_cli.folders.git import Git, GitFailed, scratch_repository
from wakeful_cli.folders.receiving import unpack
from wakeful_cli.folders.sending import some
from wakeful_cli.output import counted
from wakeful_cli.terminal import Terminal, exact, one_line

_LINE_STYLES = {b"+": "green", b"-": "red", b"@": "cyan", b" ": "", b"\\": "dim"}


@dataclass
class Patch:
    content: bytes
    files: list[Json]
    """Each has a `path`, and the lines `added` and `removed`, which are None if it is binary."""
    ignored: list[str]
    refused: list[str]

    @property
    def paths(self) -> list[str]:
        return [file["path"] for file in self.files]

    def show(self, terminal: Terminal) -> None:
        is_binary, lines = False, []
        for line in self.content.removesuffix(b"\n").split(b"\n"):
            is_binary = is_binary and not line.startswith(b"diff --git ")
            if not (is_binary or line.startswith(b"index ")):
                text = line.removesuffix(b"\r").decode(errors="backslashreplace")
                lines.append(exact(text, _LINE_STYLES.get(line[:1], "bold")))
            is_binary = is_binary or line == b"GIT binary patch"
        terminal.console.print(Text("\n").join(lines))

    def summarise(self, terminal: Terminal) -> None:
        terminal.say(f"\n{counted(len(self.files), 'file')} changed:" if self.files else "\nNo file changed.", "bold")
        for file in self.files:
            change = "binary" if file["added"] is None else f"+{file['added']} -{file['removed']}"
            terminal.say(f"  {one_line(file['path'])}  {change}")
        self.say_what_is_missing(terminal)

    def say_what_is_missing(self, terminal: Terminal) -> None:
        if self.ignored:
            terminal.say(one_line(f"Not in the diff, as git ignores them: {some(self.ignored)}."), "dim")
        if self.refused:
            terminal.say(one_line(f"Not in the diff, as they are unsafe here: {some(self.refused)}."), "yellow")


def between(client: Wakeful, session_id: str, first_event: str | None, last_event: str | None = None) -> Patch:
    """Without a first event, from an empty folder."""
    with tempfile.TemporaryDirectory(prefix="wakeful-") as name:
        temporary = Path(name).resolve()
        repository, archive = scratch_repository(temporary / "git"), temporary / "files.tar"
        before, after = (Git.isolated(temporary / side, repository) for side in ("before", "after"))
        before.folder.mkdir()
        refused_before: list[str] = []
        if first_event:
            client.download_archive(session_id, archive, event_id=first_event)
            refused_before = unpack(archive, before.folder, with_history=False).refused
        client.download_archive(session_id, archive, event_id=last_event)
        refused = unpack(archive, after.folder, with_history=False).refused
        refused_before += _add(before, "--force")
        tree = before("write-tree").decode().strip()
        unaddable = _add(after)
        # What was refused is still there for the agent, so it must not count as deleted.
        hidden = b"".join(os.fsencode(name) + b"\0" for name in refused)
        if refused:
            after(
                "--literal-pathspecs",
                "reset",
                "-q",
                "--pathspec-from-file=-",
                "--pathspec-file-nul",
                tree,
                input=hidden,
            )
        diff = ("-c", "core.quotePath=false", "diff", "--cached", "--no-renames", tree)
        return Patch(
            after(*diff, "--binary", "--full-index"),
            [_counts(line) for line in after(*diff, "--numstat", "-z").split(b"\0") if line],
            list(after.names("--others", "--ignored", "--exclude-standard", "--directory")),
            sorted({*refused, *unaddable} - set(refused_before)),
        )


def _add(git: Git, *options: str) -> list[str]:
    """Returns the names that git will not take, such as `git~1`. They must not cost the user all the rest."""
    git("add", "--update")
    try:
        git("add", "--all", "--ignore-errors", *options)
    except GitFailed:
        if not (left := list(git.names("--others", "--exclude-standard"))):
            raise
        return left
    return []


def _counts(line: bytes) -> Json:
    added, removed, path = os.fsdecode(line).split("\t", 2)
    return {
        "path": path,
        "added": None if added == "-" else int(added),
        "removed": None if added == "-" else int(removed),
    }
