"""Carrying bytes both ways: as they are, or as WebSocket frames with echoes swapped back."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from wakeful.tasks import cancel_all
from wakeful_vault_proxy.egress.http1 import READ_BYTES, Malformed
from wakeful_vault_proxy.swap import Swapper, Swaps

_FINAL, _RESERVED, _OPCODE, _MASKED, _CONTROL = 0x80, 0x70, 0x0F, 0x80, 0x08


@dataclass(eq=False)
class Socket:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    sends: int = 0

    async def send(self, data: bytes) -> None:
        if self.writer.is_closing():
            raise ConnectionResetError
        self.sends += 1
        self.writer.write(data)
        await self.writer.drain()

    @property
    def is_quiet(self) -> bool:
        """Open, with nothing unread. An idle server may have said 408, which must not pass for an answer."""
        has_unread = bool(self.reader._buffer)  # type: ignore[attr-defined]
        return not (has_unread or self.reader.at_eof() or self.writer.is_closing())


async def tunnel(client: Socket, upstream: Socket, vet_first_bytes: Callable[[bytes], None] = lambda _: None) -> None:
    await _both(_copy(client, upstream, vet_first_bytes), _copy(upstream, client))


async def websocket(client: Socket, upstream: Socket, already_read: bytes, echoes: Swaps) -> None:
    if echoes:
        return await _both(_copy(client, upstream), _copy_frames(upstream, client, already_read, echoes))
    await client.send(already_read)
    return await tunnel(client, upstream)


async def _both(*directions: Coroutine[Any, Any, None]) -> None:
    tasks = [asyncio.create_task(direction) for direction in directions]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
    finally:
        await cancel_all(tasks)


async def _copy(source: Socket, sink: Socket, vet_first_bytes: Callable[[bytes], None] = lambda _: None) -> None:
    data = await source.reader.read(READ_BYTES)
    vet_first_bytes(data)
    while data:
        await sink.send(data)
        data = await source.reader.read(READ_BYTES)
    _end(sink)


def _end(sink: Socket) -> None:
    with suppress(OSError, RuntimeError):  # It has closed already.
        sink.writer.write_eof() if sink.writer.can_write_eof() else sink.writer.close()


async def _copy_frames(source: Socket, sink: Socket, buffer: bytes, echoes: Swaps) -> None:
    """Swapping changes lengths, so each piece of a message leaves as a fragment of its own."""

    async def take(count: int) -> bytes:
        nonlocal buffer
        taken, buffer = buffer[:count], buffer[count:]
        return taken + await source.reader.readexactly(count - len(taken))

    swapper, opcode = Swapper(echoes), 0
    while True:
        first, length = await take(2)
        if first & _RESERVED or length & _MASKED or (first & _CONTROL and length > 125):
            raise Malformed("a WebSocket frame uses an extension that was not agreed")
        if length > 125:
            length = int.from_bytes(await take(2 if length == 126 else 8))
        if first & _CONTROL:
            await sink.send(_frame(first, echoes.apply(await take(length))[:125]))
            continue
        opcode |= first & _OPCODE
        while True:
            piece = await take(min(length, READ_BYTES))
            length -= len(piece)
            is_last = bool(first & _FINAL) and not length
            data = swapper.feed(piece) + (swapper.finish() if is_last else b"")
            await sink.send(_frame(opcode | _FINAL * is_last, data))
            opcode = 0
            if not length:
                break


def _frame(first: int, data: bytes) -> bytes:
    size = len(data)
    length = (
        size.to_bytes() if size < 126 else b"\x7e" + size.to_bytes(2) if size < 2**16 else b"\x7f" + size.to_bytes(8)
    )
    return first.to_bytes() + length + data
