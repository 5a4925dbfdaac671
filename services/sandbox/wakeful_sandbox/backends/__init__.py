"""Backends make boxes and nothing else. Whatever happens inside a box is the hand's business."""

import socket
from typing import Protocol


class BoxFailed(Exception):
    """The box could not be started. The message says why."""


class Backend(Protocol):
    async def connect(self, box_id: str) -> socket.socket:
        """A socket to the box's hand. The box is made, or started again with its files, if it is not running."""

    async def why_stopped(self, box_id: str) -> str:
        """The last words of a box whose hand never answered."""

    async def boxes(self) -> list[str]:
        """This installation's boxes, running or not."""

    async def is_running(self, box_id: str) -> bool: ...

    async def stop(self, box_id: str) -> None:
        """Ends the box's processes, and keeps its files."""

    async def destroy(self, box_id: str) -> None: ...
