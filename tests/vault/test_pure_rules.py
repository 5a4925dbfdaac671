"""Address classes and swapping, with no packet sent."""

import base64
import itertools
import random
from ipaddress import ip_address

import pytest

from wakeful import hosts
from wakeful.errors import SetupError
from wakeful_vault_proxy.addresses import AddressRules, parse_allowances
from wakeful_vault_proxy.swap import Swapper, Swaps, echoes

PRIVATE = [
    "0.0.0.0",
    "127.9.9.9",
    "10.0.0.1",
    "172.31.255.255",
    "192.168.0.1",
    "169.254.169.254",
    "100.100.100.200",
    "168.63.129.16",
    "192.0.0.192",
    "198.18.0.1",
    "224.0.0.1",
    "240.0.0.1",
    "255.255.255.255",
    "::",
    "::1",
    "fe80::1",
    "fd00:ec2::254",
    "fec0::1",
    "ff02::1",
    "::10.0.0.1",
    "::ffff:10.0.0.1",
    "64:ff9b::a9fe:a9fe",
    "64:ff9b:1::1",
    "2002:7f00:1::",
    "2001::1",
]


def objection(address, allowed="", purpose="sandbox", host="name.example", port=443):
    rules = AddressRules(
        parse_allowances(allowed), {ip_address("93.184.0.9")}, {8420}, {(ip_address("10.0.0.7"), 8421)}
    )
    return rules.objection(purpose, host, ip_address(address), port)


@pytest.mark.parametrize("address", [*PRIVATE, "93.184.0.9"])
def test_private_addresses_and_this_machines_own_are_refused(address):
    assert "private" in objection(address)


@pytest.mark.parametrize(
    "address", ["93.184.0.1", "172.32.0.1", "2606:4700::1", "::ffff:93.184.0.1", "64:ff9b::5db8:1"]
)
def test_public_addresses_pass(address):
    assert objection(address) is None


@pytest.mark.parametrize(
    ("allowed", "passes"),
    [
        ("10.0.0.0/8", True),
        ("fd00::/8, 10.0.0.1:443", True),
        ("[fd00::1]:443 Name.Example", True),
        ("sandbox=10.0.0.0/8:443", True),
        ("10.0.0.1:80", False),
        ("mcp=10.0.0.1 web=name.example", False),
        ("other.example 10.0.1.0/24", False),
    ],
)
def test_an_allowance_covers_its_place_port_and_purpose(allowed, passes):
    assert (objection("10.0.0.1", allowed) is None) == passes


def test_wakefuls_own_ports_need_an_allowance_that_names_the_port():
    for address, port in (("127.0.0.1", 8420), ("93.184.0.9", 8420), ("::ffff:10.0.0.7", 8421)):
        assert "Wakeful itself" in objection(address, "0.0.0.0/0", port=port)
    assert objection("10.0.0.7", "10.0.0.7:8421", port=8421) is None


@pytest.mark.parametrize("entry", ["10.0.0.1/8", "999.1.1.1", "http://a.example", "mpc=a.example", "a.example:x", "*"])
def test_a_bad_allowance_stops_the_start(entry):
    with pytest.raises(SetupError, match="WAKEFUL_EGRESS_ALLOW_PRIVATE"):
        parse_allowances(entry)


def test_a_wildcard_covers_any_depth_but_not_its_base_or_a_lookalike():
    covered = [
        hosts.is_listed(host, ["*.x.example"]) for host in ("a.x.example", "a.b.x.example", "x.example", "ax.example")
    ]
    assert covered == [True, True, False, False]


def test_package_registries_need_their_flag():
    networking = {"type": "limited", "allowed_hosts": []}
    assert [hosts.allows(networking | {"allow_package_managers": flag}, "pypi.org") for flag in (False, True)] == [
        False,
        True,
    ]


def test_swapping_a_stream_gives_the_same_wherever_it_is_cut():
    chance = random.Random(1)

    def word(longest):
        return bytes(chance.choices(b"ab", k=chance.randint(1, longest)))

    for _ in range(5000):
        swaps, data = Swaps({word(5): b"<%d>" % number for number in range(3)}), word(30)
        cuts = [0, *sorted(chance.choices(range(len(data)), k=6)), len(data)]
        swapper = Swapper(swaps)
        assert b"".join(swapper.feed(data[a:b]) for a, b in itertools.pairwise(cuts)) + swapper.finish() == swaps.apply(
            data
        )


@pytest.mark.parametrize("before", [b"", b"a", b"ab"])
def test_a_secret_inside_someone_elses_base64_is_swapped_too(before):
    encoded = base64.b64encode(before + b"canary-0123456789 and more")
    assert b"[gone]" in Swaps(echoes("canary-0123456789", "[gone]")).apply(encoded)
