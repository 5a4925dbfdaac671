"""`wakeful serve`."""

import asyncio
import gc
import logging
import sys
from contextlib import suppress
from functools import partial

from wakeful.errors import WakefulError
from wakeful.sdk.clients import AsyncWakeful
from wakeful.settings import NO_MODEL_KEY, LogSettings, Settings, load, load_settings
from wakeful.telemetry import logs
from wakeful_cli.compose import running
from wakeful_cli.lifetime import run_until_signalled

logger = logging.getLogger(__name__)

_WELCOME = """\
Wakeful is serving at {url}
Its API key is in {key_place}
{console}

Paste this into a Python that has the `anthropic` package:

import anthropic, os, pathlib
client = anthropic.Anthropic(base_url={url!r}, api_key={key_code})
agent = client.beta.agents.create(name="Helper", model="claude-opus-5-6", tools=[{{"type": "agent_toolset_20260401"}}])
environment = client.beta.environments.create(name="Default")
session = client.beta.sessions.create(agent=agent.id, environment_id=environment.id)
stream = client.beta.sessions.events.stream(session.id)
task = [{{"type": "text", "text": "Write a script that prints the first 20 primes, and run it."}}]
client.beta.sessions.events.send(session.id, events=[{{"type": "user.message", "content": task}}])
for event in stream:
    print(event.to_json(indent=None))
    if event.type == "session.status_idle":
        break
"""


def serve(names: set[str], host: str, port: int, internal_port: int) -> None:
    logs.configure(log_settings := load(LogSettings), names)
    try:
        settings = load_settings()
        logs.set_level(settings.log_level)
        run_until_signalled(_serve(names, settings, host, port, internal_port))
    except WakefulError as error:
        if log_settings.log_format == "text":
            raise
        logger.critical("%s", error.message)
        sys.exit(1)


async def _serve(names: set[str], settings: Settings, host: str, port: int, internal_port: int) -> None:
    gc.set_threshold(20_000)  # The start makes many objects, and next to no garbage.
    async with running(names, settings, host, port, internal_port) as addresses:
        gc.freeze()  # Full collections would otherwise walk every imported module, and pause us for it.
        # With thousands of sessions, a full one would come every few seconds and take a quarter of a second.
        gc.set_threshold(700, 4, 500)
        serving = f"Serving {', '.join(sorted(names))} at {addresses.internal}"
        if settings.log_format == "json":
            logger.info("%s", serving, extra={"public_url": addresses.public})
        elif addresses.public:
            console = await _console_line(addresses.public, host, settings)
            print(_welcome(addresses.public, console, settings), flush=True)
        else:
            print(serving, flush=True)
        if "harness" in names and settings.lacks_model_key():
            logger.warning(NO_MODEL_KEY)
        await asyncio.Future()


async def _console_line(url: str, host: str, settings: Settings) -> str:
    """On any other address, whoever can read the log could use a link."""
    if host in ("localhost", "127.0.0.1", "::1"):
        async with AsyncWakeful(url, settings.secret("api_key")) as client:
            with suppress(WakefulError):
                link = await client.request("POST", "/v1/console/links")
                return f"This link opens its console, once, within ten minutes: {link['url']}"
    return f"Its console is at {url}/console"


def _welcome(url: str, console: str, settings: Settings) -> str:
    fill_in = partial(_WELCOME.format, url=url, console=console)
    if settings.api_key:
        return fill_in(key_place="WAKEFUL_API_KEY", key_code='os.environ["WAKEFUL_API_KEY"]')
    saved = str(settings.data_dir / "api_key")
    return fill_in(key_place=saved, key_code=f"pathlib.Path({saved!r}).read_text().strip()")
