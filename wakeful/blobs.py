"""The stored form of content: chunks, each named by its SHA-256 and compressed with Zstandard."""

import hashlib

import zstandard

from wakeful.contracts.hands import Blob


def to_blobs(chunks: list[bytes]) -> list[Blob]:
    """One for each, in their order."""
    compress = zstandard.ZstdCompressor(level=1).compress
    return [Blob(hashlib.sha256(chunk).digest(), compress(chunk)) for chunk in chunks]


def distinct(blobs: list[Blob]) -> list[Blob]:
    return list({blob.hash: blob for blob in blobs}.values())


def expanded(compressed: bytes, max_bytes: int) -> bytes:
    """For what others have compressed. Raises ValueError."""
    try:
        content = zstandard.ZstdDecompressor().stream_reader(compressed).read(max_bytes + 1)
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from None
    if len(content) > max_bytes:
        raise ValueError(f"it expands to more than {max_bytes:,} bytes")
    return content


def content_of(compressed: list[bytes]) -> bytes:
    return b"".join(map(zstandard.ZstdDecompressor().decompress, compressed))
