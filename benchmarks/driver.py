"""Drives sessions as a user would: through the official SDK and its event stream."""

import asyncio
from typing import NamedTuple

import anthropic
import httpx2

from tests.support import message
from wakeful.toolset import TOOLSET

_OPENED_AT_ONCE = 4


class Watched(NamedTuple):
    id: str
    stream: anthropic.AsyncStream


class Driver:
    def __init__(self, wakeful, connections=None):
        """With `connections`, it uses the SDK's aiohttp transport, since the default one is slow with thousands."""
        http = connections and anthropic.DefaultAioHttpClient(limits=httpx2.Limits(max_connections=connections))
        self._client = anthropic.AsyncAnthropic(
            base_url=wakeful.url, api_key=wakeful.api_key, max_retries=0, http_client=http
        )
        self.sessions = self._client.beta.sessions

    async def __aenter__(self):
        beta = self._client.beta
        self._agent = await beta.agents.create(name="Bench", model="mock", tools=[{"type": TOOLSET}])
        self._environment = await beta.environments.create(name="Bench")
        return self

    async def __aexit__(self, *_):
        await self._client.close()

    async def open(self, **stream_options):
        """A new session, with its stream."""
        session = await self.sessions.create(agent=self._agent.id, environment_id=self._environment.id)
        return Watched(session.id, await self.sessions.events.stream(session.id, **stream_options))

    async def open_many(self, count):
        slots = asyncio.Semaphore(_OPENED_AT_ONCE)

        async def open_one():
            async with slots:
                return await self.open()

        return await asyncio.gather(*(open_one() for _ in range(count)))

    async def send(self, session, order):
        await self.sessions.events.send(session.id, events=[message(order)])

    async def turn(self, session, order):
        await self.send(session, order)
        return await results_of_turn(session)


async def results_of_turn(session):
    """The text of each tool result. The turn must end well, with no error on the way."""
    results = []
    async for event in session.stream:
        if event.type == "agent.tool_result":
            assert not event.is_error, event
            results.append(event.content[0].text)
        elif event.type == "session.status_idle":
            assert event.stop_reason.type == "end_turn", event
            return results
        assert event.type != "session.error", event
    raise AssertionError("The stream ended before the turn.")
