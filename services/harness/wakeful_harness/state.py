"""The fold: where a session stands after a run of entries.

It holds only what decisions depend on, so that it stays small enough to copy for every plan.
What the model is shown is folded apart from it, in `transcript.py`.
"""

import copy
import hashlib
import itertools

from msgspec import Struct, field
from msgspec.structs import replace

from wakeful import events
from wakeful.contracts.hands import MAIN
from wakeful.events import (
    CALL_TYPES,
    PRIMARY,
    RESULT_TYPES,
    SIDE_CALL_TYPES,
    SIDE_RESULT_TYPES,
    STATUS_AFTER,
    USAGE_TYPES,
    Entry,
    answered_call,
)
from wakeful.excerpts import shortened
from wakeful.jsontext import Json, dumps
from wakeful_harness import texts
from wakeful_harness.calls import Call, Phase, Wait, confirmed, new_call
from wakeful_harness.long_running.project import Project
from wakeful_harness.thread import END_TURN, Mail, Thread

_FEEDBACK = {"needs_revision": "revise", "max_iterations_reached": "last_revision"}
_UNTOLD_NOTICES = 4
_KEPT_REQUESTS = 8
_MAX_REQUEST_CHARACTERS = 20_000
_MAX_FAILING_CALLS = 16
_CALL_TYPES, _RESULT_TYPES = {*CALL_TYPES, *SIDE_CALL_TYPES}, {*RESULT_TYPES, *SIDE_RESULT_TYPES}


class Outcome(Struct, frozen=True):
    definition: Json
    iteration: int = 0
    evaluation_id: str = ""  # while a grader is at work
    reported_tokens: int = 0  # what the grader had written by its last sign of life
    was_reminded: bool = False  # of its jobs, in this iteration
    is_interrupted: bool = False


class State(Struct):
    """Apart from `threads` and `calls`, its containers are replaced and never changed."""

    status: str = "idle"
    stop_reason: str | None = None
    interrupted: bool = False
    primary_id: str = ""
    threads: dict[str, Thread] = field(default_factory=lambda: {PRIMARY: Thread()})
    calls: dict[str, Call] = {}
    requests: tuple[str, ...] = ()  # the user's first message, and the latest few
    outcome: Outcome | None = None
    project: Project | None = None
    checkpoints: dict[str, int] = {}  # the number last logged, by hand
    notices: dict[str, str] = {}  # the id last logged, by hand
    untold: dict[str, str] = {}  # by hand: what its next result must tell the model
    used_hands: frozenset[str] = frozenset()
    spent: Json = field(default_factory=events.nothing_spent)
    unsaved_entries: int = 0  # since the last snapshot

    def copy(self) -> "State":
        threads = {id: copy.copy(thread) for id, thread in self.threads.items()}
        return replace(self, threads=threads, calls=self.calls.copy())

    @property
    def primary(self) -> Thread:
        return self.threads[PRIMARY]

    @property
    def workers(self) -> list[Thread]:
        return [thread for thread in self.threads.values() if thread.role == "worker"]

    @property
    def helper(self) -> Thread | None:
        return next((thread for thread in self.threads.values() if thread.is_helper), None)

    @property
    def is_being_checked(self) -> bool:
        """The primary thread then rests, so that what is checked holds still."""
        return bool(self.helper or (self.project and self.project.findings) or self.side_calls("project"))

    def calls_of(self, thread: Thread, *phases: Phase) -> list[Call]:
        """The model's, in the order in which it made them."""
        return [
            call
            for call in self.calls.values()
            if call.thread == thread.id and call.by_model and (not phases or call.phase in phases)
        ]

    def side_calls(self, family: str) -> list[Call]:
        return [call for call in self.calls.values() if call.type == f"{family}.tool_use"]

    def is_settled(self, thread: Thread) -> bool:
        """It will do nothing more until it is told something new."""
        has_stopped = thread.status == "idle" and thread.stop_reason not in (None, "budget_reached", "requires_action")
        return has_stopped and not thread.mail and not self.calls_of(thread)

    def reached_by(self, interrupt: Json) -> list[Thread]:
        target = interrupt.get("session_thread_id")
        if target is None:
            return list(self.threads.values())
        if target == self.primary_id:
            return [thread for thread in self.threads.values() if thread.role != "worker"]
        return [self.threads[target]] if target in self.threads else []

    def startable(self) -> list[Call]:
        """A built-in call never overtakes one that waits for its confirmation: it may depend on it."""
        ready = [call for call in self.calls.values() if call.phase == "ready"]
        startable = [call for call in ready if not call.by_model]
        for thread in self.threads.values() if ready and self.status == "running" else ():
            in_turn = itertools.takewhile(lambda call: not call.blocks_later_calls, self.calls_of(thread))
            startable += [call for call in in_turn if call.phase == "ready" and thread.status == "running"]
        return startable

    def stamp_started(self, position: int) -> set[str]:
        """Gives the calls that a plan started the position at which it was committed, and names them."""
        started = [call for call in self.calls.values() if call.phase == "started" and call.position is None]
        self.calls.update((call.id, replace(call, position=position)) for call in started)
        return {call.id for call in started}

    def fold(self, entry: Entry) -> None:
        kind, body = entry.type, entry.body
        self.unsaved_entries += 1
        if kind == "session.thread_status_terminated" or kind == "helper.closed":
            self.threads.pop(entry.thread, None)
            self.calls = {
                id: call for id, call in self.calls.items() if call.thread != entry.thread or not call.by_model
            }
        elif thread := self.threads.get(entry.thread):
            thread.fold(entry)
        if kind in USAGE_TYPES:
            self.spent = events.added(self.spent, events.spent_by(body))
        elif kind in _CALL_TYPES:
            self._open(entry)
        elif kind in _RESULT_TYPES:
            self._close(self.calls.pop(answered_call(body)), body)
        elif kind in STATUS_AFTER:
            self._fold_status(STATUS_AFTER[kind], body)
        elif kind.startswith("sandbox."):
            self._fold_hand(kind, body)
        elif kind.startswith("project."):
            self.project = (self.project or Project()).after(entry)
        elif kind.startswith(("call.", "wait.", "user.tool_confirmation")):
            self._fold_call(entry)
        else:
            self._fold_other(entry)

    def _fold_other(self, entry: Entry) -> None:
        body = entry.body
        match entry.type:
            case "session.thread_status_running" if entry.thread == PRIMARY:
                self.primary_id = body["session_thread_id"]
            case "user.message":
                self._note_request(events.text_of(body["content"]))
                self.interrupted = False
            case "user.interrupt" if self.status != "idle":
                self._interrupt(body)
            case "session.thread_created":
                worker = Thread(body["session_thread_id"], "worker", body["wakeful"]["agent_id"], body["agent_name"])
                worker.stop = END_TURN
                self.threads[worker.id] = worker
            case "helper.created":
                self.threads[entry.thread] = Thread(entry.thread, body["role"])
            case "agent.thread_message_sent":
                self._send(self.threads[entry.thread], body)
            case "user.define_outcome":
                self.outcome = Outcome(body)
                task = texts.text("outcome").format(description=body["description"], rubric=body["rubric"]["content"])
                self._post(PRIMARY, task)
                self._note_request(body["description"])
            case "span.outcome_evaluation_start" if self.outcome:
                self.outcome = replace(self.outcome, evaluation_id=entry.id, reported_tokens=0)
            case "span.outcome_evaluation_ongoing" if self.outcome and self.helper:
                self.outcome = replace(self.outcome, reported_tokens=self.helper.spent["output_tokens"])
            case "span.outcome_evaluation_end" if self.outcome:
                again = Outcome(self.outcome.definition, self.outcome.iteration + 1)
                self.outcome = again if body["result"] == "needs_revision" else None
                if feedback := _FEEDBACK.get(body["result"]):
                    self._post(PRIMARY, texts.text(feedback).format(explanation=body["explanation"]))
            case "outcome.reminded" if self.outcome:
                self.outcome = replace(self.outcome, was_reminded=True)
            case "context.summary" | "context.fresh":
                self.unsaved_entries += 2**31  # What came before must not be read again.
            case "state.snapshot":
                self.unsaved_entries = 0
            case "context.fork":
                self._fold_fork(body)

    def _open(self, entry: Entry) -> None:
        must_wait = any(call.blocks_later_calls and call.thread == entry.thread for call in self.calls.values())
        call = self.calls[entry.id] = new_call(entry, must_wait)
        if call.hand and call.type != "client.tool_use" and call.hand not in self.used_hands:
            self.used_hands |= {call.hand}

    def _close(self, call: Call, result: Json) -> None:
        if call.by_model:
            if call.hand in self.untold:
                self.untold = _without(self.untold, call.hand)
            _count_failure(self.threads[call.thread], call, bool(result.get("is_error")))
        elif call.type == "job.tool_use" and not call.cancelled:
            ending = "failed" if result["is_error"] else "ended"
            self._post(call.thread, f"[The job {call.id} has {ending}.]\n{events.text_of(result['content'])}")
        elif call.label and self.project:
            self.project = self.project.after_step(call.label, result)

    def _fold_call(self, entry: Entry) -> None:
        body = entry.body
        if not (call := self.calls.get(body["tool_use_id"])):
            return
        match entry.type:
            case "call.started":
                call = replace(call, phase="started", position=entry.position)
            case "call.cancelled":
                call = replace(call, cancelled=True)
            case "user.tool_confirmation":
                call = confirmed(call, body)
            case "wait.started":
                call = replace(call, wait=Wait(body["until"], body["signal"], body["frees_sandboxes"]))
            case "wait.parked" if call.wait:
                call = replace(call, wait=replace(call.wait, frees_sandboxes=False))
        self.calls[call.id] = call

    def _fold_status(self, status: str, body: Json) -> None:
        for thread in self.threads.values() if status == "running" else ():
            if thread.retry_at:  # As when a client wakes it.
                thread.retry_at = 0
            if self.status == "idle" and thread.is_helper and thread.stop_reason == "retries_exhausted":
                thread.stop = None
        self.status, self.stop_reason = status, body.get("stop_reason", {}).get("type")
        self.interrupted &= status != "idle"

    def _interrupt(self, interrupt: Json) -> None:
        reached = {thread.id: thread for thread in self.reached_by(interrupt)}
        for thread in reached.values():
            if thread.role == "worker":
                thread.mail = ()
                thread.owes_result &= PRIMARY not in reached
            thread.interrupted = not self.is_settled(thread) or thread.stop_reason != "end_turn"
        for call in list(self.calls.values()):
            if call.thread in reached and call.type != "client.tool_use":
                # Without its label, a step of a review counts for nothing. Git is left to finish.
                self.calls[call.id] = replace(
                    call, cancelled=call.cancelled or not call.label.startswith("git"), label=""
                )
        if PRIMARY in reached:
            self.interrupted = True
            # An outcome is logged on receipt, and so can overtake an interrupt that was sent before it.
            if self.outcome and interrupt.get("wakeful", {}).get("ends_outcome"):
                self.outcome = replace(self.outcome, is_interrupted=True)
            is_paused = not self.outcome or self.outcome.is_interrupted
            self.project = self.project and replace(self.project, is_paused=is_paused, findings={})

    def _note_request(self, text: str) -> None:
        requests = (*self.requests, shortened(text, _MAX_REQUEST_CHARACTERS))
        self.requests = (requests[0], *requests[1:][-_KEPT_REQUESTS:])
        self.project = self.project and self.project.after_message()

    def _post(self, thread_id: str, text: str) -> None:
        if thread := self.threads.get(thread_id):
            thread.mail += (Mail("context.message", {"content": events.text_content(text)}),)

    def _send(self, sender: Thread, sent: Json) -> None:
        is_result = sent.get("wakeful", {}).get("is_result", False)
        received = {"content": sent["content"], "from_session_thread_id": sender.id or self.primary_id}
        received |= {"from_agent_name": sender.agent_name} if sender.id else {}
        recipient = self.threads.get(sent["to_session_thread_id"], self.primary)
        recipient.mail += (Mail("agent.thread_message_received", received, is_result),)
        if is_result:
            sender.owes_result, sender.ending = False, sender.ending or END_TURN

    def _fold_fork(self, fork: Json) -> None:
        """The session service has closed what the primary thread had open. The rest is ours to drop."""
        self.threads = {id: thread for id, thread in self.threads.items() if not thread.is_helper}
        self.calls = {
            id: replace(call, phase="refused", refusal=fork.get("not_run", ""))
            for id, call in self.calls.items()
            if call.by_model and call.thread in self.threads
        }
        self.outcome = self.outcome and Outcome(self.outcome.definition, self.outcome.iteration)
        self.project = self.project and replace(self.project, findings={})
        self.untold = dict.fromkeys(self.used_hands, texts.text("forked"))
        for thread in self.threads.values():
            thread.request_id, thread.is_summarising = None, False
            if thread.owes_result:  # It goes on when the session does.
                thread.owes_reply = not thread.is_answered
            if fork["new_prompt"] or fork["new_model"]:
                thread.forget_prompt()
        self.primary.owes_reply = fork["owes_reply"]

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
        for thread in self.threads.values():
            thread.forget_prompt()
        self.untold = _without(self.untold, hand)
        if "from_session_id" in body:
            self.untold[hand] = texts.text("received" if body.get("running", True) else "received_stopped")
        elif kind == "sandbox.passed" and hand == MAIN and hand in self.used_hands:
            self.untold[hand] = texts.text("passed")


def _without(by_hand: dict[str, str], hand: str | None) -> dict[str, str]:
    return {name: text for name, text in by_hand.items() if name != hand}


def _count_failure(thread: Thread, call: Call, failed: bool) -> None:
    if failed:
        digest = hashlib.sha256(dumps([call.name, call.hand, call.mcp_server, call.input])).hexdigest()[:16]
        count = thread.failing_calls.get(digest, 0) + 1
        thread.failing_calls = dict(list(thread.failing_calls.items())[-_MAX_FAILING_CALLS:]) | {digest: count}
        thread.repeats = max(thread.repeats, count)
    elif thread.failing_calls:
        thread.failing_calls, thread.repeats = {}, 0
