"""HTTP/1.1 messages on a stream. llhttp parses them, strictly, and we always write our own framing."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import httptools

READ_BYTES = 256 * 1024
MAX_HEAD_BYTES = 128 * 1024

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-connection proxy-authorization proxy-authenticate te trailer transfer-encoding "
    b"upgrade expect content-length".split()
)


class Malformed(Exception):
    pass


@dataclass
class Head:
    headers: list[tuple[bytes, bytes]] = field(default_factory=list)
    method: bytes = b""
    target: bytes = b""
    status: int = 0
    reason: bytes = b""
    version: str = "1.1"
    keep_alive: bool = True

    def all(self, name: bytes) -> list[bytes]:
        return [value.strip() for each, value in self.headers if each.lower() == name]

    def get(self, name: bytes) -> bytes:
        return b",".join(self.all(name))

    def remove(self, name: bytes) -> None:
        self.headers = [header for header in self.headers if header[0].lower() != name]

    def set(self, name: bytes, value: bytes) -> None:
        self.remove(name.lower())
        self.headers.append((name, value))

    @property
    def length(self) -> int | None:
        declared = self.get(b"content-length")
        return int(declared) if declared else None

    def encode(self, start_line: bytes, *framing: tuple[bytes, bytes]) -> bytes:
        headers = [header for header in self.headers if header[0].lower() not in _HOP_BY_HOP]
        return b"%b\r\n%b\r\n" % (start_line, b"".join([b"%b: %b\r\n" % header for header in (*headers, *framing)]))


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b""


LAST_CHUNK = b"0\r\n\r\n"


class Messages:
    """Reads requests, or responses. Its `on_` methods are the parser's callbacks."""

    def __init__(self, reader: asyncio.StreamReader, requests: bool) -> None:
        self.after_upgrade = b""
        self._reader = reader
        self._parser = httptools.HttpRequestParser(self) if requests else httptools.HttpResponseParser(self)
        self._events: deque[Head | bytes | None] = deque()  # None ends a message.
        self._head = Head()
        self._in_body = False
        self._bytes_without_event = 0

    async def head(self) -> Head | None:
        """None if the stream ends first."""
        while not self._events:
            if not await self._read():
                return None
        head = self._events.popleft()
        if not isinstance(head, Head):
            raise Malformed("the last message was not read to its end")
        return head

    async def body(self, ends_with_stream: bool = False) -> AsyncIterator[bytes]:
        while True:
            while not self._events:
                if not await self._read():
                    if ends_with_stream:
                        return
                    raise Malformed("the body ended early")
            parts = []
            while self._events and isinstance(part := self._events[0], bytes):
                parts.append(part)
                self._events.popleft()
            if parts:
                yield b"".join(parts)
            if self._events:
                self._events.popleft()
                return

    @property
    def has_unread(self) -> bool:
        return bool(self._events)

    async def _read(self) -> bool:
        data = await self._reader.read(READ_BYTES)
        self._bytes_without_event += len(data)
        self._parse(data)
        if self._events:
            self._bytes_without_event = 0
        elif self._bytes_without_event > MAX_HEAD_BYTES:
            raise Malformed(f"the headers are larger than {MAX_HEAD_BYTES // 1024} KiB")
        return bool(data)

    def _parse(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self.after_upgrade, head = data[upgrade.args[0] :], self._head
            if head.method not in (b"", b"CONNECT") and head.get(b"upgrade").lower() != b"websocket":
                self._decline_upgrade(head)
        except httptools.HttpParserError as error:
            raise Malformed(str(error)) from None

    def _decline_upgrade(self, head: Head) -> None:
        """The parser skips the body of a request that offers one, such as h2c. So it reads it again without."""
        while self._events.pop() is not head:
            pass
        framing = [
            header
            for header in head.headers
            if header[0].lower() in (b"content-length", b"transfer-encoding", b"expect")
        ]
        start_line = b"%b %b HTTP/%b" % (head.method, head.target, head.version.encode())
        self._parser = httptools.HttpRequestParser(self)
        self._parse(head.encode(start_line, *framing) + self.after_upgrade)

    def on_message_begin(self) -> None:
        self._head, self._in_body = Head(), False

    def on_url(self, part: bytes) -> None:
        self._head.target += part

    def on_status(self, part: bytes) -> None:
        self._head.reason += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._in_body:  # Trailers are dropped.
            self._head.headers.append((name, value))

    def on_headers_complete(self) -> None:
        head, parser, self._in_body = self._head, self._parser, True
        head.version, head.keep_alive = parser.get_http_version(), parser.should_keep_alive()
        if isinstance(parser, httptools.HttpRequestParser):
            head.method = parser.get_method()
        else:
            head.status = parser.get_status_code()
        self._events.append(head)

    def on_body(self, part: bytes) -> None:
        self._events.append(part)

    def on_message_complete(self) -> None:
        self._events.append(None)
