"""Relays one request and its response, in flat memory, swapping secrets in and their echoes out."""

import asyncio
import tempfile
import zlib
from collections.abc import AsyncIterator
from contextlib import ExitStack

from wakeful.tasks import cancel_all
from wakeful_vault_proxy.egress import pipes
from wakeful_vault_proxy.egress.http1 import LAST_CHUNK, READ_BYTES, Head, Malformed, Messages, chunk
from wakeful_vault_proxy.egress.pipes import Socket
from wakeful_vault_proxy.guard import Refused, Unreachable
from wakeful_vault_proxy.swap import Swapper, Swaps

MAX_SPOOLED_BYTES = 2 * 2**30

_SMALL_BODY_BYTES = 2**20
_CHUNKED = (b"Transfer-Encoding", b"chunked")
_WEBSOCKET = ((b"Connection", b"Upgrade"), (b"Upgrade", b"websocket"))


class NoAnswer(Unreachable):
    pass


class Exchange:
    _spooled_bytes = 0  # by all exchanges of this process

    def __init__(self, client: Socket, requests: Messages, request: Head, body_swaps: Swaps, echoes: Swaps) -> None:
        self.response_started = False
        self.swapped_in_body: set[bytes] = set()
        self._client = client
        self._requests = requests
        self._request = request
        self._body_swaps = body_swaps
        self._echoes = echoes
        self._wants_websocket = request.get(b"upgrade").lower() == b"websocket"

    async def run(self, upstream: Socket, target: bytes, extra_headers: list[tuple[bytes, bytes]]) -> bool:
        """Returns whether both connections can carry another request."""
        request = self._request
        if self._echoes:  # We must be able to read what comes back.
            request.set(b"Accept-Encoding", b"identity")
            request.remove(b"sec-websocket-extensions")
        start_line = b"%b %b HTTP/1.1" % (request.method, target)
        framing = [*extra_headers, *(_WEBSOCKET if self._wants_websocket else ())]
        if not request.length and not request.get(b"transfer-encoding"):
            async for _ in self._requests.body():
                pass
            await upstream.send(request.encode(start_line, *framing, *_length_header(request.length)))
            return await self._respond(upstream)
        # Beside the response, because a server may answer before it has read everything.
        upload = asyncio.create_task(self._upload(upstream, start_line, framing))
        upload.add_done_callback(lambda done: _abort_if_our_fault(done, upstream))
        try:
            return await self._respond(upstream) and upload.done() and not upload.exception()
        except (Unreachable, OSError):
            if upload.done() and isinstance(cause := upload.exception(), Refused | Malformed):
                raise cause from None
            raise
        finally:
            await cancel_all([upload])

    async def _upload(self, upstream: Socket, start_line: bytes, framing: list[tuple[bytes, bytes]]) -> None:
        request, body, length = self._request, self._requests.body(), self._request.length
        if request.get(b"expect").lower() == b"100-continue":
            await self._client.send(b"HTTP/1.1 100 Continue\r\n\r\n")
        with ExitStack() as stack:
            if self._body_swaps and length:
                body, length = await self._measure(body, length, stack)
            await upstream.send(request.encode(start_line, *framing, *(_length_header(length) or [_CHUNKED])))
            async for part in self._with_secrets(body) if self._body_swaps else body:
                await upstream.send(part if length else chunk(part))
            if not length:
                await upstream.send(LAST_CHUNK)

    async def _measure(
        self, body: AsyncIterator[bytes], length: int, stack: ExitStack
    ) -> tuple[AsyncIterator[bytes], int]:
        """Many servers insist on a length, which swapping changes. What waits on disk has only placeholders."""
        if length > MAX_SPOOLED_BYTES:
            raise Refused(
                f"A body for a host with credentials must be chunked, or under {MAX_SPOOLED_BYTES >> 30} GiB."
            )
        if length > _SMALL_BODY_BYTES:
            if Exchange._spooled_bytes + length > 2 * MAX_SPOOLED_BYTES:
                raise Unreachable("Too many large uploads are under way. Try again, or send this one chunked.")
            _count_spooled(length)
            stack.callback(_count_spooled, -length)
        spool = stack.enter_context(tempfile.SpooledTemporaryFile(_SMALL_BODY_BYTES))  # noqa: SIM115
        swapper, swapped_length = Swapper(self._body_swaps), 0
        async for part in body:
            spool.write(part)
            swapped_length += len(swapper.feed(part))
        spool.seek(0)

        async def replay() -> AsyncIterator[bytes]:
            while part := spool.read(READ_BYTES):
                yield part
                await asyncio.sleep(0)

        return replay(), swapped_length + len(swapper.finish())

    async def _with_secrets(self, body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        swapper, recent = Swapper(self._body_swaps), b""
        async for part in body:
            recent = recent[-100:] + part
            self.swapped_in_body.update(each for each in self._body_swaps.pairs if each in recent)
            yield swapper.feed(part)
        yield swapper.finish()

    async def _respond(self, upstream: Socket) -> bool:
        responses = Messages(upstream.reader, requests=False)
        response = await self._final_head(responses)
        echoes = self._echoes
        is_delimited = response.length is not None or response.get(b"transfer-encoding").lower().endswith(b"chunked")
        status_line = b"HTTP/1.1 %d %b" % (response.status, response.reason)
        if response.status == 101:
            if not self._wants_websocket:
                raise Unreachable("The server switched protocols unasked.")
            await self._start(response, status_line, *_WEBSOCKET)
            await pipes.websocket(self._client, upstream, responses.after_upgrade, echoes)
            return False
        reusable = self._request.keep_alive and response.keep_alive and self._request.version == "1.1"
        closing = [] if reusable else [(b"Connection", b"close")]
        if self._request.method == b"HEAD" or response.status in (204, 304):
            await self._start(response, status_line, *_length_header(response.length), *closing)
            return reusable

        body, length = responses.body(ends_with_stream=not is_delimited), response.length
        if response.get(b"transfer-encoding").lower() not in (b"", b"chunked"):
            raise Unreachable("The server used a transfer coding other than chunked.")
        if echoes and (coding := response.get(b"content-encoding").lower()) not in (b"", b"identity"):
            if coding not in (b"gzip", b"x-gzip", b"deflate"):
                raise Unreachable("The server compressed its response in a way that cannot be checked for secrets.")
            response.remove(b"content-encoding")
            body, length = _decompressed(body), None
        if length is not None and length <= _SMALL_BODY_BYTES and echoes:
            try:
                whole = echoes.apply(b"".join([part async for part in body]))
            except Malformed:
                raise Unreachable("The server's response ended early.") from None
            await self._start(response, status_line, *_length_header(len(whole)), *closing, body=whole)
            return reusable and not responses.has_unread
        if echoes:
            length = None
        chunked = length is None and self._request.version == "1.1"
        await self._start(response, status_line, *([_CHUNKED] if chunked else _length_header(length)), *closing)
        swapper = Swapper(echoes)
        async for part in body:
            await self._client.send(chunk(swapper.feed(part)) if chunked else swapper.feed(part))
        await self._client.send(chunk(swapper.finish()) + LAST_CHUNK if chunked else swapper.finish())
        return reusable and not responses.has_unread

    async def _final_head(self, responses: Messages) -> Head:
        try:
            while response := await responses.head():
                if response.status >= 200 or response.status == 101:
                    return response
                async for _ in responses.body():
                    pass
        except Malformed:
            raise Unreachable("The server's response is not valid HTTP.") from None
        except ConnectionResetError:
            pass
        raise NoAnswer("The server closed the connection without answering.")

    async def _start(
        self, response: Head, status_line: bytes, *framing: tuple[bytes, bytes], body: bytes = b""
    ) -> None:
        self.response_started = True
        await self._client.send(self._echoes.apply(response.encode(status_line, *framing)) + body)


def _count_spooled(size: int) -> None:
    Exchange._spooled_bytes += size


def _length_header(length: int | None) -> list[tuple[bytes, bytes]]:
    return [] if length is None else [(b"Content-Length", b"%d" % length)]


def _abort_if_our_fault(upload: "asyncio.Task[None]", upstream: Socket) -> None:
    """The server would otherwise wait for the rest of a body that will never come."""
    if not upload.cancelled() and upload.exception() and not upstream.writer.is_closing():
        upstream.writer.transport.abort()


async def _decompressed(body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # gzip or zlib, by its header
    started = False
    try:
        async for part in body:
            while True:
                if inflater.eof and part:  # A gzip stream may have several members.
                    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
                started = True
                plain = inflater.decompress(part, READ_BYTES)
                yield plain
                part = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                if not part and (inflater.eof or len(plain) < READ_BYTES):
                    break
                await asyncio.sleep(0)
    except zlib.error:
        raise Malformed("the response cannot be decompressed") from None
    if started and not inflater.eof:
        raise Malformed("the compressed response ended early")
