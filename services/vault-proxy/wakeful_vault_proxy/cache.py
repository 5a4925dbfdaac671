"""A short memory for what is asked on every request. Its age is how long a change takes to reach another replica."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

SECONDS = 1


class Recent(Generic[K, T]):
    def __init__(self, load: Callable[[K], Coroutine[Any, Any, T]]) -> None:
        self._load = load
        self._entries: dict[K, asyncio.Task[T]] = {}

    async def get(self, key: K) -> T:
        entry = self._entries.get(key)
        if entry is None:
            entry = self._entries[key] = asyncio.create_task(self._load(key))
            entry.add_done_callback(lambda loaded: self._expire(key, loaded))
        return entry.result() if entry.done() else await asyncio.shield(entry)

    def clear(self) -> None:
        self._entries.clear()

    def _expire(self, key: K, entry: asyncio.Task[T]) -> None:
        def drop() -> None:
            if self._entries.get(key) is entry:
                del self._entries[key]

        if entry.cancelled() or entry.exception():
            drop()
        else:
            asyncio.get_running_loop().call_later(SECONDS, drop)
