"""Looks up the policy and the secrets that `access.py` decides from."""

from collections.abc import Iterable

from wakeful import hosts
from wakeful.contracts.hands import Origin
from wakeful.contracts.session import SessionService
from wakeful.errors import NotFound
from wakeful_vault_proxy.authority import Authority
from wakeful_vault_proxy.cache import Recent
from wakeful_vault_proxy.egress.access import Access, Variable, barred, repositories_at, variables
from wakeful_vault_proxy.guard import Refused
from wakeful_vault_proxy.secrets import Secrets


class Accesses:
    def __init__(
        self, sessions: SessionService, secrets: Secrets, authority: Authority, mirrors: Iterable[str]
    ) -> None:
        self._mirrors = {hosts.host_and_port(url) for url in mirrors}
        self._secrets = secrets
        self._authority = authority
        self._accesses = Recent(self._load)
        self._sessions = sessions

    async def get(self, origin: Origin, host: str, port: int) -> Access:
        try:
            return await self._accesses.get((origin, host, port))
        except NotFound:
            raise Refused("This session has ended, or no longer has this sandbox.") from None

    def forget(self) -> None:
        self._accesses.clear()

    async def _load(self, key: tuple[Origin, str, int]) -> Access:
        origin, host, port = key
        policy = await self._sessions.get_hand_policy(origin)
        is_mirror = (host, port) in self._mirrors and policy.networking.get("allow_package_managers", False)
        access = Access(
            host,
            policy.networking["type"] == "limited",
            is_mirror or hosts.allows(policy.networking, host, policy.mcp_servers.values()),
        )
        for repository in repositories_at(policy, host, port):
            secret = await self._secrets.get(repository.id) if repository.has_token else {}
            access.repositories.append((repository, secret.get("token")))
        if not (access.is_open or access.repositories):
            raise barred(host)
        for credential in variables(policy):
            if hosts.allows(credential.auth["networking"], host) and (secret := await self._secrets.get(credential.id)):
                placeholder = self._authority.placeholder(origin.session_id, credential.id)
                access.variables.append(Variable(credential, placeholder, secret["secret_value"]))
        return access
