"""One connection from a sandbox. We know its session from the wire that carried it, not from anything in it.

A host without credentials gets a blind tunnel, though under limited networking we first check the name
that the client asks for. For any other, and to explain a refusal, we end TLS ourselves and judge each
request, so a redirect is judged afresh and a revocation needs no new connection.
"""

import asyncio
import functools
import http
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, cast
from urllib.parse import urlsplit

from wakeful import hosts
from wakeful.contracts.hands import Origin
from wakeful.errors import Unavailable
from wakeful.tasks import cancel_all
from wakeful_vault_proxy.audit import Audit
from wakeful_vault_proxy.authority import Authority
from wakeful_vault_proxy.egress import pipes, sniffing
from wakeful_vault_proxy.egress.accesses import Accesses
from wakeful_vault_proxy.egress.exchange import Exchange, NoAnswer
from wakeful_vault_proxy.egress.http1 import Head, Malformed, Messages
from wakeful_vault_proxy.egress.pipes import Socket
from wakeful_vault_proxy.egress.spares import Spares
from wakeful_vault_proxy.guard import Guard, Refused, Route, authority_of
from wakeful_vault_proxy.swap import Swaps

_ACCEPTED = b"HTTP/1.1 200 OK\r\n\r\n"
_WEB_PORTS = (80, 443)
_FIRST_BYTE_SECONDS = 3  # On other ports, the server may be the one to speak first.
_IDLE_SECONDS = 300
_HALF_CLOSED_SECONDS = 10
_NO_SWAPS = Swaps({})


class _Target(NamedTuple):
    scheme: str
    host: str
    port: int


class _WatchedReader(asyncio.StreamReader):
    def __init__(self) -> None:
        super().__init__()
        self.ended = asyncio.Event()

    def feed_eof(self) -> None:
        self.ended.set()
        super().feed_eof()

    def set_exception(self, exc: Exception) -> None:
        self.ended.set()
        super().set_exception(exc)


@dataclass
class Proxy:
    accesses: Accesses
    authority: Authority
    guard: Guard
    audit: Audit
    spares: Spares = field(default_factory=Spares)

    async def serve(self, origin: Origin, connection: socket.socket) -> None:
        reader = _WatchedReader()
        accepted: asyncio.Future[asyncio.StreamWriter] = asyncio.get_running_loop().create_future()
        # Having this callback is what makes `start_tls` take the server's side.
        protocol = asyncio.StreamReaderProtocol(reader, lambda _, writer: accepted.set_result(writer))
        await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, connection)
        client = Socket(reader, await accepted)
        tasks = [
            asyncio.create_task(job) for job in (_Connection(self, origin, client).run(), _abandoned(reader, client))
        ]
        try:
            (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0].pop().result()
        finally:
            await cancel_all(tasks)


async def _abandoned(reader: _WatchedReader, client: Socket) -> None:
    """A client that has left looks like one that has only finished sending, until we write to it."""
    await reader.ended.wait()
    sends = None
    while sends != client.sends:
        sends = client.sends
        await asyncio.sleep(0.1 if client.writer.is_closing() else _HALF_CLOSED_SECONDS)


class _Connection:
    def __init__(self, proxy: Proxy, origin: Origin, client: Socket) -> None:
        self._proxy = proxy
        self._origin = origin
        self._client = client
        self._upstream: tuple[Route, Socket] | None = None
        self._tunnel_to: _Target | None = None  # Set once we read the requests inside a CONNECT.
        self._can_explain = True

    async def run(self) -> None:
        try:
            with suppress(OSError, EOFError):
                try:
                    await self._serve_requests()
                except Refused as refusal:
                    await self._explain(refusal.status, str(refusal))
                except Malformed as fault:
                    await self._explain(400, f"This is not valid HTTP: {fault}.")
                except Unavailable:
                    await self._explain(503, "Wakeful cannot check this request now. Try again shortly.")
        finally:
            self._hang_up_upstream()
            self._client.writer.close()

    async def _serve_requests(self) -> None:
        requests = Messages(self._client.reader, requests=True)
        while True:
            async with asyncio.timeout(_IDLE_SECONDS):
                request = await requests.head()
            if request is None:
                if self._upstream and self._upstream[0].scheme == "https":
                    self._proxy.spares.keep(self._origin.session_id, *self._upstream)
                    self._upstream = None
                return
            if request.method == b"CONNECT" and not self._tunnel_to:
                await self._connect(_target_of(b"https://" + request.target), requests.after_upgrade)
                if not self._tunnel_to:
                    return
                requests = Messages(self._client.reader, requests=True)
            elif not await self._relay(requests, request):
                return

    async def _connect(self, target: _Target, early_data: bytes) -> None:
        """Runs a blind tunnel to its end, or arranges for the requests inside to be read."""
        self._hang_up_upstream()
        protocol = None
        try:
            access = await self._proxy.accesses.get(self._origin, target.host, target.port)
            if access.must_be_read or access.is_limited:
                if early_data:
                    raise Malformed("data was sent before CONNECT was answered")
                protocol = await self._accept(target)
                if protocol == "http" or (protocol == "tls" and access.must_be_read):
                    await self._stand_in(target, protocol)
                    self._tunnel_to = target._replace(scheme="http") if protocol == "http" else target
                    return None
                if not access.is_open or (protocol == "other" and target.port in _WEB_PORTS):
                    raise Refused(f"Only HTTP and HTTPS may be sent to {authority_of(target.host, target.port)}.")
            upstream = await self._dial(target, tls=False)
        except Refused as refusal:
            self._record(target, "CONNECT", refusal=refusal)
            # Clients hide the body of a refused CONNECT, so we accept it and refuse the request inside.
            if await self._stand_in(target, protocol or await self._accept(target)) != "other":
                await asyncio.wait_for(Messages(self._client.reader, requests=True).head(), _FIRST_BYTE_SECONDS)
            raise
        self._can_explain = False
        if protocol is None:
            await self._client.send(_ACCEPTED)
        self._resume_reading()
        if protocol == "tls":
            early_data, names = await sniffing.read_hello(self._client)
            if not names or (names[0] or target.host).lower().removesuffix(".") != target.host:
                self._refuse_tunnel(target, f"The TLS handshake names another host than {target.host}.")
        self._record(target, "CONNECT")
        await upstream.send(early_data)

        def vet(first_bytes: bytes) -> None:
            if protocol == "other" and sniffing.protocol_of(first_bytes) != "other":
                self._refuse_tunnel(target, f"HTTP and TLS must begin within {_FIRST_BYTE_SECONDS} s of CONNECT.")

        return await pipes.tunnel(self._client, upstream, vet)

    def _refuse_tunnel(self, target: _Target, reason: str) -> NoReturn:
        refusal = Refused(reason)
        self._record(target, "CONNECT", refusal=refusal)
        raise refusal

    async def _accept(self, target: _Target) -> sniffing.Protocol:
        cast(asyncio.Transport, self._client.writer.transport).pause_reading()
        await self._client.send(_ACCEPTED)
        patience = _IDLE_SECONDS if target.port in _WEB_PORTS else _FIRST_BYTE_SECONDS
        return sniffing.protocol_of(await sniffing.peek(self._client, patience))

    async def _stand_in(self, target: _Target, protocol: sniffing.Protocol) -> sniffing.Protocol:
        if protocol == "tls":
            await self._client.writer.start_tls(self._proxy.authority.server_context(target.host))
        else:
            self._resume_reading()
        return protocol

    def _resume_reading(self) -> None:
        cast(asyncio.Transport, self._client.writer.transport).resume_reading()

    async def _relay(self, requests: Messages, request: Head) -> bool:
        target = self._tunnel_to or _target_of(request.target)
        if not self._tunnel_to:
            url = urlsplit(request.target)
            request.target = (url.path or b"/") + (b"?" + url.query if url.query else b"")
        secure = target.scheme == "https"
        record = functools.partial(
            self._record, target, request.method.decode(), request.target.partition(b"?")[0].decode(errors="replace")
        )
        exchange = None
        try:
            _check_addressing(request, target)
            access = await self._proxy.accesses.get(self._origin, target.host, target.port)
            used, echoes = access.authorise(request, secure)
            earlier = self._upstream
            upstream = await self._dial(target, tls=secure)
            record(credential_ids=used)
            has_body = secure and (request.length or request.get(b"transfer-encoding"))
            exchange = Exchange(
                self._client, requests, request, access.body_swaps(request) if has_body else _NO_SWAPS, echoes
            )
            return await exchange.run(upstream, *self._addressed(request))
        except BaseException as error:
            # When a kept connection closes under a request, clients retry if they see just that.
            was_stale = exchange and isinstance(error, NoAnswer) and earlier and earlier[1] is upstream
            self._can_explain = not (was_stale or (exchange and exchange.response_started))
            if isinstance(error, Refused):
                record(refusal=error)
            raise
        finally:
            if exchange and (in_body := [each for each in access.owners(exchange.swapped_in_body) if each not in used]):
                record(credential_ids=in_body)

    def _addressed(self, request: Head) -> tuple[bytes, list[tuple[bytes, bytes]]]:
        """An operator's proxy takes plain HTTP by its whole URL."""
        assert self._upstream
        route = self._upstream[0]
        if route.proxy and route.scheme == "http":
            return f"http://{authority_of(route.host, route.port)}".encode() + request.target, route.proxy_headers
        return request.target, []

    async def _dial(self, target: _Target, tls: bool) -> Socket:
        """Only a tunnel is `https` without `tls`, and nothing comes after one. So an equal route is as secure."""
        if tls and not self._upstream:
            self._upstream = self._proxy.spares.take(self._origin.session_id, target.host, target.port)
        if self._upstream:
            route, upstream = self._upstream
            if (route.scheme, route.host, route.port) == target and upstream.is_quiet:
                return upstream
            self._hang_up_upstream()
        route = await self._proxy.guard.route("sandbox", *target)
        upstream = Socket(*await self._proxy.guard.dial(route, tls))
        self._upstream = route, upstream
        return upstream

    def _hang_up_upstream(self) -> None:
        if self._upstream:
            self._upstream[1].writer.close()
        self._upstream = None

    def _record(self, target: _Target, method: str, path: str | None = None, **outcome: Any) -> None:
        self._proxy.audit.record(
            self._origin.session_id, "sandbox", target.host, target.port, method=method, path=path, **outcome
        )

    async def _explain(self, status: int, reason: str) -> None:
        """Once a response has begun, only a broken connection tells the client that it is not whole."""
        if not self._can_explain:
            return self._client.writer.transport.abort()
        body = f"Wakeful's proxy: {reason}\n".encode()
        framing = (b"Content-Type", b"text/plain; charset=utf-8"), (b"Content-Length", b"%d" % len(body))
        status_line = f"HTTP/1.1 {status} {http.HTTPStatus(status).phrase}".encode()
        await self._client.send(Head().encode(status_line, *framing, (b"Connection", b"close")) + body)
        # Closing on a client that is still sending would reset the connection before it has read this.
        async with asyncio.timeout(1):
            while await self._client.reader.read(2**16):
                pass
        return None


def _target_of(url: bytes) -> _Target:
    try:
        text = url.decode("ascii")
        return _Target(text.partition(":")[0].lower(), *hosts.host_and_port(text))
    except ValueError as error:
        raise Malformed(f"the request's target cannot be used ({error})") from None


@functools.lru_cache(1024)
def _names(host_header: bytes, target: _Target) -> bool:
    with suppress(Malformed):
        url = b"%b://%b" % (target.scheme.encode(), host_header)
        return not set(host_header) & set(b"/?#") and _target_of(url) == target
    return False


def _check_addressing(request: Head, target: _Target) -> None:
    """One address can serve many sites, and the `Host` header picks among them."""
    named = request.all(b"host")
    if len(named) == 1 and len(named[0]) < 300 and _names(named[0], target) and request.target.startswith(b"/"):
        return
    raise Refused(
        f"The request's Host header or target names another host than {authority_of(target.host, target.port)}."
    )
