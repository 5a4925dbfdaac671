"""Puts services together: by direct calls where they share this process, and by RPC where they do not."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from aiohttp import web

from wakeful import handoff, rpc
from wakeful.contracts.hands import Origin
from wakeful.contracts.sandbox import Port, SandboxService
from wakeful.contracts.session import SessionService
from wakeful.contracts.vault_proxy import VaultProxy
from wakeful.errors import SetupError, Unavailable
from wakeful.ids import new_id
from wakeful.settings import Settings
from wakeful.tasks import until_available
from wakeful.telemetry import metrics, probes, tracing, watchdog

# A service is imported only by the process that runs it.
if TYPE_CHECKING:
    from wakeful_sandbox.service import Sandboxes
    from wakeful_session.service import Sessions
    from wakeful_vault_proxy.service import Vault

EVERY_SERVICE = {"session", "harness", "sandbox", "vault-proxy"}

_EGRESS_ROUTE, _PORTS_ROUTE = "/egress", "/ports"


@dataclass
class Addresses:
    public: str | None
    internal: str


@asynccontextmanager
async def running(
    names: set[str], settings: Settings, host: str, port: int, internal_port: int
) -> AsyncIterator[Addresses]:
    """Services stop in reverse: the ports close, the harness hands over, and Postgres goes last."""
    async with AsyncExitStack() as stack:
        public = stack.enter_context(_listen(host, port, "--port")) if "session" in names else None
        internal = stack.enter_context(_listen(host, internal_port, "--internal-port"))
        starting = await stack.enter_async_context(AsyncExitStack())
        await starting.enter_async_context(probes.while_starting(internal))
        await stack.enter_async_context(tracing.exporting(settings.trace_content))
        process = _Process(stack, settings)
        own_sessions = await process.start_sessions() if "session" in names else None
        sessions: SessionService = own_sessions or await process.connect(SessionService, "session")
        vault: VaultProxy
        if "vault-proxy" in names:
            own_ports = [public.getsockname()[1] if public else port, internal.getsockname()[1]]
            vault = own_vault = await process.start_vault(sessions, own_ports)
            egress = handoff.in_process(own_vault.accept)
        else:
            vault = await process.connect(VaultProxy, "vault-proxy")
            egress = handoff.remote(f"{settings.vault_proxy_url}{_EGRESS_ROUTE}", process.token)
        own_sandboxes = await process.start_sandboxes(sessions, vault, egress) if "sandbox" in names else None
        sandbox: SandboxService
        if own_sandboxes:
            sandbox, ports = own_sandboxes, handoff.in_process(own_sandboxes.accept)
        elif names & {"session", "harness"}:
            sandbox = await process.connect(SandboxService, "sandbox")
            ports = handoff.remote(f"{settings.sandbox_url}{_PORTS_ROUTE}", process.token)
        if "harness" in names:
            from wakeful_harness.service import open_harness

            harness_id = new_id("harness")
            if own_sessions and not settings.database_url:
                # We hold the data folder's lock, so our predecessor is dead: no need to wait out its silence.
                harness_id = "embedded"
                await own_sessions.leases.drop(harness_id)
            if own_sessions and own_sandboxes:
                stack.push_async_callback(_stop_boxes_if_alone, own_sessions, own_sandboxes, harness_id)
            await stack.enter_async_context(open_harness(harness_id, sessions, sandbox, vault, settings))
        await starting.aclose()
        await process.serve_internal(internal, sessions)
        if own_sessions and public:
            from wakeful_session.api.app import create_app, serve_api
            from wakeful_session.api.caller import Peers

            advertised = settings.advertise_url or await _url_for_others(internal)
            await stack.enter_async_context(own_sessions.replicas.joined(advertised, process.token))
            await stack.enter_async_context(
                serve_api(create_app(own_sessions, Peers(vault, sandbox, ports), process.token, settings), public)
            )
        await stack.enter_async_context(watchdog.watching())
        if names != {"harness"}:  # Nobody calls a harness.
            stack.push_async_callback(process.drain, own_sessions)
        yield Addresses(_url(public) if public else None, _url(internal))


class _Process:
    def __init__(self, stack: AsyncExitStack, settings: Settings) -> None:
        self._stack = stack
        self._settings = settings
        self.token = settings.ensure_secret("internal_token")
        self._internal = web.Application()
        self._is_draining = False
        self._readings: list[metrics.Reading] = []

    async def connect(self, contract: type, name: str) -> Any:
        setting = f"{name.replace('-', '_')}_url"
        if not (url := getattr(self._settings, setting)):
            raise SetupError(f"Set WAKEFUL_{setting.upper()} to the {name} service's internal address.")
        return await self._stack.enter_async_context(rpc.connect(contract, f"{url}/rpc/{name}", self.token))

    async def start_sessions(self) -> "Sessions":
        from wakeful_session.embedded import embedded_postgres
        from wakeful_session.gauges import Gauges
        from wakeful_session.packs import packs_of
        from wakeful_session.relay import Replica
        from wakeful_session.replicas import ROUTE, token_of
        from wakeful_session.service import open_sessions

        packs = packs_of(self._settings)
        if self._settings.database_url:
            url = self._settings.database_url.get_secret_value()
        else:
            url = await self._stack.enter_async_context(embedded_postgres(self._settings.data_dir))
        sessions = await self._stack.enter_async_context(open_sessions(url, packs))
        await sessions.keys.install_operator_key(self._settings.ensure_secret("api_key"))
        self._internal.router.add_get("/rpc/session", rpc.handler(SessionService, sessions, self.token))
        relay_token = token_of(sessions.replicas.id, self.token)
        self._internal.router.add_get(ROUTE, rpc.handler(Replica, sessions.announcer.relay, relay_token))
        self._readings.append(Gauges(sessions.database, self._settings.stuck_after_seconds).read)
        return sessions

    async def start_vault(self, sessions: SessionService, own_ports: list[int]) -> "Vault":
        from wakeful_vault_proxy.service import open_vault

        opening = open_vault(sessions, self._settings, vault_database_url(self._settings), own_ports)
        vault = await self._stack.enter_async_context(opening)
        self._internal.router.add_get("/rpc/vault-proxy", rpc.handler(VaultProxy, vault, self.token))
        self._internal.router.add_get(_EGRESS_ROUTE, handoff.handler(Origin, vault.accept, self.token))
        return vault

    async def start_sandboxes(
        self, sessions: SessionService, vault: VaultProxy, egress: handoff.Connect[Origin]
    ) -> "Sandboxes":
        from wakeful_sandbox.attachment import Peers
        from wakeful_sandbox.choice import choose_backends
        from wakeful_sandbox.service import open_sandboxes

        backends = await choose_backends(self._settings, await until_available(sessions.sandbox_owner, warn_after=5))
        opening = open_sandboxes(Peers(self._settings, sessions, vault, egress), backends)
        sandboxes = await self._stack.enter_async_context(opening)
        self._internal.router.add_get(_PORTS_ROUTE, handoff.handler(Port, sandboxes.accept, self.token))
        self._internal.router.add_get("/rpc/sandbox", rpc.handler(SandboxService, sandboxes, self.token))
        return sandboxes

    async def drain(self, own_sessions: "Sessions | None") -> None:
        """Goes on serving while load balancers learn that we are leaving."""
        self._is_draining = True
        if own_sessions:
            own_sessions.is_draining = True
        await asyncio.sleep(self._settings.drain_seconds)

    async def serve_internal(self, listener: socket.socket, sessions: SessionService) -> None:
        async def check_ready() -> str:
            if self._is_draining:
                raise Unavailable("This replica is stopping.")
            return await sessions.installation_id()

        self._internal.router.add_get("/healthz", probes.healthz)
        self._internal.router.add_get("/readyz", probes.readyz(check_ready))
        self._internal.router.add_get("/metrics", metrics.handler(self._readings))
        runner = web.AppRunner(self._internal, access_log=None, shutdown_timeout=0.05)
        await runner.setup()
        self._stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener).start()


def vault_database_url(settings: Settings) -> str:
    if url := settings.vault_database_url or settings.database_url:
        return url.get_secret_value()
    from wakeful_session.embedded import VAULT_ROLE, embedded_url

    return embedded_url(settings.data_dir, VAULT_ROLE)


async def _stop_boxes_if_alone(sessions: "Sessions", sandboxes: "Sandboxes", harness_id: str) -> None:
    """A one-process installation leaves nothing running. A replica leaves its boxes to the others."""
    with suppress(Unavailable):
        await sessions.leases.drop(harness_id)
        if not await sessions.leases.is_only_harness(harness_id):
            return
    await sandboxes.release_all()


def _listen(host: str, port: int, option: str) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise SetupError(f"Cannot listen on {host}:{port} ({cause}). Choose another {option} or --host.") from None


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return _http_url({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port)


async def _url_for_others(listener: socket.socket) -> str:
    """In a pod or a container, the host's name stands for the address that others can reach."""
    host, port = listener.getsockname()[:2]
    if host in ("0.0.0.0", "::"):
        with suppress(OSError):
            found = await asyncio.to_thread(socket.getaddrinfo, socket.gethostname(), port, listener.family)
            return _http_url(str(found[0][4][0]), port)
    return _url(listener)


def _http_url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
