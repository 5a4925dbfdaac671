"""A Messages API with no latency and no checks, shared by every runtime under test.

A first message of "steps=N" gets N replies that each call `read`, then one that ends the turn.
It finds its place by the last call's id, so that a request costs the same however long its history is.
"""

import json
import re
import sys

import uvloop
from aiohttp import web

FILE_NAME = "data.txt"
FILE_CONTENT = ("0123456789abcde" * 4 + "xyz\n") * 16  # 1,024 bytes

_STEPS = re.compile(rb"steps=(\d+)")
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


_CALL = _stream(
    {"type": "tool_use", "id": "toolu_step%06d", "name": "read", "input": {}},
    {"type": "input_json_delta", "partial_json": json.dumps({"file_path": FILE_NAME})},
    "tool_use",
)
_END = _stream({"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}, "end_turn")


async def answer(request: web.Request) -> web.Response:
    body = await request.read()
    last_call = body.rfind(_CALL_ID)
    done = int(body[last_call + len(_CALL_ID) :][:6]) if last_call >= 0 else 0
    reply = _CALL % (done + 1) if done < int(_STEPS.search(body)[1]) else _END
    return web.Response(body=reply, content_type="text/event-stream")


if __name__ == "__main__":
    app = web.Application(client_max_size=2**26)
    app.router.add_post("/v1/messages", answer)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, access_log=None, loop=uvloop.new_event_loop())
