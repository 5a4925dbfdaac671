"""Beyond the hosted API: a TCP connection to a port inside a sandbox, over a WebSocket.

Binary messages carry the bytes. An empty one ends its direction, as a half-close does.
"""

import asyncio
from contextlib import ExitStack, closing, suppress

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from wakeful.contracts.sandbox import Port
from wakeful.errors import InvalidRequest, Unavailable
from wakeful.tasks import cancel_all
from wakeful_session.api import hands
from wakeful_session.api.caller import Caller, admit, caller_of
from wakeful_session.api.resources import SESSIONS

router = APIRouter()

ROUTE = "/v1/sessions/{session_id}/hands/{hand_name}/ports/{port}"

_READ_BYTES = 2**18


@router.websocket(ROUTE)
async def forward_port(socket: WebSocket, session_id: str, hand_name: str, port: str) -> None:
    await admit(socket, "POST", ROUTE)  # What listens there can do all that a command can.
    caller = await caller_of(socket)
    hand = await hands.find(caller, await SESSIONS.get(caller, session_id), hand_name)
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and 0 < int(port) < 2**16):
        raise InvalidRequest("port: must be a number from 1 to 65535.")
    reader, writer = await connect(caller, hand["id"], int(port))
    with closing(writer):
        await socket.accept()
        carrying = asyncio.create_task(_carry(socket, reader, writer))
        with caller.sessions.keys.watching(caller.key["sha256"], carrying.cancel):
            try:
                await asyncio.wait([carrying])
            finally:
                await cancel_all([carrying])
        with suppress(RuntimeError, WebSocketDisconnect):  # The client may have closed it.
            await socket.close()


async def connect(caller: Caller, hand_id: str, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    reader, writer = await caller.backstage.peers.ports(Port(hand_id, port))
    with ExitStack() as unless_connected:
        unless_connected.callback(writer.close)
        refusal = await reader.readline()
        if not refusal:
            raise Unavailable("The sandbox cannot be reached.")
        if refusal != b"\n":
            raise InvalidRequest(refusal.decode().strip())
        unless_connected.pop_all()
    return reader, writer


async def _carry(socket: WebSocket, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    async def inward() -> None:
        while data := await socket.receive_bytes():
            writer.write(data)
            await writer.drain()
        writer.write_eof()
        await socket.receive_bytes()  # Raises when the client leaves.

    async def outward() -> None:
        while data := await reader.read(_READ_BYTES):
            await socket.send_bytes(data)
        await socket.send_bytes(b"")

    async with asyncio.TaskGroup() as both:
        both.create_task(inward())
        both.create_task(outward())
