"""Gives a session its resources and skills. Files and skills are copied, so that it outlasts them."""

import re
from datetime import UTC, datetime

from asyncpg import Record

from wakeful import toolset
from wakeful.contracts.hands import MEMORY, SKILLS
from wakeful.errors import InvalidRequest, NotFound
from wakeful.events import Entry, entry
from wakeful.ids import new_id
from wakeful.jsontext import Json, loads
from wakeful_session.api import skills
from wakeful_session.api.caller import Transaction
from wakeful_session.api.files import FILES
from wakeful_session.api.memory_stores import MEMORY_STORES
from wakeful_session.api.resource_models import AnyResource, File, MemoryStore, Repository
from wakeful_session.api.resources import RESOURCES
from wakeful_session.queries import SQL


async def add(transaction: Transaction, session: int, resources: list[AnyResource]) -> None:
    slugs: set[str] = set()
    for each in resources:
        if isinstance(each, Repository):
            await _add_repository(transaction, session, each)
        elif isinstance(each, File):
            await add_file(transaction, session, each)
        else:
            await _add_memory_store(transaction, session, each, slugs)


async def add_file(transaction: Transaction, session: int, file: File) -> Record:
    size = loads((await FILES.reread(transaction, file.file_id))["document"])["size_bytes"]
    copy_id = await _copy_file(transaction, file.file_id, "mount", session)
    return await _insert(transaction, session, "file", {"mount_path": file.path(), "size_bytes": size}, file_id=copy_id)


async def add_skills(transaction: Transaction, session: int, agent: Json) -> None:
    """Those of its roster too, since threads share a sandbox."""
    mounted: dict[str, tuple[Record, list[str]]] = {}
    for owner_id, owner in [("", agent), *((each["id"], each) for each in toolset.roster(agent))]:
        check_can_read_skills(owner)
        for wanted in owner["skills"]:
            version = await _version_of(transaction, wanted)
            # They share a folder, so the coordinator's version, or else the first member's, serves all.
            first, owners = mounted.setdefault(name := loads(version["document"])["name"], (version, []))
            if first["skill_id"] != version["skill_id"]:
                raise InvalidRequest(f"agent: two skills are named {name}.")
            owners.append(owner_id)
    for version, owners in mounted.values():
        await add_skill(transaction, session, loads(version["document"]), version["file_id"], owners)


async def add_skill(transaction: Transaction, session: int, skill: Json, file_id: str, owners: list[str]) -> None:
    document = skill | {"mount_path": f"{SKILLS}/{skill['name']}", "agent_ids": owners}
    copy_id = await _copy_file(transaction, file_id, "skill", session)
    await _insert(transaction, session, "skill", document, file_id=copy_id)


def check_can_read_skills(agent: Json) -> None:
    if agent["skills"] and not toolset.enabled_tool(agent["tools"], "read"):
        raise InvalidRequest(f"agent: {agent['name']} has skills, and so needs the `read` tool.")


async def copy(transaction: Transaction, parent: Record, fork: int, length: int, with_skills: bool) -> list[Entry]:
    """What the parent had when its log had this length. Returns a removal for each file that it has lost since."""
    changes = ["resource.added", "resource.removed"]
    later = await transaction.connection.fetch(SQL["events_of_types"], parent["key"], length, parent["length"], changes)
    first_change = {loads(row["body"])["mount_path"]: row["type"] for row in reversed(later)}
    listing = "SELECT * FROM resources WHERE session = $1 AND (kind <> 'skill' OR $2) ORDER BY created_at"
    for resource in await transaction.connection.fetch(listing, parent["key"], with_skills):
        if loads(resource["document"])["mount_path"] in first_change:
            continue
        kind, file_id = resource["kind"], resource["file_id"]
        has_token = resource["has_token"] and not parent["archived_at"]  # Archiving wiped it.
        file_id = file_id and await _copy_file(transaction, file_id, "skill" if kind == "skill" else "mount", fork)
        copied = await _insert(transaction, fork, kind, loads(resource["document"]), has_token, file_id)
        if has_token:
            await transaction.peers.vault.copy_token(resource["id"], copied["id"])
    return [entry(change, mount_path=path) for path, change in first_change.items() if change == "resource.removed"]


async def _version_of(transaction: Transaction, wanted: Json) -> Record:
    try:
        skill = await skills.SKILLS.reread(transaction, wanted["skill_id"])
    except NotFound as missing:
        hint = (
            " Wakeful ships no built-in skills; its operator can register them."
            if wanted["type"] == "anthropic"
            else ""
        )
        raise NotFound(f"agent.skills: {missing}{hint}") from None
    return await skills.find_version(transaction.connection, skill, wanted["version"])


async def _add_repository(transaction: Transaction, session: int, repository: Repository) -> None:
    checkout, token = repository.checkout and repository.checkout.model_dump(), repository.authorization_token
    document = {"url": repository.url, "mount_path": repository.folder(), "checkout": checkout}
    row = await _insert(transaction, session, repository.type, document, has_token=bool(token))
    if token:
        await transaction.peers.vault.save_secret(row["id"], {"token": token})


async def _add_memory_store(transaction: Transaction, session: int, wanted: MemoryStore, slugs: set[str]) -> None:
    store = loads((await MEMORY_STORES.lock_unarchived(transaction, wanted.memory_store_id, "KEY SHARE"))["document"])
    if wanted.memory_store_id in slugs:
        raise InvalidRequest(f"resources: the memory store {wanted.memory_store_id} is listed twice.")
    slug = re.sub(r"[^a-z0-9]+", "-", store["name"].lower()).strip("-")[:200] or "memory"
    slug = next(each for each in (slug, *(f"{slug}-{number}" for number in range(2, 20))) if each not in slugs)
    slugs |= {slug, wanted.memory_store_id}
    named = {"name": store["name"], "description": store["description"] or "", "mount_path": f"{MEMORY}/{slug}"}
    document = wanted.model_dump(exclude={"type"}) | {"access": wanted.access or "read_write"} | named
    await _insert(transaction, session, wanted.type, document)


async def _copy_file(transaction: Transaction, file_id: str, kind: str, session: int) -> str:
    if not (copy_id := await transaction.connection.fetchval(SQL["copy_file"], file_id, new_id("file"), kind, session)):
        raise NotFound(f"The file {file_id} does not exist.")
    return str(copy_id)


async def _insert(
    transaction: Transaction,
    session: int,
    kind: str,
    document: Json,
    has_token: bool = False,
    file_id: str | None = None,
) -> Record:
    columns = {"session": session, "kind": kind, "has_token": has_token, "file_id": file_id}
    return await RESOURCES.insert(transaction, new_id("sesrsc"), document, created_at=datetime.now(UTC), **columns)
