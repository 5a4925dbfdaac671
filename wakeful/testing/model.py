"""A Messages API server whose replies come from a script. It is not a model."""

import asyncio
import json
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Self

from aiohttp import web

from wakeful.ids import new_id
from wakeful.jsontext import Json, dumps
from wakeful.testing import rules
from wakeful.testing.script import BrokenStream, HttpError, Reply, Request, Stall, Step, blocks_of

Script = Sequence[Reply] | Callable[[Request], Step]

_WINDOW = 1_000_000
_DELTA_CHARACTERS = 16
_CACHE_LOOKBACK_BLOCKS = 20


class ScriptedModel:
    """Serves streamed `POST /v1/messages` on loopback, and refuses what the real API would.

    A script is a function of the request, or a list whose nth reply answers a conversation that holds
    n replies. Either way, a request that is repeated after a crash gets the same answer.
    A request of more than `window` tokens is refused as too long.
    """

    def __init__(self, script: Script = (), window: int = _WINDOW, host: str = "127.0.0.1") -> None:
        self.script = script
        self.window = window
        self.requests: list[Request] = []
        self.violations: list[str] = []
        """Why requests were refused for breaking the API's rules."""
        self._host = host
        self._injected: deque[Step] = deque()
        self._cached: set[str] = set()
        self._script_error: Exception | None = None

    def inject(self, *steps: Step) -> None:
        """Has each step answer one of the next requests, ahead of the script."""
        self._injected += steps

    def reset(self, script: Script = ()) -> None:
        self.script, self.requests, self.violations = script, [], []
        self.window = _WINDOW
        self._injected.clear()

    def __enter__(self) -> Self:
        listener = socket.create_server((self._host, 0))
        self.url = f"http://{self._host}:{listener.getsockname()[1]}"
        self._stop = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(listener)), daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        if self._script_error:
            raise self._script_error

    async def _serve(self, listener: socket.socket) -> None:
        app = web.Application(client_max_size=rules.MAX_REQUEST_BYTES)
        app.router.add_post("/v1/messages", self._answer)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        while not self._stop.is_set():
            await asyncio.sleep(0.05)
        await runner.cleanup()

    async def _answer(self, http: web.Request) -> web.StreamResponse:
        try:
            request = await self._admit(http)
            prefix, usage = self._read(request.body)
            step = self._injected.popleft() if self._injected else self._scripted(request)
        except HttpError as error:
            step = error
        if isinstance(step, HttpError):
            return web.json_response(step.envelope(), status=step.status, headers=step.headers)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        with suppress(ConnectionError):
            await response.prepare(http)
            message = {"id": new_id("msg"), "type": "message", "role": "assistant", "model": request.body["model"]}
            await self._stream(step, message | {"content": [], "usage": usage}, prefix, http, response)
        return response

    async def _admit(self, http: web.Request) -> Request:
        try:
            try:
                request = Request(json.loads(await http.read()), dict(http.headers))
                dumps(request.body)  # Fails on an unpaired surrogate.
                self.requests.append(request)
                rules.check(request.body, http.headers.get("anthropic-beta", ""))
            except web.HTTPRequestEntityTooLarge:
                raise HttpError(413, "request_too_large", "The request exceeds 32 MB.") from None
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise HttpError(400, "invalid_request_error", f"The request is malformed: {error!r}") from None
            if not request.body.get("stream"):
                raise HttpError(400, "invalid_request_error", "stream: the scripted model only streams")
        except HttpError as violation:
            self.violations.append(violation.message)
            raise
        return request

    def _scripted(self, request: Request) -> Step:
        if callable(self.script):
            try:
                return self.script(request)
            except HttpError:
                raise
            except Exception as error:  # As a 500 it would be retried for minutes.
                self._script_error = self._script_error or error
                return HttpError(400, "invalid_request_error", f"The script raised {error!r}")
        if request.turn >= len(self.script):
            return HttpError(400, "invalid_request_error", f"The script has no reply number {request.turn + 1}.")
        return self.script[request.turn]

    async def _stream(
        self,
        step: Reply | BrokenStream | Stall,
        message: Json,
        prefix: rules.Prefix,
        http: web.Request,
        response: web.StreamResponse,
    ) -> None:
        async def send(event: Json) -> None:
            await response.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

        reply = step if isinstance(step, Reply) else step.reply
        await send({"type": "message_start", "message": message})
        input_tokens = prefix.tokens
        for event in _content_events(reply, prefix):
            await send(event)
            if reply.pause:
                await asyncio.sleep(reply.pause)
        if isinstance(step, Reply):
            ending = {"stop_reason": reply.stop_reason, "stop_details": reply.stop_details}
            output = {"output_tokens": prefix.tokens - input_tokens}
            await send({"type": "message_delta", "delta": ending, "usage": output})
            await send({"type": "message_stop"})
        elif isinstance(step, Stall):
            while True:
                await asyncio.sleep(0.05)
                if step.pings:
                    await send({"type": "ping"})
        elif step.ending == "error":
            await send(HttpError().envelope())
        elif step.ending == "drop" and http.transport:
            http.transport.close()

    def _read(self, body: Json) -> tuple[rules.Prefix, Json]:
        """Counts tokens roughly, and caches as the API does: at marks, which look back 20 blocks."""
        prefix = rules.Prefix(body)
        places = [(prefix.key(), prefix.tokens)]
        marks = [0] if '"cache_control"' in json.dumps(body.get("system")) else []
        for message in body["messages"]:
            for block in blocks_of(message):
                prefix.add(message["role"], block)
                places.append((prefix.key(), prefix.tokens))
                marks += [len(places) - 1] if "cache_control" in block else []
        if prefix.tokens > self.window:
            too_long = f"prompt is too long: {prefix.tokens} tokens > {self.window} maximum"
            raise HttpError(400, "invalid_request_error", too_long)
        marks += [len(places) - 1] if "cache_control" in body else []
        in_reach = (place for mark in marks for place in places[max(mark - _CACHE_LOOKBACK_BLOCKS, 0) : mark + 1])
        read = max((tokens for key, tokens in in_reach if key in self._cached), default=0)
        cached = places[marks[-1]][1] if marks else 0
        self._cached.update(places[mark][0] for mark in marks)
        return prefix, {
            "input_tokens": prefix.tokens - cached,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": cached - read,
            "output_tokens": 0,
        }


def _content_events(reply: Reply, prefix: rules.Prefix) -> Iterator[Json]:
    for index, scripted in enumerate(reply.content):
        block = start = dict(scripted)
        deltas: list[Json] = []
        if block["type"] == "text":
            start = block | {"text": ""}
            deltas = _deltas("text_delta", "text", block["text"])
        elif block["type"] == "thinking":
            start = block | {"thinking": "", "signature": ""}
            deltas = _deltas("thinking_delta", "thinking", block["thinking"])
            deltas.append({"type": "signature_delta", "signature": block.get("signature") or prefix.sign(block)})
        elif block["type"] == "compaction":
            start = {"type": "compaction", "content": None, "signature": rules.sign_summary(block["content"])}
            deltas = [{"type": "compaction_delta", "content": block["content"]}]
        elif block["type"] == "tool_use":
            block.setdefault("id", new_id("toolu"))
            start = block | {"input": {}}
            deltas = _deltas("input_json_delta", "partial_json", json.dumps(block["input"]))
        if block["type"] != "text" or block["text"].strip():
            prefix.add("assistant", block)
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}


def _deltas(kind: str, field: str, text: str) -> list[Json]:
    starts = range(0, len(text), _DELTA_CHARACTERS)
    return [{"type": kind, field: text[start : start + _DELTA_CHARACTERS]} for start in starts]
