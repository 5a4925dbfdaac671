"""The store at `WAKEFUL_BLOB_URL`. Every method raises `Unavailable` when it is away, or refuses us."""

import asyncio
import logging
import os
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import obstore
from obstore.exceptions import BaseError
from obstore.store import LocalStore, from_url

from wakeful.errors import ObjectMissing, SetupError, Unavailable
from wakeful.settings import sync_folder

logger = logging.getLogger(__name__)

_NAMES_PER_PAGE = 1000


class ObjectStore:
    def __init__(self, url: str) -> None:
        self._is_failing = False
        try:
            if url.startswith("file:"):
                self._store = from_url(url)
            else:  # Callers repeat what fails, and some of them hold a transaction open meanwhile.
                self._store = from_url(url, retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=5)})
        except (BaseError, ValueError, OSError) as error:
            raise SetupError(f"Cannot use WAKEFUL_BLOB_URL: {_cause(error)}") from None

    async def put(self, name: str, content: bytes) -> None:
        with self._outages_as_unavailable():
            await obstore.put_async(self._store, name, content, use_multipart=False)
            if isinstance(self._store, LocalStore):
                await asyncio.to_thread(_sync, Path(self._store.prefix or "/", name))

    async def read(self, name: str, starts: list[int], sizes: list[int]) -> list[bytes]:
        """Ranges that lie close together cost one request."""
        with self._outages_as_unavailable():
            try:
                return list(map(bytes, await obstore.get_ranges_async(self._store, name, starts=starts, lengths=sizes)))
            except FileNotFoundError:
                raise ObjectMissing(f"The object {name} is missing from the object store.") from None

    async def delete(self, name: str) -> None:
        with self._outages_as_unavailable(), suppress(FileNotFoundError):
            await obstore.delete_async(self._store, name)

    async def sizes_in(self, folder: str) -> AsyncIterator[dict[str, int]]:
        pages = obstore.list(self._store, folder, chunk_size=_NAMES_PER_PAGE)
        while True:
            with self._outages_as_unavailable():
                page = await anext(pages, None)
            if not page:
                return
            yield {each["path"]: each["size"] for each in page}

    @contextmanager
    def _outages_as_unavailable(self) -> Iterator[None]:
        """The cause names the bucket and its address, so it is for the operator and not for clients."""
        try:
            yield
        except (BaseError, OSError) as error:
            if not self._is_failing:
                logger.warning("The object store at WAKEFUL_BLOB_URL is unavailable: %s", _cause(error))
            self._is_failing = True
            raise Unavailable("The object store is unavailable.") from OSError(_cause(error))
        self._is_failing = False


def _cause(error: Exception) -> str:
    return re.sub(r"\s+", " ", str(error).partition("\n\nDebug source")[0])[:500]


def _sync(file: Path) -> None:
    """`obstore` leaves a local file in the page cache, and the database is about to say that it is there."""
    with file.open("rb") as written:
        os.fsync(written.fileno())
    sync_folder(file.parent)
    sync_folder(file.parent.parent)
