"""`/healthz` and `/readyz` of the internal port.

A process is alive unless only a restart can help it. The event loop itself answers, so a stuck one is seen as a
probe that times out. Nothing outside the process counts, or an outage of Postgres would restart everything.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Generic, TypeVar

from aiohttp import web

from wakeful import tasks
from wakeful.errors import Unavailable

T = TypeVar("T")

_PATIENCE_SECONDS = 2


class Inquiry(Generic[T]):
    """A question for a peer that may be frozen. All who ask share one call, so that they cannot use up a pool.

    The call is left to run when they give up, since cancelling a query also waits for Postgres.
    """

    def __init__(self, call: Callable[[], Awaitable[T]]) -> None:
        self._call = call
        self._pending: asyncio.Future[T] | None = None

    async def ask(self) -> T:
        """Raises `Unavailable`."""
        if self._pending is None or self._pending.done():
            self._pending = asyncio.ensure_future(self._call())
            self._pending.add_done_callback(lambda call: call.cancelled() or call.exception())  # Nobody may be left.
        pending = self._pending
        await asyncio.wait([pending], timeout=_PATIENCE_SECONDS)
        if not pending.done():
            raise Unavailable(f"There was no answer in {_PATIENCE_SECONDS} s.")
        return pending.result()


async def healthz(_: web.Request) -> web.Response:
    return _answer("failed" if tasks.dead_jobs else "ok")


def readyz(check: Callable[[], Awaitable[object]]) -> Callable[[web.Request], Awaitable[web.Response]]:
    """`check` raises `Unavailable` if the process cannot do its work."""

    inquiry = Inquiry(check)

    async def answer(request: web.Request) -> web.Response:
        try:
            await inquiry.ask()
        except Unavailable:
            return _answer("unavailable")
        return await healthz(request)

    return answer


@asynccontextmanager
async def while_starting(listener: socket.socket) -> AsyncIterator[None]:
    """A service can wait long for its peers or a migration, and is alive all that time."""

    async def not_yet(_: web.Request) -> web.Response:
        response = _answer("starting")
        response.force_close()
        return response

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/{other:.*}", not_yet)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
    await runner.setup()
    try:
        await web.SockSite(runner, listener.dup()).start()
        yield
    finally:
        await runner.cleanup()


def _answer(status: str) -> web.Response:
    return web.json_response({"status": status}, status=200 if status == "ok" else 503)
