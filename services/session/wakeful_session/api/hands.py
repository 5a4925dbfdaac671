"""Beyond the hosted API: a session's named sandboxes."""

from typing import Annotated

from asyncpg import Record
from fastapi import APIRouter, Response
from pydantic import Field

from wakeful import events
from wakeful.contracts.hands import MAIN
from wakeful.errors import Conflict, InvalidRequest, NotFound
from wakeful.ids import new_id
from wakeful.jsontext import Json, dumps, loads
from wakeful_session.api import inherited_outputs
from wakeful_session.api.caller import Caller, Route, Transaction, json_response
from wakeful_session.api.environment_models import is_self_hosted, recipe_of
from wakeful_session.api.fields import Body, HandName, Id
from wakeful_session.api.resources import ENVIRONMENTS, SESSIONS, check_at_rest
from wakeful_session.log import Write
from wakeful_session.projection import calls_needing
from wakeful_session.queries import SQL

router = APIRouter(prefix="/v1/sessions/{session_id}/hands", tags=["wakeful"], route_class=Route)

MAX_HANDS = 16

_PASSED_ON = ("box", "boot_id", "checkpoint", "checkpoint_number", "incarnation")


class HandCreate(Body):
    name: HandName
    environment_id: Id


class HandPass(Body):
    session_id: Id
    name: HandName | None = Field(None, description="Its name in that session. Default: the same as here.")


Hands = Annotated[list[HandCreate], Field(max_length=MAX_HANDS - 1)]


def render(name: str, environment_id: str, has_box: bool, checkpoint_id: str | None) -> Json:
    return {"name": name, "environment_id": environment_id, "running": has_box, "checkpoint_id": checkpoint_id}


async def add(
    transaction: Transaction, session: int, name: str, environment: Record, position: int = -1, until: int | None = None
) -> str:
    document = loads(environment["document"])
    if is_self_hosted(document):
        raise InvalidRequest(f"environment_id: {environment['id']} is self-hosted, and so can only be a session's own.")
    hand_id, recipe = new_id("hand"), recipe_of(document, transaction.workspace)
    await transaction.connection.execute(
        SQL["add_hand"],
        *(hand_id, transaction.workspace, session, name, position, until, environment["id"]),
        *(dumps(document["description"]), dumps(document["config"]["networking"]), dumps(recipe), recipe.key),
        dumps(document.get("wakeful", {}).get("tools", [])),
    )
    return hand_id


async def find(caller: Caller, session: Record, name: str) -> Record:
    return named(await caller.sessions.database.fetch(SQL["held_hands"], session["key"]), name)


@router.post("")
async def create_hand(caller: Caller, session_id: str, body: HandCreate) -> Response:
    async def create(transaction: Transaction) -> Json:
        session = await _lock_at_rest(transaction, session_id)
        environment = await ENVIRONMENTS.lock_unarchived(transaction, body.environment_id, "SHARE")
        _check_room(await transaction.connection.fetch(SQL["held_hands"], session["key"]), body.name)
        await add(transaction, session["key"], body.name, environment, session["length"])
        await transaction.append(Write(session_id, [events.entry("sandbox.added", hand=body.name)]))
        return render(body.name, body.environment_id, False, None)

    return await caller.commit(create)


@router.post("/{hand_name}/pass")
async def pass_hand(caller: Caller, session_id: str, hand_name: str, body: HandPass) -> Response:
    """Gives the hand, with its files and processes, to another session. Both must be idle."""

    async def hand_over(transaction: Transaction) -> Json:
        connection = transaction.connection
        locked = {id: await _lock_at_rest(transaction, id) for id in sorted({session_id, body.session_id})}
        giver, taker, name = locked[session_id], locked[body.session_id], body.name or hand_name
        hand_id = named(await connection.fetch(SQL["held_hands"], giver["key"]), hand_name)["id"]
        if giver is taker:
            raise InvalidRequest("session_id: must be another session.")
        await _make_room(transaction, taker, name)

        (hand,) = await connection.fetch(SQL["end_holding"], hand_id, giver["length"])
        if hand_name == MAIN:
            await connection.execute(
                SQL["copy_hand"], hand_id, new_id("hand"), giver["key"], MAIN, giver["length"], None
            )
        taken = new_id("hand")
        await connection.execute(SQL["copy_hand"], hand_id, taken, taker["key"], name, taker["length"], None)
        await connection.execute(SQL["take_over"], taken, *(hand[column] for column in _PASSED_ON))

        files = {"checkpoint_id": hand["checkpoint"], "number": hand["checkpoint_number"]}
        received = events.entry(
            "sandbox.added", hand=name, from_session_id=session_id, running=bool(hand["box"]), **files
        )
        passed = events.entry("sandbox.passed", hand=hand_name, to_session_id=taker["id"])
        await transaction.append(Write(taker["id"], [received]))
        await transaction.append(Write(session_id, [passed]))
        return render(name, hand["environment_id"], bool(hand["box"]), hand["checkpoint"])

    response = await caller.commit(hand_over)
    await inherited_outputs.record(caller, body.session_id, body.name or hand_name)
    return response


@router.post("/{hand_name}/release")
async def release_hand(caller: Caller, session_id: str, hand_name: str) -> Response:
    """Saves its files and ends its processes now, as idling would."""
    session = await SESSIONS.get(caller, session_id)
    if session["archived_at"]:
        raise InvalidRequest(f"The session {session_id} is archived.")
    await caller.sandbox.release((await find(caller, session, hand_name))["id"])
    hand = await find(caller, session, hand_name)
    return json_response(render(hand_name, hand["environment_id"], bool(hand["box"]), hand["checkpoint"]))


async def _lock_at_rest(transaction: Transaction, session_id: str) -> Record:
    """So its next owner reads its hands anew, and has an epoch above that of any earlier holder."""
    session = await SESSIONS.lock_unarchived(transaction, session_id)
    check_at_rest(session, "given or relieved of a hand")
    if session["is_self_hosted"]:
        raise InvalidRequest(f"The session {session_id} is self-hosted: its only hand is its worker.")
    if calls_needing(session["open_calls"], "confirmation"):  # Once allowed, it would run on another hand.
        raise InvalidRequest("A session cannot be given or relieved of a hand while a call waits for confirmation.")
    return session


async def _make_room(transaction: Transaction, session: Record, name: str) -> None:
    """A hand that has never been used gives way, so that a session can be handed its `main`."""
    held = []
    for hand in await transaction.connection.fetch(SQL["held_hands"], session["key"]):
        if hand["name"] == name and not (hand["box"] or hand["checkpoint"]):
            await transaction.connection.execute(SQL["end_holding"], hand["id"], session["length"])
        else:
            held.append(hand)
    _check_room(held, name)


def _check_room(held: list[Record], name: str) -> None:
    if any(hand["name"] == name for hand in held):
        raise Conflict(f"name: the session has a hand named {name} already.")
    if len(held) >= MAX_HANDS:
        raise InvalidRequest(f"A session has at most {MAX_HANDS} hands.")


def named(held: list[Record], name: str) -> Record:
    for hand in held:
        if hand["name"] == name:
            return hand
    raise NotFound(f"The hand {name[:100]} does not exist in this session.")
