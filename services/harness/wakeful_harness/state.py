"""The fold: where a session stands after a run of entries.

It holds only what decisions depend on, so that it stays small enough to copy for every plan.
What the model is shown is folded apart from it, in `transcript.py`.
"""

import itertools
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from wakeful.contracts.hands import MAIN
from wakeful.events import STATUS_AFTER, USAGE_COUNTS, Entry, answered_call
from wakeful.jsontext import Json
from wakeful.toolset import WEB_TOOLS, aim
from wakeful_harness import prompt

#   asking --allow--> ready --call.started--> started --result--> (closed)      a built-in tool
#   asking --allow--> with_client --result--> (closed)                          a custom tool
#   asking --deny--> refused --result--> (closed)
Phase = Literal["asking", "with_client", "ready", "started", "refused"]

MEDIA_TYPES = ("image", "document")
CONTINUED_STOP_REASONS = ("max_tokens", "pause_turn")
_UNTOLD_NOTICES = 4


class Call(Struct, frozen=True):
    id: str
    type: str  # of the event that made it
    name: str
    input: Json
    phase: Phase
    position: int | None = None  # of the commit that started it
    refusal: str = ""
    mcp_server: str | None = None
    hand: str | None = None  # if a sandbox runs it

    @property
    def by_client(self) -> bool:
        return self.type == "client.tool_use"

    @property
    def blocks_later_calls(self) -> bool:
        return self.type == "agent.tool_use" and self.phase == "asking"


@dataclass
class State:
    status: str = "idle"
    has_context: bool = False
    request_id: str | None = None
    calls: dict[str, Call] = field(default_factory=dict)
    owes_reply: bool = False
    interrupted: bool = False
    ending: Json | None = None  # Why the turn must stop, once its calls are closed.
    retry_at: float = 0
    media: int = 0  # Images and documents that the model is still shown.
    mcp_tools: dict[str, tuple[str, str]] = field(default_factory=dict)  # by the name the model uses
    tool_names: tuple[str, ...] = ()  # in the order of the request
    listed_servers: frozenset[str] = frozenset()
    failed_servers: frozenset[str] = frozenset()  # in this turn
    checkpoints: dict[str, int] = field(default_factory=dict)  # the number last logged, by hand
    notices: dict[str, str] = field(default_factory=dict)  # the id last logged, by hand
    untold: dict[str, str] = field(default_factory=dict)  # by hand: what its next result must tell the model
    used_hands: frozenset[str] = frozenset()
    # Streaks, each of which has a cap.
    failures: int = 0
    continuations: int = 0
    repairs: tuple[str, ...] = ()
    usage: Json = field(default_factory=lambda: dict.fromkeys(USAGE_COUNTS, 0))

    def copy(self) -> "State":
        return State(**{**self.__dict__, "calls": self.calls.copy()})

    def agent_calls(self, *phases: Phase) -> list[Call]:
        return [call for call in self.calls.values() if call.phase in phases and not call.by_client]

    def servers_to_list(self, agent: Json) -> list[str]:
        names = (server["name"] for server in agent["mcp_servers"])
        return [name for name in names if name not in self.listed_servers and name not in self.failed_servers]

    def fold(self, entry: Entry) -> None:
        body = entry.body
        match entry.type:
            case "span.model_request_start":
                self.request_id = entry.id
            case "span.model_request_end" | "model.usage":
                self.request_id = None
                self.usage = {name: count + body["model_usage"][name] for name, count in self.usage.items()}
            case "model.reply":
                self._fold_reply(body)
            case "agent.tool_use" | "agent.mcp_tool_use" | "agent.custom_tool_use" | "client.tool_use":
                call = self.calls[entry.id] = _new_call(entry, must_wait=self._holds_up_sandbox())
                if call.hand and not call.by_client:
                    self.used_hands |= {call.hand}
            case "agent.tool_result" | "agent.mcp_tool_result" | "user.custom_tool_result":
                if (hand := self.calls.pop(answered_call(body)).hand) in self.untold:
                    self.untold = _without(self.untold, hand)
                self._fold_input(body)
            case "client.tool_result":
                del self.calls[body["tool_use_id"]]
            case "call.started":
                call = self.calls[body["tool_use_id"]]
                self.calls[call.id] = replace(call, phase="started", position=entry.position)
            case "user.tool_confirmation":
                call = self.calls[body["tool_use_id"]]
                self.calls[call.id] = _confirmed(call, body)
            case "user.message":
                self._fold_input(body)
            case "user.interrupt":
                self.interrupted = self.status != "idle"
            case "context.start":
                self.has_context = True
                self.tool_names = (*(tool["name"] for tool in body["tools"]), *self.tool_names)
            case "context.fork":
                self._fold_fork(body)
            case kind if kind.startswith("sandbox."):
                self._fold_hand(kind, body)
            case "context.tools":
                server = body["mcp_server_name"]
                self.listed_servers |= {server}
                self.tool_names += tuple(each["definition"]["name"] for each in body["tools"])
                self.mcp_tools = self.mcp_tools | {
                    each["definition"]["name"]: (server, each["mcp_name"]) for each in body["tools"]
                }
            case "session.error" if "mcp_server_name" in body["error"]:
                self.failed_servers |= {body["error"]["mcp_server_name"]}
            case "context.repair":
                self.repairs += (body["drop"],)
                self.tool_names = tuple(name for name in self.tool_names if name != body.get("name"))
                self.media -= body.get("count", 0)
            case "model.failed" if body["retry_at"] is None:
                self.ending = {"stop_reason": {"type": "retries_exhausted"}}
            case "model.failed":
                self.failures += 1
                self.retry_at = body["retry_at"]
            case kind if kind in STATUS_AFTER:
                self.status = STATUS_AFTER[kind]
                if self.status == "idle":
                    self._fold_idle(body["stop_reason"]["type"])

    def stamp_started(self, position: int) -> set[str]:
        """Gives the calls that a plan started the position at which it was committed, and names them."""
        started = [call for call in self.calls.values() if call.phase == "started" and call.position is None]
        self.calls.update((call.id, replace(call, position=position)) for call in started)
        return {call.id for call in started}

    def startable(self) -> list[Call]:
        """A built-in call never overtakes one that waits for its confirmation: it may depend on it."""
        in_turn = itertools.takewhile(lambda call: not call.blocks_later_calls, self.agent_calls("asking", "ready"))
        agents = [call for call in in_turn if call.phase == "ready"] if self.status == "running" else []
        return agents + [call for call in self.calls.values() if call.by_client and call.phase == "ready"]

    def _holds_up_sandbox(self) -> bool:
        return any(call.blocks_later_calls for call in self.calls.values())

    def _fold_fork(self, fork: Json) -> None:
        self.calls = {}  # What is left are the parent's clients' calls.
        self.owes_reply = fork["owes_reply"]
        self.untold = dict.fromkeys(self.used_hands, prompt.text("forked"))
        if fork["new_prompt"]:
            self._forget_context()

    def _fold_hand(self, kind: str, body: Json) -> None:
        hand = body["hand"]
        if kind == "sandbox.replaced":
            self.notices = self.notices | {hand: body["notice_id"]}
            if hand in self.used_hands:  # The latest few, since a client's calls can replace it many times over.
                told = [*self.untold.get(hand, "").splitlines()[-_UNTOLD_NOTICES:], " ".join(body["text"].splitlines())]
                self.untold = self.untold | {hand: "\n".join(dict.fromkeys(told))}
            return
        self.checkpoints = self.checkpoints | {hand: body.get("number", 0)}
        if kind == "sandbox.checkpoint":
            return
        self._forget_context()
        self.untold = _without(self.untold, hand)
        if "from_session_id" in body:
            self.untold[hand] = prompt.text("received")
        elif kind == "sandbox.passed" and hand == MAIN and hand in self.used_hands:
            self.untold[hand] = prompt.text("passed")

    def _forget_context(self) -> None:
        self.has_context, self.tool_names, self.mcp_tools, self.listed_servers = False, (), {}, frozenset()

    def _fold_input(self, body: Json) -> None:
        self.owes_reply = True
        self.media += sum(block["type"] in MEDIA_TYPES for block in body.get("content") or ())

    def _fold_reply(self, reply: Json) -> None:
        self.owes_reply = reply["stop_reason"] in CONTINUED_STOP_REASONS
        self.continuations = self.continuations + 1 if self.owes_reply else 0
        self.failures, self.repairs = 0, ()
        if reply["stop_reason"] == "refusal":
            self.ending = {"stop_reason": {"type": "refusal"}, "stop_details": reply["stop_details"]}

    def _fold_idle(self, reason: str) -> None:
        if reason == "end_turn":
            self.owes_reply = self.interrupted = False
        if reason != "requires_action":
            self.failed_servers = frozenset()
        self.ending = None
        self.failures, self.continuations, self.repairs = 0, 0, ()


def _without(by_hand: dict[str, str], hand: str | None) -> dict[str, str]:
    return {name: text for name, text in by_hand.items() if name != hand}


def _new_call(entry: Entry, must_wait: bool) -> Call:
    body = entry.body
    call = Call(entry.id, entry.type, body["name"], body["input"], "ready", mcp_server=body.get("mcp_server_name"))
    if call.by_client:
        call = replace(call, hand=body.get("hand", MAIN))
    elif entry.type == "agent.tool_use" and call.name not in WEB_TOOLS and body["evaluated_permission"] != "deny":
        hand, name, input = aim(call.name, call.input)
        call = replace(call, hand=hand, name=name, input=input)
    match body.get("evaluated_permission"):
        case "allow" if entry.type == "agent.custom_tool_use":
            return replace(call, phase="with_client")
        case "allow" if not must_wait:
            return replace(call, phase="started", position=entry.position)
        case "ask":
            return replace(call, phase="asking")
        case "deny":
            return replace(call, phase="refused", refusal=f"There is no tool named {call.name!r}.")
    return call


def _confirmed(call: Call, confirmation: Json) -> Call:
    if confirmation["result"] == "allow":
        return replace(call, phase="with_client" if call.type == "agent.custom_tool_use" else "ready")
    refusal = f"The user denied this call, so it did not run. {confirmation.get('deny_message', '')}"
    return replace(call, phase="refused", refusal=refusal.strip())
