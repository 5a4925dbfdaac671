"""How much of a request some content takes. Tokens are a guess, on the high side, until the model has counted."""

from collections.abc import Iterable

from msgspec import Struct

from wakeful.jsontext import Json, dumps

MEDIA_TYPES = ("image", "document")

_CHARACTERS_PER_TOKEN = 3
_IMAGE_TOKENS = 2000
_PDF_BYTES_PER_TOKEN = 100
_BLOCK_BYTES = 60


class Size(Struct, frozen=True, array_like=True):
    tokens: int = 0
    bytes: int = 0
    media: int = 0  # images and documents
    longest: int = 0  # text, in characters

    def __add__(self, other: "Size") -> "Size":
        longest = max(self.longest, other.longest)
        return Size(self.tokens + other.tokens, self.bytes + other.bytes, self.media + other.media, longest)


def of_text(characters: int) -> Size:
    return Size((characters + _BLOCK_BYTES) // _CHARACTERS_PER_TOKEN, characters + _BLOCK_BYTES)


def of_content(blocks: Iterable[Json], max_characters: int = 2**62) -> Size:
    size = Size()
    for block in blocks:
        if block["type"] == "text":
            length = min(len(block["text"]), max_characters)
            size += of_text(length) + Size(longest=length)
        elif block["type"] in ("tool_result", "search_result"):
            size += of_content(block["content"])
        elif block["type"] in MEDIA_TYPES:
            length, is_text = len(block["source"].get("data", "")), block["source"]["type"] == "text"
            tokens = length // (_CHARACTERS_PER_TOKEN if is_text else _PDF_BYTES_PER_TOKEN)
            size += Size(_IMAGE_TOKENS if block["type"] == "image" else tokens, length, 1, length * is_text)
        else:
            size += of_text(len(dumps(block)))
    return size
