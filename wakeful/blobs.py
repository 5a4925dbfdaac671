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


def content_of(compressed: list[bytes]) -> bytes:
    return b"".join(map(zstandard.ZstdDecompressor().decompress, compressed))
