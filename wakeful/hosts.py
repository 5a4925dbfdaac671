"""Host names and the lists that allow them. Pure, and shared by all that check one."""

import ipaddress
import re
import urllib.request
from collections.abc import Iterable
from urllib.parse import urlsplit

from wakeful.jsontext import Json

PACKAGE_MANAGERS = ("apt", "cargo", "gem", "go", "npm", "pip")  # in the order in which they install
PACKAGE_REGISTRIES = (
    *("pypi.org", "files.pythonhosted.org", "registry.npmjs.org", "registry.yarnpkg.com"),
    *("crates.io", "index.crates.io", "static.crates.io", "rubygems.org", "index.rubygems.org"),
    *("proxy.golang.org", "sum.golang.org", "repo.maven.apache.org", "repo1.maven.org"),
    *("deb.debian.org", "security.debian.org", "archive.ubuntu.com", "security.ubuntu.com", "ports.ubuntu.com"),
)

_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_DEFAULT_PORTS = {"http": 80, "https": 443}


def normal_host(host: str) -> str:
    """One spelling for each host, so that lists compare equal. Raises ValueError."""
    if ":" in host:
        return str(ipaddress.IPv6Address(host.partition("%")[0]))
    name = host.removesuffix(".").encode("idna").decode().lower()
    if len(name) > 253 or not _NAME.fullmatch(name):
        raise ValueError(f"{host[:100]!r} is not a host name")
    return name


def host_and_port(url: str) -> tuple[str, int]:
    """Raises ValueError unless it is an http or https URL without a user name."""
    parts = urlsplit(url)
    if parts.scheme not in _DEFAULT_PORTS or not parts.hostname or re.search(r"[\x00-\x20\x7f\\]", url):
        raise ValueError("must be an http:// or https:// URL")
    if "@" in parts.netloc:
        raise ValueError("must not hold a user name or password")
    return normal_host(parts.hostname), parts.port or _DEFAULT_PORTS[parts.scheme]


def normal_url(url: str) -> str:
    """The form in which a credential's MCP server is matched."""
    parts = urlsplit(url)
    host, port = host_and_port(url)
    return f"{parts.scheme}://{host}:{port}{parts.path.rstrip('/')}?{parts.query}"


def is_listed(host: str, entries: Iterable[str]) -> bool:
    """An entry is one exact host. `*.x` covers any depth below x, but not x."""
    return any(host.endswith(entry[1:]) if entry.startswith("*.") else host == entry for entry in entries)


def allows(networking: Json, host: str, mcp_urls: Iterable[str] = ()) -> bool:
    """`networking` is an environment's or a credential's."""
    return bool(
        networking["type"] == "unrestricted"
        or is_listed(host, networking["allowed_hosts"])
        or (networking.get("allow_package_managers") and host in PACKAGE_REGISTRIES)
        or (networking.get("allow_mcp_servers") and host in (host_and_port(url)[0] for url in mcp_urls))
    )


def web_tool_allows(config: Json, host: str, path: str = "") -> bool:
    """A web tool's domains each cover their subdomains. Those of a search can be narrowed by a path."""

    def covered_by(entries: list[str]) -> bool:
        return any(
            f".{host}".endswith(f".{domain}") and (not folder or f"{path}/".startswith(f"/{folder.rstrip('/')}/"))
            for domain, _, folder in (entry.partition("/") for entry in entries)
        )

    allowed = config.get("allowed_domains")
    return covered_by(allowed) if allowed else not covered_by(config.get("blocked_domains") or [])


def upstream_proxy(scheme: str, host: str, port: int) -> str | None:
    """The operator's proxy for this destination, from the usual variables."""
    proxies = urllib.request.getproxies_environment()
    if scheme not in proxies or urllib.request.proxy_bypass_environment(f"{host}:{port}", proxies):  # type: ignore[attr-defined]
        return None
    return proxies[scheme] if "://" in proxies[scheme] else f"http://{proxies[scheme]}"
