"""The service's end of the wire to one hand. The hand lives with untrusted code, so all it says is checked."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from wakeful.errors import Unavailable
from wakeful.jsontext import Json, dumps, loads
from wakeful.tasks import start_in
from wakeful_sandbox.backends import Backend, BoxFailed
from wakeful_sandbox.hand.wire import Stream, StreamClosed, Wire, message

T = TypeVar("T")

Handler = Callable[[Stream], Coroutine[Any, Any, None]]

ANSWER_SECONDS = 30

_MAX_ANSWER_BYTES = 42 * 2**20  # The largest image that a hand reads, as base64.


class Broken(Exception):
    """The hand said something that it must not."""


class Silent(Unavailable):
    """The box runs, and its hand does not answer."""


class Gone(Exception):
    """The box has ended. The message says how."""


class _Hello(Struct):
    boot_id: Annotated[str, Meta(pattern=r"^[0-9a-f]{24}$")]


class Link:
    def __init__(self, backend: Backend, box_id: str) -> None:
        self.backend = backend
        self.box_id = box_id
        self.boot_id = ""
        self.wire = Wire(self._accept, dialled=True)
        self.handlers: dict[bytes, Handler] = {}  # for the streams that the hand opens, by their first byte
        self._tasks: set[asyncio.Task[None]] = set()

    async def ask(self, request: Json, answer_type: type[T]) -> T:
        """Raises `StreamClosed` or `Broken`."""
        with self.wire.open() as stream:
            await stream.write(message(dumps(request)), end=True)
            try:
                answer = loads(await stream.read_all(_MAX_ANSWER_BYTES))
                if isinstance(answer, dict) and "fault" in answer:
                    raise Broken(f"its hand failed with {str(answer['fault'])[:300]}")
                return msgspec.convert(answer, answer_type)
            except ValueError as fault:
                raise Broken(f"its hand's answer was not valid ({fault})") from None

    def close(self) -> None:
        self.wire.close()
        for task in self._tasks:
            task.cancel()

    def _accept(self, stream: Stream) -> None:
        async def handle() -> None:
            with stream:
                try:
                    if handler := self.handlers.get(await stream.read(1)):
                        await handler(stream)
                except (StreamClosed, Unavailable):
                    pass

        start_in(self._tasks, handle())


async def dial(backend: Backend, box_id: str, patience: float = ANSWER_SECONDS) -> Link:
    """Raises `Gone`, `Broken` or `Unavailable`."""
    link = Link(backend, box_id)
    try:
        async with asyncio.timeout(patience):
            await backend.connect(box_id, link.wire)
            link.boot_id = (await link.ask({"op": "hello"}, _Hello)).boot_id
        return link
    except (ConnectionError, TimeoutError):
        link.close()
    except BaseException:
        link.close()
        raise
    if cause := await backend.why_gone(box_id):
        raise Gone(cause)
    raise Silent("The sandbox is running, but does not answer.")


async def first_dial(backend: Backend, box_id: str) -> Link:
    """For a box that has just been made. Raises `BoxFailed`."""
    for last_try in (False, True):  # A box that is dying can still count as running.
        try:
            return await dial(backend, box_id)
        except (Gone, Broken) as failure:
            raise BoxFailed(str(failure)) from None
        except Silent:
            await asyncio.sleep(0 if last_try else 0.2)
    raise BoxFailed("its hand did not answer")
