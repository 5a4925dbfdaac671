"""The service's end of the wire to one hand. The hand lives with untrusted code, so all it says is checked."""

import asyncio
from collections.abc import Callable
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from wakeful.contracts.sandbox import ToolOutput, inline_media
from wakeful.events import text_content
from wakeful.jsontext import Json, dumps, loads
from wakeful_sandbox.backends import Backend, BoxFailed
from wakeful_sandbox.hand.wire import Stream, StreamClosed, Wire

T = TypeVar("T")

_MAX_ANSWER_BYTES = 42 * 2**20  # The largest image that a hand reads, as base64.
_HELLO_SECONDS = 30


class _Hello(Struct):
    boot_id: Annotated[str, Meta(pattern=r"^[0-9a-f]{24}$")]


class _Media(Struct):
    type: Literal["image", "document"]
    data: str


class Answer(Struct):
    text: Annotated[str, Meta(max_length=200_000)] = ""
    is_error: bool = False
    media: _Media | None = None
    fenced: bool = False

    def output(self) -> ToolOutput:
        content = text_content(self.text) if self.text else []
        if self.media:
            content.append(inline_media(self.media.type, self.media.data))
        return ToolOutput(content, self.is_error)


class Link:
    def __init__(self, wire: Wire) -> None:
        self.wire = wire

    async def ask(self, request: Json, answer_type: type[T]) -> T:
        """Raises `StreamClosed`, or ValueError for an answer that breaks the rules."""
        with self.wire.open() as stream:
            await stream.write(dumps(request), end=True)
            return msgspec.convert(loads(await stream.read_all(_MAX_ANSWER_BYTES)), answer_type)


async def dial(backend: Backend, box_id: str, fence: int, accept: Callable[[Stream], object]) -> tuple[Link, str]:
    """Starts the box if need be. Also returns the id of this start of its hand. Raises `BoxFailed`.

    `accept` gets the streams that the hand opens: its outbound connections.
    """
    connection = await backend.connect(box_id)
    _, wire = await asyncio.get_running_loop().create_connection(lambda: Wire(accept, dialled=True), sock=connection)
    link = Link(wire)
    try:
        async with asyncio.timeout(_HELLO_SECONDS):
            return link, (await link.ask({"op": "hello", "fence": fence}, _Hello)).boot_id
    except (StreamClosed, ValueError):
        wire.close()
        raise BoxFailed(await backend.why_stopped(box_id) or "its hand did not answer") from None
    except BaseException:
        wire.close()
        raise
