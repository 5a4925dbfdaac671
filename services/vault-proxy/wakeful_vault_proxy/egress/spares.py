"""Keeps a session's upstream TLS connections for a moment, since each run of curl would shake hands anew."""

import asyncio

from wakeful_vault_proxy.egress.pipes import Socket
from wakeful_vault_proxy.guard import Route

_SECONDS = 1  # Less than servers keep one open, so that a request does not cross their closing it.


class Spares:
    def __init__(self) -> None:
        self._spares: dict[tuple[str, str, int], list[tuple[Route, Socket, asyncio.TimerHandle]]] = {}

    def keep(self, session_id: str, route: Route, upstream: Socket) -> None:
        key = session_id, route.host, route.port
        expiry = asyncio.get_running_loop().call_later(_SECONDS, self._expire, key, upstream)
        self._spares.setdefault(key, []).append((route, upstream, expiry))

    def take(self, session_id: str, host: str, port: int) -> tuple[Route, Socket] | None:
        return self._remove((session_id, host, port), -1) if (session_id, host, port) in self._spares else None

    def _expire(self, key: tuple[str, str, int], upstream: Socket) -> None:
        self._remove(key, [each[1] for each in self._spares[key]].index(upstream))
        upstream.writer.close()

    def _remove(self, key: tuple[str, str, int], index: int) -> tuple[Route, Socket]:
        route, upstream, expiry = self._spares[key].pop(index)
        expiry.cancel()
        if not self._spares[key]:
            del self._spares[key]
        return route, upstream
