"""What the model is shown, folded from the log and kept encoded, so that a step pays only for what it adds.

Thinking blocks and the prompt cache are bound to everything before them. So the same log must give the
same conversation in every release: what this file makes of an entry is part of the stored format.
"""

import itertools
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from wakeful.events import CALL_TYPES, RESULT_TYPES, Entry, answered_call, text_content
from wakeful.excerpts import shortened
from wakeful.jsontext import Json, dumps, loads
from wakeful_harness import sizes
from wakeful_harness.reply import THINKING_TYPES
from wakeful_harness.sizes import MEDIA_TYPES, Size
from wakeful_harness.thread import INPUT_TYPES

EMPTY_RESULT = "(no output)"

_TURN_TYPES = (
    *("span.model_request_start", "agent.message", "model.reply", "context.note", "system.message"),
    *(*INPUT_TYPES, *CALL_TYPES, *RESULT_TYPES),
)
OPENING_TYPES = ("context.summary", "context.fresh")
FOLDED_TYPES = (*_TURN_TYPES, *OPENING_TYPES, "context.start", "context.tools", "context.repair")

_CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
_MARKED_END = b"," + dumps(_CACHE_MARK)[1:] + b"]}"
_BLOCK_PATH = re.compile(r"messages\.(\d+)\.content\.(\d+)(?:\.content\.(\d+))?")
_LEAST_TRIMMED_CHARACTERS = 500


@dataclass
class Cut:
    """A place before a reply, where no call is parted from its result."""

    turn: int
    start: int  # the position of the request that the reply answers
    is_shortest: bool
    kept_turns: int
    kept_size: Size


class Transcript:
    def __init__(self) -> None:
        self.size = 0
        self._context: Json | None = None
        self._preamble = b""
        self._max_result_characters: int | None = None
        self._turns: list[bytes] = []
        self._previous_request_end: int | None = None  # an index of `_turns`
        self._replies: list[tuple[int, int]] = []  # each as an index of `_turns`, and the position of its request
        self._request_position = 0
        # The user turn that is still open. The API wants results ahead of everything else.
        self._results: list[Json] = []
        self._remarks: list[Json] = []
        self._system: list[Json] = []  # It follows that turn, as one of its own if the model takes such.
        self._has_system_role = True
        # What the events of a reply hold, until its `model.reply` says where each belongs.
        self._texts: deque[str] = deque()
        self._calls: deque[Entry] = deque()
        self._model_call_ids: dict[str, str] = {}

    @classmethod
    def of_context(cls, entries: list[Entry], opening_id: str | None) -> "Transcript":
        """`entries` are a thread's, from its `context_start` on."""
        transcript = cls()
        opening = next((index for index, each in enumerate(entries) if each.id == opening_id), -1)
        if opening >= 0 and entries[opening].type == "context.summary":
            transcript._begin_with(entries[opening].body, entries[:opening])
        for each in entries[opening + 1 :]:
            transcript.fold(each)
        return transcript

    def conversation(self, cut: Cut | None = None, question: str = "") -> bytes:
        """The rest of a request's JSON object, after its options. With `cut`, only what comes before that."""
        turns = self._turns[: cut.turn if cut else None]
        # A cache lookup reaches back only 20 blocks, which one reply can exceed.
        if (marked := self._previous_request_end) is not None and marked < len(turns):
            turns[marked] = turns[marked][: -len(b"}]}")] + _MARKED_END
        if question:
            if turns[-1].startswith(b'{"role":"system"'):  # Only a reply may follow one.
                turns.pop()
            turns.append(dumps({"role": "user", "content": text_content(question)}))
        elif not cut and (self._results or self._remarks):
            turns += [self._open_turn(), *self._system_turn()]
        return b'%b,"messages":[%b]}' % (self._preamble, b",".join(turns))

    def cut(self, halvings: int) -> Cut:
        """Before the last reply or, for each halving, before half as many bytes."""
        ends = [0, *itertools.accumulate(map(len, self._turns))]
        index = len(self._replies) - 1
        for _ in range(halvings):
            most = ends[self._replies[index][0]] // 2
            index = max((place for place, (turn, _) in enumerate(self._replies) if ends[turn] <= most), default=0)
        turn, start = self._replies[index]
        kept = [block for each in (*self._turns[turn:], self._open_turn()) for block in loads(each)["content"]]
        size = sizes.of_content(block for block in kept if block["type"] not in THINKING_TYPES)
        return Cut(turn, start, index == 0, len(self._replies) - index, size)

    def fold(self, entry: Entry) -> None:
        body = entry.body
        match entry.type:
            case "span.model_request_start":
                self._request_position = entry.position or 0
                self._texts.clear()  # The harness, too, can write an `agent.message`.
            case "agent.message":
                self._texts.append(body["content"][0]["text"])
            case kind if kind in CALL_TYPES:
                self._calls.append(entry)
            case "model.reply":
                self._add_reply([self._restored(block) for block in body["content"]])
            case kind if kind in RESULT_TYPES:
                call_id = self._model_call_ids.pop(answered_call(body))
                self._results.append(_result_block(call_id, entry, self._max_result_characters))
            case "agent.thread_message_received" if "from_agent_name" in body:
                sender = f"[A message from {body['from_agent_name']}, in the thread {body['from_session_thread_id']}]"
                self._remarks += text_content(sender) + body["content"]
            case kind if kind in INPUT_TYPES:
                self._remarks += _without_blanks(body["content"])
            case "system.message":
                (self._system if self._has_system_role else self._remarks).extend(_without_blanks(body["content"]))
            case "context.note":
                self._remarks += text_content(body["text"])
            case "context.start":
                if self._context:  # All that is signed was bound to the prompt as it was.
                    self._repair({"drop": "native_summary"})
                self._context = {"system": body["system"], "tools": body["tools"]}
                self._max_result_characters = body.get("max_result_characters")
                self._encode_preamble()
            case "context.tools" if body["tools"] and self._context:
                self._context["tools"] = self._context["tools"] + [each["definition"] for each in body["tools"]]
                self._encode_preamble()
                self._repair({"drop": "thinking"})
            case "context.repair":
                self._repair(body)

    def _begin_with(self, summary: Json, kept: list[Entry]) -> None:
        self._max_result_characters = summary["max_result_characters"]
        if "block" in summary:
            self._close(dumps({"role": "assistant", "content": [summary["block"]]}))
        self._remarks += text_content(summary["text"])
        for each in kept:
            if each.type in _TURN_TYPES:
                self.fold(each)
        self._repair({"drop": "thinking"})  # It was bound to what the summary has replaced.
        del self._replies[0]  # Only the summary comes before it.

    def _encode_preamble(self) -> None:
        self.size -= len(self._preamble)
        self._preamble = _preamble(self._context or {})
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
            for turn in (self._open_turn(), *self._system_turn()):
                self._close(turn)
            self._results, self._remarks, self._system = [], [], []
        self._replies.append((len(self._turns), self._request_position))
        self._close(dumps({"role": "assistant", "content": content}))

    def _open_turn(self) -> bytes:
        return dumps({"role": "user", "content": self._results + self._remarks})

    def _system_turn(self) -> list[bytes]:
        return [dumps({"role": "system", "content": self._system})] if self._system else []

    def _close(self, turn: bytes) -> None:
        self._turns.append(turn)
        self.size += len(turn)

    def _repair(self, repair: Json) -> None:
        if repair["drop"] == "system_role":
            self._remarks, self._system, self._has_system_role = self._remarks + self._system, [], False
        turns = [loads(turn) for turn in (*self._turns, self._open_turn())]
        for each in turns if not self._has_system_role else ():
            each["role"] = "user" if each["role"] == "system" else each["role"]
        breaks_thinking = repair["drop"] in ("thinking", "tool", "text", "native_summary", "system_role")
        if repair["drop"] == "text":
            _halve_text(turns, repair["note"])
        elif repair["drop"] == "native_summary" and (first := turns[0]["content"]) and first[0]["type"] == "compaction":
            turns[0] = {"role": "user", "content": text_content(first[0]["content"])}
        elif repair["drop"] == "tool" and self._context:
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
        self.size = len(self._preamble) + sum(map(len, self._turns))
        results = len(self._results)
        self._results, self._remarks = still_open["content"][:results], still_open["content"][results:]


def _preamble(context: Json) -> bytes:
    fields: Json = {"tools": context["tools"]} if context["tools"] else {}
    if context["system"]:
        fields["system"] = [{"type": "text", "text": context["system"], **_CACHE_MARK}]
    return b"," + dumps(fields)[1:-1] if fields else b""


def _without_blanks(content: list[Json]) -> list[Json]:
    return [block for block in content if block["type"] != "text" or block["text"].strip()]


def _result_block(call_id: str, result: Entry, max_characters: int | None) -> Json:
    content = _without_blanks(result.body.get("content") or []) or text_content(EMPTY_RESULT)
    if max_characters and sum(len(block.get("text", "")) for block in content) > max_characters:
        whole = "\n".join(block["text"] for block in content if block["type"] == "text")
        advice = f"get_events gives them, with event={result.position} and an offset, or finds a query in them."
        others = [block for block in content if block["type"] != "text"]
        content = text_content(shortened(whole, max_characters, advice)) + others
    block = {"type": "tool_result", "tool_use_id": call_id, "content": content}
    return block | {"is_error": True} if result.body.get("is_error") else block


def _texts(holders: list[Json]) -> Iterator[tuple[Json, str]]:
    """Each object that holds text which the model was sent, and the field that holds it."""
    for holder in holders:
        if holder.get("type") == "text":
            yield holder, "text"
        elif holder.get("type") == "document" and holder["source"]["type"] == "text":
            yield holder["source"], "data"
        elif holder.get("role") == "user" or holder.get("type") in ("tool_result", "search_result"):
            yield from _texts(holder["content"])


def _halve_text(turns: list[Json], note: str) -> None:
    """Takes from the longest, so that short ones stay whole."""
    texts = list(_texts(turns))
    lengths = [len(holder[name]) for holder, name in texts]
    limit = max(lengths, default=0)
    while limit > _LEAST_TRIMMED_CHARACTERS and sum(min(length, limit) for length in lengths) > sum(lengths) // 2:
        limit = limit * 7 // 8
    for holder, name in texts:
        holder[name] = shortened(holder[name], limit, note)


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
