"""The variables and files that commands inherit, so that the usual clients and installers need no flags."""

from __future__ import annotations

import json
import os
import pkgutil
import re
from contextlib import suppress

from . import egress
from .results import HOME, PACKAGES, SCRATCH

_PROXY = f"http://127.0.0.1:{egress.PORT}"
PROXIES = {"http_proxy": _PROXY, "https_proxy": _PROXY, "no_proxy": "localhost,127.0.0.1,::1,0.0.0.0,sandbox"}
_BUNDLE = f"{SCRATCH}/ca-bundle.pem"
ADDED_ROOTS = f"{SCRATCH}/added-roots.pem"  # For the browser, which brings its own public roots.
_APT_CONFIG = f"{SCRATCH}/apt.conf"
_NODE_PRELOAD = f"{SCRATCH}/node_proxy.cjs"
_NODE_PROXY = pkgutil.get_data(__name__, "node_proxy.cjs") or b""
_PUBLIC_ROOTS = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem")
_TRUST_VARIABLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE", "PIP_CERT"),
    *("GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "NODE_EXTRA_CA_CERTS", "NPM_CONFIG_CAFILE"),
)
_MIRROR_VARIABLES = {
    "pip": ("PIP_INDEX_URL", "UV_DEFAULT_INDEX"),
    "npm": ("NPM_CONFIG_REGISTRY", "YARN_NPM_REGISTRY_SERVER"),
    "go": ("GOPROXY",),
}
_OWN_PROGRAMS = (f"{HOME}/.local/bin", f"{HOME}/.cargo/bin", f"{HOME}/go/bin", f"{PACKAGES}/bin")

# Only the saved folders are writable, so that is where installers must put things.
_DEFAULTS = {
    "SHELL": "/bin/bash",
    "LANG": "C.UTF-8",
    "TERM": "dumb",
    "PAGER": "cat",
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    "NPM_CONFIG_PREFIX": f"{HOME}/.local",
    "NODE_PATH": f"{HOME}/.local/lib/node_modules:{PACKAGES}/lib/node_modules",
    "GEM_HOME": f"{HOME}/.local",
    "GEM_PATH": f"{PACKAGES}/gems:",
}


class Environment:
    def __init__(self) -> None:
        self._of_image = dict(os.environ)

    def configure(self, certificates: str, mirrors: dict[str, str], variables: dict[str, str]) -> None:
        """Shells that are running keep what they have."""
        _write(_BUNDLE, f"{_public_roots()}\n{certificates}".encode())
        _write(ADDED_ROOTS, certificates.encode())
        _write(_APT_CONFIG, f'Acquire::https::CaInfo "{_BUNDLE}";\n'.encode())
        _write(_NODE_PRELOAD, _NODE_PROXY)
        wanted = {**_DEFAULTS, **self._of_image, "HOME": HOME, "USER": "agent"}
        path = wanted["PATH"] = ":".join((*_OWN_PROGRAMS, wanted.get("PATH", os.defpath)))
        for manager, url in mirrors.items():
            wanted.update(dict.fromkeys(_MIRROR_VARIABLES.get(manager, ()), url))
        wanted.update(variables)
        wanted["PATH"] = re.sub(r"\$PATH\b|\$\{PATH\}", lambda _: path, wanted["PATH"])  # As in a Dockerfile.
        wanted.update(PROXIES, **{name.upper(): value for name, value in PROXIES.items()})
        wanted.update(dict.fromkeys(_TRUST_VARIABLES, _BUNDLE), APT_CONFIG=_APT_CONFIG)
        wanted["NODE_OPTIONS"] = f"--require {_NODE_PRELOAD} {wanted.get('NODE_OPTIONS', '')}".strip()
        for name in os.environ.keys() - wanted.keys():
            del os.environ[name]
        os.environ.update(wanted)


def configure_mirrors(mirrors: dict[str, str]) -> None:
    """These two read a mirror only from a file in the home folder. One that is there is the agent's."""
    cargo = '[source.crates-io]\nreplace-with = "mirror"\n[source.mirror]\nregistry = {}\n'
    files = {
        "cargo": (
            f"{HOME}/.cargo/config.toml",
            cargo.format(json.dumps(f"sparse+{mirrors.get('cargo', '').rstrip('/')}/")),
        ),
        "gem": (f"{HOME}/.gemrc", f":sources: {json.dumps([mirrors.get('gem')])}\n"),
    }
    for path, content in (files[manager] for manager in files.keys() & mirrors.keys()):
        with suppress(OSError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "x") as file:
                file.write(content)


def _public_roots() -> str:
    for path in _PUBLIC_ROOTS:
        with suppress(OSError), open(path) as file:
            return file.read()
    return ""


def _write(path: str, content: bytes) -> None:
    with open(f"{path}.new", "wb") as file:
        file.write(content)
    os.replace(f"{path}.new", path)
