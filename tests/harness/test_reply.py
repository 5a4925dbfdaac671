import json

import pytest

from wakeful_harness.reply import ModelFailure, Reply

EVENTS = [
    {"type": "message_start", "message": {"usage": {"input_tokens": 7, "cache_read_input_tokens": None}}},
    {"type": "ping"},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Owl 🦉\u2028"}},
    {
        "type": "content_block_start",
        "index": 1,
        "content_block": {"type": "tool_use", "id": "t", "name": "n", "input": {}},
    },
    {
        "type": "content_block_delta",
        "index": 1,
        "delta": {"type": "input_json_delta", "partial_json": '{"a": "\\ud83e'},
    },
    {"type": "content_block_delta", "index": 1, "delta": {"type": "input_json_delta", "partial_json": '\\udd89"}'}},
    {"type": "an_event_from_the_future"},
    {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 3}},
    {"type": "message_stop"},
]


def stream_of(events, newline="\n"):
    frames = (f": note\nevent: x\ndata: {json.dumps(event, ensure_ascii=False)}\n\n" for event in events)
    return "".join(frames).replace("\n", newline).encode()


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("chunk_size", [1, 2, 7, 10_000])
def test_a_reply_is_the_same_however_its_bytes_are_split(newline, chunk_size):
    reply, stream = Reply("request"), stream_of(EVENTS, newline)
    for start in range(0, len(stream), chunk_size):
        reply.feed(stream[start : start + chunk_size])
    assert reply.complete
    assert [block.raw for block in reply.usable_blocks()] == [
        {"type": "text", "text": "Owl 🦉\u2028"},
        {"type": "tool_use", "id": "t", "name": "n", "input": {"a": "🦉"}},
    ]
    assert (reply.usage["input_tokens"], reply.usage["output_tokens"]) == (7, 3)


@pytest.mark.parametrize(
    "events",
    [
        [[]],
        [{}],
        EVENTS[3:],
        EVENTS[:6] + EVENTS[7:],
        [*EVENTS[:3], EVENTS[3] | {"delta": {"type": "text_delta", "text": 1}}],
    ],
    ids=["no object", "no type", "delta without block", "cut input", "text is a number"],
)
def test_a_malformed_stream_is_a_failure_worth_retrying(events):
    with pytest.raises(ModelFailure) as failure:
        Reply("request").feed(stream_of(events))
    assert failure.value.retryable
