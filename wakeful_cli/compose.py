"""Puts services together: by direct calls where they share this process, and by RPC where they do not."""

import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from aiohttp import web

from wakeful import rpc
from wakeful.contracts.sandbox import SandboxService
from wakeful.contracts.session import SessionService
from wakeful.errors import SetupError, Unavailable
from wakeful.ids import new_id
from wakeful.settings import Settings
from wakeful.tasks import until_available

# A service is imported only by the process that runs it.
if TYPE_CHECKING:
    from wakeful_sandbox.service import Sandboxes
    from wakeful_session.service import Sessions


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
        process = _Process(stack, settings)
        own_sessions = await process.start_sessions() if "session" in names else None
        sessions: SessionService | None = own_sessions
        if not sessions and names & {"harness", "sandbox"}:
            sessions = await process.connect(SessionService, "session", settings.session_url)
        own_sandboxes = await process.start_sandboxes(sessions) if sessions and "sandbox" in names else None
        if sessions and "harness" in names:
            from wakeful_harness.service import open_harness

            harness_id = new_id("harness")
            if own_sessions and not settings.database_url:
                # We hold the data folder's lock, so our predecessor is dead: no need to wait out its silence.
                harness_id = "embedded"
                await own_sessions.leases.drop(harness_id)
            if own_sessions and own_sandboxes:
                stack.push_async_callback(_stop_boxes_if_alone, own_sessions, own_sandboxes, harness_id)
            sandbox = own_sandboxes or await process.connect(SandboxService, "sandbox", settings.sandbox_url)
            await stack.enter_async_context(open_harness(harness_id, sessions, sandbox, settings))
        await process.serve_internal(internal, sessions)
        if own_sessions and public:
            from wakeful_session.api.app import serve_api

            await stack.enter_async_context(serve_api(own_sessions, public))
        yield Addresses(_url(public) if public else None, _url(internal))


class _Process:
    def __init__(self, stack: AsyncExitStack, settings: Settings) -> None:
        self._stack = stack
        self._settings = settings
        self._token = settings.ensure_secret("internal_token")
        self._internal = web.Application()

    async def connect(self, contract: type, name: str, url: str | None) -> Any:
        if not url:
            raise SetupError(f"Set WAKEFUL_{name.upper()}_URL to the {name} service's internal address.")
        return await self._stack.enter_async_context(rpc.connect(contract, f"{url}/rpc/{name}", self._token))

    async def start_sessions(self) -> "Sessions":
        from wakeful_session.embedded import embedded_postgres
        from wakeful_session.keys import install_key
        from wakeful_session.service import open_sessions

        if self._settings.database_url:
            url = self._settings.database_url.get_secret_value()
        else:
            url = await self._stack.enter_async_context(embedded_postgres(self._settings.data_dir))
        sessions = await self._stack.enter_async_context(open_sessions(url))
        await install_key(sessions.database, self._settings.ensure_secret("api_key"))
        self._internal.router.add_get("/rpc/session", rpc.handler(SessionService, sessions, self._token))
        return sessions

    async def start_sandboxes(self, sessions: SessionService) -> "Sandboxes":
        from wakeful_sandbox.choice import choose_backend
        from wakeful_sandbox.service import open_sandboxes

        installation_id = await until_available(sessions.installation_id, warn_after=5)
        backend = await choose_backend(self._settings.data_dir, installation_id)
        sandboxes = await self._stack.enter_async_context(open_sandboxes(sessions, backend))
        self._internal.router.add_get("/rpc/sandbox", rpc.handler(SandboxService, sandboxes, self._token))
        return sandboxes

    async def serve_internal(self, listener: socket.socket, sessions: SessionService | None) -> None:
        async def healthz(_: web.Request) -> web.Response:
            return web.json_response({"status": "ok"})

        async def readyz(request: web.Request) -> web.Response:
            try:
                if sessions:
                    await sessions.installation_id()
            except Unavailable:
                return web.json_response({"status": "unavailable"}, status=503)
            return await healthz(request)

        self._internal.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz)])
        runner = web.AppRunner(self._internal, access_log=None, shutdown_timeout=0.05)
        await runner.setup()
        self._stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener).start()


async def _stop_boxes_if_alone(sessions: "Sessions", sandboxes: "Sandboxes", harness_id: str) -> None:
    """A one-process installation leaves nothing running. A replica leaves its boxes to the others."""
    with suppress(Unavailable):
        await sessions.leases.drop(harness_id)
        if not await sessions.leases.is_only_harness(harness_id):
            return
    await sandboxes.stop_boxes()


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
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
