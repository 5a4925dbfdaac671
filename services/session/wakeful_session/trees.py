"""A hand's files as of one checkpoint, and their content, without a sandbox.

Paths are bytes written as Latin-1, as in manifests. Untrusted code wrote those, so a tree holds only what a restore
would write: nothing below a link, and no content that its own chain never sent.
"""

import asyncio
import bisect
import itertools
import posixpath
import stat
from collections import OrderedDict
from collections.abc import AsyncIterator, Iterable, Iterator
from datetime import UTC, datetime

from asyncpg import Record
from msgspec.structs import replace

from wakeful import blobs, manifests
from wakeful.contracts.hands import OUTPUTS, Blob, Checkpoint
from wakeful.database import Connection, Database
from wakeful.errors import NotFound
from wakeful.jsontext import loads
from wakeful.manifests import File
from wakeful_session.file_store import CHUNK_BYTES
from wakeful_session.hands import Hands, body_prefix
from wakeful_session.queries import SQL

WORKSPACE = "/workspace"

_FOLDER = File(stat.S_IFDIR | 0o755, 0, 0, None)
_MAX_IMPLIED_DEPTH = 4  # The saved folders themselves, and those above them, are in no manifest.
_KEPT_TREES, _KEPT_WEIGHT = 32, 128 * 2**20
_MAX_WEIGHT_PER_FILE = 2000
_BATCH_BYTES, _BATCH_PIECES = 4 * 2**20, 256


async def logged_checkpoint(database: Database | Connection, session: int, hand: Record, length: int) -> str | None:
    """The id of the last among the first `length` events, for a row of the query `hands_held_before`."""
    window = hand["held_from"], length if hand["held_until"] is None else hand["held_until"]
    logged = await database.fetchval(SQL["last_logged_checkpoint"], session, *window, body_prefix("hand", hand["name"]))
    return loads(logged).get("checkpoint_id") if logged else None


class Tree:
    """Files, folders and links. Making one blocks."""

    def __init__(self, saved: dict[str, File], hand_id: str = "", saved_at: datetime | None = None) -> None:
        """`saved` has parents first."""
        self.hand_id = hand_id
        self.saved_at = saved_at or datetime.fromtimestamp(0, UTC)
        self.files = {"/": _FOLDER}
        for path, file in saved.items():
            if not stat.S_ISFIFO(file.mode) and self._has_folder(path.rpartition("/")[0] or "/"):
                most = len(file.chunks) * CHUNK_BYTES
                self.files[path] = file if file.size <= most else replace(file, size=most)
        for folder in (WORKSPACE, OUTPUTS) if hand_id else ():
            self._has_folder(folder)
        self._paths = sorted(self.files)
        self.weight = sum(manifests.weight_of(path, file) for path, file in self.files.items())

    def below(self, folder: str, after: str = "") -> Iterator[str]:
        """The paths at any depth, in order."""
        prefix = folder.rstrip("/")
        start = bisect.bisect_right(self._paths, max(f"{prefix}/", after))
        return map(self._paths.__getitem__, range(start, bisect.bisect_left(self._paths, f"{prefix}0")))

    def _has_folder(self, path: str) -> bool:
        if (
            path not in self.files
            and path.count("/") <= _MAX_IMPLIED_DEPTH
            and self._has_folder(posixpath.dirname(path))
        ):
            self.files[path] = _FOLDER
        return path in self.files and stat.S_ISDIR(self.files[path].mode)


class Trees:
    """Keeps the latest few, since browsing asks for the same tree again and again."""

    def __init__(self, records: Hands, max_files: int) -> None:
        self._records = records
        self._max_weight = max(max_files * _MAX_WEIGHT_PER_FILE, _KEPT_WEIGHT)  # Only the hand applies the quota.
        self._kept: OrderedDict[tuple[str, str], Tree] = OrderedDict()
        self._slots = asyncio.Semaphore(2)

    async def at(self, hand_id: str, checkpoint: Record) -> Tree:
        key = hand_id, checkpoint["id"]
        if key not in self._kept:
            async with self._slots:
                if key not in self._kept:
                    last = Checkpoint(checkpoint["id"], checkpoint["number"])
                    saved = await manifests.files_at(
                        last, lambda after: self._records.get_checkpoints(hand_id, last.id, after), self._max_weight
                    )
                    self._kept[key] = await asyncio.to_thread(Tree, saved, hand_id, checkpoint["created_at"])
        self._kept.move_to_end(key)
        while len(self._kept) > 2 and (  # A comparison needs two, however large.
            len(self._kept) > _KEPT_TREES or sum(each.weight for each in self._kept.values()) > _KEPT_WEIGHT
        ):
            self._kept.popitem(last=False)
        return self._kept[key]

    async def read(self, tree: Tree, parts: Iterable[bytes | File]) -> AsyncIterator[bytes]:
        """The parts one after another, each file as exactly `size` bytes. `parts` is iterated in a thread."""
        pieces = _pieces(parts)
        while batch := await asyncio.to_thread(_next_batch, pieces):
            hashes = {piece.hash for piece in batch if isinstance(piece, _Chunk)}
            found = await self._records.get_blobs(tree.hand_id, list(hashes))
            if len(found) < len(hashes):
                raise NotFound("The session was deleted while its files were being read.")
            yield await asyncio.to_thread(_joined, batch, found)


class _Chunk:
    def __init__(self, digest: str, size: int) -> None:
        self.hash, self._size = bytes.fromhex(digest), size

    def __len__(self) -> int:
        return self._size


def _pieces(parts: Iterable[bytes | File]) -> Iterator[bytes | _Chunk]:
    for part in parts:
        if isinstance(part, bytes):
            yield part
        else:
            for digest, offset in zip(part.chunks, range(0, part.size, CHUNK_BYTES), strict=False):
                yield _Chunk(digest, min(part.size - offset, CHUNK_BYTES))


def _next_batch(pieces: Iterator[bytes | _Chunk]) -> list[bytes | _Chunk]:
    batch, total = [], 0
    for piece in itertools.islice(pieces, _BATCH_PIECES):
        batch.append(piece)
        if (total := total + len(piece)) >= _BATCH_BYTES:
            break
    return batch


def _joined(batch: list[bytes | _Chunk], found: list[Blob]) -> bytes:
    """A chunk of another size than its manifest claims is made to fit, or it could forge the headers of an archive."""
    stored = {blob.hash: blob.data for blob in found}
    return b"".join(
        piece
        if isinstance(piece, bytes)
        else blobs.content_of([stored[piece.hash]])[: len(piece)].ljust(len(piece), b"\0")
        for piece in batch
    )
