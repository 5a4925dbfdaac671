"""Where secrets rest. Every method raises `Unavailable` when the store is away."""

from typing import Protocol

Secret = dict[str, str]


class Store(Protocol):
    async def get(self, path: str) -> Secret | None: ...

    async def put(self, path: str, secret: Secret) -> None: ...

    async def delete(self, path: str) -> None:
        """Removes every version of it."""

    async def names(self, folder: str) -> list[str]: ...

    async def maintain(self) -> None:
        """Called every second, for whatever keeps the store usable."""
