"""Backends make boxes and nothing else. Whatever happens inside a box is the hand's business.

A package adds one by naming a subclass of `Backend` in the entry point group `wakeful.backends`.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import IO, NamedTuple, Protocol

from wakeful.contracts.hands import Recipe, Resources
from wakeful.errors import InvalidRequest, SetupError, Unavailable
from wakeful.jsontext import Json
from wakeful.settings import Settings
from wakeful_sandbox.hand.disk import OUT_OF_DISK
from wakeful_sandbox.shelf import Shelf


class BoxFailed(Exception):
    """The box could not be made. The message says why."""


class NoRoom(Unavailable):
    """The box was turned away, or taken away as it started. It is asked for again, for `patience` seconds."""

    def __init__(self, message: str, patience: float) -> None:
        super().__init__(message)
        self.patience = patience


class Absent(SetupError):
    """What the backend needs is not on this machine, so `auto` may choose another."""


class Limits(NamedTuple):
    cpus: float
    memory_mb: int
    processes: int
    disk_mb: int


class Workshop(Protocol):
    """What a backend is lent while it prepares a recipe."""

    limits: Limits

    def say(self, progress: str) -> None: ...

    def box(self) -> AbstractAsyncContextManager[str]:
        """An id for a box that the backend is about to make. The box is destroyed on exit."""

    async def run(self, box_id: str, script: str) -> None:
        """Runs it with bash in that box, with a way out but no credentials. Raises `BoxFailed`, with its output."""

    def shelve(self, name: str) -> AbstractAsyncContextManager[Callable[[bytes], Awaitable[None]]]:
        """A function to write an archive with. On exit that is on the backend's `shelf`, while its recipe is used."""


class Backend(ABC):
    """Any method raises `Unavailable` when it cannot tell: a box that cannot be reached is not a dead one."""

    shelf: Shelf  # It is lent once the backend has started.

    def __init__(self, settings: Settings, installation_id: str) -> None:
        self.settings = settings
        self.installation_id = installation_id

    async def start(self) -> None:  # noqa: B027
        """Raises `SetupError` if it cannot work here."""

    async def stop(self) -> None:  # noqa: B027
        """Frees what `start` took. Boxes run on."""

    async def check(self, recipe: Recipe) -> list[Json]:
        """Raises `InvalidRequest` for what it cannot do. Returns its hands' own tools, if they have no shell."""
        if recipe.image or recipe.packages or recipe.setup or recipe.env or recipe.resources != Resources():
            raise InvalidRequest(f"wakeful: the backend {recipe.backend} takes no packages and no other options.")
        return []

    async def prepare(self, recipe: Recipe, workshop: Workshop) -> str:
        """Names the template to make the recipe's boxes from. It is asked for every box, so it must cache."""
        return ""

    async def prune(self, wanted: Callable[[list[str]], Awaitable[list[str]]]) -> None:  # noqa: B027
        """Removes the templates of recipes that are no longer used. `wanted` filters their keys."""

    async def write_read_only(self, box_id: str, folder: str, archive: IO[bytes]) -> None:
        """Unpacks a tar of ours, which has only files and folders, where nothing in the box can change them."""
        raise BoxFailed("its backend cannot mount files, skills or read-only memory stores")

    async def remove_read_only(self, box_id: str, paths: list[str]) -> None:  # noqa: B027
        """Each is a file or a folder that `write_read_only` may have written."""

    @abstractmethod
    async def create(self, box_id: str, template: str, limits: Limits) -> None:
        """Starts a box, which is never started again. Raises `BoxFailed`."""

    async def until_started(self, box_id: str, template: str) -> None:  # noqa: B027
        """Follows `create`, for what can take long. Unlike that, it is cancelled at shutdown. Raises `BoxFailed`."""

    @abstractmethod
    async def connect(self, box_id: str, wire: asyncio.Protocol) -> None:
        """Joins `wire` to the box's hand. Raises `ConnectionError` if that is not there."""

    @abstractmethod
    async def why_gone(self, box_id: str) -> str | None:
        """How the box ended, such as "it ran out of memory". None while it runs."""

    @abstractmethod
    async def boxes(self) -> list[str]:
        """This installation's boxes, running or not."""

    @abstractmethod
    async def destroy(self, box_id: str) -> None:
        """Returns once nothing of the box runs, and does nothing if there is no such box."""


def cause_of_exit(status: int | None, ran_out_of_memory: bool, last_words: str) -> str:
    if status == OUT_OF_DISK:
        return "it went on writing past its disk limit"
    if status is None or status > 128:
        return "it was killed after it ran out of memory" if ran_out_of_memory else "it was killed"
    return " ".join(last_words.strip().splitlines()[-1:])[:500] or f"its hand exited with status {status}"
