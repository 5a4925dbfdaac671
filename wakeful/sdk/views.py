"""What the calls of `view_operations.py` return."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from wakeful.jsontext import Json

FileType = Literal["file", "directory", "symlink"]


class SavedFile(Struct, frozen=True):
    path: str
    r"""A byte that is not UTF-8 is written as `\xff`. Calls take the path back in this form."""
    type: FileType
    size: int
    mode: int
    modified_at: datetime | None
    target: str | None


class FileChange(Struct, frozen=True):
    path: str
    change: Literal["added", "modified", "deleted"]
    type: FileType
    size: int


class FileDiff(Struct, frozen=True):
    path: str
    is_binary: bool
    is_too_large: bool
    diff: str


class Named(Struct, frozen=True):
    id: str
    name: str


class Identity(Struct, frozen=True):
    role: str
    workspace: Named
    key: Named


class Doing(Struct, frozen=True):
    type: str
    text: str
    since: datetime


class FleetSession(Struct, frozen=True):
    id: str
    title: str | None
    agent: Named
    status: str
    state: Literal["needs_you", "running", "waiting", "idle", "terminated"]
    activity: Doing
    heartbeat_age_seconds: float | None
    """None while no harness holds the session."""
    cost_usd: float
    budget_usd: float | None
    progress: Json | None
    created_at: datetime
    updated_at: datetime


class Fleet(Struct, frozen=True):
    data: list[FleetSession]
    next_page: str | None
    counts: dict[str, int]


class Bucket(Struct, frozen=True):
    start: datetime
    model_requests: int
    cost_usd: float
    input_tokens: int
    output_tokens: int


class Activity(Struct, frozen=True):
    bucket_seconds: int
    data: list[Bucket]


class Span(Struct, frozen=True):
    kind: Literal["model", "tool", "waiting", "idle"]
    label: str
    thread_id: str | None
    start: datetime
    end: datetime
    position: int
    count: int
    """How many spans were merged into this one."""


class Mark(Struct, frozen=True):
    kind: str
    text: str
    at: datetime
    position: int


class Context(Struct, frozen=True):
    tokens: int
    compact_at: int
    cache_hit_ratio: float


class Timeline(Struct, frozen=True):
    spans: list[Span]
    marks: list[Mark]
    marks_left_out: int
    totals: dict[str, float]
    context: Context
