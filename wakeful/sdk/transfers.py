"""Bodies that come from a file or go to one, in flat memory."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import httpx

_CHUNK_BYTES = 2**20


def body_of(
    path: Path, http: httpx.Client | httpx.AsyncClient
) -> tuple[Iterator[bytes] | AsyncIterator[bytes], dict[str, str]]:
    """With the header that lets a server refuse it unread."""
    size = {"content-length": str(path.stat().st_size)}
    return _chunks(path) if isinstance(http, httpx.Client) else _in_thread(_chunks(path)), size


def save(response: httpx.Response, path: Path) -> None:
    with _replacing(path) as file:
        file.writelines(response.iter_bytes())


async def save_async(response: httpx.Response, path: Path) -> None:
    with _replacing(path) as file:
        async for chunk in response.aiter_bytes(_CHUNK_BYTES):
            await asyncio.to_thread(file.write, chunk)


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


async def _in_thread(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    while chunk := await asyncio.to_thread(next, chunks, b""):
        yield chunk


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    if path.exists() and not path.is_file():  # A pipe or a device must stay one.
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    partial = path.with_name(f".wakeful-{uuid.uuid4().hex}")
    try:
        partial.touch(0o600)
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
