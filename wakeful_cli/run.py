"""`wakeful run`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import httpx

from wakeful import AsyncWakeful, InvalidRequest
from wakeful.errors import SetupError
from wakeful.events import text_content
from wakeful.settings import NO_MODEL_KEY, Settings, load_settings
from wakeful.toolset import TOOLSET
from wakeful_cli.lifetime import run_until_signalled
from wakeful_cli.terminal import Terminal

_INTERRUPTED = 130
_INTERRUPT_SECONDS = 15


def run(task: str, model: str, system: str | None) -> int:
    """The exit status: 0 if the agent ended its turn, 1 if it failed or refused, 130 if it was interrupted."""
    if not task.strip():
        raise InvalidRequest("The task is empty.")
    status = run_until_signalled(_run(load_settings(), task, model, system))
    return _INTERRUPTED if status is None else status


async def _run(settings: Settings, task: str, model: str, system: str | None) -> int:
    terminal = Terminal()
    async with _server(settings) as url, AsyncWakeful(url) as client:
        agent = {"name": "wakeful run", "model": model, "system": system, "tools": [{"type": TOOLSET}]}
        body = {
            "agent": (await client.request("POST", "/v1/agents", agent))["id"],
            "environment_id": (await client.request("POST", "/v1/environments", {"name": "wakeful run"}))["id"],
            "title": task.strip().splitlines()[0][:100],
        }
        session_id = (await client.request("POST", "/v1/sessions", body))["id"]
        terminal.say(f"Session {session_id}", "dim")
        try:
            await client.emit_event(session_id, {"type": "user.message", "content": text_content(task)})
            async for event in client.get_events(session_id, follow=True):
                terminal.show(event)
                if event.type == "session.status_idle":
                    return 0 if event.data["stop_reason"]["type"] == "end_turn" else 1
        except BaseException:  # Ctrl-C, or an output that has been closed.
            await _interrupt(client, session_id, terminal)
            raise
    return 1


async def _interrupt(client: AsyncWakeful, session_id: str, terminal: Terminal) -> None:
    """Otherwise the agent would go on, and spend, with nobody watching."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_INTERRUPT_SECONDS):
            await client.emit_event(session_id, {"type": "user.interrupt"})
            while (session := await client.get_session(session_id)).status != "idle":
                await asyncio.sleep(0.05)
                if not session.wakeful.queued_events:  # The interrupt overtook our message, which now runs.
                    await client.emit_event(session_id, {"type": "user.interrupt"})
            return terminal.say("Interrupted.", "yellow")
    return terminal.say(f"The server did not confirm the interrupt. Check on session {session_id}.", "red")


@asynccontextmanager
async def _server(settings: Settings) -> AsyncIterator[str]:
    if "url" in settings.model_fields_set or await _answers(settings.url):
        yield settings.url
        return
    if settings.lacks_model_key():
        raise SetupError(NO_MODEL_KEY)
    from wakeful_cli.compose import running

    async with running({"session", "harness", "sandbox", "vault-proxy"}, settings, "127.0.0.1", 0, 0) as addresses:
        assert addresses.public
        yield addresses.public


async def _answers(url: str) -> bool:
    async with httpx.AsyncClient(trust_env=False) as http:
        with suppress(httpx.TransportError):
            return (await http.get(f"{url}/healthz")).is_success
    return False
