"""The model requests of a thread: a step, a summary, and the judging of calls under the `auto` policy."""

import asyncio
import re

from wakeful import events, toolset
from wakeful.contracts.session import SessionView
from wakeful.jsontext import Json, dumps
from wakeful_harness import offer, texts
from wakeful_harness.model import Model, OnPreview
from wakeful_harness.plan import Attempt
from wakeful_harness.reply import Block, Reply
from wakeful_harness.state import State
from wakeful_harness.thread import Thread
from wakeful_harness.transcript import Transcript

_COMPACTION_BETA = "compact-2026-09-04"
_READ_ONLY_TOOLS = ("read", "glob", "grep")
_MAX_JUDGED_BYTES = 200_000  # A call is judged whole or not at all.
_PERMISSIONS: dict[str, Json] = {"ALLOW": {"type": "allow"}, "DENY": {"type": "deny", "reason_code": "high_risk"}}
_UNDECIDED = {"type": "ask", "reason_code": "indeterminate"}


class Request:
    """Takes all that it needs when it is made, since the state moves on while it runs."""

    def __init__(
        self, model: Model, session: SessionView, state: State, thread: Thread, transcript: Transcript
    ) -> None:
        self._model, self._session, self._thread, self._asked = model, session, thread, state.requests
        self._agent = offer.agent_of(session, thread)
        own_model = offer.model_of(session, thread)
        self.attempt = Attempt(own_model, Reply(str(thread.request_id)))
        if not thread.is_summarising:
            self._conversation = transcript.conversation()
            return
        self.attempt.model = offer.model_of(session, thread, "summariser")
        self.attempt.cut = cut = transcript.cut(halvings=thread.summary_faults.count("size"))
        self.attempt.is_native = (
            self.attempt.model == own_model and model.compacts(own_model) and "native" not in thread.summary_faults
        )
        instructions = texts.of_role(self._agent, "summariser")
        if self.attempt.is_native:
            asking = dumps({"type": "summarize", "instructions": instructions})
            self._conversation = b',"compaction":%b%b' % (asking, transcript.conversation(cut))
        else:
            self._conversation = transcript.conversation(cut, instructions)

    async def run(self, preview: OnPreview) -> None:
        attempt = self.attempt
        betas = [_COMPACTION_BETA] if attempt.is_native or self._thread.has_native_summary else []
        conversation, self._conversation = self._conversation, b""
        await self._model.stream(attempt.model, conversation, attempt.reply, None if attempt.cut else preview, betas)
        calls = (
            [block for block in attempt.reply.usable_blocks() if block.type == "tool_use"]
            if attempt.reply.complete
            else []
        )
        if not attempt.cut and (unjudged := [call for call in calls if self._is_auto(call)]):
            permissions = await asyncio.gather(*map(self._judge, unjudged))
            attempt.permissions = {call.event_id: each for call, each in zip(unjudged, permissions, strict=True)}

    def _is_auto(self, call: Block) -> bool:
        return offer.route(self._session, self._thread, call.raw["name"]).policy == {"type": "auto"}

    async def _judge(self, call: Block) -> Json:
        """The judge sees what the user asked for, and no tool's output: that is where injected orders come from."""
        name = call.raw["name"]
        tool = toolset.enabled_tool(self._agent["tools"], name) or {}
        if tool.get("type") in _READ_ONLY_TOOLS:
            return _PERMISSIONS["ALLOW"]
        if len(dumps(call.raw["input"])) > _MAX_JUDGED_BYTES:
            return _UNDECIDED
        case = {
            "agent_instructions": self._agent["system"],
            "user_messages": self._asked,
            "call": {"tool": name, "description": tool.get("description"), "input": call.raw["input"]},
        }
        message = {"role": "user", "content": events.text_content(dumps(case).decode())}
        conversation = {"system": texts.of_role(self._agent, "judge"), "messages": [message]}
        judge = Attempt(offer.model_of(self._session, self._thread, "judge"), Reply(call.event_id))
        self.attempt.judges.append(judge)
        await self._model.stream(judge.model, b"," + dumps(conversation)[1:], judge.reply)
        said = events.text_of([block.raw for block in judge.reply.usable_blocks()]) if judge.reply.complete else ""
        word = re.search(r"(?:^|\n)\W*(ALLOW|DENY)\W*\Z", said) if judge.reply.stop_reason == "end_turn" else None
        return _PERMISSIONS[word[1]] if word else _UNDECIDED
