"""What the model is shown, folded from the log and kept encoded, so that a step pays only for what it adds.

Thinking blocks and the prompt cache are bound to everything before them. So the same log must give the
same conversation in every release: what this file makes of an entry is part of the stored format.
"""

import itertools
import re
from collections import deque
from collections.abc import Iterator

from wakeful.events import Entry, answered_call, text_content
from wakeful.jsontext import Json, dumps, loads
from wakeful_harness.reply import THINKING_TYPES
from wakeful_harness.state import MEDIA_TYPES

EMPTY_RESULT = "(no output)"

_CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
_MARKED_END = b"," + dumps(_CACHE_MARK)[1:] + b"]}"
_BLOCK_PATH = re.compile(r"messages\.(\d+)\.content\.(\d+)(?:\.content\.(\d+))?")


class Transcript:
    def __init__(self) -> None:
        self.size = 0
        self._context: Json = {"system": "", "tools": []}
        self._preamble = b""
        self._turns: list[bytes] = []
        self._previous_request_end: int | None = None  # an index of `_turns`
        # The user turn that is still open. The API wants results ahead of everything else.
        self._results: list[Json] = []
        self._remarks: list[Json] = []
        # What the events of a reply hold, until its `model.reply` says where each belongs.
        self._texts: deque[str] = deque()
        self._calls: deque[Entry] = deque()
        self._model_call_ids: dict[str, str] = {}

    def conversation(self) -> bytes:
        """The rest of a request's JSON object, after its options."""
        turns = self._turns.copy()
        if self._previous_request_end is not None:
            # A cache lookup reaches back only 20 blocks, which one reply can exceed.
            turns[self._previous_request_end] = turns[self._previous_request_end][: -len(b"}]}")] + _MARKED_END
        if self._results or self._remarks:
            turns.append(self._open_turn())
        return b'%b,"messages":[%b]}' % (self._preamble, b",".join(turns))

    def fold(self, entry: Entry) -> None:
        body = entry.body
        match entry.type:
            case "agent.message":
                self._texts.append(body["content"][0]["text"])
            case "agent.tool_use" | "agent.mcp_tool_use" | "agent.custom_tool_use":
                self._calls.append(entry)
            case "model.reply":
                self._add_reply([self._restored(block) for block in body["content"]])
            case "agent.tool_result" | "agent.mcp_tool_result" | "user.custom_tool_result":
                call_id = self._model_call_ids.pop(answered_call(body))
                self._results.append(_result_block(call_id, body))
            case "user.message":
                self._remarks += _without_blanks(body["content"])
            case "context.note":
                self._remarks += text_content(body["text"])
            case "context.start":
                self._context = {"system": body["system"], "tools": body["tools"] + self._context["tools"]}
                self._encode_preamble()
            case "context.tools" if body["tools"]:
                self._context["tools"] = self._context["tools"] + [each["definition"] for each in body["tools"]]
                self._encode_preamble()
                self._repair({"drop": "thinking"})  # It was bound to the tools as they were.
            case "sandbox.added" | "sandbox.passed":
                self._forget_context()
            case "context.fork" if body["new_prompt"]:
                self._forget_context()
            case "context.fork" if body["new_model"]:
                self._repair({"drop": "thinking"})
            case "context.repair":
                self._repair(body)

    def _forget_context(self) -> None:
        self._context = {"system": "", "tools": []}
        self._repair({"drop": "thinking"})

    def _encode_preamble(self) -> None:
        self.size -= len(self._preamble)
        self._preamble = _preamble(self._context)
        self.size += len(self._preamble)

    def _restored(self, block: Json) -> Json:
        if block["type"] == "text":
            return block | {"text": self._texts.popleft()}
        if block["type"] == "tool_use":
            call = self._calls.popleft()
            self._model_call_ids[call.id] = block["id"]
            return block | {"input": call.body["input"]}
        return block

    def _add_reply(self, content: list[Json]) -> None:
        if not content:
            return
        if self._results or self._remarks:
            self._previous_request_end = len(self._turns)
            self._close(self._open_turn())
            self._results, self._remarks = [], []
        self._close(dumps({"role": "assistant", "content": content}))

    def _open_turn(self) -> bytes:
        return dumps({"role": "user", "content": self._results + self._remarks})

    def _close(self, turn: bytes) -> None:
        self._turns.append(turn)
        self.size += len(turn)

    def _repair(self, repair: Json) -> None:
        turns = [loads(turn) for turn in (*self._turns, self._open_turn())]
        breaks_thinking = repair["drop"] in ("thinking", "tool")
        if repair["drop"] == "tool":
            self._context["tools"] = [tool for tool in self._context["tools"] if tool["name"] != repair["name"]]
            self._encode_preamble()
        paths = filter(None, map(_BLOCK_PATH.fullmatch, repair.get("paths", ())))
        places = [[int(index) for index in path.groups() if index] for path in paths]
        for turn, *place in places + list(itertools.islice(_media_places(turns), repair.get("count", 0))):
            if turn < len(turns) and turns[turn]["role"] == "user":
                _replace_block(turns[turn]["content"], place, repair["note"])
                breaks_thinking |= turn < len(self._turns)
        for each in turns if breaks_thinking else ():
            each["content"] = [block for block in each["content"] if block["type"] not in THINKING_TYPES]
        *closed, still_open = turns
        self._turns = [dumps(each) for each in closed]
        results = len(self._results)
        self._results, self._remarks = still_open["content"][:results], still_open["content"][results:]


def _preamble(context: Json) -> bytes:
    fields: Json = {"tools": context["tools"]} if context["tools"] else {}
    if context["system"]:
        fields["system"] = [{"type": "text", "text": context["system"], **_CACHE_MARK}]
    return b"," + dumps(fields)[1:-1] if fields else b""


def _without_blanks(content: list[Json]) -> list[Json]:
    return [block for block in content if block["type"] != "text" or block["text"].strip()]


def _result_block(call_id: str, result: Json) -> Json:
    content = _without_blanks(result.get("content") or []) or text_content(EMPTY_RESULT)
    block = {"type": "tool_result", "tool_use_id": call_id, "content": content}
    return block | {"is_error": True} if result.get("is_error") else block


def _media_places(holders: list[Json]) -> Iterator[list[int]]:
    for index, holder in enumerate(holders):
        if holder.get("type") in MEDIA_TYPES:
            yield [index]
        elif holder.get("role") == "user" or holder.get("type") == "tool_result":
            yield from ([index, *inner] for inner in _media_places(holder["content"]))


def _replace_block(content: list[Json], place: list[int], note: str) -> None:
    index, *inner = place
    if index >= len(content):
        return
    if content[index]["type"] != "tool_result":
        content[index] = {"type": "text", "text": note}
    elif inner:
        _replace_block(content[index]["content"], inner, note)
    else:
        content[index]["content"] = text_content(note)
