"""The program in a pod's first container: the only door to the box, and the writer of what the box may only read.

It runs from the operator's image, apart from the box's processes, and uses only the standard library. Both of its
ports admit only the sandbox service, by TLS. One relays the wire to the hand. The other takes an errand: a frame of
JSON and the frames of an input, answered with the frames of an output and one of JSON. An empty frame ends each run.
"""

from __future__ import annotations

import asyncio
import json
import os
import signal
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import closing, suppress
from typing import Any

ERRAND_PORT, WIRE_PORT = 8430, 8431
BOOT_ADDRESS = "\0wakeful-boot"
IDENTITY_VARIABLE, AUTHORITY_VARIABLE = "IDENTITY", "AUTHORITY"
CHUNK_BYTES = 2**18

_PROBE_SECONDS = 0.25
_PROBE_ATTEMPTS = 2  # One lost packet or one stall must not pass for a lock.

Json = dict[str, Any]
Reader = asyncio.StreamReader
Writer = asyncio.StreamWriter


async def send(writer: Writer, frame: bytes) -> None:
    writer.write(len(frame).to_bytes(4, "big") + frame)
    await writer.drain()


async def receive(reader: Reader) -> bytes:
    size = int.from_bytes(await reader.readexactly(4), "big")
    if size > 2 * CHUNK_BYTES:
        raise ConnectionError("a frame is too large")
    return await reader.readexactly(size)


async def frames(reader: Reader) -> AsyncIterator[bytes]:
    while frame := await receive(reader):
        yield frame


class Porter:
    def __init__(self) -> None:
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.verify_mode = ssl.CERT_REQUIRED
        self._tls.load_verify_locations(cadata=os.environ.pop(AUTHORITY_VARIABLE))
        with open(os.memfd_create("identity"), "w") as identity:
            print(os.environ.pop(IDENTITY_VARIABLE), file=identity, flush=True)
            self._tls.load_cert_chain(f"/proc/self/fd/{identity.fileno()}")

    async def serve(self) -> None:
        await (await asyncio.start_server(self._errand, port=ERRAND_PORT, ssl=self._tls)).serve_forever()

    async def _errand(self, reader: Reader, writer: Writer) -> None:
        with closing(writer), suppress(OSError, EOFError):
            request = json.loads(await receive(reader))
            answer = await getattr(self, request["op"])(request, reader, writer)
            await send(writer, b"")
            await send(writer, json.dumps(answer).encode())

    async def probe(self, request: Json, _: Reader, writer: Writer) -> Json:
        is_open = False
        for _attempt in range(_PROBE_ATTEMPTS):
            with suppress(OSError, asyncio.TimeoutError):
                connecting = asyncio.open_connection(request["host"], request["port"])
                (await asyncio.wait_for(connecting, _PROBE_SECONDS))[1].close()
                is_open = True
        return {"is_open": is_open, "caller": writer.get_extra_info("peername")[0]}

    async def run(self, request: Json, reader: Reader, writer: Writer) -> Json:
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(*request["command"], stdin=pipe, stdout=pipe, stderr=pipe)
        stdin, stdout, stderr = process.stdin, process.stdout, process.stderr
        assert stdin and stdout and stderr  # noqa: PT018

        async def feed() -> None:
            with closing(stdin):
                async for frame in frames(reader):
                    with suppress(ConnectionError):  # Its status will say why it stopped reading.
                        stdin.write(frame)
                        await stdin.drain()

        async def pass_on() -> None:
            while data := await stdout.read(CHUNK_BYTES):
                await send(writer, data)

        errors = (await asyncio.gather(stderr.read(), feed(), pass_on()))[0]
        return {"status": await process.wait(), "errors": errors[-500:].decode(errors="replace")}

    async def boot(self, request: Json, *_: object) -> Json:
        """The kubelet starts the box's container once the wire's port is open. That asks, once, what it is to run."""
        loop = asyncio.get_running_loop()
        self._hand_address, self._key = request["address"], request["key"].encode()
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(BOOT_ADDRESS)
            listener.listen()
            listener.setblocking(False)
            self._wires = await asyncio.start_server(self._relay, port=WIRE_PORT, ssl=self._tls)
            with (await loop.sock_accept(listener))[0] as box:
                await loop.sock_sendall(box, json.dumps(request["program"]).encode())
        return {}

    async def end(self, *_: object) -> Json:
        """Every wire ends with us, and with them the box's way out."""
        os._exit(0)

    async def _relay(self, reader: Reader, writer: Writer) -> None:
        with closing(writer), suppress(OSError):
            from_hand, to_hand = await self._dial_hand()
            to_hand.write(self._key)
            await asyncio.gather(_copy(reader, to_hand), _copy(from_hand, writer))

    async def _dial_hand(self) -> tuple[Reader, Writer]:
        for _ in range(500):  # It may still be starting.
            with suppress(ConnectionRefusedError):
                return await asyncio.open_unix_connection(self._hand_address)
            await asyncio.sleep(0.01)
        raise ConnectionRefusedError


async def _copy(reader: Reader, writer: Writer) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(CHUNK_BYTES):
            writer.write(data)
            await writer.drain()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # Process 1 would ignore it.
    asyncio.run(Porter().serve())
