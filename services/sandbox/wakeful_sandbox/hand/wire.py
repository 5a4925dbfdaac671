"""The wire between the sandbox service and a hand: many streams over one socket.

A frame is a header (flags, stream number, a count) and, unless it is a CREDIT, that many bytes. Either end
may open a stream, by sending its first frame; the end that dialled uses odd numbers. Each direction of a
stream may have WINDOW unread bytes, so a slow reader holds up only its own stream, and an end that breaks
the rules loses the wire instead of filling the other's memory. A small call costs one frame each way.
"""

from __future__ import annotations

import asyncio
import struct
from collections.abc import Callable
from typing import cast

WINDOW = 256 * 1024
MAX_PEER_STREAMS = 1024

_HEADER = struct.Struct("!BII")
_LENGTH = struct.Struct("!I")
OPEN, END, CREDIT, RESET = 1, 2, 4, 8

# The first byte of a stream that a hand opens.
EGRESS, SAVE, RESTORE = b"E", b"S", b"R"


def message(data: bytes) -> bytes:
    return _LENGTH.pack(len(data)) + data


class StreamClosed(ConnectionError):
    pass


class Stream:
    def __init__(self, wire: Wire, number: int, opened: bool) -> None:
        self.wire = wire
        self._number = number
        self._opened = opened
        self._unread = bytearray()
        self._may_send = WINDOW
        self._owed_credit = 0
        self._sent_end = self._got_end = self._aborted = False
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()

    async def read(self, most: int = WINDOW) -> bytes:
        """Some bytes, or none once the other end has ended its direction."""
        while not self._unread and not self._got_end:
            self._raise_if_aborted()
            self._readable.clear()
            await self._readable.wait()
        data = bytes(self._unread[:most])
        del self._unread[:most]
        self._owed_credit += len(data)
        if self._owed_credit >= WINDOW // 4 and not self._got_end:  # Each frame costs both ends a wake-up.
            self.wire.send(CREDIT, self._number, count=self._owed_credit)
            self._owed_credit = 0
        return data

    async def read_all(self, limit: int) -> bytes:
        whole = bytearray()
        while data := await self.read():
            whole += data
            if len(whole) > limit:
                raise ValueError(f"a message is larger than {limit} bytes")
        return bytes(whole)

    async def read_message(self, limit: int) -> bytes:
        """What the other end gave to `message`."""
        (size,) = _LENGTH.unpack(await self._read_exactly(_LENGTH.size))
        if size > limit:
            raise ValueError(f"a message is larger than {limit} bytes")
        return await self._read_exactly(size)

    async def write(self, data: bytes, end: bool = False) -> None:
        rest = memoryview(data)
        while True:
            self._raise_if_aborted()
            if rest and not self._may_send:
                self._writable.clear()
                await self._writable.wait()
                continue
            part, rest = rest[: self._may_send], rest[self._may_send :]
            self._may_send -= len(part)
            self._sent_end = end and not rest
            flags = (0 if self._opened else OPEN) | (END if self._sent_end else 0)
            self._opened = True
            self.wire.send(flags, self._number, bytes(part))
            if not rest:
                return

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *_: object) -> None:
        """Frees the stream, and tells the other end if it was left unfinished."""
        if self._opened and not self._aborted and not (self._sent_end and self._got_end):
            self.wire.send(RESET, self._number)
        self.abort()
        self.wire.forget(self._number)

    def receive(self, flags: int, count: int, data: bytes) -> bool:
        """Whether the frame kept to the rules."""
        if flags & RESET:
            self.abort()
        elif flags & CREDIT:
            self._may_send += count
            self._writable.set()
        elif self._got_end:
            return False
        else:
            self._unread += data
            self._got_end = bool(flags & END)
            self._readable.set()
        return len(self._unread) <= WINDOW and self._may_send <= WINDOW

    def abort(self) -> None:
        self._aborted = True
        self._readable.set()
        self._writable.set()

    async def _read_exactly(self, size: int) -> bytes:
        parts = []
        while size:
            parts.append(await self.read(size))
            if not parts[-1]:
                raise StreamClosed("the stream ended inside a message")
            size -= len(parts[-1])
        return b"".join(parts)

    def _raise_if_aborted(self) -> None:
        if self._aborted:
            raise StreamClosed("the stream was closed before its end")


class Wire(asyncio.Protocol):
    """`accept` is given each stream that the other end opens, and must free it (`with stream:`)."""

    def __init__(self, accept: Callable[[Stream], object], dialled: bool) -> None:
        self.closed = self.is_connected = False
        self._accept = accept
        self._next_number = 1 if dialled else 2
        self._streams: dict[int, Stream] = {}
        self._peer_streams: set[int] = set()
        self._incoming = bytearray()

    def open(self) -> Stream:
        stream = self._streams[self._next_number] = Stream(self, self._next_number, opened=False)
        self._next_number += 2
        if self.closed:
            stream.abort()
        return stream

    def close(self) -> None:
        if self.is_connected:
            self._transport.abort()
        self.connection_lost(None)

    def send(self, flags: int, number: int, data: bytes = b"", count: int = 0) -> None:
        if self.closed or self._transport.is_closing():
            return
        self._transport.write(_HEADER.pack(flags, number, count or len(data)) + data)
        # Credit bounds what waits here, unless the other end grants it and never reads.
        if self._transport.get_write_buffer_size() > 2 * WINDOW * (len(self._streams) + 64):
            self.close()

    def forget(self, number: int) -> None:
        self._streams.pop(number, None)
        self._peer_streams.discard(number)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.is_connected = True

    def connection_lost(self, _error: Exception | None) -> None:
        self.closed, self.is_connected = True, False
        for stream in self._streams.values():
            stream.abort()

    def data_received(self, data: bytes) -> None:
        self._incoming += data
        while len(self._incoming) >= _HEADER.size and not self.closed:
            flags, number, count = _HEADER.unpack_from(self._incoming)
            end = _HEADER.size + (0 if flags & CREDIT else count)
            if count <= WINDOW and len(self._incoming) < end:
                return
            payload = bytes(self._incoming[_HEADER.size : end])
            del self._incoming[:end]
            if count > WINDOW or not self._dispatch(flags, number, count, payload):
                self.close()

    def _dispatch(self, flags: int, number: int, count: int, payload: bytes) -> bool:
        if flags & OPEN:
            is_ours = number % 2 == self._next_number % 2
            if is_ours or number in self._streams or len(self._peer_streams) >= MAX_PEER_STREAMS:
                return False
            self._peer_streams.add(number)
            self._streams[number] = Stream(self, number, opened=True)
            self._accept(self._streams[number])
        # A frame can cross our RESET on the way, and then finds no stream.
        stream = self._streams.get(number)
        return stream is None or stream.receive(flags, count, payload)
