"""Which addresses may be dialled. Pure: `guard.py` resolves and dials."""

import ipaddress
import re
from collections.abc import Collection
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import Literal, get_args

from wakeful.errors import SetupError
from wakeful.hosts import normal_host

Address = IPv4Address | IPv6Address
Purpose = Literal["sandbox", "mcp", "web", "webhooks"]

_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")
# Python calls these global, at least in some versions. The first is Azure's metadata service.
_ALSO_PRIVATE = tuple(map(ipaddress.ip_network, ("168.63.129.16/32", "192.0.0.0/24", "192.88.99.0/24", "2001::/23")))

_ENTRY = re.compile(
    r"(?:(?P<purpose>\w+)=)?(?:\[(?P<v6>.+)\]|(?P<host>[^:]+)|(?P<bare_v6>.*:.*:.*))(?::(?P<port>\d{1,5}))?"
)


def unwrapped(address: Address) -> Address:
    """The IPv4 address that an IPv6 one stands for, if it does."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def is_public(address: Address) -> bool:
    address = unwrapped(address)
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return False
    return address.is_global and not address.is_multicast and not any(address in block for block in _ALSO_PRIVATE)


@dataclass(frozen=True)
class Allowance:
    purpose: str | None
    where: str | IPv4Network | IPv6Network
    port: int | None

    def covers(self, purpose: Purpose, host: str, address: Address, port: int) -> bool:
        is_there = host == self.where if isinstance(self.where, str) else address in self.where
        return is_there and self.purpose in (None, purpose) and self.port in (None, port)


def parse_allowances(text: str) -> list[Allowance]:
    """Entries are `[PURPOSE=]HOST[:PORT]`, where HOST is a name, an address or a CIDR block."""
    allowances = []
    for entry in text.replace(",", " ").split():
        try:
            parts = _ENTRY.fullmatch(entry)
            if not parts or parts["purpose"] not in (None, *get_args(Purpose)):
                raise ValueError
            host = parts["v6"] or parts["host"] or parts["bare_v6"]
            where = ipaddress.ip_network(host) if re.fullmatch(r"[\d./]+|.*:.*", host) else normal_host(host)
        except ValueError:
            shape = f"[{'|'.join(get_args(Purpose))}=]HOST[:PORT], where HOST is a name, an address or a CIDR block"
            raise SetupError(f"WAKEFUL_EGRESS_ALLOW_PRIVATE has {entry!r}. Write {shape}.") from None
        allowances.append(Allowance(parts["purpose"], where, int(parts["port"]) if parts["port"] else None))
    return allowances


@dataclass
class AddressRules:
    allowances: list[Allowance]
    machine: Collection[Address]  # This machine's own addresses, which are private whatever they look like.
    own_ports: Collection[int]  # on this machine
    peers: Collection[tuple[Address, int]]  # Wakeful's other services

    def objection(self, purpose: Purpose, host: str, address: Address, port: int) -> str | None:
        address = unwrapped(address)
        is_local = address.is_loopback or address.is_unspecified or address in self.machine
        covering = [each for each in self.allowances if each.covers(purpose, host, address, port)]
        if (is_local and port in self.own_ports) or (address, port) in self.peers:
            # Opening a whole network must not open Wakeful itself.
            return None if any(each.port for each in covering) else "is a port of Wakeful itself"
        if covering or (is_public(address) and not is_local):
            return None
        return "is a private address, which the operator has not allowed"
