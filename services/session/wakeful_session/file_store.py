"""Files' content and rows. The statements are in `sql/files.sql`."""

import asyncio
import mimetypes
import posixpath
from collections.abc import AsyncIterator, Callable

from wakeful import blobs
from wakeful.contracts.hands import Output
from wakeful.database import Connection, Database
from wakeful.errors import TooLarge
from wakeful.ids import new_id
from wakeful.jsontext import Json, dumps
from wakeful_session.blob_store import BlobStore
from wakeful_session.queries import SQL

MAX_BYTES = 500 * 2**20
MAX_OUTPUTS = 10_000  # of a session

CHUNK_BYTES = 2**18  # As in checkpoints, so that a copy in the workspace shares them.
_CHUNKS_PER_PAGE = 16
_TYPES = mimetypes.MimeTypes()  # Python's own table, and so the same on every machine.
for _extension, _type in {
    ".md": "text/markdown",
    ".webp": "image/webp",
    ".docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    ".pptx": "application/vnd.openxmlformats-officedocument.presentationml.presentation",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}.items():
    _TYPES.add_type(_type, _extension)


def described(filename: str, mime_type: str | None, size: int) -> Json:
    if mime_type in (None, "", "application/octet-stream"):
        mime_type = _TYPES.types_map[True].get(posixpath.splitext(filename)[1].lower(), "application/octet-stream")
    return {"filename": filename, "mime_type": mime_type, "size_bytes": size}


async def write(
    store: BlobStore, source: Database | Connection, workspace: int, read: Callable[[int], bytes]
) -> tuple[list[bytes], int]:
    """Returns the hashes and the size. The blobs are kept for an hour, and for good once a file names them."""
    hashes: list[bytes] = []
    size = 0
    while chunks := await asyncio.to_thread(
        lambda: [chunk for _ in range(_CHUNKS_PER_PAGE) if (chunk := read(CHUNK_BYTES))]
    ):
        if (size := size + sum(map(len, chunks))) > MAX_BYTES:
            raise TooLarge(f"A file may have {MAX_BYTES // 2**20} MiB.")
        page = await asyncio.to_thread(blobs.to_blobs, chunks)
        hashes += [blob.hash for blob in page]
        await store.put(source, workspace, blobs.distinct(page))
    return hashes, size


async def page_of(store: BlobStore, source: Database | Connection, file_id: str, page: int) -> list[bytes]:
    file = await source.fetchrow(SQL["file_chunks"], file_id, page * _CHUNKS_PER_PAGE, _CHUNKS_PER_PAGE)
    if not file or not file["hashes"]:
        return []
    found = await store.get(source, file["workspace"], file["hashes"])
    return [blob.data for blob in found] if len(found) == len(file["hashes"]) else []  # It has just been deleted.


async def read(store: BlobStore, source: Database | Connection, file_id: str) -> AsyncIterator[bytes]:
    page = 0
    while compressed := await page_of(store, source, file_id, page):
        yield await asyncio.to_thread(blobs.content_of, compressed)
        page += 1


async def record_outputs(database: Database, hand_id: str, outputs: list[Output], are_all: bool) -> None:
    """A file whose content changes gets a new id."""
    async with database.transaction() as connection:
        if not (hand := await connection.fetchrow(f"{SQL['hand']} FOR KEY SHARE OF sessions", hand_id)):
            return
        session, workspace, prefix = hand["holder"], hand["workspace"], f"{hand['name']}:"
        listed = {row["place"]: row["hashes"] for row in await connection.fetch(SQL["outputs_of"], session)}
        wanted = {prefix + each.path: each for each in outputs}
        stale = [
            place
            for place, hashes in listed.items()
            if (wanted[place].hashes != hashes if place in wanted else are_all and place.startswith(prefix))
        ]
        await connection.execute(SQL["remove_outputs"], session, stale)
        kept = listed.keys() - stale
        new = [(place, each) for place, each in wanted.items() if place not in kept and each.hashes is not None]
        rows = [
            (new_id("file"), workspace, dumps(of_output(each)), session, place, each.hashes)
            for place, each in new[: max(MAX_OUTPUTS - len(kept), 0)]
        ]
        await connection.executemany(SQL["add_outputs"], rows)


def of_output(output: Output) -> Json:
    return described(posixpath.basename(output.path), None, output.size) | {"wakeful": {"path": output.path}}
