"""Packs a folder with its history, and puts it in a session's sandbox."""

import os
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from wakeful import TooLarge, Wakeful, WakefulError
from wakeful.contracts.hands import UPLOADS
from wakeful.sdk.operations import session_path
from wakeful.sdk.view_operations import WORKSPACE
from wakeful_cli.folders.choosing import MAX_BYTES, SECRET, Choice
from wakeful_cli.folders.git import Git, GitFailed
from wakeful_cli.output import counted, size

BASE_EVENT = "wakeful.base_event"  # In a session's metadata: the event at which its files were as they were sent.

_ARCHIVE = "folder.tar.gz"
_NAMES_SHOWN = 5


@dataclass
class Parcel:
    choice: Choice
    archive: Path
    commits: int
    uncommitted: int
    withheld_in_history: list[str]

    def account(self) -> Iterator[tuple[str, str]]:
        """Sentences for the user, with their styles."""
        choice = self.choice
        history = f"and {counted(self.commits, 'commit')} of this branch" if self.commits else "with no git history"
        yield (
            f"Sending a copy of {choice.folder}: {counted(len(choice.files), 'file')} ({size(choice.size)}) {history}.",
            "",
        )
        if self.uncommitted:
            yield f"  With uncommitted changes to {counted(self.uncommitted, 'file')}.", "dim"
        for reason, names in choice.left_out.items():
            yield f"  Left out ({reason}): {some(names)}.{' --include PATH sends one.' * (reason == SECRET)}", "yellow"
        if self.withheld_in_history:
            yield (
                f"  Committed, and so in the history: {some(self.withheld_in_history)}. --no-history omits it.",
                "yellow",
            )

    def note_for_agent(self) -> str:
        missing = f" These files were not copied: {some(withheld)}." if (withheld := self.choice.withheld()) else ""
        return f"({WORKSPACE} is a copy of my folder, without what git ignores.{missing} I get your changes as a diff.)"


def some(names: list[str]) -> str:
    return ", ".join(names[:_NAMES_SHOWN]) + f" and {len(names) - _NAMES_SHOWN:,} more" * (len(names) > _NAMES_SHOWN)


def pack(choice: Choice, temporary: Path, with_history: bool) -> Parcel:
    parcel = Parcel(choice, temporary / _ARCHIVE, 0, 0, [])
    with tarfile.open(parcel.archive, "w:gz", compresslevel=1) as archive:
        if with_history and choice.is_repository and Git(choice.folder).line("rev-parse", "--verify", "HEAD"):
            archive.add(_copy_history(parcel, temporary / "clone"), ".git", filter=_anonymous)
        for name in choice.files:
            archive.add(choice.folder / name, name, recursive=False, filter=_anonymous)
    return parcel


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def _copy_history(parcel: Parcel, clone: Path) -> Path:
    """A new repository with the current branch alone: none of the original's config, hooks, stashes or reflogs."""
    choice, original = parcel.choice, Git(parcel.choice.folder)
    copy = Git.isolated(clone, clone / ".git")
    try:
        if choice.size + int(original("rev-list", "--objects", "--disk-usage", "HEAD")) > MAX_BYTES:
            raise TooLarge(f"With its history, {choice.folder} is over {MAX_BYTES // 2**20} MiB. Pass --no-history.")
        options = ("--quiet", "--no-local", "--no-checkout", "--single-branch", "--template=", "--origin=origin")
        original("-c", "core.logAllRefUpdates=false", "clone", *options, "--", choice.folder, clone)
    except GitFailed as failure:
        raise GitFailed(f"The history of {choice.folder} cannot be copied. Pass --no-history.\n{failure}") from None
    copy("remote", "remove", "origin")
    copy("config", "user.name", "Wakeful")
    copy("config", "user.email", "wakeful@localhost")
    copy("read-tree", "HEAD")
    committed = set(copy.names())
    # The agent's git must not take what was withheld for deleted.
    withheld = b"".join(os.fsencode(name) + b"\0" for name in choice.withheld() if name in committed)
    copy("update-index", "--skip-worktree", "-z", "--stdin", input=withheld)
    parcel.commits = int(copy("rev-list", "--count", "HEAD"))
    status = original("--no-optional-locks", "status", "--porcelain", "--untracked-files=all", "--no-renames", "-z")
    changed = {os.fsdecode(line[3:]) for line in status.split(b"\0") if line}
    parcel.uncommitted = len(changed - set(choice.withheld()))
    private = (*choice.left_out.get(SECRET, ()), *choice.excluded)
    parcel.withheld_in_history = [name for name in private if name in committed]
    return clone / ".git"


def deliver(client: Wakeful, session_id: str, parcel: Parcel) -> None:
    route, file_id = session_path(session_id), client.upload("/v1/files", parcel.archive)["id"]
    try:
        mount = client.request(
            "POST", f"{route}/resources", {"type": "file", "file_id": file_id, "mount_path": _ARCHIVE}
        )
    finally:
        client.request("DELETE", f"/v1/files/{file_id}")
    result = client.execute(session_id, "bash", {"command": f"tar -xzf {UPLOADS}/{_ARCHIVE} -C {WORKSPACE}"})
    if result.is_error:
        raise WakefulError(f"The folder could not be put in the sandbox: {result.text}")
    client.request("DELETE", f"{route}/resources/{mount['id']}")
    (last,) = client.get_events(session_id, -1, types=["client.tool_result"])
    client.request("POST", route, {"metadata": {BASE_EVENT: last.id}})
