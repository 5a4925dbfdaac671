"""Makes an imported session's row, with its agent, environments and hands. Each is checked as a client's would be."""

from asyncpg import Record
from pydantic import Field

from wakeful import toolset
from wakeful.contracts.hands import MAIN
from wakeful.jsontext import Json, dumps
from wakeful_session.api import agents, environments, hands, paging, sessions
from wakeful_session.api.agent_models import AgentCreate
from wakeful_session.api.caller import Transaction
from wakeful_session.api.environment_models import EnvironmentCreate
from wakeful_session.api.exports import contents
from wakeful_session.api.exports.renaming import Renaming
from wakeful_session.api.fields import Id
from wakeful_session.api.resources import ENVIRONMENTS


class Choices(paging.Query):
    environment_id: Id | None = Field(None, description="Default: a new one, as the file defines it.")
    vault_ids: list[Id] = Field([], alias="vault_ids[]", max_length=50)


async def found(
    transaction: Transaction, source: contents.Session, choices: Choices, renamed: Renaming
) -> tuple[Record, dict[str, str | None]]:
    """Also gives each new hand's id, with that of the checkpoint that it is to start from."""
    made = {dumps(source.environment): choices.environment_id} if choices.environment_id else {}

    async def environment_for(definition: Json) -> Record:
        if (key := dumps(definition)) not in made:
            made[key] = (await environments.create(transaction, EnvironmentCreate.model_validate(definition)))["id"]
        return await ENVIRONMENTS.lock_unarchived(transaction, made[key], "SHARE")

    environment, agent = await environment_for(source.environment), await _agent(transaction, source, renamed)
    chosen = {"environment_id": environment["id"], "vault_ids": choices.vault_ids}
    body = sessions.SessionCreate.model_validate(
        sessions.SessionFields.model_validate(source.settings).model_dump()
        | chosen
        | {"agent": renamed("agent", source.agent_id)}
    )
    session = await sessions.insert(transaction, body, (body.agent.id, 1, agent, True), environment, source.thread_id)

    held = [hand.name for hand in source.hands if hand.held_until is None]
    if len(held) > hands.MAX_HANDS or len(set(held)) < len(held):
        raise ValueError(f"a session has at most {hands.MAX_HANDS} hands, each with a name of its own")
    if source.hands and session["is_self_hosted"]:
        raise ValueError("a session that has had sandboxes cannot go on in a self-hosted environment")
    starts: dict[str, str | None] = {}
    for hand in source.hands:
        its_own = await environment_for(hand.environment)
        name = hands.HandCreate(name=hand.name, environment_id=its_own["id"]).name
        hand_id = await hands.add(transaction, session["key"], name, its_own, hand.held_from, hand.held_until)
        starts[hand_id] = hand.checkpoint and renamed("ckpt", hand.checkpoint)
    if MAIN not in held and not session["is_self_hosted"]:
        starts[await hands.add(transaction, session["key"], MAIN, environment)] = None
    return session, starts


async def _agent(transaction: Transaction, source: contents.Session, renamed: Renaming) -> Json:
    """Saves it and its roster, and returns the session's own document. Only that names skills, which it has mounted."""

    def checked(document: Json, **changes: object) -> AgentCreate:
        fields = {name: value for name, value in document.items() if name not in ("type", "id", "version")}
        return AgentCreate.model_validate(fields | changes)

    roster = toolset.roster(source.agent)
    references = [{"type": "agent", "id": renamed("agent", each["id"]), "version": 1} for each in roster]
    multiagent = {"type": "coordinator", "agents": references} if roster else None
    agent, members = checked(source.agent, multiagent=multiagent).document(), []
    for reference, member in zip(references, roster, strict=True):
        document = checked(member, multiagent=None).document()
        members.append(
            reference | {name: document[name] for name in document if name not in ("metadata", "multiagent")}
        )
        if member["id"] != source.agent_id:
            await agents.create(transaction, checked(member, multiagent=None, skills=[]), str(reference["id"]))
    await agents.create(
        transaction, checked(source.agent, multiagent=multiagent, skills=[]), renamed("agent", source.agent_id)
    )
    return agent | {"multiagent": {"type": "coordinator", "agents": members}} if members else agent
