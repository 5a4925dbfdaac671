"""A Messages API with no latency and no checks, shared by every runtime under test.

A first message of "steps=N" gets replies that each call `read` until there have been N, then one that ends the
turn. "steps=N tool=T", in any later message, asks for `bash` or `write` instead.
It finds its place by the last call's id, so that a request costs the same however long its history is.
"""

import json
import re
import sys

import uvloop
from aiohttp import web

FILE_NAME = "data.txt"
FILE_CONTENT = ("0123456789abcde" * 4 + "xyz\n") * 16  # 1,024 bytes

_STEPS = re.compile(rb"steps=(\d+)(?: tool=(\w+))?")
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


async def answer(request: web.Request) -> web.Response:
    body = await request.read()
    last_call = body.rfind(_CALL_ID)
    done = int(body[last_call + len(_CALL_ID) :][:6]) if last_call >= 0 else 0
    order = _STEPS.search(body)
    if order[2]:
        order = _STEPS.search(body, body.rfind(b"steps="))
    reply = _CALLS[order[2] or b"read"].replace(b"NUMBER", b"%06d" % (done + 1)) if done < int(order[1]) else _END
    return web.Response(body=reply, content_type="text/event-stream")


if __name__ == "__main__":
    app = web.Application(client_max_size=2**26)
    app.router.add_post("/v1/messages", answer)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, access_log=None, loop=uvloop.new_event_loop())
