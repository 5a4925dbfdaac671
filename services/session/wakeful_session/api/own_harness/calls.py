"""Runs a logged call in the session's sandbox, at most once, and logs its result.

`call.started` is committed before the call is sent. Whoever asks again, under this lease or a later one, attaches
to that run or is given the logged result. No transaction is open while the sandbox works.
"""

import asyncio

from msgspec.structs import replace

from wakeful import events, outputs, toolset
from wakeful.contracts.sandbox import ToolCall, ToolOutput, error_output, mounts_version
from wakeful.contracts.session import Lease
from wakeful.errors import Conflict, LeaseLost, NotFound, Unavailable
from wakeful.events import entry
from wakeful.jsontext import Json, loads
from wakeful.tasks import cancel_all
from wakeful_session.api.caller import Caller
from wakeful_session.api.own_harness.turn import OpenCall, Turn, lease_lost
from wakeful_session.hands import body_prefix
from wakeful_session.log import Event
from wakeful_session.queries import SQL

_NOT_RUN = "The turn ended before this call had a result."
_WATCH_SECONDS = 60
_ENDING_TYPES = ("call.cancelled", "agent.tool_result")
_CHECKPOINT_TYPES = ("sandbox.checkpoint", "sandbox.added", "sandbox.passed")


async def run(caller: Caller, lease: Lease, call_id: str, cancel: bool) -> Json:
    async with caller.backstage.transaction(caller.workspace) as transaction:
        turn = await Turn.lock(transaction, lease.session_id, lease.epoch)
        if call_id not in turn.calls:
            return await _logged_result(turn, call_id)
        call = await _start(turn, lease, turn.calls[call_id], cancel)
        if isinstance(call, ToolOutput):
            return await _settle(turn, call_id, call)
    try:
        output = await (
            outputs.of_cancelling(caller.sandbox, call) if cancel else _execute(caller, call, turn.session["length"])
        )
    except LeaseLost:
        raise lease_lost(lease.session_id) from None
    async with caller.backstage.transaction(caller.workspace) as transaction:
        turn = await Turn.lock(transaction, lease.session_id, lease.epoch)
        if call_id not in turn.calls:
            return await _logged_result(turn, call_id)
        if output is None:
            raise Conflict(f"The call {call_id} is being cancelled.", "interrupted")
        return await _settle(turn, call_id, output)


async def _execute(caller: Caller, call: ToolCall, log_length: int) -> ToolOutput | None:
    """None if another request ends the call. One that still waits for its box must then never be sent."""
    running = asyncio.create_task(outputs.usable(call, caller.sandbox.execute(call)))
    watching = asyncio.create_task(_ended_by_another(caller, call, log_length))
    try:
        await asyncio.wait([running, watching], return_when=asyncio.FIRST_COMPLETED)
        return running.result() if running.done() else watching.result()
    finally:
        await cancel_all([running, watching])


async def _ended_by_another(caller: Caller, call: ToolCall, log_length: int) -> None:
    about_it = body_prefix("tool_use_id", call.id)
    with caller.sessions.feed.follow(call.lease.session_id, log_length) as follower:
        while not follower.end:
            for event in await follower.next(_WATCH_SECONDS):
                if isinstance(event, Event) and event.type in _ENDING_TYPES and event.body.startswith(about_it):
                    return
    raise Unavailable(f"The call {call.id} has not finished. Ask for it again.")


async def _start(turn: Turn, lease: Lease, call: OpenCall, cancel: bool) -> ToolCall | ToolOutput:
    """What to send, or the output of a call that will never be sent."""
    hand, name, input = toolset.aim(call.name, call.input)
    hands = {name: (id, loads(tools)) for id, name, _, _, tools in turn.session["hands"]}
    if call.started_at is None and cancel:
        return error_output(_NOT_RUN)
    if hand not in hands:
        return outputs.no_such_hand(list(hands))
    hand_id, own_tools = hands[hand]
    enabled = [tool for tool in toolset.SANDBOX_TOOLS if toolset.enabled_tool(turn.agent["tools"], tool)]
    if name not in ([tool["name"] for tool in own_tools] or enabled):
        return error_output(f"There is no sandbox tool named {call.name!r}.")
    position = call.started_at
    if cancel:
        await turn.append([entry("call.cancelled", tool_use_id=call.id)])
    elif turn.queued("user.interrupt"):
        raise Conflict("The user has interrupted. Cancel the open calls, and go idle.", "interrupted")
    if position is None:
        position = turn.session["length"]
        await turn.append([entry("call.started", tool_use_id=call.id)])
    settled = min((each.started_at for each in turn.calls.values() if each.started_at is not None), default=position)
    lane, first_attempt = turn.session["thread_id"], call.started_at is None
    mounts = mounts_version([id for id, *_ in turn.session["resources"]])
    return ToolCall(lease, call.id, name, input, lane, position, settled, first_attempt, hand_id=hand_id, mounts=mounts)


async def _settle(turn: Turn, call_id: str, output: ToolOutput) -> Json:
    call, news = turn.calls[call_id], []
    if call.started_at is not None:
        hand = toolset.aim(call.name, call.input)[0]
        notice = await _last_body(turn, ("sandbox.replaced",), "hand", hand) if output.notice else {}
        checkpoint = await _last_body(turn, _CHECKPOINT_TYPES, "hand", hand) if output.checkpoint else {}
        news = outputs.news_of_hand(hand, output, notice.get("notice_id"), checkpoint.get("number", 0))
    for replaced in (each for each in news if each.type == "sandbox.replaced"):
        output = replace(output, content=events.text_content(f"[{replaced.body['text']}]\n") + output.content)
    result = events.result("agent.tool_use", call_id, output.content, output.is_error)
    await turn.append([*(entry("session.error", error=error) for error in output.errors), *news, result])
    return _as_response(result.body)


async def _logged_result(turn: Turn, call_id: str) -> Json:
    if not (result := await _last_body(turn, ("agent.tool_result",), "tool_use_id", call_id)):
        raise NotFound(f"The call {call_id} does not exist in this session.")
    return _as_response(result)


async def _last_body(turn: Turn, types: tuple[str, ...], field: str, value: str) -> Json:
    connection, key = turn.transaction.connection, turn.session["key"]
    return dict(
        loads(await connection.fetchval(SQL["last_body_beginning"], key, types, body_prefix(field, value)) or b"{}")
    )


def _as_response(result: Json) -> Json:
    return {"call_id": result["tool_use_id"], "content": result["content"], "is_error": result["is_error"]}
