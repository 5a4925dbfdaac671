import asyncio
import os
import socket
import struct

import pytest

from wakeful_sandbox.hand.wire import CREDIT, END, MAX_PEER_STREAMS, OPEN, WINDOW, StreamClosed, Wire


class End:
    async def attach(self, sock, dialled):
        self.accepted = asyncio.Queue()
        loop = asyncio.get_running_loop()
        _, self.wire = await loop.create_connection(lambda: Wire(self.accepted.put_nowait, dialled), sock=sock)
        return self


@pytest.fixture
async def ends():
    left, right = socket.socketpair()
    pair = [await End().attach(left, True), await End().attach(right, False)]
    yield pair
    for end in pair:
        end.wire.close()
    await asyncio.sleep(0)


@pytest.mark.parametrize("direction", [1, -1], ids=["service opens", "hand opens"])
async def test_either_end_opens_streams_that_carry_more_than_the_window_both_ways(ends, direction):
    opener, other = ends[::direction]
    data = os.urandom(WINDOW * 5 + 1)

    async def echo():
        with await other.accepted.get() as stream:
            while part := await stream.read():
                await stream.write(part)
            await stream.write(b"", end=True)

    with opener.wire.open() as stream:
        _, echoed, _ = await asyncio.gather(stream.write(data, end=True), stream.read_all(len(data)), echo())
    assert echoed == data


async def test_an_unread_stream_holds_up_only_its_own_writer(ends):
    service, hand = ends
    with service.wire.open() as unread, service.wire.open() as other:
        blocked = asyncio.ensure_future(unread.write(bytes(WINDOW * 2)))
        abandoned = await hand.accepted.get()
        await other.write(b"ping", end=True)
        assert await (await hand.accepted.get()).read_all(4) == b"ping"
        assert not blocked.done()
        with abandoned:
            pass
        with pytest.raises(StreamClosed):
            await blocked


async def test_a_dropped_wire_is_not_mistaken_for_an_end(ends):
    service, hand = ends
    with service.wire.open() as stream:
        await stream.write(b"half")
        accepted = await hand.accepted.get()
        service.wire.close()
        with pytest.raises(StreamClosed):
            await accepted.read_all(100)


def frame(flags, number, data=b"", count=None):
    return struct.pack("!BII", flags, number, len(data) if count is None else count) + data


@pytest.mark.parametrize(
    "frames",
    [
        frame(OPEN, 2, count=2**31),
        frame(OPEN, 2, bytes(WINDOW)) + frame(0, 2, b"x"),
        frame(OPEN, 1),
        frame(OPEN, 2) * 2,
        frame(OPEN | END, 2) + frame(0, 2, b"x"),
        frame(OPEN, 2) + frame(CREDIT, 2, count=1),
        b"".join(frame(OPEN, 2 * number) for number in range(1, MAX_PEER_STREAMS + 2)),
    ],
    ids=["huge frame", "past the window", "our number", "opened twice", "after the end", "false credit", "too many"],
)
async def test_a_hand_that_breaks_the_rules_loses_the_wire(ends, frames):
    wire = ends[0].wire
    wire.data_received(frames)
    assert wire.closed
