"""The scripted model must refuse what the real API would, or the tests that lean on it prove nothing."""

import anthropic
import httpx
import pytest

from tests.support import image_block, text
from wakeful.testing import Reply, ScriptedModel, call, thinking

USE = {"type": "tool_use", "id": "t", "name": "n", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "t", "content": text("r")}
TOOL = {"name": "n", "input_schema": {"type": "object"}}
MARKED = {"type": "text", "text": "x", "cache_control": {"type": "ephemeral"}}


def user(*content):
    return {"role": "user", "content": list(content)}


def assistant(*content):
    return {"role": "assistant", "content": list(content)}


HI = user(*text("Hi"))


def post(model, **fields):
    body = {"model": "m", "max_tokens": 1, "stream": True, "messages": [HI]} | fields
    return httpx.post(f"{model.url}/v1/messages", json=body, timeout=30)


@pytest.mark.parametrize(
    ("fields", "rule"),
    [
        ({"messages": [HI, assistant(USE), HI]}, "need one tool_result each"),
        ({"messages": [HI, assistant(USE), user(RESULT, RESULT)]}, "need one tool_result each"),
        ({"messages": [user(RESULT)]}, "need one tool_result each"),
        ({"messages": [HI, assistant(USE)]}, "have no tool_result"),
        ({"messages": [HI, assistant(USE), user(*text("x"), RESULT)]}, "must come before"),
        ({"messages": [user(*text("\n"))]}, "non-whitespace"),
        ({"messages": [HI, assistant(USE), user(RESULT | {"content": text("")})]}, "non-whitespace"),
        ({"messages": [HI, assistant(USE), user(RESULT | {"content": [], "is_error": True})]}, "cannot be empty"),
        ({"messages": [HI, assistant(), HI]}, "non-empty content"),
        ({"messages": [user(*[image_block((2400, 2))] * 21)]}, "image cannot be used"),
        ({"messages": [user(image_block((2, 2), "JPEG"))]}, "image cannot be used"),
        ({"messages": [user(*[MARKED] * 5)]}, "maximum of 4"),
        ({"messages": [user(*text("x" * 32_000_000))]}, "32 MB"),
        ({"tools": [TOOL, TOOL]}, "unique"),
        ({"tools": [TOOL | {"name": "a.b"}]}, "pattern"),
        ({"temperature": 0}, "temperature"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_refuses_what_the_api_refuses(model, fields, rule):
    assert rule in post(model, **fields).json()["error"]["message"]
    assert rule in model.violations.pop()


def test_the_official_sdk_reads_it_and_its_thinking_is_bound_to_the_prefix(model):
    model.script = [Reply(thinking("Hm"), "Calling", call("n", a=1)), Reply("Done")]
    with (
        anthropic.Anthropic(base_url=model.url, api_key="unused") as client,
        client.messages.stream(model="m", max_tokens=1, tools=[TOOL], messages=[HI]) as stream,
    ):
        thought, said, used = (block.to_dict() for block in stream.get_final_message().content)
    assert (thought["thinking"], said["text"], used["input"]) == ("Hm", "Calling", {"a": 1})

    later = [assistant(thought, *text(said["text"]), used), user(RESULT | {"tool_use_id": used["id"]})]
    assert post(model, tools=[TOOL], messages=[user(MARKED | {"text": "Hi"}), *later]).status_code == 200
    for changed in ({"system": "New"}, {"tools": []}, {"messages": [user(*text("Hello")), *later]}):
        assert post(model, **{"tools": [TOOL], "messages": [HI, *later]} | changed).status_code == 400
        assert "signature" in model.violations.pop()


def test_an_exception_in_a_script_is_not_retried_and_not_lost():
    with pytest.raises(ZeroDivisionError), ScriptedModel(lambda _: 1 / 0) as broken:
        status = post(broken).status_code
    assert status == 400
