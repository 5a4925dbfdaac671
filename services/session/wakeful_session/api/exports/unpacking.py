"""Makes a session from an export, in one transaction. Nothing in the file is trusted.

A hash counts only if its content came earlier in the same file, and no id of an object is kept.
"""

import asyncio
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TypeVar

import asyncpg
import msgspec
from asyncpg import Record
from pydantic import TypeAdapter, ValidationError

from wakeful import blobs, manifests
from wakeful.contracts.hands import Blob, Output
from wakeful.errors import InvalidRequest
from wakeful.ids import new_id
from wakeful.jsontext import Json, dumps, loads, loads_untrusted
from wakeful_session import file_store
from wakeful_session.api import files, forks, mounting, sessions, skill_archives
from wakeful_session.api.caller import Transaction
from wakeful_session.api.exports import archive, contents, founding, history
from wakeful_session.api.exports.archive import Member
from wakeful_session.api.exports.renaming import Renaming
from wakeful_session.api.exports.sizes import Sizes
from wakeful_session.api.resource_models import AnyResource, Resources
from wakeful_session.api.resources import ENVIRONMENTS, SESSIONS
from wakeful_session.log import Write
from wakeful_session.queries import SQL

T = TypeVar("T")

_NOT_RUN = (
    "This session was exported before this call had a result. It was not repeated here. "
    "It may have run, wholly or in part, before the export."
)
_LEFT_OUT = {
    "vaults": "Vaults ({}), with their credentials. The session has only the vaults named on import.",
    "repository_tokens": "Tokens of repositories ({}). Update each of those resources with a token.",
    "memory_stores": "Memory stores ({}). They are not mounted.",
    "queued_events": "Events that the agent had not taken yet ({}). Send them again.",
    "sandboxes": "The processes of running sandboxes ({}), and what those wrote after the last checkpoint.",
}
_RESOURCES: TypeAdapter[list[AnyResource]] = TypeAdapter(Resources)


async def unpack(transaction: Transaction, file: IO[bytes], choices: founding.Choices) -> Json:
    """`file` has passed `archive.verify`."""
    batches, renamed = archive.batches(file), Renaming()
    with _reading(contents.SESSION):
        (name, content), *_ = await asyncio.to_thread(next, batches, [("", b"")])
        if name != contents.SESSION:
            raise ValueError("it must come first")
        source = await asyncio.to_thread(_decode, content, contents.Session)
        session, starts = await founding.found(transaction, source, choices, renamed)
    importing = _Import(transaction, session, starts, renamed)
    while batch := await asyncio.to_thread(lambda: next(batches, None)):
        await importing.add(batch)
    with _reading("its log"):
        rendered = await importing.end(source.id)
    counts = msgspec.structs.asdict(source.left_out)
    rendered["wakeful"]["left_out"] = [_LEFT_OUT[name].format(count) for name, count in counts.items() if count]
    return rendered


class _Import:
    def __init__(
        self, transaction: Transaction, session: Record, starts: dict[str, str | None], renamed: Renaming
    ) -> None:
        self._transaction, self._connection = transaction, transaction.connection
        self._workspace = transaction.workspace
        self._session, self._key = session, session["key"]
        self._starts = starts
        self._renamed = renamed
        self._sizes = Sizes(transaction.settings.import_mb)
        self._has_checkpoints = False
        self._length = 0
        self._resource_types: set[str] = set()
        self._added: set[str] = set()  # what may come only once

    async def add(self, batch: list[Member]) -> None:
        folder = archive.folder_of(batch[0][0])
        self._has_checkpoints |= folder == contents.CHECKPOINTS
        if folder == contents.BLOBS and not self._has_checkpoints:  # Later, they would be missing from their sizes.
            new = await asyncio.to_thread(lambda: blobs.distinct([self._blob(*member) for member in batch]))
            await self._transaction.blobs.put_and_hold(self._connection, self._workspace, new)
            return
        adders = {
            contents.EVENTS: self._add_events,
            contents.CHECKPOINTS: self._add_checkpoint,
            contents.FILES: self._add_files,
            contents.SKILLS: self._add_skill,
        }
        for name, content in batch:
            with _reading(name):
                if folder not in adders:
                    raise ValueError("it does not belong here")
                self._sizes.count("the database", len(content))
                await adders[folder](content)

    async def end(self, source_id: str) -> Json:
        """Brings the log to rest, as for a fork."""
        transaction, connection, session_id = self._transaction, self._connection, self._session["id"]
        for hand_id, checkpoint_id in self._starts.items():
            if checkpoint_id and not await connection.fetchval(SQL["start_from_checkpoint"], hand_id, checkpoint_id):
                raise ValueError("a hand's checkpoint is not in the file")
        if await connection.fetchval(SQL["has_repeated_event"], self._key):
            raise ValueError("two events have the same id")
        await connection.execute("UPDATE sessions SET length = $2 WHERE key = $1", self._key, self._length)
        session = await SESSIONS.reread(transaction, session_id)
        environment = await ENVIRONMENTS.reread(transaction, session["environment_id"])
        sessions.check_fit(loads(environment["document"]), loads(session["agent"]), self._resource_types)
        # The logged prompt tells of another server's resources, and its tools would go to the model unchecked.
        closing = await forks.closing_entries(transaction, session, session, _NOT_RUN, new_prompt=True)
        closing[-1].body["session_id"] = source_id
        await transaction.append(Write(session_id, closing))
        return sessions.render(await SESSIONS.reread(transaction, session_id))

    def _blob(self, name: str, compressed: bytes) -> Blob:
        with _reading(name):
            chunk = blobs.expanded(compressed, file_store.CHUNK_BYTES)
            (blob,) = blobs.to_blobs([chunk])
            if not chunk or name != f"{contents.BLOBS}/{blob.hash.hex()}.zst":
                raise ValueError("its content does not have that hash")
        self._sizes.add_blob(blob.hash, len(chunk))
        return blob

    async def _add_events(self, content: bytes) -> None:
        def to_rows() -> list[tuple[object, ...]]:
            page = enumerate(_decode(content, list[contents.Event]), self._length)
            return [history.row_of(event, at, self._renamed, self._session["updated_at"]) for at, event in page]

        if rows := await asyncio.to_thread(to_rows):
            await self._connection.execute(SQL["import_events"], self._key, self._workspace, *zip(*rows, strict=True))
            self._length += len(rows)

    async def _add_checkpoint(self, content: bytes) -> None:
        def check() -> tuple[object, ...]:
            checkpoint = msgspec.json.decode(content, type=contents.Checkpoint)
            self._sizes.of(checkpoint.hashes)
            self._sizes.add_manifest(manifest := blobs.expanded(checkpoint.manifest, manifests.MAX_BYTES))
            ids = (each and self._renamed("ckpt", each) for each in (checkpoint.id, checkpoint.parent))
            return *ids, checkpoint.number, manifests.to_stored(manifest), checkpoint.hashes

        # They last for as long as the hand that they name, and all of a session's hands end together.
        if not (owner := next(iter(self._starts), None)):
            raise ValueError("a self-hosted session has no checkpoints")
        columns = await asyncio.to_thread(check)
        if not await self._connection.fetchval(SQL["import_checkpoint"], self._workspace, owner, *columns):
            raise ValueError("its parent does not come before it")

    async def _add_files(self, content: bytes) -> None:
        self._only_once(contents.FILES)
        transaction, listed = self._transaction, await asyncio.to_thread(_decode, content, contents.Files)
        uploads = {new_id("file"): mount for mount in listed.mounts}
        resources = _RESOURCES.validate_python(
            [
                *(each | {"type": "github_repository", "authorization_token": None} for each in listed.repositories),
                *({"type": "file", "file_id": id, "mount_path": mount.mount_path} for id, mount in uploads.items()),
            ]
        )
        self._resource_types |= {each.type for each in resources}
        for id, mount in uploads.items():
            size = self._sizes.count("sandboxes", self._sizes.of(mount.hashes))
            document = files.described(mount.filename, mount.mime_type, size)
            await files.FILES.insert(transaction, id, document, kind="upload", hashes=mount.hashes)
        await mounting.add(transaction, self._key, resources)
        for id in uploads:  # The session has its copies.
            await files.remove(transaction, id)

        def to_row(output: contents.Output) -> tuple[object, ...]:
            size = self._sizes.count("outputs", self._sizes.of(output.hashes))
            document = file_store.of_output(Output(output.place.partition(":")[2], size, None))
            return new_id("file"), self._workspace, dumps(document), self._key, output.place, output.hashes

        await self._connection.executemany(
            SQL["add_outputs"], await asyncio.to_thread(list, map(to_row, listed.outputs))
        )

    async def _add_skill(self, content: bytes) -> None:
        listed = await asyncio.to_thread(_decode, content, contents.Skill)
        skill = await asyncio.to_thread(skill_archives.pack, [("skill.zip", io.BytesIO(listed.archive))])
        self._only_once(f"the skill {skill.name}")
        self._sizes.count("sandboxes", skill.size)
        self._resource_types.add("skill")
        file_id = await files.store(self._transaction, f"{skill.name}.zip", "application/zip", skill.archive, "skill")
        owners = [each and self._renamed("agent", each) for each in listed.agent_ids]
        document = {"name": skill.name, "description": skill.description}
        await mounting.add_skill(self._transaction, self._key, document, file_id, owners)
        await files.remove(self._transaction, file_id)

    def _only_once(self, what: str) -> None:
        if what in self._added:
            raise ValueError(f"{what} is there twice")
        self._added.add(what)


def _decode(content: bytes, kind: type[T]) -> T:
    return msgspec.convert(loads_untrusted(content), kind)


@contextmanager
def _reading(part: str) -> Iterator[None]:
    """Code that is written for our own data meets a stranger's here, so its stumbles are the file's fault."""
    refusal = f"The file cannot be imported: {part}"
    try:
        yield
    except ValidationError as invalid:
        problem = invalid.errors()[0]
        where, message = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
        raise InvalidRequest(f"{refusal}: {where[:200]}: {message[:400]}.") from None
    except ValueError as error:
        raise InvalidRequest(f"{refusal}: {str(error)[:400]}.") from None
    except (
        *(LookupError, TypeError, AttributeError),
        *(asyncpg.DataError, asyncpg.UniqueViolationError, asyncpg.ProgramLimitExceededError),
    ) as error:
        raise InvalidRequest(f"{refusal} is malformed ({type(error).__name__}: {str(error)[:200]}).") from None
