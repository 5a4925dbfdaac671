"""The box's way out: a port on its own loopback, whose connections the wire carries to the vault proxy."""

from __future__ import annotations

import asyncio
import os
from contextlib import suppress

from .results import SCRATCH
from .splice import splice
from .wire import MAX_PEER_STREAMS, Wire

PORT = 3128

_PROXY = f"http://127.0.0.1:{PORT}"
_BUNDLE = f"{SCRATCH}/ca-bundle.pem"
_APT_CONFIG = f"{SCRATCH}/apt.conf"
_PUBLIC_ROOTS = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem")
_NODE_PRELOAD = os.path.join(os.path.dirname(os.path.abspath(__file__)), "node_proxy.cjs")
_TRUST_VARIABLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE", "PIP_CERT"),
    *("GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "NODE_EXTRA_CA_CERTS", "NPM_CONFIG_CAFILE"),
)
_WAIT_FOR_WIRE_SECONDS = 30


def configure(certificates: str, placeholders: dict[str, str]) -> None:
    """Sets up what later shells inherit, so that the usual clients need no flags."""
    roots = ""
    for path in _PUBLIC_ROOTS:
        with suppress(OSError), open(path) as file:
            roots = roots or file.read()
    for path, content in (
        (_BUNDLE, f"{roots}\n{certificates}"),
        (_APT_CONFIG, f'Acquire::https::CaInfo "{_BUNDLE}";\n'),
    ):
        with open(f"{path}.new", "w") as file:
            file.write(content)
        os.replace(f"{path}.new", path)
    proxies = {"http_proxy": _PROXY, "https_proxy": _PROXY, "no_proxy": "localhost,127.0.0.1,::1,0.0.0.0,sandbox"}
    os.environ.update(placeholders, **proxies, **{name.upper(): value for name, value in proxies.items()})
    os.environ.update(dict.fromkeys(_TRUST_VARIABLES, _BUNDLE), APT_CONFIG=_APT_CONFIG)
    os.environ["NODE_OPTIONS"] = f"--require {_NODE_PRELOAD}"


class Egress:
    def __init__(self) -> None:
        self._wires: list[Wire] = []
        self._has_new_wire = asyncio.Event()
        self._slots = asyncio.Semaphore(MAX_PEER_STREAMS // 2)

    def add(self, wire: Wire) -> Wire:
        self._wires = [*(each for each in self._wires if not each.closed), wire]
        self._has_new_wire.set()
        return wire

    async def carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            async with self._slots:
                with (await asyncio.wait_for(self._newest_wire(), _WAIT_FOR_WIRE_SECONDS)).open() as stream:
                    await splice(stream, reader, writer)
        except asyncio.TimeoutError:
            writer.close()

    async def _newest_wire(self) -> Wire:
        while not (wires := [each for each in self._wires if each.is_connected]):
            self._has_new_wire.clear()
            await self._has_new_wire.wait()
            await asyncio.sleep(0.01)  # A wire is made just before it is connected.
        return wires[-1]
