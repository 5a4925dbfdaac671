"""Turns a skill as people upload it, a zip or loose files, into one plain zip. All of it blocks."""

import io
import stat
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from wakeful import skill_files

MAX_BYTES = 30 * 2**20  # unpacked
MAX_FILES = 2000

_LITTER = ("__MACOSX", ".DS_Store", "Thumbs.db", "desktop.ini", ".git", "__pycache__")


class Skill(NamedTuple):
    name: str
    description: str
    archive: bytes  # with one folder, which has its name
    size: int  # unpacked


def pack(parts: list[tuple[str, BinaryIO]]) -> Skill:
    """Raises ValueError, naming the cause."""
    is_zip = len(parts) == 1 and zipfile.is_zipfile(parts[0][1])
    files: dict[tuple[str, ...], bytes] = {}
    room = MAX_BYTES
    try:
        for name, source in _members(parts[0][1]) if is_zip else parts:
            path = _path(name)
            if any(part in _LITTER or part.startswith("._") for part in path):
                continue
            if path in files:
                raise ValueError(f"{name[:200]} is there twice")
            source.seek(0)
            files[path] = source.read(room + 1)
            if (room := room - len(files[path])) < 0 or len(files) > MAX_FILES:
                raise ValueError(f"a skill has at most {MAX_FILES:,} files and {MAX_BYTES // 2**20} MiB, unpacked")
    except UnicodeDecodeError as error:
        raise ValueError(f"the name {error.object[:200]!r} in the zip is not UTF-8") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise ValueError(f"the zip cannot be read: {str(error)[:200]}") from None
    if clash := next((path for path in files if any(path[:depth] in files for depth in range(len(path)))), None):
        raise ValueError(f"{'/'.join(clash)[:200]} is inside something that is a file")
    return _packed(files)


def _packed(files: dict[tuple[str, ...], bytes]) -> Skill:
    main = min((path for path in files if path[-1].upper() == "SKILL.MD"), key=len, default=None)
    if main is None or any(path[: len(main) - 1] != main[:-1] for path in files):
        raise ValueError("all files must be in one folder, with SKILL.md at its top")
    try:
        text = files[main].decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("SKILL.md is not UTF-8 text") from None
    name, description = skill_files.name_and_description(text, main[-2] if len(main) > 1 else "")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in sorted(files.items()):
            member = zipfile.ZipInfo("/".join((name, *(("SKILL.md",) if path == main else path[len(main) - 1 :]))))
            member.external_attr = (stat.S_IFREG | 0o755) << 16  # Loose files and Windows' zips have no modes.
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return Skill(name, description, buffer.getvalue(), sum(map(len, files.values())))


def _members(file: BinaryIO) -> Iterator[tuple[str, BinaryIO]]:
    # macOS writes names in UTF-8, and does not say so.
    with zipfile.ZipFile(file, metadata_encoding="utf-8") as archive:
        for member in archive.infolist():
            if member.filename.endswith(("/", "\\")):
                continue
            if stat.S_ISLNK(member.external_attr >> 16):
                raise ValueError(f"{member.filename[:200]} is a link")
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # Others unpack without bound.
                raise ValueError(f"{member.filename[:200]} is not compressed with Deflate")
            with archive.open(member) as content:
                yield member.filename, content  # type: ignore[misc]


def _path(name: str) -> tuple[str, ...]:
    parts = tuple(
        part for part in unicodedata.normalize("NFC", name).replace("\\", "/").split("/") if part not in ("", ".")
    )
    if not parts or ".." in parts or name[0] in "/\\" or parts[0].endswith(":"):
        raise ValueError(f"the path {name[:200]!r} is not inside the skill's folder")
    if "\0" in name or len(name) > 1000 or any(len(part.encode()) > 255 for part in parts):
        raise ValueError(f"the path {name[:200]!r} is too long, or has a NUL character")
    return parts
