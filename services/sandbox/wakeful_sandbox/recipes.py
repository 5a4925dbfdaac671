"""Checks recipes, and has each prepared once, however many sessions ask for it together."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field

from msgspec.structs import asdict

from wakeful import handoff
from wakeful.contracts.hands import Origin, Recipe
from wakeful.contracts.vault_proxy import SandboxSetup, VaultProxy
from wakeful.errors import Conflict, InvalidRequest, LeaseLost, NotFound, TooLarge
from wakeful.jsontext import Json
from wakeful.settings import Settings
from wakeful.tasks import cancel_all, in_background, until_available
from wakeful_sandbox import furnishing
from wakeful_sandbox.answers import Output, Result
from wakeful_sandbox.backends import Backend, BoxFailed, Limits
from wakeful_sandbox.boxes import Boxes, Kind
from wakeful_sandbox.hand.live import Live
from wakeful_sandbox.hand.wire import EGRESS, StreamClosed
from wakeful_sandbox.link import Broken, Link, first_dial

SCRIPT_SECONDS = 1800

_SHOWN_CHARACTERS = 8000


class _Orphaned(BoxFailed):
    """The hand that lent a preparation its way out has ended, so downloads may have been refused."""

    def __init__(self, origin: Origin) -> None:
        super().__init__("its session was ended, or passed it on, while its environment was being prepared")
        self.origin = origin


@dataclass
class Recipes:
    settings: Settings
    backends: dict[str, Backend]
    boxes: Boxes
    vault: VaultProxy
    egress: handoff.Connect[Origin]
    _preparing: dict[object, tuple[asyncio.Task[str], Live]] = field(default_factory=dict)

    def backend(self, recipe: Recipe) -> Backend:
        if recipe.backend and recipe.backend not in self.backends:
            raise InvalidRequest(f"wakeful.backend: this server's sandbox backends are {', '.join(self.backends)}.")
        return self.backends[recipe.backend or next(iter(self.backends))]

    def limits(self, recipe: Recipe) -> Limits:
        """The operator's limits are both the default and the most that a recipe can have."""
        most = {name: getattr(self.settings, f"sandbox_{name}") for name in Limits._fields}
        return Limits(
            **{name: min(asked or most[name], most[name]) for name, asked in asdict(recipe.resources).items()}
        )

    async def check(self, recipe: Recipe) -> list[Json]:
        for name, granted in self.limits(recipe)._asdict().items():
            if (getattr(recipe.resources, name) or 0) > granted:
                raise InvalidRequest(f"wakeful.resources.{name}: this server allows at most {granted:g}.")
        return await self.backend(recipe).check(recipe)

    async def kind(self, recipe: Recipe, origin: Origin | None) -> Kind:
        """Raises `BoxFailed`. Only a recipe with nothing to install can do without an origin."""
        try:
            await self.check(recipe)  # The server may have changed since the environment was made.
        except InvalidRequest as refusal:
            raise BoxFailed(f"its environment does not suit this server. {refusal}") from None
        while True:
            try:
                template = await asyncio.shield(self._preparation(recipe, origin))
                return Kind(self.backend(recipe), template, self.limits(recipe))
            except _Orphaned as failure:
                if failure.origin == origin:
                    raise

    def _preparation(self, recipe: Recipe, origin: Origin | None) -> asyncio.Task[str]:
        key = _key(recipe)
        if key not in self._preparing:
            workshop = _Workshop(self, self.backend(recipe), recipe, origin, self.limits(recipe))
            task = asyncio.create_task(self.backend(recipe).prepare(recipe, workshop))
            task.add_done_callback(lambda done: self._preparing.pop(key) and (done.cancelled() or done.exception()))
            self._preparing[key] = task, workshop.progress
        return self._preparing[key][0]

    def progress(self, recipe: Recipe) -> Live | None:
        return self._preparing[_key(recipe)][1] if _key(recipe) in self._preparing else None

    async def close(self) -> None:
        await cancel_all(task for task, _ in self._preparing.values())


def _key(recipe: Recipe) -> object:
    return recipe.backend, recipe.image, recipe.key


@dataclass
class _Workshop:
    recipes: Recipes
    backend: Backend
    recipe: Recipe
    origin: Origin | None
    limits: Limits
    progress: Live = field(default_factory=Live)

    def say(self, progress: str) -> None:
        self.progress.add(progress.encode())

    def box(self) -> AbstractAsyncContextManager[str]:
        return self.recipes.boxes.temporary(self.backend)

    async def run(self, box_id: str, script: str) -> None:
        origin = self.origin
        assert origin
        setup = await self._setup_for(origin)
        request = {"op": "prepare", "script": script, "timeout": SCRIPT_SECONDS}
        link = await first_dial(self.backend, box_id)
        link.handlers[EGRESS] = furnishing.way_out(self.recipes.egress, origin)
        try:
            async with in_background(self._relay_output(link)), asyncio.timeout(SCRIPT_SECONDS + 60):
                result = await link.ask(request | furnishing.surroundings(setup, self.recipe, self.limits), Result)
        except (StreamClosed, Broken, TimeoutError):
            cause = await self.backend.why_gone(box_id) or "its hand stopped answering"
            raise BoxFailed(f"the box that prepared its environment was lost: {cause}") from None
        finally:
            link.close()
        await self._setup_for(origin)  # A script may have passed over a refused download.
        if result.is_error:
            raise BoxFailed(
                f"its environment could not be prepared. The output ends:\n{result.text[-_SHOWN_CHARACTERS:]}"
            )

    @asynccontextmanager
    async def shelve(self, name: str) -> AsyncIterator[Callable[[bytes], Awaitable[None]]]:
        assert self.origin
        try:
            async with self.backend.shelf.writing(name, self.origin.hand_id, 2 * self.limits.disk_mb * 2**20) as write:
                yield write
        except LeaseLost:
            raise _Orphaned(self.origin) from None
        except (TooLarge, Conflict) as failure:
            raise BoxFailed(failure.message) from None

    async def _setup_for(self, origin: Origin) -> SandboxSetup:
        try:
            return await until_available(lambda: self.recipes.vault.sandbox_setup(origin))
        except NotFound:
            raise _Orphaned(origin) from None

    async def _relay_output(self, link: Link) -> None:
        offset = 0
        while True:
            output = await link.ask({"op": "output", "id": "", "offset": offset, "wait": 10}, Output)
            self.say(output.text)
            offset = output.offset
            await asyncio.sleep(0.05)
