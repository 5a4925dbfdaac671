"""A coordinator and its workers. They share hands, vaults and budget, and talk only by messages."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from wakeful import events, toolset
from wakeful.errors import InvalidRequest
from wakeful.events import Entry, entry, on_thread
from wakeful.ids import new_id
from wakeful_harness.calls import Call
from wakeful_harness.plan import Plan
from wakeful_harness.thread import Thread

MAX_BUSY_WORKERS = 25
MAX_WORKERS = 100
MAX_UNREAD_MESSAGES = 200

_Text = Annotated[str, Meta(pattern=r"\S")]


class Creation(Struct, forbid_unknown_fields=True):
    agent: str
    task: _Text


class Message(Struct, forbid_unknown_fields=True):
    message: _Text


class Sending(Message, forbid_unknown_fields=True):
    thread_id: str


class Awaiting(Struct, forbid_unknown_fields=True):
    thread_ids: list[str] = []
    until: Literal["all", "any"] = "all"


class Submission(Struct, forbid_unknown_fields=True):
    result: _Text


def create_agent(plan: Plan, call: Call, asked: Creation) -> list[Entry]:
    roster = toolset.roster(plan.session.agent)
    agent = next((each for each in roster if asked.agent in (each["name"], each["id"])), None)
    if agent is None:
        raise InvalidRequest(f"agent: must be one of {', '.join(each['name'] for each in roster)}.")
    _check_room(plan)
    idle = [worker for worker in plan.state.workers if plan.state.is_settled(worker)]
    retired = [plan.status(idle[0], "terminated")] if len(plan.state.workers) >= MAX_WORKERS else []
    worker = Thread(new_id("sthr"), agent_name=agent["name"])
    named = {"session_thread_id": worker.id, "agent_name": worker.agent_name}
    created = entry("session.thread_created", **named, wakeful={"agent_id": agent["id"]})
    answer = f"{worker.agent_name} has begun, in the thread {worker.id}."
    return [*retired, created, _to_worker(worker, asked.task), call.answered(answer)]


def send_to_agent(plan: Plan, call: Call, asked: Sending) -> list[Entry]:
    worker = _worker(plan, asked.thread_id)
    if plan.state.is_settled(worker):
        _check_room(plan)
    _check_mailbox(worker)
    return [_to_worker(worker, asked.message), call.answered("Sent.")]


def wait_for_agents(plan: Plan, call: Call, asked: Awaiting) -> list[Entry]:
    state = plan.state
    workers = [_worker(plan, id) for id in asked.thread_ids] or state.workers
    has_news = any(asked.until == "any" or not mail.is_result for mail in state.primary.mail)
    if not (all(map(state.is_settled, workers)) or has_news or plan.queued("user.message")):
        return []
    busy = [worker for worker in workers if not state.is_settled(worker)]
    standing = f"Still at work:\n{_listed(plan, busy)}" if busy else "No agent is at work."
    return [call.answered(standing + ("\nNew messages follow." if state.primary.mail else ""))]


def list_agents(plan: Plan, call: Call, _: object) -> list[Entry]:
    return [call.answered(_listed(plan, plan.state.workers) or "You have started no agent.")]


def send_to_parent(plan: Plan, call: Call, asked: Message) -> list[Entry]:
    _check_mailbox(plan.state.primary)
    return [_to_parent(plan, call.thread, asked.message, is_result=False), call.answered("Sent.")]


def submit_result(plan: Plan, call: Call, asked: Submission) -> list[Entry]:
    return [_to_parent(plan, call.thread, asked.result, is_result=True), call.answered("Submitted.")]


def report_to_parent(plan: Plan) -> list[Entry]:
    """A parent is never left waiting for a worker that stops without `submit_result`."""
    state = plan.state
    for worker in state.threads.values():
        if not worker.owes_result or worker.status != "running" or worker.request_id or state.calls_of(worker):
            continue
        if worker.interrupted or worker.ending:
            cause = worker.ending["stop_reason"]["type"] if worker.ending else "the user interrupted it"
            return [_to_parent(plan, worker.id, f"[It stopped early: {cause}.]\n{worker.said}".strip(), is_result=True)]
        if not worker.owes_reply and not worker.mail:
            return [_to_parent(plan, worker.id, worker.said or "[It ended its turn in silence.]", is_result=True)]
    return []


def _worker(plan: Plan, thread_id: str) -> Thread:
    for worker in plan.state.workers:
        if worker.id == thread_id:
            return worker
    raise InvalidRequest(f"There is no thread {thread_id[:100]}, or it has been archived. See list_agents.")


def _check_room(plan: Plan) -> None:
    if sum(not plan.state.is_settled(worker) for worker in plan.state.workers) >= MAX_BUSY_WORKERS:
        raise InvalidRequest(f"At most {MAX_BUSY_WORKERS} agents work at once. Wait for one of them first.")


def _check_mailbox(recipient: Thread) -> None:
    if len(recipient.mail) >= MAX_UNREAD_MESSAGES:
        raise InvalidRequest(f"It has {MAX_UNREAD_MESSAGES} unread messages already.")


def _listed(plan: Plan, workers: list[Thread]) -> str:
    return "\n".join(
        f"- {each.id} ({each.agent_name}): {'idle' if plan.state.is_settled(each) else 'at work'}" for each in workers
    )


def _to_worker(worker: Thread, text: str) -> Entry:
    to = {"to_session_thread_id": worker.id, "to_agent_name": worker.agent_name}
    return entry("agent.thread_message_sent", content=events.text_content(text), **to)


def _to_parent(plan: Plan, worker_id: str, text: str, is_result: bool) -> Entry:
    fields = {"to_session_thread_id": plan.session.thread.id, "wakeful": {"is_result": is_result}}
    return on_thread(worker_id, [entry("agent.thread_message_sent", content=events.text_content(text), **fields)])[0]
