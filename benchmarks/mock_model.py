"""A Messages API with no latency and no checks, shared by every runtime under test.

A first message of "steps=N" gets replies that each call `read` until there have been N, then one that ends the
turn. If it names a tool, later messages can give new orders. These may follow, in this order:

    tool=T      calls `bash`, `write` or `get_events`
    pause=S     takes so many seconds over each reply
    deltas=N    writes the last reply in so many pieces
    end=hold    keeps the last reply back until `DELETE /held`
    end=refuse  answers with an error in its place
    tag=T       notes the times of each request, for `GET /visits`

It finds its place by the last call's id, so that a request costs the same however long its history is.
"""

import asyncio
import gc
import json
import re
import sys
import time
from collections import defaultdict

import uvloop
from aiohttp import web

FILE_NAME = "data.txt"
FILE_CONTENT = ("0123456789abcde" * 4 + "xyz\n") * 16  # 1,024 bytes

DELTA = "word "

_ORDER = re.compile(
    rb"steps=(?P<steps>\d+)(?: tool=(?P<tool>\w+))?(?: pause=(?P<pause>\d+))?(?: deltas=(?P<deltas>\d+))?"
    rb"(?: end=(?P<end>\w+))?(?: tag=(?P<tag>\w+))?"
)
_CALL_ID = b"toolu_step"


def _stream(block: dict, delta: dict, stop_reason: str) -> bytes:
    usage = {"input_tokens": 10, "output_tokens": 10}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "mock", "content": [], "usage": usage}
    events = [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage},
        {"type": "message_stop"},
    ]
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()


_INPUTS = {
    "read": {"file_path": FILE_NAME},
    "bash": {"command": "echo hi"},
    "get_events": {"event": 2},  # the first message
    "write": {"file_path": "tree/7/150/7500.txt", "content": "Version NUMBER"},
}
_CALLS = {
    name.encode(): _stream(
        {"type": "tool_use", "id": "toolu_stepNUMBER", "name": name, "input": {}},
        {"type": "input_json_delta", "partial_json": json.dumps(input)},
        "tool_use",
    )
    for name, input in _INPUTS.items()
}
_END = _stream({"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}, "end_turn")
_PIECES = _stream({"type": "text", "text": ""}, {"type": "text_delta", "text": DELTA}, "end_turn").splitlines(True)
_REFUSAL = {"type": "error", "error": {"type": "invalid_request_error", "message": "Refused as ordered."}}

visits: dict[str, list[list[float]]] = defaultdict(list)
held: list[asyncio.Event] = []


async def answer(request: web.Request) -> web.StreamResponse:
    body = await request.read()
    last_call = body.rfind(_CALL_ID)
    done = int(body[last_call + len(_CALL_ID) :][:6]) if last_call >= 0 else 0
    order = _ORDER.search(body)
    if order["tool"]:
        order = _ORDER.search(body, body.rfind(b"steps="))
    visit = [time.monotonic()]
    if order["tag"]:
        visits[order["tag"].decode()].append(visit)
    if order["pause"]:
        await asyncio.sleep(int(order["pause"]))
    reply = _END
    if done < int(order["steps"]):
        reply = _CALLS[order["tool"] or b"read"].replace(b"NUMBER", b"%06d" % (done + 1))
    elif order["deltas"]:
        return await _in_pieces(request, int(order["deltas"]))
    elif order["end"] == b"refuse":
        return web.json_response(_REFUSAL, status=400)
    elif order["end"] == b"hold":
        held.append(released := asyncio.Event())
        await released.wait()
    visit.append(time.monotonic())
    return web.Response(body=reply, content_type="text/event-stream")


async def _in_pieces(request: web.Request, count: int) -> web.StreamResponse:
    start, delta, end = map(b"".join, (_PIECES[:6], _PIECES[6:9], _PIECES[9:]))  # An event has three lines.
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for piece in (start, *[delta] * count, end):
        await response.write(piece)
    return response


async def list_visits(_: web.Request) -> web.Response:
    return web.json_response(visits)


async def count_held(_: web.Request) -> web.Response:
    return web.json_response(len(held))


async def release(_: web.Request) -> web.Response:
    while held:
        held.pop().set()
    return web.Response()


if __name__ == "__main__":
    gc.disable()  # Its pauses would be counted against whoever calls it.
    app = web.Application(client_max_size=2**26)
    app.router.add_post("/v1/messages", answer)
    app.add_routes([web.get("/visits", list_visits), web.get("/held", count_held), web.delete("/held", release)])
    port, loop = int(sys.argv[1]), uvloop.new_event_loop()
    web.run_app(app, host="127.0.0.1", port=port, backlog=2048, print=None, access_log=None, loop=loop)
