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

from . import egress, processes, repositories
from .calls import Calls
from .results import Json
from .wire import Stream, StreamClosed, Wire

MAX_REQUEST_BYTES = 256 * 2**20
_PR_SET_DUMPABLE = 4


async def serve(listener: socket.socket) -> None:
    calls, way_out, setting_up = Calls(), egress.Egress(), asyncio.Lock()
    answering: set[asyncio.Task[None]] = set()

    async def set_up(request: Json) -> Json:
        async with setting_up:  # A new wire asks again, perhaps in mid-clone.
            egress.configure(request["certificates"], request["placeholders"])
            return {"failures": await asyncio.gather(*map(repositories.clone, request["repositories"]))}

    async def answer(stream: Stream) -> None:
        with stream, suppress(StreamClosed):
            request = json.loads(await stream.read_all(MAX_REQUEST_BYTES))
            reply = await (set_up if request["op"] == "setup" else calls.handle)(request)
            await stream.write(json.dumps(reply).encode(), end=True)

    def accept(stream: Stream) -> None:
        task = asyncio.create_task(answer(stream))
        answering.add(task)
        task.add_done_callback(answering.discard)

    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGCHLD, processes.reap)
    await asyncio.start_server(way_out.carry, "127.0.0.1", egress.PORT, backlog=1024)
    server = await loop.create_server(lambda: way_out.add(Wire(accept, dialled=False)), sock=listener)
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
