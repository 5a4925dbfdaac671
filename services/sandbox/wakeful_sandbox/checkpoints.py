"""Takes in a hand's checkpoints, and sends one back to a new box. Nothing is unpacked on this side."""

import asyncio
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Annotated, TypeVar

import msgspec
import zstandard
from msgspec import Meta, Struct

from wakeful import manifests
from wakeful.blobs import distinct, to_blobs
from wakeful.contracts.hands import OUTPUTS, Blob, Checkpoint, Hand, HandRecords, NewCheckpoint
from wakeful.errors import LeaseLost, Outdated, TooLarge
from wakeful.ids import new_id
from wakeful.jsontext import Json, dumps
from wakeful.settings import Settings
from wakeful.tasks import until_available
from wakeful_sandbox.hand.snapshot import CHUNK_BYTES
from wakeful_sandbox.hand.wire import Stream, message
from wakeful_sandbox.stalls import Stalls

T = TypeVar("T")

_BATCH_BYTES = 4 * 2**20
_BATCH_BLOBS = 2000
_INLINE_BYTES = 2**16  # Handing less than this to a thread takes longer than the work.


class _Header(Struct):
    parent: Annotated[str, Meta(pattern=r"^ckpt_\w{24}$")] | None
    number: Annotated[int, Meta(ge=1, lt=2**53)]


class Checkpoints:
    """For one wire."""

    def __init__(self, records: HandRecords, stalls: Stalls, settings: Settings, hand: Hand) -> None:
        self._records = records
        self._stalls = stalls
        self._settings = settings
        self._hand = hand
        self._latest: asyncio.Task[None] | None = None

    async def save(self, stream: Stream) -> None:
        """Leaving the stream unanswered makes the hand try again, on this wire or a newer one."""
        self._supersede()
        try:
            reply: Json = {"checkpoint": await self._save(stream), "refusal": None}
        except (LeaseLost, Outdated):
            return
        except (TooLarge, ValueError) as refusal:
            while await stream.read():
                pass
            reply = {"refusal": str(refusal)[:1000]}
        await stream.write(dumps(reply), end=True)

    async def restore(self, stream: Stream) -> None:
        self._supersede()
        if self._hand.checkpoint is None:
            return
        files = await self._files_at(self._hand.checkpoint)
        await stream.write(message(await asyncio.to_thread(dumps, files)))
        if outputs := await asyncio.to_thread(manifests.outputs_in, files):  # A fork has none listed yet.
            await until_available(lambda: self._records.record_outputs(self._hand.id, outputs, True))
        chunks = ((digest, min(file.size, CHUNK_BYTES)) for file in files.values() for digest in file.chunks)
        while batch := _next_batch(chunks):
            fetch = functools.partial(self._records.get_blobs, self._hand.id, list(set(batch)))
            blobs = await self._stalls.wait_out(self._hand.id, fetch)
            await stream.write(await asyncio.to_thread(_as_messages, batch, blobs))
        await stream.write(message(b""), end=True)

    def _supersede(self) -> None:
        """A hand has one going at a time, so any other has been given up."""
        if self._latest:
            self._latest.cancel()
        self._latest = asyncio.current_task()

    async def _save(self, stream: Stream) -> Checkpoint:
        header = msgspec.json.decode(await stream.read_message(200), type=_Header)
        hashes: set[bytes] = set()
        received = stored = 0
        while True:
            chunks, is_last = await _read_batch(stream)
            received += (size := sum(map(len, chunks)))
            if received > self._settings.checkpoint_mb * 2**20 or len(hashes) > self._max_blobs:
                raise TooLarge(f"the saved folders may hold {self._settings.checkpoint_mb:,} MB")
            blobs = await _sized(size, _to_blobs, chunks)
            hashes.update(blob.hash for blob in blobs)
            stored += sum(len(blob.data) for blob in blobs)
            if is_last:
                break
            await self._stalls.wait_out(
                self._hand.id, functools.partial(self._records.store_blobs, self._hand.id, blobs)
            )
        text = await stream.read_message(manifests.MAX_BYTES)
        manifest = await _sized(len(text), manifests.to_stored, text)
        checkpoint = Checkpoint(new_id("ckpt"), header.number)
        new = NewCheckpoint(
            *(self._hand.id, str(self._hand.box), checkpoint, header.parent, manifest, list(hashes), blobs),
            size=stored + len(manifest),
            max_history=self._settings.checkpoint_history_mb * 2**20,
        )
        await self._stalls.wait_out(self._hand.id, lambda: self._records.save_checkpoint(new))
        if OUTPUTS.encode() in text:
            outputs = await _sized(len(text), lambda: manifests.outputs_in(manifests.decode(text)))
            await until_available(lambda: self._records.record_outputs(self._hand.id, outputs, False))
        return checkpoint

    @property
    def _max_blobs(self) -> int:
        return self._settings.checkpoint_files + self._settings.checkpoint_mb * 2**20 // CHUNK_BYTES

    async def _files_at(self, checkpoint: Checkpoint) -> dict[str, manifests.File]:
        page_after = functools.partial(self._records.get_checkpoints, self._hand.id, checkpoint.id)
        return await manifests.files_at(checkpoint, lambda after: until_available(lambda: page_after(after)))


async def _sized(size: int, work: Callable[..., T], *arguments: object) -> T:
    return work(*arguments) if size < _INLINE_BYTES else await asyncio.to_thread(work, *arguments)


async def _read_batch(stream: Stream) -> tuple[list[bytes], bool]:
    """Also whether these were the last."""
    chunks: list[bytes] = []
    size = 0
    while size < _BATCH_BYTES and len(chunks) < _BATCH_BLOBS:
        if not (chunk := await stream.read_message(CHUNK_BYTES)):
            return chunks, True
        chunks.append(chunk)
        size += len(chunk)
    return chunks, False


def _to_blobs(chunks: list[bytes]) -> list[Blob]:
    return distinct(to_blobs(chunks))


def _next_batch(chunks: Iterator[tuple[str, int]]) -> list[bytes]:
    batch, total = [], 0
    for digest, size in itertools.islice(chunks, _BATCH_BLOBS):
        batch.append(bytes.fromhex(digest))
        if (total := total + size) >= _BATCH_BYTES:
            break
    return batch


def _as_messages(hashes: list[bytes], blobs: list[Blob]) -> bytes:
    decompress = zstandard.ZstdDecompressor().decompress
    contents = {blob.hash: message(decompress(blob.data)) for blob in blobs}
    return b"".join(contents[digest] for digest in hashes)
