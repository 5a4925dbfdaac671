"""The way out: resolves a name once, checks every address, and dials one of those it checked."""

import asyncio
import base64
import codecs
import functools
import ipaddress
import socket
import ssl
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

import psutil
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from wakeful.errors import SetupError
from wakeful.hosts import host_and_port, upstream_proxy
from wakeful.settings import Settings
from wakeful_vault_proxy.addresses import Address, AddressRules, Purpose, parse_allowances

_DIAL_SECONDS = 10
_open = functools.partial(asyncio.open_connection, limit=2**18)  # The default pauses reading after every chunk.


class Refused(Exception):
    """By policy. The message is for the model."""

    status = 403


class Unreachable(Refused):
    status = 502


def authority_of(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@dataclass
class Route:
    scheme: str
    host: str
    port: int
    addresses: list[Address]
    proxy: str | None

    @property
    def proxy_headers(self) -> list[tuple[bytes, bytes]]:
        proxy = urlsplit(self.proxy or "")
        if proxy.username is None:
            return []
        login = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(login.encode()))]


class Guard:
    def __init__(self, rules: AddressRules, extra_roots: str) -> None:
        self.extra_roots = extra_roots
        self.tls = ssl.create_default_context()
        if extra_roots:
            self.tls.load_verify_locations(cadata=extra_roots)
        self._rules = rules

    async def route(self, purpose: Purpose, scheme: str, host: str, port: int) -> Route:
        """Raises `Refused`."""
        proxy = upstream_proxy(scheme, host, port)
        addresses = await _resolve(host)
        if not addresses and not proxy:  # Behind a proxy, outside names often resolve only there.
            raise Unreachable(f"The name {host} does not resolve.")
        for address in addresses:
            if objection := self._rules.objection(purpose, host, address, port):
                raise Refused(f"{authority_of(host, port)} {objection}.")
        return Route(scheme, host, port, addresses, proxy)

    async def dial(self, route: Route, tls: bool) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """For plain HTTP, an operator's proxy is dialled and left to be sent whole requests."""
        writer = None
        try:
            async with asyncio.timeout(_DIAL_SECONDS * 3):
                reader, writer = await self._connect(route)
                if route.proxy and route.scheme == "https":
                    await _ask_for_tunnel(route, reader, writer)
                if tls:
                    await writer.start_tls(self.tls, server_hostname=route.host)
                return reader, writer
        except BaseException as error:
            if writer:
                writer.transport.abort()
            if not isinstance(error, OSError | EOFError | asyncio.LimitOverrunError):
                raise
            cause = getattr(error, "verify_message", None) or str(error) or type(error).__name__
            raise Unreachable(f"Cannot connect to {authority_of(route.host, route.port)}: {cause}.") from None

    async def _connect(self, route: Route) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        if route.proxy:
            proxy = urlsplit(route.proxy)
            secure = proxy.scheme == "https"
            port = proxy.port or (443 if secure else 80)
            return await _open(proxy.hostname, port, ssl=self.tls if secure else None)
        for address in route.addresses[:-1]:
            with suppress(OSError):
                return await asyncio.wait_for(_open(str(address), route.port), _DIAL_SECONDS / 2)
        return await _open(str(route.addresses[-1]), route.port)


async def _ask_for_tunnel(route: Route, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    target = authority_of(route.host, route.port).encode()
    login = b"".join(b"%b: %b\r\n" % header for header in route.proxy_headers)
    writer.write(b"CONNECT %b HTTP/1.1\r\nHost: %b\r\n%b\r\n" % (target, target, login))
    status = (await reader.readuntil(b"\r\n\r\n"))[9:12].decode(errors="replace")
    if status != "200":
        raise ConnectionError(f"the operator's proxy answered {status}")


async def _resolve(host: str) -> list[Address]:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except socket.gaierror:
        return []
    return list(dict.fromkeys(_address(str(each[4][0])) for each in found))


def _address(text: str) -> Address:
    return ipaddress.ip_address(text.partition("%")[0])


async def open_guard(settings: Settings, own_ports: list[int]) -> Guard:
    interfaces = (each for entries in psutil.net_if_addrs().values() for each in entries)
    machine = {_address(each.address) for each in interfaces if each.family in (socket.AF_INET, socket.AF_INET6)}
    peers = set()
    for url in filter(None, (settings.url, settings.session_url, settings.sandbox_url, settings.hashicorp_url)):
        host, port = host_and_port(url)
        peers |= {(address, port) for address in await _resolve(host)}
    rules = AddressRules(parse_allowances(settings.egress_allow_private), machine, own_ports, peers)
    return Guard(rules, _certificates_in(settings.egress_ca_file) if settings.egress_ca_file else "")


def _certificates_in(file: Path) -> str:
    """Only the certificates: sandboxes get these, and the file may hold a key as well."""
    try:
        certificates = x509.load_pem_x509_certificates(file.read_bytes().removeprefix(codecs.BOM_UTF8))
    except ValueError:
        raise SetupError(f"{file} has no PEM certificate. Check WAKEFUL_EGRESS_CA_FILE.") from None
    return "".join(each.public_bytes(Encoding.PEM).decode() for each in certificates)
