"""An open tool call, and the phases that it goes through.

asking --allow--> ready --call.started--> started --result--> (closed)      run by a sandbox or the proxy
asking --allow--> with_client --result--> (closed)                          a custom tool, or a worker's
asking --allow--> held --result--> (closed)                                 answered by one of our rules
asking --deny--> refused --result--> (closed)
"""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from wakeful import events
from wakeful.contracts.hands import MAIN
from wakeful.events import SIDE_CALL_TYPES, Entry
from wakeful.jsontext import Json
from wakeful.toolset import WEB_TOOLS, aim

Phase = Literal["asking", "with_client", "ready", "started", "held", "refused"]

_JUDGED_UNSAFE = "This call was judged too risky to run without the user's say, so it did not run. Find another way."


class Wait(Struct, frozen=True):
    until: float | None
    signal: str | None
    frees_sandboxes: bool  # It is long, and they have not been released yet.


class Call(Struct, frozen=True, omit_defaults=True):
    id: str
    type: str  # of the event that made it
    name: str
    input: Json
    phase: Phase
    thread: str
    position: int | None = None  # of the commit that started it
    refusal: str = ""
    mcp_server: str | None = None
    hand: str | None = None  # if a sandbox runs it
    lane: str | None = None  # if not that of its thread
    label: str = ""  # what the long-running harness calls it
    for_worker: bool = False  # of a self-hosted environment
    cancelled: bool = False
    wait: Wait | None = None

    @property
    def by_model(self) -> bool:
        return self.type not in SIDE_CALL_TYPES

    @property
    def blocks_later_calls(self) -> bool:
        return self.type == "agent.tool_use" and self.phase == "asking"

    @property
    def allowed_phase(self) -> Phase:
        if self.type == "agent.custom_tool_use" or self.for_worker:
            return "with_client"
        is_held = self.type == "harness.tool_use" or (self.type == "agent.tool_use" and self.name in ("wait", "job"))
        return "held" if is_held and not self.hand else "ready"

    def answered(self, text: str, is_error: bool = False) -> Entry:
        return self.result(events.text_content(text), is_error)

    def result(self, content: list[Json], is_error: bool, **fields: object) -> Entry:
        result = events.result(self.type, self.id, content, is_error, **fields)
        result.thread = self.thread
        return result


def new_call(entry: Entry, must_wait: bool) -> Call:
    body = entry.body
    call = Call(entry.id, entry.type, body["name"], body["input"], "ready", entry.thread)
    if not call.by_model:
        lane = {"client.tool_use": "client", "job.tool_use": entry.id}.get(entry.type) or body.get("lane")
        return replace(call, hand=body.get("hand", MAIN), lane=lane, label=body.get("label", ""))
    if body["evaluated_permission"] == "deny":
        refusal = _JUDGED_UNSAFE if "evaluation" in body else f"There is no tool named {call.name!r}."
        return replace(call, phase="refused", refusal=refusal)
    if entry.type == "agent.mcp_tool_use":
        call = replace(call, mcp_server=body["mcp_server_name"])
    elif events.is_for_worker(body):
        call = replace(call, for_worker=True)
    elif entry.type == "agent.tool_use" and call.name not in (*WEB_TOOLS, "get_events", "wait", "job"):
        hand, name, input = aim(call.name, call.input)
        call = replace(call, hand=hand, name=name, input=input)
    if body["evaluated_permission"] == "ask":
        return replace(call, phase="asking")
    if call.allowed_phase == "ready" and not must_wait:
        return replace(call, phase="started", position=entry.position)
    return replace(call, phase=call.allowed_phase)


def confirmed(call: Call, confirmation: Json) -> Call:
    if confirmation["result"] == "allow":
        return replace(call, phase=call.allowed_phase)
    refusal = f"The user denied this call, so it did not run. {confirmation.get('deny_message', '')}"
    return replace(call, phase="refused", refusal=refusal.strip())
