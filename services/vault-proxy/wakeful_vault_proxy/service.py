"""The vault proxy's side of its contract, and its lifetime."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from importlib import import_module
from importlib.resources import files
from typing import TYPE_CHECKING

from wakeful import hosts
from wakeful.contracts.hands import Origin
from wakeful.contracts.sandbox import ToolCall, ToolOutput
from wakeful.contracts.session import Credential, Policy, SessionService
from wakeful.contracts.vault_proxy import McpListing, SandboxSetup, WebhookOutcome
from wakeful.database import Database, open_database
from wakeful.errors import PermissionDenied, Unavailable
from wakeful.events import error_object
from wakeful.jsontext import Json
from wakeful.settings import Settings
from wakeful.tasks import cancel_all, repeat, start_in, until_available, vital_jobs
from wakeful.telemetry import logs, tracing
from wakeful_vault_proxy.audit import Audit
from wakeful_vault_proxy.authority import Authority, new_root
from wakeful_vault_proxy.calls import Calls
from wakeful_vault_proxy.egress.access import variables
from wakeful_vault_proxy.egress.accesses import Accesses
from wakeful_vault_proxy.egress.proxy import Proxy
from wakeful_vault_proxy.guard import Guard, open_guard
from wakeful_vault_proxy.oauth import Tokens
from wakeful_vault_proxy.secrets import ROOT, Secrets
from wakeful_vault_proxy.stores import Store
from wakeful_vault_proxy.stores.postgres import PostgresStore
from wakeful_vault_proxy.validation import validate
from wakeful_vault_proxy.web_fetch import web_fetch
from wakeful_vault_proxy.webhooks import send_webhook

if TYPE_CHECKING:
    from wakeful_vault_proxy.mcp_tools.servers import McpServers

_SWEEP_SECONDS = 300
_STOP_SECONDS = 5


class Vault:
    """Implements `wakeful.contracts.vault_proxy.VaultProxy`."""

    def __init__(
        self,
        sessions: SessionService,
        database: Database,
        secrets: Secrets,
        authority: Authority,
        guard: Guard,
        mirrors: dict[str, str],
    ) -> None:
        self.audit = Audit(sessions)
        self._sessions = sessions
        self._secrets = secrets
        self._authority = authority
        self._guard = guard
        self._tokens = Tokens(secrets, sessions, guard)
        self._mirrors = mirrors
        self._proxy = Proxy(Accesses(sessions, secrets, authority, mirrors.values()), authority, guard, self.audit)
        self._mcp: McpServers | None = None
        self._calls = Calls(database, self._perform)
        self._connections: set[asyncio.Task[None]] = set()

    async def save_secret(self, secret_id: str, fields: dict[str, str | None]) -> None:
        async with self._secrets.locked(secret_id):
            await self._secrets.put(secret_id, {**await self._secrets.get(secret_id), **fields})
        self._proxy.accesses.forget()

    async def copy_token(self, repository_id: str, copy_id: str) -> None:
        # Copied to anything that exists, a secret would go to that one's hosts. Nobody can choose a new id.
        are_tokens = repository_id.startswith(("sesrsc_", "depltok_")) and copy_id.startswith("sesrsc_")
        if not are_tokens or await self._sessions.still_wanted([repository_id, copy_id]) != [repository_id]:
            raise PermissionDenied("A token is copied only from a repository that exists to one that is new.")
        async with self._secrets.locked(copy_id):
            await self._secrets.put(copy_id, await self._secrets.get(repository_id))

    async def discard_secrets(self, secret_ids: list[str]) -> None:
        for secret_id in set(secret_ids) - {ROOT}:
            await self._secrets.discard(secret_id)
        self._proxy.accesses.forget()

    async def validate_oauth(self, credential_id: str) -> Json:
        credential = await self._sessions.get_credential(credential_id)
        return await validate(credential, await self._secrets.get(credential_id), self._tokens, self._guard)

    async def send_webhook(self, endpoint_id: str, url: str, event_id: str, body: bytes) -> WebhookOutcome:
        return await send_webhook(self._guard, await self._secrets.get(endpoint_id), url, event_id, body)

    async def sandbox_setup(self, origin: Origin) -> SandboxSetup:
        with tracing.span("vault-proxy", "sandbox setup", "server"):
            policy = await self._sessions.get_hand_policy(origin)
        in_use = variables(policy)
        return SandboxSetup(
            {each.auth["secret_name"]: self._authority.placeholder(origin.session_id, each.id) for each in in_use},
            self._authority.certificate + self._guard.extra_roots,
            policy.repositories,
            [error for each in in_use if (error := _unreachable_hosts(policy, each))],
            self._mirrors,
        )

    async def list_mcp_tools(self, session_id: str, agent_id: str, server: str) -> McpListing:
        logs.session_id.set(session_id)
        with tracing.span("vault-proxy", "list MCP tools", "server"):
            return await (await self._mcp_servers()).list_tools(session_id, agent_id, server)

    async def execute(self, call: ToolCall) -> ToolOutput:
        logs.session_id.set(call.lease.session_id)
        with tracing.span("vault-proxy", "execute", "server", {"wakeful.event.id": call.id}):
            return await self._calls.output(call, cancel=False)

    async def cancel(self, call: ToolCall) -> ToolOutput:
        return await self._calls.output(call, cancel=True)

    def accept(self, origin: Origin, connection: socket.socket) -> None:
        start_in(self._connections, self._proxy.serve(origin, connection))

    async def sweep(self) -> None:
        await self._secrets.sweep(self._sessions)
        await self._calls.sweep(self._sessions)

    async def close(self, drain_seconds: float) -> None:
        """By now no new connection or call can come."""
        if self._connections and drain_seconds:
            await asyncio.wait(self._connections, timeout=drain_seconds)
        await cancel_all(self._connections)
        await self._calls.close(grace=_STOP_SECONDS)
        await self._tokens.finish_refreshes()
        if self._mcp:
            await self._mcp.close()
        with suppress(Unavailable):
            await self.audit.send()

    async def _mcp_servers(self) -> "McpServers":
        """The MCP library would be a quarter of every start, so it is loaded when it is first needed."""
        if not self._mcp:
            servers = await asyncio.to_thread(import_module, "wakeful_vault_proxy.mcp_tools.servers")
            peers = servers.McpPeers(self._sessions, self._tokens, self._guard, self.audit)
            self._mcp = self._mcp or servers.McpServers(peers)
        return self._mcp

    async def _perform(self, call: ToolCall) -> ToolOutput:
        if call.mcp_server:
            return await (await self._mcp_servers()).call(call, call.mcp_server)
        policy = await until_available(lambda: self._sessions.get_policy(call.lease.session_id, call.agent_id))
        return await web_fetch(call, policy, self._guard, self.audit)


def _unreachable_hosts(policy: Policy, credential: Credential) -> Json | None:
    wanted = credential.auth["networking"].get("allowed_hosts", ())
    barred = [host for host in wanted if not hosts.allows(policy.networking, host, policy.mcp_servers.values())]
    if not barred:
        return None
    message = f"{credential.auth['secret_name']} is for {', '.join(barred)}, which the environment does not allow."
    return error_object(
        "credential_host_unreachable_error", message, credential_id=credential.id, vault_id=credential.vault_id
    )


@asynccontextmanager
async def open_store(settings: Settings, database_url: str) -> AsyncIterator[tuple[Database, Store]]:
    async with open_database(database_url, "vault", files("wakeful_vault_proxy") / "migrations") as database:
        if not settings.hashicorp_url:
            yield database, PostgresStore(database, lambda: settings.ensure_secret("encryption_key"))
            return
        from wakeful_vault_proxy.stores.hashicorp import HashiCorpStore

        with closing(HashiCorpStore(settings)) as store:
            yield database, store


@asynccontextmanager
async def open_vault(
    sessions: SessionService, settings: Settings, database_url: str, own_ports: list[int]
) -> AsyncIterator[Vault]:
    guard = await open_guard(settings, own_ports)
    # Only once the session service answers is an embedded Postgres there to connect to.
    installation_id = await until_available(sessions.installation_id, warn_after=5)
    async with open_store(settings, database_url) as (database, store):
        await store.maintain()
        secrets = Secrets(store, database, installation_id)
        async with secrets.locked(ROOT):
            if not (root := await secrets.get(ROOT)):
                await secrets.put(ROOT, root := new_root())
        vault = Vault(sessions, database, secrets, Authority(root), guard, settings.mirrors())
        try:
            async with vital_jobs(
                repeat(store.maintain, pause=1),
                repeat(vault.audit.send_soon, pause=0),
                repeat(vault.sweep, _SWEEP_SECONDS),
            ):
                yield vault
        finally:
            await vault.close(settings.drain_seconds)
