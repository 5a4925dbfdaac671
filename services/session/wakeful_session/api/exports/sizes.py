"""What an import's content adds up to. One blob can be named many times, so its own size is not enough to go by."""

from collections import Counter
from typing import Literal

from wakeful import manifests
from wakeful.errors import TooLarge
from wakeful_session.file_store import CHUNK_BYTES

Place = Literal["the database", "sandboxes", "outputs"]


class Sizes:
    """The limit holds for each place."""

    def __init__(self, limit_mb: int) -> None:
        self._limit_mb = limit_mb
        self._used: Counter[Place] = Counter()
        self._blobs: dict[bytes, int] = {}
        self._large_files: dict[str, int] = {}

    def count(self, place: Place, size: int) -> int:
        self._used[place] += size
        if self._used[place] > self._limit_mb * 2**20:
            raise TooLarge(f"The file expands to more than {self._limit_mb} MiB in {place}.")
        return size

    def add_blob(self, digest: bytes, size: int) -> None:
        self._blobs[digest] = self.count("the database", size)

    def add_manifest(self, manifest: bytes) -> None:
        """A large file counts at its largest, and not with each checkpoint that changes it."""
        self.count("the database", len(manifest))
        for path, file in manifests.decode(manifest).items():
            # A restore leaves out a file whose content has not come.
            size = sum(self._blobs.get(bytes.fromhex(digest), 0) for digest in file.chunks) if file else 0
            if size <= CHUNK_BYTES:
                self.count("sandboxes", size)
            elif size > (counted := self._large_files.get(path, 0)):
                self._large_files[path] = counted + self.count("sandboxes", size - counted)

    def of(self, hashes: list[bytes]) -> int:
        try:
            return sum(self._blobs[digest] for digest in hashes)
        except KeyError as missing:
            raise ValueError(f"the blob {missing.args[0].hex()} is not in the file") from None
