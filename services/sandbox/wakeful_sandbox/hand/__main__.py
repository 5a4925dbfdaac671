"""Serves the listening socket whose descriptor is the first argument. The second names the box."""

from __future__ import annotations

import asyncio
import ctypes
import json
import os
import signal
import socket
import sys
from contextlib import suppress

from . import processes
from .calls import Calls
from .wire import Stream, StreamClosed, Wire

MAX_REQUEST_BYTES = 256 * 2**20
_PR_SET_DUMPABLE = 4


async def serve(listener: socket.socket) -> None:
    calls = Calls()
    answering: set[asyncio.Task[None]] = set()

    async def answer(stream: Stream) -> None:
        with stream, suppress(StreamClosed):
            reply = await calls.handle(json.loads(await stream.read_all(MAX_REQUEST_BYTES)))
            await stream.write(json.dumps(reply).encode(), end=True)

    def accept(stream: Stream) -> None:
        task = asyncio.create_task(answer(stream))
        answering.add(task)
        task.add_done_callback(answering.discard)

    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGCHLD, processes.reap)
    server = await loop.create_server(lambda: Wire(accept, dialled=False), sock=listener)
    await server.serve_forever()


if __name__ == "__main__":
    # Commands run as our user. As process 1 with no handler we cannot be signalled by them, and when
    # not dumpable, neither traced nor robbed of our descriptors.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    with open(os.devnull, "w") as nowhere:  # Our standard error is a file of the host, for start-up only.
        os.dup2(nowhere.fileno(), sys.stderr.fileno())
    inherited = socket.socket(fileno=int(sys.argv[1]))
    inherited.set_inheritable(False)
    asyncio.new_event_loop().run_until_complete(serve(inherited))
