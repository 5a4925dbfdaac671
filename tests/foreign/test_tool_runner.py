"""The installed SDK's session tool runner, which answers custom calls by itself."""

import asyncio

import anthropic
import pytest

from tests.support import ASK, LOOKUP, confirm, only
from wakeful.testing import Reply, call

pytestmark = pytest.mark.slow

DONE = Reply("Done")


@anthropic.beta_async_tool
async def lookup(word: str) -> str:
    """Looks up a word."""
    return {"cat": "a small animal", "dog": "a loud animal"}[word]


@pytest.fixture
async def runner(wakeful):
    client = anthropic.AsyncAnthropic(base_url=wakeful.url, api_key=wakeful.api_key, _strict_response_validation=True)

    async def run(session, max_idle=1):
        return [
            each
            async for each in client.beta.sessions.events.tool_runner(session.id, tools=[lookup], max_idle=max_idle)
        ]

    async with client:
        yield run


async def test_it_answers_a_call_that_waited_for_it_and_those_that_follow(chat, runner, model):
    later = Reply(call("lookup", word="dog"), call("bash", command="echo ours"), call("lookup", word="emu"))
    session = chat([Reply(call("lookup", word="cat")), later, DONE], tools=[{"type": "agent_toolset_20260401"}, LOOKUP])
    session.turn("Go")

    answered = [each for each in await runner(session) if each.posted]

    outcomes = [(each.event.input["word"], each.is_error) for each in answered]
    assert outcomes == [("cat", False), ("dog", False), ("emu", True)]
    assert model.requests[1].results == ["a small animal"]
    assert sorted(model.requests[2].results) == ["KeyError('emu')", "a loud animal", "ours\n"]
    assert session.history()[-1].stop_reason.type == "end_turn"


async def test_it_runs_only_the_calls_that_the_user_allows(chat, runner, model):
    calls = Reply(call("lookup", word="cat"), call("lookup", word="dog"))
    session = chat([calls, DONE], tools=[LOOKUP | {"permission_policy": ASK}])
    cat, dog = only("agent.custom_tool_use", session.turn("Go"))
    running = asyncio.create_task(runner(session))

    await asyncio.to_thread(session.send, confirm(cat), confirm(dog, "deny", deny_message="No dogs"))

    assert [each.tool_use_id for each in await running if each.posted] == [cat.id]
    assert model.requests[1].results[0] == "a small animal"
    assert "No dogs" in model.requests[1].results[1]


async def test_it_ends_when_the_session_is_archived(chat, runner):
    session = chat([Reply(call("lookup", word="cat")), DONE], tools=[LOOKUP])
    session.turn("Go")
    running = asyncio.create_task(runner(session, max_idle=None))
    await asyncio.to_thread(session.until)

    await asyncio.to_thread(session.api.archive, session.id)

    assert [each.name for each in await asyncio.wait_for(running, 10)] == ["lookup"]
