"""`wakeful run`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import httpx

from wakeful import AsyncWakeful, InvalidRequest
from wakeful.errors import SetupError
from wakeful.events import text_content
from wakeful.jsontext import Json
from wakeful.sdk.operations import money_of
from wakeful.settings import NO_MODEL_KEY, Settings, load_settings
from wakeful.toolset import LONG_RUNNING, TOOLSET
from wakeful_cli.lifetime import run_until_signalled
from wakeful_cli.terminal import Terminal

_INTERRUPTED = 130
_INTERRUPT_SECONDS = 15


def agent_of(model: str, system: str | None, is_long: bool, prompts: Path | None) -> Json:
    options: Json = {"harness": LONG_RUNNING} if is_long else {}
    if prompts:
        options["prompts"] = {file.stem: _read(file) for file in prompts.glob("[!.]*.md")}
        if not options["prompts"]:
            raise InvalidRequest(f"{prompts} has no prompt. Name each after its role, such as coder.md.")
    return {"name": "wakeful run", "model": model, "system": system, "tools": [{"type": TOOLSET}], "wakeful": options}


def _read(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InvalidRequest(f"{file} cannot be read as UTF-8 text: {error}") from None


def run(task: str, agent: Json, budget_usd: float | None) -> int:
    """The exit status: 0 if the agent finished, 1 if it failed, refused or got stuck, 130 if it was interrupted."""
    if not task.strip():
        raise InvalidRequest("The task is empty.")
    budget = None if budget_usd is None else {"type": "limit", "max_list_cost": money_of(budget_usd)}
    status = run_until_signalled(_run(load_settings(), task, agent, budget))
    return _INTERRUPTED if status is None else status


async def _run(settings: Settings, task: str, agent: Json, budget: Json | None) -> int:
    terminal = Terminal()
    async with _server(settings) as url, AsyncWakeful(url) as client:
        body = {
            "agent": (await client.request("POST", "/v1/agents", agent))["id"],
            "budget": budget,
            "environment_id": (await client.request("POST", "/v1/environments", {"name": "wakeful run"}))["id"],
            "title": task.strip().splitlines()[0][:100],
        }
        session_id = (await client.request("POST", "/v1/sessions", body))["id"]
        terminal.say(f"Session {session_id}", "dim")
        try:
            await client.emit_event(session_id, {"type": "user.message", "content": text_content(task)})
            async for event in client.get_events(session_id, follow=True):
                terminal.show(event)
                if event.type in ("project.progress", "session.status_idle"):
                    extras = (await client.get_session(session_id)).wakeful
                    if extras.progress:
                        terminal.say(f"${extras.cost_usd:,.2f} so far", "dim")
                if event.type == "session.status_idle":
                    is_stuck = extras.progress and extras.progress["stage"] != "finished"
                    return 0 if event.data["stop_reason"]["type"] == "end_turn" and not is_stuck else 1
        except BaseException:  # Ctrl-C, or an output that has been closed.
            # Otherwise the agent would go on, and spend, with nobody watching.
            if await interrupt(client, session_id):
                terminal.say("Interrupted.", "yellow")
            else:
                terminal.say(f"The server did not confirm the interrupt. Check on session {session_id}.", "red")
            raise
    return 1


async def interrupt(client: AsyncWakeful, session_id: str) -> bool:
    """Whether the session came to rest in time."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_INTERRUPT_SECONDS):
            await client.emit_event(session_id, {"type": "user.interrupt"})
            while (session := await client.get_session(session_id)).status != "idle":
                await asyncio.sleep(0.05)
                if not session.wakeful.queued_events:  # The interrupt overtook our message, which now runs.
                    await client.emit_event(session_id, {"type": "user.interrupt"})
            return True
    return False


@asynccontextmanager
async def _server(settings: Settings) -> AsyncIterator[str]:
    if await has_server(settings):
        yield settings.url
        return
    if settings.lacks_model_key():
        raise SetupError(NO_MODEL_KEY)
    from wakeful_cli.compose import EVERY_SERVICE, running

    async with running(EVERY_SERVICE, settings, "127.0.0.1", 0, 0) as addresses:
        assert addresses.public
        yield addresses.public


async def has_server(settings: Settings) -> bool:
    """One that the user has named counts, even if it is down."""
    if "url" in settings.model_fields_set:
        return True
    async with httpx.AsyncClient(trust_env=False) as http:
        with suppress(httpx.TransportError):
            return (await http.get(f"{settings.url}/healthz")).is_success
    return False
