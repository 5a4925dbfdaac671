"""The container: a plain tar file. Its first member gives the format, and its last the SHA-256 of all before it.

All of it blocks. `tarfile` only encodes and decodes headers here: its reader takes in extended headers of any size.
"""

import hashlib
import tarfile
from collections.abc import Iterable, Iterator
from typing import IO

from wakeful.errors import InvalidRequest, TooLarge

FORMAT = 1

_FIRST, _LAST = "wakeful-export", "sha256"
_MAX_MEMBER_BYTES = 128 * 2**20
_MAX_MEMBERS = 1_000_000
_BATCH_BYTES, _BATCH_MEMBERS = 4 * 2**20, 2000

Member = tuple[str, bytes]


class Writer:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._digest = hashlib.sha256()
        self.add([(_FIRST, b"%d" % FORMAT)])

    def add(self, members: Iterable[Member]) -> None:
        for name, content in members:
            header = tarfile.TarInfo(name)
            header.size = len(content)
            for part in (header.tobuf(tarfile.USTAR_FORMAT), content, bytes(-len(content) % tarfile.BLOCKSIZE)):
                self._digest.update(part)
                self._file.write(part)

    def end(self) -> None:
        self.add([(_LAST, self._digest.hexdigest().encode())])
        self._file.write(bytes(2 * tarfile.BLOCKSIZE))


def verify(file: IO[bytes]) -> bytes:
    """Returns the checksum, if the file is a whole export that we can read."""
    file.seek(0)
    if not file.read(tarfile.BLOCKSIZE).startswith(_FIRST.encode() + b"\0"):
        raise InvalidRequest("The file is not a Wakeful export. If it is compressed, decompress it first.")
    digest = hashlib.sha256()
    for number, (name, content, framed) in enumerate(_members(file)):
        if number == 0 and content != b"%d" % FORMAT:
            raise InvalidRequest(
                f"The file has format {content[:20].decode(errors='replace')}, and this server reads format {FORMAT}. "
                "Upgrade Wakeful."
            )
        if number > _MAX_MEMBERS:
            raise TooLarge(f"The file has more than {_MAX_MEMBERS:,} members.")
        if name == _LAST and content != digest.hexdigest().encode():
            raise InvalidRequest("The file is corrupt: its checksum does not match.")
        digest.update(framed)
    return digest.digest()


def batches(file: IO[bytes]) -> Iterator[list[Member]]:
    """The members between the first and the last. A batch has those of one folder."""
    batch: list[Member] = []
    size = 0
    for name, content, _ in _members(file):
        is_full = size >= _BATCH_BYTES or len(batch) >= _BATCH_MEMBERS
        if batch and (is_full or folder_of(name) != folder_of(batch[0][0])):
            yield batch
            batch, size = [], 0
        if name not in (_FIRST, _LAST):
            batch.append((name, content))
            size += len(content)


def folder_of(name: str) -> str:
    return name.partition("/")[0]


def _members(file: IO[bytes]) -> Iterator[tuple[str, bytes, bytes]]:
    def read(size: int) -> bytes:
        if len(data := file.read(size)) < size:
            raise InvalidRequest("The file is truncated. Export or copy it again.")
        return data

    file.seek(0)
    name = ""
    while name != _LAST:
        block = read(tarfile.BLOCKSIZE)
        try:
            header = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
        except tarfile.HeaderError as error:
            raise InvalidRequest(f"The file is corrupt: {error} at byte {file.tell() - len(block):,}.") from None
        if header.type != tarfile.REGTYPE or not 0 <= header.size <= _MAX_MEMBER_BYTES:
            limit = f"{_MAX_MEMBER_BYTES // 2**20} MiB"
            raise InvalidRequest(f"The file is corrupt: {header.name!r} is not a plain file of at most {limit}.")
        name, content = header.name, read(header.size)
        yield name, content, block + content + read(-header.size % tarfile.BLOCKSIZE)
