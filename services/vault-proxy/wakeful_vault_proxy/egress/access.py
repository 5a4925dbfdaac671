"""What a session may send to a host, and which secrets go with it. No I/O happens here."""

import base64
import functools
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from wakeful import hosts
from wakeful.contracts.session import Credential, Policy, Repository
from wakeful_vault_proxy.authority import PLACEHOLDER_PREFIX
from wakeful_vault_proxy.egress.http1 import Head
from wakeful_vault_proxy.guard import Refused
from wakeful_vault_proxy.swap import Swaps, echoes, in_form, in_json

_PREFIX = PLACEHOLDER_PREFIX.encode()

# All that git asks of a repository, spelt out, so that no path can climb out of it.
_GIT_SUFFIX = (
    r"(?:\.git)?/(?:info/refs\?service=git-(?:upload|receive)-pack|git-(?:upload|receive)-pack"
    r"|info/lfs/(?:objects/(?:batch|[0-9a-f]{64})|locks(?:/verify)?))"
)
_GIT_USERS = {"bitbucket.org": "x-token-auth", "gitlab.com": "oauth2"}


def variables(policy: Policy) -> list[Credential]:
    by_name: dict[str, Credential] = {}
    for credential in policy.credentials:
        if credential.auth["type"] == "environment_variable":
            by_name.setdefault(credential.auth["secret_name"], credential)
    return list(by_name.values())


def barred(host: str) -> Refused:
    return Refused(f"This session's environment has limited networking, which does not allow {host}.")


@dataclass
class Variable:
    credential: Credential
    placeholder: str
    secret: str


@dataclass
class Access:
    """For one session and one host and port."""

    host: str
    is_limited: bool  # The environment has a list, so the name that the client asks the server for matters.
    is_open: bool  # If not, only the repositories can be reached there.
    variables: list[Variable] = field(default_factory=list)
    repositories: list[tuple[Repository, str | None]] = field(default_factory=list)  # each with its token

    @property
    def must_be_read(self) -> bool:
        return bool(self.variables or not self.is_open or any(token for _, token in self.repositories))

    @functools.cached_property
    def echoes(self) -> Swaps:
        pairs: dict[bytes, bytes] = {}
        for repository, token in self.repositories:
            pairs |= echoes(token or "", f"{PLACEHOLDER_PREFIX}{repository.id}")
        for variable in self.variables:
            pairs |= echoes(variable.secret, variable.placeholder)
        return Swaps(pairs)

    def body_swaps(self, request: Head) -> Swaps:
        """In the encoding of the body, so that a quote in a secret cannot break out of its string."""
        kind = request.get(b"content-type").partition(b";")[0].strip().lower()
        encode = in_json if kind.endswith(b"json") else in_form if kind.endswith(b"urlencoded") else str.encode
        swappable = [] if request.get(b"content-encoding") else self._located("body")
        return Swaps({each.placeholder.encode(): encode(each.secret) for each in swappable})

    def authorise(self, request: Head, secure: bool) -> tuple[list[str], Swaps]:
        """Puts secrets into the request's headers. Returns whose they are, and how to undo an echo."""
        repository, token = next((each for each in self.repositories if _is_git(each[0], request.target)), (None, None))
        if not self.is_open and not (repository and secure):
            raise barred(self.host)
        used: list[str] = []
        if not secure:
            return used, self.echoes
        logins: dict[bytes, bytes] = {}
        for index, (name, value) in enumerate(request.headers):
            if value[:6].lower() == b"basic " and (login := _from_base64(value[6:])) and _PREFIX in login:
                swapped = base64.b64encode(self._swap(login, used))
                logins[swapped] = value[6:]
                request.headers[index] = name, value[:6] + swapped
            elif _PREFIX in value:
                request.headers[index] = name, self._swap(value, used)
        if repository and token:
            login = f"{_GIT_USERS.get(self.host, 'x-access-token')}:{token}".encode()
            request.set(b"Authorization", b"Basic " + base64.b64encode(login))
            used.append(repository.id)
        return used, Swaps({**self.echoes.pairs, **logins}) if logins else self.echoes

    def owners(self, placeholders: set[bytes]) -> list[str]:
        return [each.credential.id for each in self.variables if each.placeholder.encode() in placeholders]

    def _located(self, location: str) -> list[Variable]:
        return [each for each in self.variables if each.credential.auth["injection_location"][location]]

    def _swap(self, value: bytes, used: list[str]) -> bytes:
        for variable in self._located("header"):
            if variable.placeholder.encode() in value:
                secret = variable.secret.strip().encode()  # It often comes from a file, newline and all.
                if re.search(rb"[\0\r\n]", secret):
                    name = variable.credential.auth["secret_name"]
                    raise Refused(f"The secret {name} has a line break, so it cannot go in a header.")
                value = value.replace(variable.placeholder.encode(), secret)
                used.append(variable.credential.id)
        return value


def repositories_at(policy: Policy, host: str, port: int) -> list[Repository]:
    return [each for each in policy.repositories if hosts.host_and_port(each.url) == (host, port)]


def _is_git(repository: Repository, target: bytes) -> bool:
    path = urlsplit(repository.url).path.rstrip("/").removesuffix(".git")
    return bool(re.fullmatch((re.escape(path) + _GIT_SUFFIX).encode(), target))


def _from_base64(text: bytes) -> bytes | None:
    try:
        return base64.b64decode(text)
    except ValueError:
        return None
