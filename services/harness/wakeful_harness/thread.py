"""The fold of one thread: a conversation with the model, and where its turn stands.

The primary thread talks to the user. Workers run agents of its roster. Helpers, which clients do not see
as threads, check its work.
"""

from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from wakeful import events
from wakeful.events import CALL_TYPES, PRIMARY, RESULT_TYPES, USAGE_TYPES, Entry
from wakeful.excerpts import shortened
from wakeful.jsontext import Json, dumps
from wakeful_harness import sizes
from wakeful_harness.sizes import Size

Role = Literal["agent", "worker", "initializer", "coder", "checker", "grader"]

CONTINUED_STOP_REASONS = ("max_tokens", "pause_turn")
INPUT_TYPES = ("user.message", "context.message", "agent.thread_message_received")
END_TURN: Json = {"stop_reason": {"type": "end_turn"}, "stop_details": None}

_STATUSES = {"running": "running", "idle": "idle", "rescheduled": "rescheduling"}
_MAX_BRIEF_CHARACTERS = 20_000


def stop(reason: str) -> Json:
    return {"stop_reason": {"type": reason}, "stop_details": None}


class Mail(Struct, frozen=True):
    """An entry that waits to be logged until its thread is between two requests."""

    type: str
    body: Json
    is_result: bool = False


class Thread(Struct):
    """Its containers are replaced and never changed, so that a shallow copy is enough."""

    id: str = PRIMARY
    role: Role = "agent"
    agent_id: str = ""
    agent_name: str = ""
    status: str = "idle"
    stop: Json | None = None  # Why it is idle.
    request_id: str | None = None
    owes_reply: bool = False
    is_answered: bool = True  # The model has replied to all that it was told.
    interrupted: bool = False
    ending: Json | None = None  # Why the turn must stop, once its calls are closed.
    retry_at: float | None = None
    mail: tuple[Mail, ...] = ()
    news: tuple[str, ...] = ()  # To be told before the next request, though they call for none.
    system_messages: tuple[str, ...] = ()  # which each later prompt restates
    knows_repository_skills: bool = False  # in this context
    said: str = ""  # in its last reply
    owes_result: bool = False  # a worker, to its parent
    verdict: Json | None = None  # of a helper
    inputs: int = 0
    spent: Json = field(default_factory=events.nothing_spent)
    # What the model is offered.
    has_prompt: bool = False
    tool_names: tuple[str, ...] = ()  # in the order of the request
    mcp_tools: dict[str, tuple[str, str]] = {}  # by the name the model uses
    listed_servers: frozenset[str] = frozenset()
    failed_servers: frozenset[str] = frozenset()  # in this turn
    max_result_characters: int = 2**62
    # Its context: the entries from `context_start` on, after the one named `context_id` has replaced the earlier.
    context_start: int = 0
    context_id: str | None = None
    brief: str = ""  # how the conversation began
    size: Size = Size()
    fixed_tokens: int = 0  # of the prompt and the summary, which compaction cannot win back
    older_tokens: int = 0  # of what came before the last reply
    older_turns: int = 0  # replies before which the context can be cut
    wants_compaction: bool = False
    is_summarising: bool = False
    has_native_summary: bool = False
    overflow: str | None = None  # what the API found too many of
    # Streaks, each of which has a cap.
    failures: int = 0
    paid_failures: int = 0
    waited: float = 0
    continuations: int = 0
    repairs: tuple[str, ...] = ()
    summary_faults: tuple[str, ...] = ()
    failing_calls: dict[str, int] = {}  # by digest, since the last call that worked
    repeats: int = 0  # of the last call that failed, until that has been acted on

    @property
    def is_helper(self) -> bool:
        return self.role in ("checker", "grader")

    @property
    def stop_reason(self) -> str | None:
        return self.stop["stop_reason"]["type"] if self.stop else None

    def forget_prompt(self) -> None:
        self.has_native_summary &= not self.has_prompt  # The transcript makes text of it at a second prompt.
        self.has_prompt, self.tool_names, self.mcp_tools, self.listed_servers = False, (), {}, frozenset()

    def fold(self, entry: Entry) -> None:
        body = entry.body
        match entry.type:
            case "span.model_request_start":
                self.request_id, self.said = entry.id, ""
            case "summary.start":
                self.request_id, self.is_summarising = entry.id, True
            case kind if kind in USAGE_TYPES:
                self._fold_usage(kind, body)
            case "agent.message":
                self.said = f"{self.said}\n{events.text_of(body['content'])}".strip()
                self.size += sizes.of_content(body["content"])
            case kind if kind in CALL_TYPES:
                self.size += sizes.of_text(len(dumps(body["input"])))
            case "model.reply":
                self._fold_reply(body)
            case kind if kind in RESULT_TYPES:
                self.owes_reply, self.is_answered = True, False
                self.size += sizes.of_content(body.get("content") or (), self.max_result_characters)
            case kind if kind in INPUT_TYPES:
                self._fold_input(kind, body)
            case kind if kind.startswith("context."):
                self._fold_context(entry)
            case "session.error" if "mcp_server_name" in body["error"]:
                self.failed_servers |= {body["error"]["mcp_server_name"]}
            case "model.failed" if body["retry_at"] is None:
                self.ending = stop("retries_exhausted")
            case "model.failed":
                self.failures += 1
                self.paid_failures += body.get("was_paid", False)
                self.waited += body.get("delay", 0)
                self.retry_at = body["retry_at"]
            case "system.message":
                self.system_messages += (events.text_of(body["content"]),)
                self.size += sizes.of_content(body["content"])
            case "resource.added" | "resource.removed" if self.has_prompt:
                self.news += (f"[The user has {entry.type.partition('.')[2]} the file {body['mount_path']}.]",)
            case "session.updated" if "agent" in body:
                self.forget_prompt()
            case "summary.failed":
                self.summary_faults += (body["fault"],)
            case "turn.ended":
                self.ending, self.repeats = END_TURN, 0
            case "helper.verdict":
                self.verdict, self.ending = body, END_TURN
            case kind if kind.startswith(("session.thread_status_", "helper.status_")):
                self._fold_status(_STATUSES[kind.rpartition("_")[2]], body)

    def _fold_usage(self, kind: str, body: Json) -> None:
        spent = events.spent_by(body)
        self.spent = events.added(self.spent, spent)
        if kind != "model.usage":
            self.request_id, self.is_summarising = None, False
        read = spent["input_tokens"] + spent["cache_read_input_tokens"] + spent["cache_creation_input_tokens"]
        if kind == "span.model_request_end" and read and not body["is_error"]:
            self.older_tokens, self.size = read, replace(self.size, tokens=read + spent["output_tokens"])

    def _fold_input(self, kind: str, body: Json) -> None:
        self.owes_reply, self.is_answered = True, False
        self.inputs += 1
        self.size += sizes.of_content(body["content"])
        self.brief = self.brief or shortened(events.text_of(body["content"]), _MAX_BRIEF_CHARACTERS)
        self.owes_result = self.role == "worker"
        if self.mail and (self.mail[0].type, self.mail[0].body) == (kind, body):
            self.mail = self.mail[1:]

    def _fold_reply(self, reply: Json) -> None:
        self.owes_reply = reply["stop_reason"] in CONTINUED_STOP_REASONS
        self.is_answered = not self.owes_reply
        self.continuations = self.continuations + 1 if self.owes_reply else 0
        self.older_turns += bool(reply["content"])
        self.older_tokens = self.size.tokens
        self._end_streaks()
        if reply["stop_reason"] == "refusal":
            self.ending = {"stop_reason": {"type": "refusal"}, "stop_details": reply["stop_details"]}

    def _fold_context(self, entry: Entry) -> None:
        body = entry.body
        match entry.type.removeprefix("context."):
            case "start":
                self.has_prompt = True
                self.max_result_characters = body.get("max_result_characters", 2**62)
                self._offer(body["tools"], len(body["system"]))
            case "tools":
                server = body["mcp_server_name"]
                self.listed_servers |= {server}
                self._offer([each["definition"] for each in body["tools"]])
                self.mcp_tools = self.mcp_tools | {
                    each["definition"]["name"]: (server, each["mcp_name"]) for each in body["tools"]
                }
            case "role":
                self.role = body["role"]
                self.forget_prompt()
            case "note":
                self.repeats = 0
                self.news = tuple(each for each in self.news if each != body["text"])
            case "skills":
                self.knows_repository_skills, self.news = True, (*self.news, body["text"])
            case "repair":
                self._fold_repair(body)
            case "compact":
                self.wants_compaction = True
            case "unchanged":
                self.wants_compaction = False
            case "overflow":
                self.overflow = body["of"]
            case "summary" | "fresh":
                self._begin_context(entry)

    def _offer(self, tools: list[Json], system_characters: int = 0) -> None:
        self.tool_names += tuple(tool["name"] for tool in tools)
        size = sizes.of_text(len(dumps(tools)) + system_characters)
        self.size += size
        self.fixed_tokens += size.tokens

    def _fold_repair(self, repair: Json) -> None:
        size = self.size
        self.repairs += (repair["drop"],)
        self.tool_names = tuple(name for name in self.tool_names if name != repair.get("name"))
        self.has_native_summary &= repair["drop"] != "native_summary"
        if repair["drop"] in ("oldest_media", "text"):
            longest = size.longest // 2 if repair["drop"] == "text" else size.longest
            self.size = Size(size.tokens // 2, size.bytes // 2, max(size.media - repair.get("count", 0), 0), longest)
            self.overflow, self.summary_faults = None, ()

    def _begin_context(self, entry: Entry) -> None:
        body = entry.body
        self.forget_prompt()
        self.context_start, self.context_id = body["start"], entry.id
        summary = sizes.of_text(len(body.get("text", "")) + len(body.get("block", {}).get("content", "")))
        self.size = summary + Size(*body.get("kept_size", ()))
        self.fixed_tokens = self.older_tokens = summary.tokens
        self.older_turns = max(body.get("kept_turns", 0) - 1, 0)
        self.wants_compaction, self.overflow, self.has_native_summary = False, None, "block" in body
        self.summary_faults, self.repairs, self.knows_repository_skills = (), (), False
        if entry.type == "context.fresh":
            self.role, self.brief = body["role"], ""

    def _fold_status(self, status: str, body: Json) -> None:
        self.status, self.stop = status, None
        if status == "running":
            self.retry_at = None
        if status != "idle":
            return
        self.stop = {"stop_reason": body["stop_reason"], "stop_details": body.get("stop_details")}
        if self.stop_reason == "end_turn":
            self.owes_reply = self.interrupted = False
        if self.stop_reason != "requires_action":
            self.failed_servers, self.failing_calls, self.repeats = frozenset(), {}, 0
        self.ending, self.continuations, self.summary_faults, self.overflow = None, 0, (), None
        self._end_streaks()

    def _end_streaks(self) -> None:
        self.failures, self.paid_failures, self.waited, self.repairs = 0, 0, 0, ()
