"""Writes a session's export, from one snapshot of the database."""

import asyncio
import io
from collections.abc import AsyncIterator

from asyncpg import Record

from wakeful import events
from wakeful.jsontext import Json, dumps, loads
from wakeful_session import file_store, log
from wakeful_session.api.caller import Transaction
from wakeful_session.api.exports import archive, contents
from wakeful_session.api.exports.archive import Member
from wakeful_session.api.resources import ENVIRONMENTS, SESSIONS
from wakeful_session.queries import SQL

_ROWS_PER_PAGE = 32
_HASH_BYTES = 32


async def pack(transaction: Transaction, session_id: str, writer: archive.Writer) -> None:
    """`transaction` must be a snapshot."""
    async for members in _members(transaction, await SESSIONS.reread(transaction, session_id)):
        await asyncio.to_thread(writer.add, members)
    await asyncio.to_thread(writer.end)


async def _members(transaction: Transaction, session: Record) -> AsyncIterator[list[Member]]:
    """Each comes after the members that it builds on."""
    connection, key, workspace = transaction.connection, session["key"], transaction.workspace
    hands = await connection.fetch(SQL["exported_hands"], key)
    resources = await connection.fetch(SQL["exported_resources"], key)
    environment = loads((await ENVIRONMENTS.reread(transaction, session["environment_id"]))["document"])
    yield [(contents.SESSION, dumps(_session(session, environment, hands, resources)))]

    checkpoint_ids, start = [hand["checkpoint"] for hand in hands], 0
    while start < session["length"]:
        page, _ = await log.read(connection, log.Selection(key, start, session["length"]))
        checkpoint_ids += [loads(each.body).get("checkpoint_id") for each in page if each.type.startswith("sandbox.")]
        yield [(f"{contents.EVENTS}/{start:010}.json", b"[%b]" % b",\n".join(each.log_json() for each in page))]
        start += len(page)

    checkpoints = await connection.fetchval(SQL["exported_checkpoint_keys"], workspace, checkpoint_ids)
    hashes = io.BytesIO(await connection.fetchval(SQL["exported_hashes"], workspace, checkpoints, key))
    while wanted := [digest for _ in range(_ROWS_PER_PAGE) if (digest := hashes.read(_HASH_BYTES))]:
        blobs = await transaction.blobs.get(connection, workspace, wanted)
        yield [(f"{contents.BLOBS}/{blob.hash.hex()}.zst", blob.data) for blob in blobs]
    for first in range(0, len(checkpoints), _ROWS_PER_PAGE):
        rows = await connection.fetch(SQL["exported_checkpoints"], checkpoints[first : first + _ROWS_PER_PAGE])
        yield [(f"{contents.CHECKPOINTS}/{row['id']}.json", dumps(contents.Checkpoint(*row))) for row in rows]

    yield [(contents.FILES, dumps(_files(resources, await connection.fetch(SQL["outputs_of"], key))))]
    for resource in filter(lambda each: each["kind"] == "skill", resources):
        skill = loads(resource["document"])
        zipped = b"".join(
            [chunk async for chunk in file_store.read(transaction.blobs, connection, resource["file_id"])]
        )
        yield [(f"{contents.SKILLS}/{skill['name']}.json", dumps(contents.Skill(skill["agent_ids"], zipped)))]


def _session(session: Record, environment: Json, hands: list[Record], resources: list[Record]) -> contents.Session:
    held = [
        contents.Hand(hand["name"], _environment_of(hand), hand["held_from"], hand["held_until"], hand["checkpoint"])
        for hand in hands
    ]
    return contents.Session(
        id=session["id"],
        thread_id=session["thread_id"],
        settings=loads(session["document"]) | {"budget": events.budget_object(session["budget"])},
        agent_id=session["agent_id"],
        agent=loads(session["agent"]),
        environment=held[0].environment if held else environment,
        hands=held,
        left_out=contents.LeftOut(
            vaults=len(session["vault_ids"]),
            repository_tokens=sum(each["has_token"] for each in resources),
            memory_stores=sum(each["kind"] == "memory_store" for each in resources),
            queued_events=session["queued_events"],
            sandboxes=sum(bool(hand["box"]) for hand in hands),
        ),
    )


def _environment_of(hand: Record) -> Json:
    """As it was when the hand was made, in the form that creates one."""
    current: Json = loads(hand["environment"])
    options = loads(hand["recipe"])
    options.pop("key", None)
    config = {"type": "cloud", "networking": loads(hand["networking"]), "packages": options.pop("packages", {})}
    return current | {"description": loads(hand["description"]), "config": config, "wakeful": options}


def _files(resources: list[Record], outputs: list[Record]) -> contents.Files:
    files = contents.Files([], [], [contents.Output(*row) for row in outputs])
    for resource in resources:
        document = loads(resource["document"])
        if resource["kind"] == "github_repository":
            files.repositories.append(document)
        elif resource["kind"] == "file":
            file = loads(resource["file"])
            mount = contents.Mount(document["mount_path"], file["filename"], file["mime_type"], resource["hashes"])
            files.mounts.append(mount)
    return files
