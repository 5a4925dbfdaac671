"""Which wire carries the streams that the hand opens: the one that a service last gave it work on."""

from __future__ import annotations

import asyncio

from .wire import Wire


class Uplink:
    def __init__(self) -> None:
        self._wires: list[Wire] = []
        self._has_wire = asyncio.Event()

    def prefer(self, wire: Wire) -> None:
        if self._wires[-1:] != [wire]:
            self._wires = [*(each for each in self._wires if each is not wire and not each.closed), wire]
            self._has_wire.set()

    def keep_only(self, wire: Wire) -> None:
        """Other services must then dial again, and read anew what they knew of us."""
        for each in self._wires:
            if each is not wire:
                each.close()
        self.prefer(wire)

    async def wire(self) -> Wire:
        while not (wires := [each for each in self._wires if not each.closed]):
            self._has_wire.clear()
            await self._has_wire.wait()
        return wires[-1]
