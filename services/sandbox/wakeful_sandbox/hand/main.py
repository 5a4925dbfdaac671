"""Serves the listening socket whose descriptor is the first argument or, without one, `ADDRESS`."""

from __future__ import annotations

import asyncio
import ctypes
import os
import signal
import socket
import sys

from .results import ADDRESS, KEY_VARIABLE
from .shell_hand import ShellHand

_PR_SET_DUMPABLE = 4


def main() -> None:
    # Commands run as our user. As process 1 with no handler we cannot be signalled by them, and when
    # not dumpable, neither traced nor robbed of our descriptors and our first environment.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    if sys.argv[1].isdigit():
        listener = socket.socket(fileno=int(sys.argv[1]))
        listener.set_inheritable(False)
    else:
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(ADDRESS)
        listener.listen(128)
    key = os.environ.pop(KEY_VARIABLE, "").encode()

    async def serve() -> None:
        hand = ShellHand()
        with open(os.devnull, "w") as nowhere:  # Our standard error is kept by the host, for start-up only.
            os.dup2(nowhere.fileno(), sys.stderr.fileno())
        await hand.serve(listener, key)

    asyncio.new_event_loop().run_until_complete(serve())
