"""The stored form of a checkpoint, format 1: the JSON that the hand's `snapshot.py` describes, in Zstandard."""

import asyncio
import math
import re
import stat
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated

import msgspec
import zstandard
from msgspec import Meta, Struct

from wakeful.contracts.hands import OUTPUTS, Checkpoint, Output, StoredCheckpoint
from wakeful.errors import NotFound, TooLarge

MAX_BYTES = 128 * 2**20

_PATH = re.compile(r"(?:/(?!\.\.?(?:/|\Z))[\x01-.0-\xff]{1,255})+")
_HASH = re.compile(r"[0-9a-f]{64}")
_TARGET = re.compile(r"[\x01-\xff]{1,4095}")
_MAX_PATH_CHARACTERS = 4096 + 255
_MAX_OUTPUT_PATH_CHARACTERS = 800  # It must fit an index.


class File(Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    mode: Annotated[int, Meta(ge=0, lt=2**16)]
    mtime_ns: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
    size: Annotated[int, Meta(ge=0, lt=2**53)]
    content: list[str] | str | None

    @property
    def chunks(self) -> list[str]:
        return self.content if isinstance(self.content, list) else []


_split = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_file = msgspec.json.Decoder(File | None).decode


def decode(manifest: bytes) -> dict[str, File | None]:
    """Entry by entry, since a single call would keep the GIL, and so stop the event loop even from a thread."""
    return {path: _decode_file(file) for path, file in _split(manifest).items()}


def to_stored(manifest: bytes) -> bytes:
    """Raises ValueError unless all its paths are plain and absolute, and each content fits its kind of file."""
    for path, file in decode(manifest).items():
        if len(path) > _MAX_PATH_CHARACTERS or not _PATH.fullmatch(path) or (file and not _fits_its_kind(file)):
            raise ValueError(f"its entry for {path[:200]!r} is not valid")
    return zstandard.compress(manifest)


def outputs_in(files: Mapping[str, File | None]) -> list[Output]:
    return [
        Output(
            path.removeprefix(f"{OUTPUTS}/").encode("latin-1").decode(errors="replace"),
            file.size if file else 0,
            _hashes(file),
        )
        for path, file in files.items()
        if path.startswith(f"{OUTPUTS}/") and len(path) <= _MAX_OUTPUT_PATH_CHARACTERS
    ]


def _hashes(file: File | None) -> list[bytes] | None:
    return [bytes.fromhex(digest) for digest in file.chunks] if file and stat.S_ISREG(file.mode) else None


def weight_of(path: str, file: File) -> int:
    """Roughly the bytes of memory that the entry takes."""
    return 300 + len(path) + (len(file.content) if isinstance(file.content, str) else 120 * len(file.chunks))


class Files:
    """The tree that a chain of checkpoints adds up to."""

    def __init__(self) -> None:
        self._files: dict[str, File] = {}
        self._hashes: set[str] = set()
        self.weight = 0

    def add(self, checkpoint: StoredCheckpoint) -> None:
        self._hashes.update(digest.hex() for digest in checkpoint.hashes)
        for path, file in decode(zstandard.decompress(checkpoint.manifest)).items():
            if earlier := self._files.pop(path, None):
                self.weight -= weight_of(path, earlier)
            if file:
                self._files[path] = file
                self.weight += weight_of(path, file)

    def in_order(self) -> dict[str, File]:
        """Parents first. Content counts only if this chain has sent it, or a hash would be a key to others' files."""
        return {path: file for path, file in sorted(self._files.items()) if self._hashes.issuperset(file.chunks)}


async def files_at(
    last: Checkpoint, page_after: Callable[[int], Awaitable[list[StoredCheckpoint]]], max_weight: float = math.inf
) -> dict[str, File]:
    """`page_after` gives the next checkpoints of its chain after a number."""
    files, after = Files(), 0

    def add(page: list[StoredCheckpoint]) -> None:
        for each in page:
            files.add(each)
            if files.weight > max_weight:
                raise TooLarge("The sandbox has saved more files than its quota allows, so they cannot be listed.")

    while after < last.number:
        if not (page := await page_after(after)):
            raise NotFound(f"The checkpoint {last.id} does not exist.")
        await asyncio.to_thread(add, page)
        after = page[-1].number
    return await asyncio.to_thread(files.in_order)


def _fits_its_kind(file: File) -> bool:
    if stat.S_ISREG(file.mode):
        return isinstance(file.content, list) and all(map(_HASH.fullmatch, file.content))
    if stat.S_ISLNK(file.mode):
        return isinstance(file.content, str) and bool(_TARGET.fullmatch(file.content))
    return file.content is None and (stat.S_ISDIR(file.mode) or stat.S_ISFIFO(file.mode))
