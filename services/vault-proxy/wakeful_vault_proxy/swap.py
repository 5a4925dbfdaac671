"""Replacing byte strings in a stream, and the forms in which a secret can come back. No I/O happens here."""

import base64
import json
from collections.abc import Iterator, Mapping
from urllib.parse import quote, quote_plus

_MIN_BASE64_BYTES = 8  # The encoding of a shorter secret would turn up by chance.


class Swaps:
    def __init__(self, pairs: Mapping[bytes, bytes]) -> None:
        self.pairs = pairs
        self._longest_first = sorted(pairs, key=len, reverse=True)

    def __bool__(self) -> bool:
        return bool(self.pairs)

    def apply(self, data: bytes) -> bytes:
        parts, done = [], 0
        for start, needle in self._matches(data):
            parts += [data[done:start], self.pairs[needle]]
            done = start + len(needle)
        return b"".join([*parts, data[done:]]) if parts else data

    def split_undecided(self, data: bytes) -> tuple[bytes, bytes]:
        """Splits off the shortest end that more data could turn into a match, or into a longer one."""
        cut = len(data)
        for needle in self._longest_first:
            start = max(len(data) - len(needle) + 1, 0)
            while 0 <= (start := data.find(needle[:1], start)) < cut:
                if needle.startswith(data[start:]):
                    cut = start
                start += 1
        for start, needle in self._matches(data) if cut < len(data) else ():
            if start < cut < start + len(needle):  # It is whole: nothing longer can start before the cut.
                return data[: start + len(needle)], data[start + len(needle) :]
        return data[:cut], data[cut:]

    def _matches(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        """Leftmost first, then longest. `find` skips ahead, and is many times faster than a pattern."""
        found = {needle: start for needle in self._longest_first if (start := data.find(needle)) >= 0}
        while found:
            needle = min(found, key=found.__getitem__)
            end = found[needle] + len(needle)
            yield found[needle], needle
            found = {
                each: later
                for each, start in found.items()
                if (later := start if start >= end else data.find(each, end)) >= 0
            }


class Swapper:
    """Holds back only what may be the start of a match, so that a stream of small events is not delayed."""

    def __init__(self, swaps: Swaps) -> None:
        self._swaps = swaps
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        decided, self._held = self._swaps.split_undecided(self._held + data)
        return self._swaps.apply(decided)

    def finish(self) -> bytes:
        rest, self._held = self._held, b""
        return self._swaps.apply(rest)


def in_json(secret: str) -> bytes:
    return json.dumps(secret)[1:-1].encode()


def in_form(secret: str) -> bytes:
    return quote_plus(secret).encode()


def echoes(secret: str, stand_in: str) -> dict[bytes, bytes]:
    """Each form in which we send a secret, and the usual ways of quoting those."""
    forms = set()
    for value in filter(None, {secret, secret.strip()}):
        forms |= {value.encode(), in_json(value), in_json(value).replace(b"/", b"\\/"), in_form(value)}
        forms |= {json.dumps(value, ensure_ascii=False)[1:-1].encode(), quote(value, safe="").encode()}
        forms |= {*_inside_base64(value.encode()), *_inside_base64(in_form(value))}  # OAuth's Basic login is both.
    return dict.fromkeys(forms, stand_in.encode())


def _inside_base64(secret: bytes) -> Iterator[bytes]:
    """The characters that depend on the secret alone, at each of its three possible offsets."""
    if len(secret) >= _MIN_BASE64_BYTES:
        for offset, skipped in ((0, 0), (1, 2), (2, 3)):
            yield base64.b64encode(bytes(offset) + secret)[skipped : (offset + len(secret)) * 4 // 3]
