"""Starts a sandbox while the model is still writing its first call to it."""

import asyncio
import re
from contextlib import suppress

from wakeful.contracts.hands import MAIN, HandView
from wakeful.contracts.sandbox import SandboxService
from wakeful.errors import Unavailable
from wakeful.tasks import start_in
from wakeful.toolset import LIKE_BASH, SANDBOX_TOOLS

_HAND_FIELD = re.compile(r'\s*\{\s*"hand"\s*:\s*"([\w-]+)"')
_HAND_FIELD_CHARACTERS = 64


class Warming:
    def __init__(self, sandbox: SandboxService) -> None:
        self.tasks: set[asyncio.Task[None]] = set()
        self._sandbox = sandbox
        self._warmed: set[str] = set()

    def see(self, hands: list[HandView], offered: tuple[str, ...], name: str, input_so_far: str) -> bool:
        """Whether it has seen enough of this call. Among several hands, the call must name its own first."""
        wanted, is_own_tool, _ = name.partition("__")
        if name not in offered or not (is_own_tool or name in SANDBOX_TOOLS + LIKE_BASH):
            return True
        if not is_own_tool:
            named = _HAND_FIELD.match(input_so_far)
            if not named and len(hands) > 1:
                return len(input_so_far) > _HAND_FIELD_CHARACTERS
            wanted = named[1] if named else MAIN
        for hand in hands:
            if hand.name == wanted and hand.id not in self._warmed:
                self._warmed.add(hand.id)
                start_in(self.tasks, self._warm(hand.id))
        return True

    async def _warm(self, hand_id: str) -> None:
        with suppress(Unavailable):  # The call itself will try again.
            await self._sandbox.warm(hand_id)
