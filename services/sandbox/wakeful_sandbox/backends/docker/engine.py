"""Talks to the Docker engine: through its SDK in threads, and on the event loop for the wire itself."""

import asyncio
import functools
import ssl
import struct
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar
from urllib.parse import urlsplit

import anyio.to_thread
import docker
import requests
import urllib3
from docker.context import ContextAPI
from docker.tls import TLSConfig
from docker.utils import kwargs_from_env, parse_host

from wakeful.errors import SetupError, Unavailable
from wakeful_sandbox.backends import Absent

P = ParamSpec("P")
T = TypeVar("T")

_PING_SECONDS = 5
_REQUEST_SECONDS = 600  # Committing a large image is one request.
_FRAME = struct.Struct("!BxxxI")
_STDOUT = 1
_START = b'{"Detach": false, "Tty": false}'


class _Client(docker.APIClient):
    def request(self, *args: Any, **kwargs: Any) -> requests.Response:
        self.trust_env = False  # Or REQUESTS_CA_BUNDLE would replace the engine's own authority.
        return super().request(*args, **kwargs)


class Engine:
    """Making one blocks, and raises `Absent` if no engine answers."""

    def __init__(self) -> None:
        try:
            found: dict[str, Any] = dict(kwargs_from_env())
            if "base_url" not in found:
                found = {**ContextAPI.kwargs_from_context(), **found}
            self._tls: TLSConfig | None = found.get("tls")
            self.address: str = parse_host(found.get("base_url"), tls=bool(self._tls))
            if self.address.startswith("ssh:"):
                raise SetupError(
                    "Docker over ssh:// is not supported: forward its socket "
                    "(ssh -NL /tmp/docker.sock:/var/run/docker.sock HOST), and set DOCKER_HOST to that."
                )
            self.api = _Client(**found, version="auto", timeout=_PING_SECONDS, max_pool_size=64)
        except docker.errors.DockerException as error:
            raise Absent(f"Docker does not answer ({_root_cause(error)}). Start it, or check DOCKER_HOST.") from None
        self.api.timeout = _REQUEST_SECONDS

    async def call(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Raises the SDK's `APIError` for a refusal. A build in a thread of this kind does not hold up our exit."""
        try:
            return await anyio.to_thread.run_sync(functools.partial(function, *args, **kwargs), abandon_on_cancel=True)
        except docker.errors.APIError:
            raise
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            raise Unavailable(f"Docker does not answer ({_root_cause(error)}).") from None

    async def attach(self, exec_id: str, wire: asyncio.Protocol) -> None:
        """Starts the exec with `wire` as its input and output. The SDK would give us a blocking socket."""
        loop, address = asyncio.get_running_loop(), urlsplit(self.address)
        attached = _Attached(wire)
        try:
            if address.scheme == "http+unix":
                transport, _ = await loop.create_unix_connection(lambda: attached, address.netloc + address.path)
            else:
                tls = _context(self._tls) if self._tls else None
                transport, _ = await loop.create_connection(
                    lambda: attached, address.hostname or "", address.port or 0, ssl=tls
                )
        except OSError as error:
            raise Unavailable(f"Docker does not answer ({error}).") from None
        transport.write(
            f"POST /v{self.api.api_version}/exec/{exec_id}/start HTTP/1.1\r\nHost: docker\r\nConnection: Upgrade\r\n"
            f"Upgrade: tcp\r\nContent-Type: application/json\r\nContent-Length: {len(_START)}\r\n\r\n".encode()
            + _START
        )
        try:
            await attached.upgraded
        except BaseException:
            transport.abort()
            raise


class _Attached(asyncio.Protocol):
    """Reads the engine's HTTP head, and then unwraps the frames that it puts around a process's output."""

    def __init__(self, wire: asyncio.Protocol) -> None:
        self.upgraded: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._wire = wire
        self._incoming = bytearray()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def connection_lost(self, error: Exception | None) -> None:
        self._wire.connection_lost(error)
        if not self.upgraded.done():
            self.upgraded.set_exception(ConnectionRefusedError())

    def data_received(self, data: bytes) -> None:
        self._incoming += data
        if not self.upgraded.done():
            head, is_whole, rest = self._incoming.partition(b"\r\n\r\n")
            if not is_whole:
                return
            if bytes(head[9:12]) not in (b"101", b"200"):
                self._transport.close()
                return
            self._incoming = rest
            self._wire.connection_made(self._transport)
            self.upgraded.set_result(None)
        while len(self._incoming) >= _FRAME.size:
            stream, size = _FRAME.unpack_from(self._incoming)
            if len(self._incoming) < (end := _FRAME.size + size):
                return
            if stream == _STDOUT:
                self._wire.data_received(bytes(self._incoming[_FRAME.size : end]))
            del self._incoming[:end]


def _context(tls: TLSConfig) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=tls.ca_cert if tls.verify else None)
    if not tls.verify:  # As the operator has told Docker's own client.
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if tls.cert:
        context.load_cert_chain(*tls.cert)
    return context


def _root_cause(error: BaseException) -> str:
    while error.__context__:
        error = error.__context__
    return getattr(error, "strerror", None) or str(error)
