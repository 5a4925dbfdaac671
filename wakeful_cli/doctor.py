"""`wakeful doctor`: tries each part as a session would use it."""

import asyncio
import re
import tempfile
from collections.abc import AsyncIterator, Awaitable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from pathlib import Path

import asyncpg
import httpx

from wakeful import AsyncWakeful
from wakeful.errors import SetupError, Unavailable, WakefulError
from wakeful.events import text_content
from wakeful.settings import Settings, load_settings
from wakeful_cli.compose import EVERY_SERVICE, running, vault_database_url
from wakeful_cli.lifetime import run_until_signalled
from wakeful_cli.server import has_server
from wakeful_cli.terminal import Terminal
from wakeful_session import embedded
from wakeful_session.blob_store import BlobStore
from wakeful_session.packs import Packs, packs_of
from wakeful_vault_proxy.secrets import ROOT, Secrets
from wakeful_vault_proxy.service import open_store

_CHECK_SECONDS = 90
_FIXES = {
    "database": "Check WAKEFUL_DATABASE_URL, or for embedded Postgres the free space and postgres/postgres.log.",
    "storage": "Check WAKEFUL_BLOB_URL and the cloud's variables. The key must put, get, list and delete objects.",
    "server": "Check any setting named above, WAKEFUL_URL, WAKEFUL_API_KEY, and what `wakeful serve` prints.",
    "sandbox": "Start Docker or install bubblewrap, and check WAKEFUL_SANDBOX. Docker builds its image at first use.",
    "proxy": "Check that the vault proxy runs, and that the other services have its WAKEFUL_VAULT_PROXY_URL.",
    "model": "Check ANTHROPIC_API_KEY and the WAKEFUL_MODEL_ settings where the harness runs, or try --model.",
}
_FIXES_IN_A_CLUSTER = {
    "database": "Check the Secret `database`, and that Postgres runs and admits the session service's pods.",
    "server": "No session pod is ready without its database. `kubectl logs deployment/session` says why.",
    "sandbox": "See `kubectl -n {namespace} get pods,events` and `kubectl logs deployment/sandbox`. A pod needs a "
    "node with room, its quota, the image WAKEFUL_KUBERNETES_IMAGE, and a network plugin that enforces "
    "NetworkPolicies. A node's first pull can outlast this check.",
    "proxy": "See `kubectl logs deployment/vault-proxy`, and check the Secrets `vault-database` and `encryption-key`.",
    "model": "Check the Secret `model` and then run `kubectl rollout restart deployment/harness`, or try --model.",
}
# The environment allows no host, so the proxy answers this itself, over TLS, and dials nothing.
_ASK_PROXY = """python3 -c 'import urllib.request; urllib.request.urlopen("https://doctor.invalid", timeout=20)'"""


class _Report:
    def __init__(self, settings: Settings) -> None:
        self.is_healthy = True
        self._fixes = _FIXES
        if re.match(r"kubernetes\b", settings.sandbox):  # The first is the one that a trial gets.
            namespace = settings.kubernetes_namespace
            self._fixes = _FIXES | {part: fix.format(namespace=namespace) for part, fix in _FIXES_IN_A_CLUSTER.items()}
        self._terminal = Terminal()

    async def check(self, part: str, trial: Awaitable[str]) -> bool:
        try:
            self._terminal.say(f"ok      {part}: {await asyncio.wait_for(trial, _CHECK_SECONDS)}", "green")
            return True
        except (WakefulError, OSError, asyncpg.PostgresError, httpx.HTTPError) as error:
            self.fail(part, error)
            return False

    def fail(self, part: str, error: Exception) -> None:
        self._terminal.say(f"FAILED  {part}: {str(error) or 'It did not answer in time.'}", "red")
        self._terminal.say(f"        {self._fixes[part]}")
        self.is_healthy = False

    def give_up(self) -> bool:
        self._terminal.say("The rest cannot be tried until that is fixed.")
        return False


def doctor(model: str) -> int:
    is_healthy = run_until_signalled(_examine(load_settings(), model))
    return 130 if is_healthy is None else int(not is_healthy)


async def _examine(settings: Settings, model: str) -> bool:
    report = _Report(settings)
    async with AsyncExitStack() as stack:
        if await asyncio.to_thread(has_server, settings):
            if not await _check_services(report, settings):
                return report.give_up()
            reaching: AbstractAsyncContextManager[AsyncWakeful] = AsyncWakeful()
        else:
            await report.check("database", _open_database(settings, reads_secrets=True))
            reaching = _throwaway_server(settings)
        if settings.blob_url:
            await report.check("storage", _try_storage(settings.blob_url, settings.blob_grace_days))
        try:
            client = await stack.enter_async_context(reaching)
            # Two, or a sandbox's error or delay would pass for the model's.
            working, talking = [await stack.enter_async_context(_trial_session(client, model)) for _ in range(2)]
        except WakefulError as error:
            report.fail("server", error)
            return report.give_up()
        if await report.check("sandbox", _run_command(client, working)):
            await report.check("proxy", _ask_proxy(client, working))
        await report.check("model", _ask_model(client, talking, model))
    return report.is_healthy


async def _check_services(report: _Report, settings: Settings) -> bool:
    """Whether a session can be tried on the running server."""
    is_up = await report.check("server", _greet(f"{settings.url}/healthz"))
    if settings.database_url:  # Behind a load balancer, a server that has lost it does not answer at all.
        await report.check("database", _open_database(settings, reads_secrets=False))
    if not (is_up and await report.check("database", _ask_readiness(settings.url))):
        return False
    apart = {"sandbox": settings.sandbox_url, "proxy": settings.vault_proxy_url}
    return all([await report.check(part, _greet(f"{url}/readyz")) for part, url in apart.items() if url])


async def _greet(url: str) -> str:
    try:
        async with httpx.AsyncClient(trust_env=False, timeout=30) as http:
            response = await http.get(url)
    except httpx.TransportError as error:
        raise SetupError(f"{url} does not answer ({str(error) or type(error).__name__}).") from None
    if not response.is_success:
        raise SetupError(f"{url} answers with status {response.status_code}.")
    return f"{url} answers."


async def _ask_readiness(url: str) -> str:
    async with httpx.AsyncClient(trust_env=False, timeout=30) as http:
        if not (await http.get(f"{url}/readyz")).is_success:
            raise SetupError("The server cannot reach it.")
    return "The server reaches it."


async def _open_database(settings: Settings, reads_secrets: bool) -> str:
    """Beside a running server we may lack the key, which only its proxy needs."""
    if not settings.database_url and not embedded.has_database(settings.data_dir):
        return f"There is none yet. `wakeful serve` will make it in {settings.data_dir}."
    own = settings.database_url and nullcontext(settings.database_url.get_secret_value())
    async with own or embedded.running_or_started(settings.data_dir) as url:
        try:
            connection = await asyncpg.connect(url, timeout=10, statement_cache_size=0)
        except ValueError:  # Its complaint can quote the URL, password and all.
            raise SetupError("Its URL is not a valid postgresql:// URL.") from None
        try:
            for setting in ("fsync", "synchronous_commit"):
                if await connection.fetchval(f"SHOW {setting}") == "off":
                    raise SetupError(f"{setting} is off, so a crash can lose acknowledged events. Turn it on.")
            version = await connection.fetchval("SHOW server_version")
            is_set_up = reads_secrets and await connection.fetchval("SELECT to_regclass('installation') IS NOT NULL")
            installation_id = is_set_up and await connection.fetchval("SELECT id FROM installation")
            if await connection.fetchval("SELECT to_regclass('packs') IS NOT NULL"):
                await BlobStore(packs_of(settings)).check_settings(connection)
        finally:
            await connection.close()
        if installation_id:
            if not (settings.hashicorp_url or settings.secret("encryption_key")):  # The store would make a new one.
                raise SetupError(f"Its secrets need an encryption key that is missing from {settings.data_dir}.")
            async with open_store(settings, vault_database_url(settings)) as (database, store):
                await Secrets(store, database, installation_id).get(ROOT)
    return f"Postgres {version} commits durably{', and its secrets can be read' if installation_id else ''}."


async def _try_storage(url: str, grace_days: float) -> str:
    try:
        await Packs(url, grace_days).try_out()
    except Unavailable as outage:
        raise SetupError(str(outage.__cause__)) from None
    return f"{url} takes, lists, returns and deletes objects. It covers database backups of up to {grace_days:g} days."


@asynccontextmanager
async def _throwaway_server(settings: Settings) -> AsyncIterator[AsyncWakeful]:
    """On the real database, it would set sessions and schedules going."""
    with tempfile.TemporaryDirectory(prefix="wakeful-doctor-") as folder:
        apart = dict.fromkeys(("database_url", "vault_database_url", "hashicorp_url", "blob_url", "advertise_url"))
        own = settings.model_copy(update=apart | {"data_dir": Path(folder), "sandbox_pool": 0, "drain_seconds": 0})
        async with (
            running(EVERY_SERVICE, own, "127.0.0.1", 0, 0) as addresses,
            AsyncWakeful(addresses.public, own.secret("api_key")) as client,
        ):
            yield client


@asynccontextmanager
async def _trial_session(client: AsyncWakeful, model: str) -> AsyncIterator[str]:
    async with AsyncExitStack() as stack:
        agent = await client.request("POST", "/v1/agents", {"name": "wakeful doctor", "model": model})
        stack.push_async_callback(client.request, "POST", f"/v1/agents/{agent['id']}/archive")
        closed = {"type": "cloud", "networking": {"type": "limited"}}
        environment = await client.request("POST", "/v1/environments", {"name": "wakeful doctor", "config": closed})
        stack.push_async_callback(client.request, "DELETE", f"/v1/environments/{environment['id']}")
        both = {"agent": agent["id"], "environment_id": environment["id"]}
        session_id = (await client.request("POST", "/v1/sessions", both))["id"]
        stack.push_async_callback(_remove, client, session_id)
        yield session_id


async def _remove(client: AsyncWakeful, session_id: str) -> None:
    if not await client.interrupt(session_id):
        raise SetupError(f"No harness has stopped the trial session {session_id}. Check that one runs.")
    await client.request("DELETE", f"/v1/sessions/{session_id}")


async def _run_command(client: AsyncWakeful, session_id: str) -> str:
    result = await client.execute(session_id, "bash", {"command": "echo saved > file"})
    if result.is_error:
        raise SetupError(result.text)
    return "It starts, and runs a command."


async def _ask_proxy(client: AsyncWakeful, session_id: str) -> str:
    answer = (await client.execute(session_id, "bash", {"command": _ASK_PROXY})).text
    if "HTTP Error 403" not in answer:
        raise SetupError(f"A sandbox did not get its refusal, but this: {answer.strip()[-300:]}")
    return "A sandbox reaches it, trusts it, and is refused a host that is not allowed."


async def _ask_model(client: AsyncWakeful, session_id: str, model: str) -> str:
    await client.emit_event(session_id, {"type": "user.message", "content": text_content("Answer with one word: OK.")})
    async for event in client.get_events(session_id, types=["session.error", "session.status_idle"], follow=True):
        if event.type == "session.error":
            raise SetupError(event.data["error"]["message"])
        if (reason := event.data["stop_reason"]["type"]) != "end_turn":
            raise SetupError(f"The turn ended with {reason}.")
        break
    return f"{model} answers."
