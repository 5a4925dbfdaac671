"""What a workspace's own harness may do, through the routes and through the SDK."""

import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import (
    ASKING_TOOLSET,
    LOOKUP,
    budget_of,
    eventually,
    local_hand,
    message,
    only,
    sql,
    stop_reason,
    text,
    types_of,
)
from wakeful import AsyncWakeful, Conflict, InvalidRequest, NotFound, Wakeful
from wakeful.ids import new_id
from wakeful.tasks import in_background
from wakeful.testing import call
from wakeful.toolset import TOOLSET

INTERRUPT = {"type": "user.interrupt"}


@pytest.fixture
def name():
    return new_id("own").lower().replace("_", "-")


@pytest.fixture
def session(chat, name):
    return chat(wakeful={"harness": name})


def claim(client, name):
    return client.request("POST", "/v1/harness/claim", {"harness": name, "worker_id": "w"})["data"]


class Holder:
    """Sends a message, and claims the session."""

    def __init__(self, session, name):
        session.send("Hi")
        self.client, self.path = session.wakeful.client, f"/v1/sessions/{session.id}/turn"
        (held,) = claim(self.client, name)
        self.epoch = held["epoch"]

    def ask(self, verb, **body):
        return self.client.request("POST", f"{self.path}/{verb}", {"epoch": self.epoch, **body})

    def step(self, type, **fields):
        return self.ask("append", revision=self.ask("read")["revision"], step={"type": type, **fields})

    def call(self, tool, **input):
        self.step("reply", content=[call(tool, **input)])
        return self.ask("read")["calls"][0]["id"]


async def served(session, name, handler, *sent):
    wakeful = session.wakeful
    async with AsyncWakeful(wakeful.url, wakeful.api_key) as client, in_background(client.serve(name, handler)):
        return await asyncio.to_thread(session.turn, *sent)


def test_only_the_named_harness_of_the_same_workspace_gets_the_session(wakeful, session, name, chat, model):
    session.send("Hi")
    other = wakeful.client.request("POST", "/v1/wakeful/workspaces", {"name": name})["id"]
    with Wakeful(wakeful.url, wakeful.api_key, workspace_id=other) as stranger:
        assert claim(stranger, name) == claim(wakeful.client, "another") == claim(wakeful.client, "default") == []
        chat().turn("The built-in harness has looked for work since")
        (held,) = claim(wakeful.client, name)
        assert (held["session_id"], claim(stranger, name), len(model.requests)) == (session.id, [], 1)
        with pytest.raises(NotFound):
            stranger.request("POST", f"/v1/sessions/{session.id}/turn/read", {"epoch": held["epoch"]})
    with pytest.raises(InvalidRequest, match="run by the built-in harness"):
        wakeful.client.request("POST", f"/v1/sessions/{wakeful.create_session()}/turn/read", {"epoch": 0})


def test_it_cannot_go_idle_past_a_message_and_a_resent_step_counts_once(session, name, http):
    holder = Holder(session, name)
    revision = holder.step("take")["revision"]
    session.send("One more")
    with pytest.raises(Conflict, match="has changed"):
        holder.ask("append", revision=revision, step={"type": "idle"})
    body = {"epoch": holder.epoch, "revision": revision + 1, "step": {"type": "idle"}}
    for _ in range(2):
        assert http.post(f"{holder.path}/append", json=body, headers={"idempotency-key": name}).is_success
    statuses = [each for each in types_of(session.history()) if each.startswith("session.status")]
    assert statuses == ["session.status_running", "session.status_idle", "session.status_running"]
    assert claim(holder.client, name)[0]["epoch"] > holder.epoch


def test_no_call_starts_and_no_reply_is_shown_after_an_interrupt(session, name):
    holder = Holder(session, name)
    call_id = holder.call("bash", command="true")
    session.send(INTERRUPT)
    with pytest.raises(Conflict, match="interrupted"):
        holder.ask("run", call_id=call_id)
    holder.step("reply", content=text("Late"), cost_usd=0.5)
    assert holder.ask("run", call_id=call_id, cancel=True)["is_error"]
    assert session.log("agent.message", "call.started") == []
    assert holder.client.get_session(session.id).wakeful.cost_usd == 0.5


def test_a_call_that_is_cancelled_while_it_waits_for_its_sandbox_never_runs(wakeful, chat, name):
    environment_id = wakeful.create_environment(setup=f"sleep 1 # {name}")
    session = chat(wakeful={"harness": name}, session={"environment_id": environment_id})
    holder = Holder(session, name)
    call_id = holder.call("bash", command="touch ran")
    with ThreadPoolExecutor() as pool:
        pool.submit(holder.ask, "run", call_id=call_id)
        eventually(lambda: session.log("call.started"))
        assert holder.ask("run", call_id=call_id, cancel=True)["is_error"]
    assert "No such file" in holder.ask("run", call_id=holder.call("bash", command="ls ran"))["content"][0]["text"]


def test_steps_that_would_spoil_the_log_are_refused(session, name):
    holder = Holder(session, name)
    call_id = holder.call("mine")
    length = len(session.log())
    for type, fields, complaint in [
        ("usage", {"cost_usd": -1}, "step.cost_usd"),
        ("usage", {"usage": {"input_tokens": -1, "output_tokens": 0}}, "input_tokens"),
        ("usage", {"usage": {"input_tokens": 1, "output_tokens": 2**63}}, "output_tokens"),
        ("sandbox.checkpoint", {"checkpoint_id": "any"}, "step.type"),
        ("reply", {"content": [{"type": "tool_use", "name": "a", "input": []}]}, "input"),
        ("reply", {"content": text("Early")}, "open calls"),
        ("idle", {}, "open calls"),
        ("result", {"call_id": "sevt_none", "content": []}, "no open call"),
    ]:
        with pytest.raises(InvalidRequest, match=complaint):
            holder.step(type, **fields)
    assert len(session.log()) == length
    assert "no sandbox tool" in holder.ask("run", call_id=call_id)["content"][0]["text"]


def test_a_lost_sandbox_is_restored_and_a_call_asked_for_again_gets_its_logged_result(wakeful, session, name):
    holder = Holder(session, name)
    first = holder.call("bash", command="echo ran >> runs; cat runs")
    assert holder.ask("run", call_id=first) == holder.ask("run", call_id=first)
    os.kill(local_hand(wakeful, session.id), signal.SIGKILL)
    holder.ask("run", call_id=holder.call("bash", command="true"))
    assert holder.ask("run", call_id=holder.call("bash", command="cat runs"))["content"] == text("ran\n")
    assert types_of(session.log("sandbox.checkpoint", "sandbox.replaced"))[:2] == [
        "sandbox.checkpoint",
        "sandbox.replaced",
    ]
    assert sum("The sandbox was lost" in result.text for result in session.log("agent.tool_result")) == 1


def test_what_needs_the_built_in_harness_is_refused_by_name(wakeful, session, name):
    client, own = wakeful.client, {"harness": name}
    outcome = {"type": "user.define_outcome", "description": "D", "rubric": {"type": "text", "content": "R"}}
    attempts = {
        "execute": lambda: session.bash("true"),
        "provision": lambda: client.provision(session.id),
        "compact": lambda: client.compact(session.id),
        "signal": lambda: client.emit_event(session.id, {"type": "signal", "name": "go"}),
        "user.define_outcome": lambda: client.emit_event(session.id, outcome),
        "wakeful.tools": lambda: wakeful.create_session(wakeful=own | {"tools": ["wait"]}),
        "multiagent": lambda: wakeful.create_session(
            wakeful=own, multiagent={"type": "coordinator", "agents": [{"type": "self"}]}
        ),
        "lookup": lambda: wakeful.create_session(wakeful=own, tools=[{"type": TOOLSET}, LOOKUP]),
        "always_ask": lambda: wakeful.create_session(wakeful=own, tools=[ASKING_TOOLSET]),
    }
    for feature, attempt in attempts.items():
        with pytest.raises(InvalidRequest, match=f"`{feature}` needs the built-in harness"):
            attempt()


def test_an_interrupt_stops_a_session_whose_harness_never_comes(wakeful, session):
    session.send("Anyone?", INTERRUPT)
    sql(wakeful, "UPDATE sessions SET wake_at = wake_at - interval '10 s' WHERE id = $1", session.id)
    assert stop_reason(session.until()) == "end_turn"
    assert session.api.delete(session.id).id == session.id


async def test_a_handler_answers_its_own_tools_and_stops_at_the_budget(chat, name):
    session = chat(wakeful={"harness": name}, session={"budget": budget_of(100)})

    async def spend(turn):
        while await turn.conversation():
            await turn.reply([call("add", a=1)], cost_usd=0.6)
            await turn.note({"type": "custom.state", "kept": None})
            await turn.answer(turn.calls[0], "2")

    turn = await served(session, name, spend, "Go")
    assert (len(only("agent.tool_result", turn)), stop_reason(turn)) == (2, "budget_reached")
    assert [event.data for event in session.log("custom.state")] == [{"kept": None}] * 2


async def test_a_handler_that_fails_leaves_a_visible_error_and_no_open_call(session, name):
    async def fail(turn):
        await turn.reply([call("bash", command="true")])
        raise ValueError("no luck")

    turn = await served(session, name, fail, message("Go"))
    assert only("session.error", turn)[0].error.message == "The harness failed with ValueError: no luck"
    assert (only("agent.tool_result", turn)[0].is_error, stop_reason(turn)) == (True, "retries_exhausted")
