"""`wakeful files` and `skills`."""

import os
import tempfile
import zipfile
from pathlib import Path
from typing import Annotated

import typer

from wakeful import InvalidRequest, TooLarge
from wakeful.jsontext import Json
from wakeful_cli.commands import habits
from wakeful_cli.invocation import Invocation
from wakeful_cli.kinds import FILES, SKILLS
from wakeful_cli.options import argument_from
from wakeful_session.api import skill_archives

files, skills = map(habits.group_for, (FILES, SKILLS))

SkillName = Annotated[str, argument_from("skills")]
SkillSource = Annotated[Path, typer.Argument(exists=True, help="A folder with a SKILL.md, or a zip of one.")]


@files.command("create")
def upload_files(cli: Invocation, paths: Annotated[list[Path], typer.Argument(exists=True, dir_okay=False)]) -> None:
    """Upload files."""
    for path in paths:
        habits.report(cli, FILES, cli.client.upload(FILES.path, path), "Uploaded")


@files.command("download")
def download_file(cli: Invocation, name: Annotated[str, argument_from("files")], to: habits.Destination = None) -> None:
    """Print a file, or save it."""
    route = f"{cli.path_of(FILES, name)}/content"
    habits.deliver(cli, lambda file: cli.client.download(route, file), to)


@skills.command("create")
def create_skill(cli: Invocation, source: SkillSource) -> None:
    """Upload a skill."""
    habits.report(cli, SKILLS, _upload_skill(cli, SKILLS.path, source), "Uploaded")


@skills.command("update")
def update_skill(cli: Invocation, name: SkillName, source: SkillSource) -> None:
    """Upload a new version of a skill."""
    version = _upload_skill(cli, f"{cli.path_of(SKILLS, name)}/versions", source)
    cli.output.done(version, f"Uploaded the version {version['id']}.", version["id"])


@skills.command("download")
def download_skill(cli: Invocation, name: SkillName, to: habits.Destination = None) -> None:
    """Save a skill's latest version as a zip."""
    route = f"{cli.path_of(SKILLS, name)}/versions/latest/content"
    habits.deliver(cli, lambda file: cli.client.download(route, file), to)


def _upload_skill(cli: Invocation, route: str, source: Path) -> Json:
    if source.is_dir():
        if not (source / "SKILL.md").is_file():
            raise InvalidRequest(f"{source} has no SKILL.md.")
        archive = Path(cli.enter_context(tempfile.TemporaryDirectory()), "skill.zip")
        _zip(source.resolve(), archive)
        source = archive
    return cli.client.upload(route, source, field="files[]")


def _zip(folder: Path, file: Path) -> None:
    room = skill_archives.MAX_BYTES
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for parent, folders, names in os.walk(folder):
            folders[:] = [name for name in folders if name != ".git"]
            for path in (Path(parent, name) for name in folders + names):
                if path.is_symlink():
                    raise InvalidRequest(f"{path} is a link, which a skill cannot have.")
                if path.is_file():
                    if (room := room - path.stat().st_size) < 0:
                        raise TooLarge(f"A skill has at most {skill_archives.MAX_BYTES // 2**20} MiB.")
                    archive.write(path, path.relative_to(folder.parent))
