"""An HTTP client for the proxy's own requests. Every one, each redirect included, passes the guard."""

from collections.abc import Callable

import httpx2

from wakeful import hosts
from wakeful_vault_proxy.addresses import Purpose, is_public
from wakeful_vault_proxy.guard import Guard, Refused, Route

# Given a request and its host and port. The first raises `Refused`; the second is told what was decided.
Permit = Callable[[httpx2.Request, str], None]
Record = Callable[[httpx2.Request, str, int, Refused | None], None]


class _GuardedTransport(httpx2.AsyncBaseTransport):
    def __init__(self, guard: Guard, purpose: Purpose, permit: Permit, record: Record) -> None:
        self._guard = guard
        self._purpose = purpose
        self._permit = permit
        self._record = record
        # One for each host: connections are pooled by address, and each was verified for one name.
        self._transports: dict[tuple[str, str | None], httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            host, port = hosts.host_and_port(str(request.url))
        except ValueError as error:
            raise Refused(f"The URL {error}.") from None
        try:
            self._permit(request, host)
            route = await self._guard.route(self._purpose, request.url.scheme, host, port)
            is_exposed = request.url.scheme == "http" and all(map(is_public, route.addresses))
            if is_exposed and request.extensions.get("has_secret"):
                raise Refused(f"A credential goes to a public host such as {host} only over https.")
        except Refused as refusal:
            self._record(request, host, port, refusal)
            raise
        self._record(request, host, port, None)
        return await self._send(request, route)

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()

    async def _send(self, request: httpx2.Request, route: Route) -> httpx2.Response:
        key = route.host, route.proxy
        if key not in self._transports:
            self._transports[key] = httpx2.AsyncHTTPTransport(verify=self._guard.tls, proxy=route.proxy)
        transport = self._transports[key]
        if route.proxy:
            return await transport.handle_async_request(request)
        for address in route.addresses:
            pinned = httpx2.Request(
                request.method,
                request.url.copy_with(host=str(address)),
                headers=request.headers,
                stream=request.stream,
                extensions={**request.extensions, "sni_hostname": route.host},
            )
            try:
                return await transport.handle_async_request(pinned)
            except (httpx2.ConnectError, httpx2.ConnectTimeout):
                if address == route.addresses[-1]:
                    raise
        raise AssertionError("a route has an address or a proxy")


def guarded_client(
    guard: Guard,
    purpose: Purpose,
    permit: Permit = lambda *_: None,
    record: Record = lambda *_: None,
    auth: httpx2.Auth | None = None,
    read_seconds: float = 20,
) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(
        transport=_GuardedTransport(guard, purpose, permit, record),
        auth=auth,
        timeout=httpx2.Timeout(10, read=read_seconds),
        headers={"user-agent": "Wakeful"},
        trust_env=False,
    )


async def read_up_to(response: httpx2.Response, limit: int) -> tuple[bytes, bool]:
    """The start of a streamed body, and whether there was more."""
    body = bytearray()
    async for part in response.aiter_bytes():
        body += part
        if len(body) > limit:
            return bytes(body[:limit]), True
    return bytes(body), False
