"""The public port."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from importlib.metadata import version

import uvicorn
from fastapi import FastAPI

from wakeful import tasks
from wakeful.errors import Unavailable
from wakeful.settings import Settings
from wakeful.tasks import repeat, vital_jobs
from wakeful_session.api import (
    agents,
    control,
    credentials,
    deployment_runs,
    deployments,
    dreaming,
    dreams,
    environments,
    errors,
    events,
    files,
    forks,
    hands,
    identity,
    log_routes,
    memories,
    memory_stores,
    memory_versions,
    models,
    ports,
    retention,
    scheduler,
    session_resources,
    sessions,
    skills,
    tenancy,
    threads,
    vaults,
    webhook_deliveries,
    webhook_sender,
    webhooks,
    work,
)
from wakeful_session.api.caller import Backstage, Peers
from wakeful_session.api.exports import routes as exports
from wakeful_session.api.instruments import Observed
from wakeful_session.api.own_harness import routes as own_harness
from wakeful_session.api.saved_files import routes as saved_files
from wakeful_session.api.watching import fleet, timeline, usage
from wakeful_session.console import site
from wakeful_session.service import Sessions
from wakeful_session.trees import Trees


def create_app(service: Sessions, peers: Peers, hmac_key: str, settings: Settings) -> FastAPI:
    # The interactive docs pages would load scripts from a CDN.
    app = FastAPI(title="Wakeful", version=version("wakeful"), docs_url=None, redoc_url=None, redirect_slashes=False)
    app.state.sessions, app.state.peers, app.state.hmac_key = service, peers, hmac_key.encode()
    app.state.backstage = Backstage(service, peers, settings)
    app.state.peer_slots = asyncio.Semaphore(3)
    app.state.transfer_slots = asyncio.Semaphore(2)  # Exports and imports hold a connection for long.
    app.state.trees = Trees(service, settings.checkpoint_files)
    app.state.diff_slot = asyncio.Semaphore(1)  # A diff can keep a thread, and the interpreter, busy for seconds.
    errors.install(app)
    app.add_middleware(Observed)
    for module in (
        events,
        exports,  # before `sessions`, which would take `import` for an id
        sessions,
        threads,
        log_routes,
        control,
        forks,
        hands,
        ports,
        saved_files,
        timeline,
        fleet,
        usage,
        identity,
        agents,
        environments,
        work,
        session_resources,
        files,
        skills,
        models,
        vaults,
        credentials,
        memory_stores,
        memories,
        memory_versions,
        dreams,
        deployments,
        deployment_runs,
        webhooks,
        webhook_deliveries,
        tenancy,
        own_harness,
    ):
        app.include_router(module.router)
    site.install(app)

    @app.get("/healthz", tags=["health"])
    async def healthz() -> dict[str, str]:
        if tasks.dead_jobs:
            raise Unavailable("A vital job has died. This process needs a restart.")
        return {"status": "ok"}

    @app.get("/readyz", tags=["health"])
    async def readyz() -> dict[str, str]:
        if service.is_draining:
            raise Unavailable("This replica is stopping.")
        await service.installation_id()
        return await healthz()

    return app


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Whoever composes the services decides the order in which they stop."""
        yield


@asynccontextmanager
async def serve_api(app: FastAPI, listener: socket.socket) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app,
        http="httptools",
        ws="websockets-sansio",
        ws_max_size=2**20,
        ws_per_message_deflate=False,
        lifespan="off",
        access_log=False,
        log_config=None,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # Longer than clients keep a connection, so that it is they who close it.
        timeout_graceful_shutdown=3,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    backstage = app.state.backstage
    try:
        async with vital_jobs(
            *scheduler.jobs(backstage),
            *dreaming.jobs(backstage),
            *webhook_sender.jobs(backstage),
            repeat(lambda: retention.delete_expired(backstage), pause=600),
            repeat(lambda: fleet.merge_counts(backstage.sessions.database), pause=10),
            repeat(lambda: usage.forget_old(backstage.sessions.database), pause=3600),
        ):
            yield
    finally:
        app.state.sessions.begin_shutdown()
        server.should_exit = True
        await serving
