"""What the model is sent. The `model` fixture also fails any test whose requests break the API's rules."""

import base64
import json

import pytest

from tests.support import LOOKUP, image_block, message, only, result_for, size_of, sql, text
from wakeful.testing import HttpError, Reply, call, thinking
from wakeful_harness.transcript import EMPTY_RESULT

DONE = Reply("Done")


@pytest.mark.parametrize(
    ("model_id", "thinks"),
    [("claude-opus-5-6", True), ("claude-opus-4-6", True), ("claude-haiku-4-5-20251001", False), ("llama", False)],
)
def test_adaptive_thinking_is_asked_of_models_that_have_it(chat, model, model_id, thinks):
    chat([DONE], model=model_id).turn("Go")
    assert model.requests[0].body.get("thinking") == ({"type": "adaptive"} if thinks else None)


def test_the_agents_model_settings_reach_the_request(chat, model):
    settings = {"id": "claude-opus-5-6", "effort": "max", "speed": "fast", "inference_geo": "us"}
    chat([DONE], model=settings, system="Be brief.", tools=[]).turn("Go")
    (request,) = model.requests
    assert request.body["output_config"] == {"effort": "max"}
    assert (request.body["speed"], request.body["inference_geo"]) == ("fast", "us")
    assert request.headers["anthropic-beta"] == "fast-mode-2026-02-01"
    assert ([block["text"] for block in request.body["system"]], "tools" in request.body) == (["Be brief."], False)


def test_each_request_reads_all_of_the_previous_one_from_the_cache(chat):
    wide = Reply(*[call("glob", pattern="*")] * 30)
    events = chat([wide, Reply(call("bash", command="echo hi")), DONE]).turn("Go")
    usages = [event.model_usage for event in only("span.model_request_end", events)]
    totals = [usage.cache_read_input_tokens + usage.cache_creation_input_tokens for usage in usages]
    assert [usage.cache_read_input_tokens for usage in usages[1:]] == totals[:-1]


def test_case_2_nothing_blank_is_ever_sent(chat, model):
    session = chat(
        [Reply("\n", call("bash", command="true"), call("lookup")), DONE],
        tools=[{"type": "agent_toolset_20260401"}, LOOKUP],
    )
    (lookup,) = only("agent.custom_tool_use", session.turn(message([*text(" "), *text("Go")])))
    model.inject(Reply("\n"))
    session.turn(result_for(lookup, "") | {"is_error": True})
    model.inject(Reply(thinking("Only this")))
    session.turn("Still there?")
    assert session.turn("Hello?")[-1].stop_reason.type == "end_turn"
    assert model.requests[-1].results == [EMPTY_RESULT, EMPTY_RESULT]
    assert [event.content[0].text for event in only("agent.message", session.seen)] == ["Done"]


def test_case_4_a_refused_signature_is_recovered_from_once_and_the_choice_is_logged(chat, model):
    forged = thinking("Hm") | {"signature": "from another account"}
    session = chat([Reply(forged, "One"), Reply(thinking("Again"), "Two"), DONE])
    session.turn("Go")
    assert only("agent.message", session.turn("More"))[0].content[0].text == "Two"
    assert session.turn("And more")[-1].stop_reason.type == "end_turn"

    assert [entry.data for entry in session.log("context.repair")] == [{"drop": "thinking"}]
    replies = [each["content"] for each in model.requests[-1].messages if each["role"] == "assistant"]
    assert [[block["type"] for block in reply] for reply in replies] == [["text"], ["thinking", "text"]]
    assert "signature" in model.violations.pop()


def test_case_4_a_signature_error_that_persists_is_not_retried_for_ever(chat, model):
    model.inject(*[HttpError(400, "invalid_request_error", "messages.1.content.0: Invalid `signature`")] * 2)
    assert chat([DONE]).turn("Go")[-1].stop_reason.type == "retries_exhausted"
    assert len(model.requests) == 2


def test_case_5_images_are_scaled_on_entry_so_the_21st_changes_nothing(chat, model):
    session = chat(lambda request: Reply(thinking(), call("read", file_path="shot.png")) if request.turn < 21 else DONE)
    session.bash(f"base64 -d > shot.png <<< {image_block((2400, 1500))['source']['data']}")
    assert session.turn(message([image_block((1500, 3000), "JPEG")]))[-1].stop_reason.type == "end_turn"

    first, _, second, *_ = model.requests[-1].messages
    assert size_of(first["content"][0]) == (1000, 2000)
    assert size_of(second["content"][0]["content"][0]) == (2000, 1250)
    assert len(model.requests) == 22


def test_an_image_as_people_send_it_is_sent_on_correctly(chat, model):
    mislabelled = image_block((64, 64), "JPEG", media_type="image/jpg")
    data = base64.b64decode(mislabelled["source"]["data"])
    mislabelled["source"]["data"] = base64.encodebytes(data).decode()
    chat([DONE]).turn(message([mislabelled]))
    sent = model.requests[0].messages[0]["content"][0]["source"]
    assert sent == {"type": "base64", "media_type": "image/jpeg", "data": base64.b64encode(data).decode()}


def test_media_that_the_api_refuses_is_left_out_from_then_on(chat, model):
    session = chat([Reply(thinking("Hm"), "One"), Reply("Two"), DONE])
    session.turn(
        message([{"type": "image", "source": {"type": "url", "url": "https://example.invalid/a"}}, *text("See")])
    )
    details = {"error_code": "media_download_failed", "paths": ["messages.0.content.0", "messages.9.content.9"]}
    model.inject(HttpError(400, "invalid_request_error", "The link has expired", details))
    events = session.turn("And now?")
    session.turn("Thanks")

    (error,) = only("session.error", events)
    assert (error.error.type, events[-1].stop_reason.type) == ("media_download_failed_error", "end_turn")
    assert "The link has expired" in model.requests[-1].messages[0]["content"][0]["text"]
    assert session.history(types=["user.message"])[0].content[0].type == "image"


def test_case_6_an_unpaired_surrogate_from_the_model_is_replaced(chat, model):
    session = chat([Reply("Cut \ud83d", call("write", file_path="f", content="a\ud83db")), DONE])
    events = session.turn("Go")
    assert only("agent.message", events)[0].content[0].text == "Cut \ufffd"
    assert session.bash("cat f") == "a\ufffdb"


def test_case_16_key_order_and_large_numbers_survive_the_log(chat, model):
    arguments = {"zebra": 1, "a": 2, "big": 2**70, "nested": {"y": 1.5, "x": None}}
    session = chat([Reply(call("lookup", **arguments)), DONE], tools=[LOOKUP])
    session.turn(result_for(only("agent.custom_tool_use", session.turn("Go"))[0], "Found"))
    assert json.dumps(session.history(types=["agent.custom_tool_use"])[0].input) == json.dumps(arguments)
    assert json.dumps(model.requests[1].messages[1]["content"][0]["input"]) == json.dumps(arguments)


@pytest.mark.slow
def test_case_17_storage_grows_by_the_new_content_alone(chat, wakeful):
    step = Reply(call("bash", command="head -c 3750 /dev/urandom | base64 -w0"))
    session = chat(lambda request: step if 0 < request.turn <= 100 else DONE, wakeful={"compact_at_tokens": 10**6})
    session.turn("word " * 160_000)
    size = "SELECT sum(octet_length(body)) FROM events JOIN sessions ON key = session WHERE sessions.id = $1"
    before = sql(wakeful, size, session.id)[0][0]
    session.turn("Go on")
    assert 100 * 5000 < sql(wakeful, size, session.id)[0][0] - before < 100 * 5800


def test_more_images_than_the_api_takes_cost_only_the_oldest(chat, model):
    session = chat([DONE])
    assert session.turn(message([image_block((8, 8))] * 101))[-1].stop_reason.type == "end_turn"
    assert [block["type"] for block in model.requests[-1].messages[0]["content"]] == ["text"] * 51 + ["image"] * 50


def test_a_request_that_is_too_large_is_never_sent_again_as_it_was(chat, model):
    model.inject(*[HttpError(413, "request_too_large")] * 2)
    assert chat([DONE]).turn(message([image_block((8, 8))]))[-1].stop_reason.type == "retries_exhausted"
    assert [request.messages[0]["content"][0]["type"] for request in model.requests] == ["image", "text"]
