"""One connection from a sandbox. We know its session from the wire that carried it, not from anything in it.

A host without credentials gets a blind tunnel. For any other, and to explain a refusal, we end TLS
ourselves and judge each request, so a redirect is judged afresh and a revocation needs no new connection.
"""

import asyncio
import http
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from typing import cast
from urllib.parse import urlsplit

from wakeful import hosts
from wakeful.errors import Unavailable
from wakeful_vault_proxy.audit import Audit
from wakeful_vault_proxy.authority import Authority
from wakeful_vault_proxy.egress import pipes
from wakeful_vault_proxy.egress.access import barred
from wakeful_vault_proxy.egress.accesses import Accesses
from wakeful_vault_proxy.egress.exchange import Exchange
from wakeful_vault_proxy.egress.http1 import Head, Malformed, Messages
from wakeful_vault_proxy.egress.pipes import Socket
from wakeful_vault_proxy.egress.spares import Spares
from wakeful_vault_proxy.guard import Guard, Refused, Route, authority_of
from wakeful_vault_proxy.swap import Swaps

_ACCEPTED = b"HTTP/1.1 200 OK\r\n\r\n"
_TLS_HANDSHAKE = b"\x16"
_FIRST_BYTE_SECONDS = 3  # In some protocols the server speaks first.
_IDLE_SECONDS = 300
_NO_SWAPS = Swaps({})


@dataclass
class Proxy:
    accesses: Accesses
    authority: Authority
    guard: Guard
    audit: Audit
    spares: Spares = field(default_factory=Spares)

    async def serve(self, session_id: str, connection: socket.socket) -> None:
        reader = asyncio.StreamReader()
        accepted: asyncio.Future[asyncio.StreamWriter] = asyncio.get_running_loop().create_future()
        # Having this callback is what makes `start_tls` take the server's side.
        protocol = asyncio.StreamReaderProtocol(reader, lambda _, writer: accepted.set_result(writer))
        await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, connection)
        await _Connection(self, session_id, Socket(reader, await accepted)).run()


class _Connection:
    def __init__(self, proxy: Proxy, session_id: str, client: Socket) -> None:
        self._proxy = proxy
        self._session_id = session_id
        self._client = client
        self._upstream: tuple[Route, Socket] | None = None
        self._tls_to: tuple[str, int] | None = None  # The host that we stand in for, once we have ended TLS.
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
                if self._upstream and self._tls_to:
                    self._proxy.spares.keep(self._session_id, *self._upstream)
                    self._upstream = None
                return
            if request.method == b"CONNECT" and not self._tls_to:
                await self._connect(*_destination(b"https://" + request.target), requests.after_upgrade)
                if not self._tls_to:
                    return
                requests = Messages(self._client.reader, requests=True)
            elif not await self._relay(requests, request):
                return

    async def _connect(self, host: str, port: int, early_data: bytes) -> None:
        accepted = False
        try:
            access = await self._proxy.accesses.get(self._session_id, host, port)
            if accepted := access.must_be_read:
                if await self._accept_and_end_tls(host):
                    self._tls_to = host, port
                    return None
                if not access.is_open:
                    raise barred(host)
            upstream = await self._dial(host, port, "https", tls=False)
        except Refused as refusal:
            self._record(host, port, "CONNECT", refusal=refusal)
            # Clients hide the body of a refused CONNECT, so we accept it and refuse the request inside.
            if not accepted and await self._accept_and_end_tls(host):
                await asyncio.wait_for(Messages(self._client.reader, requests=True).head(), _FIRST_BYTE_SECONDS)
            raise
        self._record(host, port, "CONNECT")
        if not accepted:
            await self._client.send(_ACCEPTED)
        self._can_explain = False
        await upstream.send(early_data)
        return await pipes.tunnel(self._client, upstream)

    async def _accept_and_end_tls(self, host: str) -> bool:
        """False if the client speaks something else. It peeks: what the stream had read would be lost to TLS."""
        transport = cast(asyncio.Transport, self._client.writer.transport)
        transport.pause_reading()
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        with transport.get_extra_info("socket").dup() as raw:
            await self._client.send(_ACCEPTED)
            loop.add_reader(raw.fileno(), readable.set)
            try:
                with suppress(TimeoutError):
                    await asyncio.wait_for(readable.wait(), _FIRST_BYTE_SECONDS)
            finally:
                loop.remove_reader(raw.fileno())
            is_tls = readable.is_set() and raw.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE
        if is_tls:
            await self._client.writer.start_tls(self._proxy.authority.server_context(host))
        else:
            transport.resume_reading()
        return bool(is_tls)

    async def _relay(self, requests: Messages, request: Head) -> bool:
        inside_tls = self._tls_to
        scheme = "https" if inside_tls else "http"
        host, port = inside_tls or _destination(request.target, only="http")
        if not inside_tls:
            url = urlsplit(request.target)
            request.target = (url.path or b"/") + (b"?" + url.query if url.query else b"")
        method, path = request.method.decode(), request.target.partition(b"?")[0].decode(errors="replace")
        try:
            _check_addressing(request, scheme, host, port)
            access = await self._proxy.accesses.get(self._session_id, host, port)
            used, echoes = access.authorise(request, secure=bool(inside_tls))
            upstream = await self._dial(host, port, scheme, tls=bool(inside_tls))
        except Refused as refusal:
            self._record(host, port, method, path, refusal)
            raise
        self._record(host, port, method, path, credential_ids=used)
        assert self._upstream
        route, target, extra_headers = self._upstream[0], request.target, []
        if route.proxy and not inside_tls:
            target, extra_headers = f"http://{authority_of(host, port)}".encode() + target, route.proxy_headers
        has_body = inside_tls and (request.length or request.get(b"transfer-encoding"))
        exchange = Exchange(
            self._client, requests, request, access.body_swaps(request) if has_body else _NO_SWAPS, echoes
        )
        try:
            return await exchange.run(upstream, target, extra_headers)
        except BaseException:
            self._can_explain = not exchange.response_started
            raise
        finally:
            if in_body := [each for each in access.owners(exchange.swapped_in_body) if each not in used]:
                self._record(host, port, method, path, credential_ids=in_body)

    async def _dial(self, host: str, port: int, scheme: str, tls: bool) -> Socket:
        if tls and not self._upstream:
            self._upstream = self._proxy.spares.take(self._session_id, host, port)
        if self._upstream:
            route, upstream = self._upstream
            if (route.host, route.port) == (host, port) and not (
                upstream.reader.at_eof() or upstream.writer.is_closing()
            ):
                return upstream
            self._hang_up_upstream()
        route = await self._proxy.guard.route("sandbox", scheme, host, port)
        upstream = Socket(*await self._proxy.guard.dial(route, tls, tunnel=scheme == "https"))
        self._upstream = route, upstream
        return upstream

    def _hang_up_upstream(self) -> None:
        if self._upstream:
            self._upstream[1].writer.close()
        self._upstream = None

    def _record(
        self,
        host: str,
        port: int,
        method: str,
        path: str | None = None,
        refusal: Refused | None = None,
        credential_ids: list[str] | None = None,
    ) -> None:
        self._proxy.audit.record(
            self._session_id,
            "sandbox",
            host,
            port,
            method=method,
            path=path,
            refusal=refusal,
            credential_ids=credential_ids or (),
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


def _destination(url: bytes, only: str = "https") -> tuple[str, int]:
    try:
        if not url.lower().startswith(f"{only}://".encode()):
            raise ValueError("it is neither a CONNECT nor for an http:// URL")
        return hosts.host_and_port(url.decode("ascii"))
    except ValueError as error:
        raise Malformed(f"the request's target cannot be used ({error})") from None


def _check_addressing(request: Head, scheme: str, host: str, port: int) -> None:
    """One address can serve many sites, and the `Host` header picks among them."""
    named = request.all(b"host")
    with suppress(Malformed):
        if (
            len(named) == 1
            and not set(named[0]) & set(b"/?#")
            and _destination(b"%b://%b" % (scheme.encode(), named[0]), scheme) == (host, port)
            and request.target.startswith(b"/")
        ):
            return
    raise Refused(f"The request's Host header or target names another host than {authority_of(host, port)}.")
