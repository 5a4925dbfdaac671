"""Puts a patch before the user, and applies it if they want."""

import os
from pathlib import Path

from wakeful.settings import Settings
from wakeful_cli import asking
from wakeful_cli.folders import applying
from wakeful_cli.folders.git import GitFailed
from wakeful_cli.folders.patches import Patch
from wakeful_cli.terminal import Terminal

_LINES_SHOWN_UNASKED = 400


def usual_place(settings: Settings, session_id: str) -> Path:
    return settings.data_dir / "patches" / f"{session_id}.patch"


def save(patch: Patch, file: Path) -> Path:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(file, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as saved:
        saved.write(patch.content)
    return file.absolute()


def offer(terminal: Terminal, patch: Patch, file: Path, folder: Path, apply: bool | None) -> bool | None:
    """Whether it could be applied, or None if that was not wanted. `apply` is None to ask, if anyone can be."""
    if patch.content.count(b"\n") <= _LINES_SHOWN_UNASKED:
        terminal.say("")
        patch.show(terminal)
    patch.summarise(terminal)
    terminal.say(f"The patch is saved as {file}.", "dim")
    while apply is None and asking.can_ask():
        choice = asking.ask(f"Apply it to {folder}? [y]es, [n]o, [d]iff:").lower()
        apply = {"y": True, "yes": True, "n": False, "no": False}.get(choice)
        if choice in ("d", "diff"):
            patch.show(terminal)
    if not apply:
        terminal.say(f"To apply it: {applying.command(patch, file, folder)}")
        return None
    try:
        applying.apply(patch, folder)
    except GitFailed as failure:
        terminal.say(f"It does not fit {folder} as that is now, so nothing was changed.", "red")
        terminal.say(failure.message, "dim")
        terminal.say(f"To apply the parts that fit: {applying.command(patch, file, folder, '--reject')}")
        return False
    terminal.say(f"Applied to {folder}.", "green")
    return True
