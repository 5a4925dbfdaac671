"""The JSON members of an export. What a client could also write is plain JSON here, for its own model to check."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from wakeful.jsontext import Json
from wakeful_session.file_store import MAX_OUTPUTS

SESSION, FILES = "session.json", "files.json"
EVENTS, BLOBS, CHECKPOINTS, SKILLS = "events", "blobs", "checkpoints", "skills"  # folders

_Id = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{1,128}\Z")]
_Position = Annotated[int, Meta(ge=-1, lt=2**53)]
_Count = Annotated[int, Meta(ge=0, lt=2**31)]


class Hand(Struct):
    name: str
    environment: Json
    held_from: _Position
    held_until: _Position | None
    checkpoint: _Id | None


class LeftOut(Struct):
    vaults: _Count
    repository_tokens: _Count
    memory_stores: _Count
    queued_events: _Count
    sandboxes: _Count


class Session(Struct):
    id: _Id
    thread_id: _Id
    settings: Json  # its title, metadata and budget
    agent_id: _Id
    agent: Json
    environment: Json
    hands: Annotated[list[Hand], Meta(max_length=1000)]
    left_out: LeftOut


class Event(Struct):
    id: _Id
    type: Annotated[str, Meta(pattern=r"^[!-~]{1,256}\Z")]
    processed_at: Annotated[datetime, Meta(tz=True)]
    data: Json
    thread_id: _Id | None = None


class Checkpoint(Struct):
    id: _Id
    parent: _Id | None
    number: Annotated[int, Meta(ge=1, lt=2**53)]
    manifest: bytes
    hashes: list[bytes]


class Skill(Struct):
    agent_ids: Annotated[list[str], Meta(max_length=100)]
    archive: bytes


class Mount(Struct):
    mount_path: str
    filename: Annotated[str, Meta(min_length=1, max_length=255)]
    mime_type: str
    hashes: list[bytes]


class Output(Struct):
    place: Annotated[str, Meta(max_length=1000)]  # its hand and its path
    hashes: list[bytes]


class Files(Struct):
    repositories: list[Json]
    mounts: list[Mount]
    outputs: Annotated[list[Output], Meta(max_length=MAX_OUTPUTS)]
