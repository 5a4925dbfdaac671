"""Wakeful against a Messages API that we did not write. It checks the wire format, not the model's wits."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from tests.support import eventually, only
from wakeful.testing import Installation
from wakeful.testing.installation import free_port
from wakeful.toolset import TOOLSET

pytestmark = [pytest.mark.llama, pytest.mark.timeout(300)]

ONLY_BASH = {"type": TOOLSET, "default_config": {"enabled": False}, "configs": [{"name": "bash", "enabled": True}]}


@pytest.fixture
def llama(stack):
    port = free_port()
    command = [os.environ["LLAMA_SERVER"], "-m", os.environ["LLAMA_MODEL"], "--host", "127.0.0.1", "--port", str(port)]
    command += ["--offline", "--jinja", "-c", "4096", "--temp", "0"]
    command += ["--chat-template-file", Path(__file__).with_name("chatml_tools.jinja")]
    stack.callback(stack.enter_context(subprocess.Popen(command)).kill)

    def is_ready():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health").is_success

    eventually(is_ready)
    return f"http://127.0.0.1:{port}"


def test_a_tool_call_and_its_result_cross_the_wire(llama, chat, stack):
    wakeful = stack.enter_context(Installation(llama))
    session = chat(on=wakeful, model="smollm2", tools=[ONLY_BASH], deltas=["agent.message"])
    events = session.turn("Run: echo hello")

    assert only("agent.tool_use", events)[0].input == {"command": "echo hello"}
    assert only("agent.tool_result", events)[0].content[0].text == "hello\n"
    said = "".join(event.delta.content.text for event in only("event_delta", events))
    assert said.endswith(only("agent.message", events)[-1].content[0].text)
    assert events[-1].stop_reason.type == "end_turn"
    assert events[-2].usage.output_tokens > 0
