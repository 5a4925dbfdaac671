"""The records of hands, of their checkpoints and of the blobs in those. The statements are in `sql/`."""

from datetime import timedelta

import msgspec

from wakeful.contracts.hands import (
    Blob,
    Census,
    Checkpoint,
    Hand,
    Mount,
    NewCheckpoint,
    Notice,
    Output,
    Recipe,
    StoredCheckpoint,
)
from wakeful.contracts.memory import Change, Sync
from wakeful.contracts.session import LEASE_SECONDS
from wakeful.database import Database
from wakeful.errors import LeaseLost, Outdated, TooLarge
from wakeful.jsontext import dumps, loads
from wakeful_session import file_store, memories
from wakeful_session.blob_store import BlobStore, columns
from wakeful_session.projection import calls_needing
from wakeful_session.queries import SQL

_TEMPLATE = "template-"
_CHAIN_PAGE_BYTES = 4 * 2**20


def body_prefix(field: str, value: str) -> bytes:
    """How the body of an entry begins if this is its first field."""
    return dumps({field: value})[:-1]


class Hands:
    """Implements `wakeful.contracts.hands.HandRecords`."""

    def __init__(self, database: Database, blobs: BlobStore) -> None:
        self.database = database
        self.blobs = blobs

    async def get_hand(self, hand_id: str) -> Hand:
        row = await self.database.fetchrow(SQL["hand"], hand_id)
        if row is None:
            raise LeaseLost(f"The hand {hand_id} has ended, or has been passed on.")
        return Hand(
            **{name: row[name] for name in ("id", "session_id", "name", "fence", "incarnation", "box", "boot_id")},
            since=row["since"],
            recipe=msgspec.json.decode(row["recipe"], type=Recipe),
            has_own_tools=bool(loads(row["tools"])),
            notice=row["notice"] and msgspec.json.decode(row["notice"], type=Notice),
            checkpoint=row["checkpoint"] and Checkpoint(row["checkpoint"], row["checkpoint_number"]),
        )

    async def assign_box(self, hand: Hand, box: str, boot_id: str) -> Hand:
        await self.database.fetch(SQL["assign_box"], hand.id, hand.incarnation, box, boot_id)
        return await self.get_hand(hand.id)

    async def vacate(self, hand: Hand, notice: Notice, calls_were_open: bool, keep_box: bool) -> bool:
        arguments = hand.id, hand.incarnation, dumps(notice), calls_were_open, keep_box
        return bool(await self.database.fetchval(SQL["vacate"], *arguments))

    async def are_logged(self, hand_id: str, calls: dict[str, int]) -> bool:
        session = await self.database.fetchrow(SQL["holder_of"], hand_id)
        if session is None or (
            session["status"] == "idle" and not calls_needing(session["open_calls"], "execution", "job")
        ):
            return True
        return all([await self.has_result(session["key"], *call) for call in calls.items()])

    async def has_result(self, session: int, call_id: str, position: int) -> bool:
        prefix = body_prefix("tool_use_id", call_id)
        return bool(await self.database.fetchval(SQL["has_result"], session, position, prefix))

    async def census(self, service_id: str, boxes: list[str]) -> Census:
        (row,) = await self.database.fetch(SQL["census"], service_id, boxes, timedelta(seconds=LEASE_SECONDS))
        return Census(dict(row["hands"]), row["services"])

    async def wanted_recipes(self, keys: list[str]) -> list[str]:
        return [row[0] for row in await self.database.fetch(SQL["wanted_recipes"], keys)]

    async def has_template(self, name: str) -> bool:
        return bool(await self.database.fetchval(SQL["has_template"], _TEMPLATE + name))

    async def save_template(self, hand_id: str, name: str, hashes: list[bytes]) -> None:
        async with self.database.transaction() as connection:
            if not (hand := await connection.fetchrow(SQL["hand"], hand_id)):
                raise LeaseLost(f"The hand {hand_id} has ended, or has been passed on.")
            await self.blobs.hold(connection, hand["workspace"], hashes)
            await connection.execute(SQL["save_template"], hand_id, _TEMPLATE + name, hashes)

    async def read_template(self, name: str, page: int) -> list[bytes]:
        return await file_store.page_of(self.blobs, self.database, _TEMPLATE + name, page)

    async def prune_templates(self) -> None:
        templates = await self.database.fetch(SQL["templates"])
        wanted = set(await self.wanted_recipes([row["recipe_key"] for row in templates]))
        unused = [row["id"] for row in templates if row["is_superseded"] or row["recipe_key"] not in wanted]
        await self.database.fetch(SQL["remove_templates"], unused)

    async def store_blobs(self, hand_id: str, blobs: list[Blob]) -> None:
        if workspace := await self.database.fetchval(SQL["workspace_of_hand"], hand_id):
            await self.blobs.put(self.database, workspace, blobs)

    async def get_blobs(self, hand_id: str, hashes: list[bytes]) -> list[Blob]:
        workspace = await self.database.fetchval(SQL["workspace_of_hand"], hand_id)
        return await self.blobs.get(self.database, workspace, hashes)

    async def save_checkpoint(self, new: NewCheckpoint) -> None:
        in_same_commit = new.last_blobs
        if self.blobs.packs and new.last_blobs:
            await self.store_blobs(new.hand_id, new.last_blobs)
            in_same_commit = []
        outcome = await self.database.fetchval(
            SQL["save_checkpoint"],
            *(new.hand_id, new.box, new.checkpoint.id, new.parent, new.checkpoint.number, new.manifest),
            *(new.hashes, *columns(in_same_commit), new.size, new.max_history),
        )
        if outcome == "fenced":
            raise LeaseLost(f"The box {new.box} no longer serves the hand {new.hand_id}.")
        if outcome == "outdated":
            raise Outdated("The checkpoint was overtaken, or a blob of it has been collected.")
        if outcome == "full":
            raise TooLarge(f"the checkpoints of this sandbox would pass {new.max_history // 2**20:,} MB in all")

    async def get_checkpoints(self, hand_id: str, last_id: str, after: int) -> list[StoredCheckpoint]:
        rows = await self.database.fetch(SQL["checkpoint_chain"], hand_id, last_id, after, _CHAIN_PAGE_BYTES)
        return [StoredCheckpoint(*row) for row in rows]

    async def record_outputs(self, hand_id: str, outputs: list[Output], are_all: bool) -> None:
        await file_store.record_outputs(self.database, hand_id, outputs, are_all)

    async def get_mounts(self, hand_id: str) -> list[Mount]:
        mounts = []
        for row in await self.database.fetch(SQL["mounts"], hand_id):
            document = loads(row["document"])
            store = document.get("memory_store_id"), document.get("access") == "read_write"
            mounts.append(Mount(row["id"], row["kind"], document["mount_path"], *store, document.get("size_bytes", 0)))
        return mounts

    async def read_mount(self, hand_id: str, mount_id: str, page: int) -> list[bytes]:
        mount = await self.database.fetchrow(SQL["mount"], hand_id, mount_id)
        return await file_store.page_of(self.blobs, self.database, mount["file_id"], page) if mount else []

    async def sync_memory(self, hand_id: str, mount_id: str, since: int, changes: list[Change]) -> Sync:
        async with self.database.transaction() as connection:
            if not (mount := await connection.fetchrow(SQL["mount"], hand_id, mount_id)):
                raise LeaseLost(f"The hand {hand_id} has ended, or has been passed on.")
            document = loads(mount["document"])
            store = mount["workspace"], document["memory_store_id"], mount["session_id"]
            return await memories.sync(connection, *store, since, changes if document["access"] == "read_write" else [])

    async def collect(self) -> None:
        """Removes the checkpoints of deleted sessions, unless a fork needs them, and then the blobs that none names."""
        await self.database.fetch(SQL["remove_expired_files"])
        await self.database.fetch(SQL["end_work_tokens"])
        while await self._collect_hand():
            pass
        while await self.blobs.collect(self.database):
            pass

    async def _collect_hand(self) -> bool:
        async with self.database.transaction() as connection:
            if hand := await connection.fetchrow(SQL["forget_unheld_hand"]):
                await connection.execute(SQL["remove_unreachable_checkpoints"], *hand)
        return hand is not None
