"""What a hand may answer, with the bounds that it is held to."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from wakeful.contracts.hands import Checkpoint
from wakeful.contracts.memory import Change
from wakeful.contracts.sandbox import inline_media
from wakeful.events import text_content
from wakeful.jsontext import Json
from wakeful_sandbox.hand.live import KEPT_BYTES
from wakeful_sandbox.hand.results import MAX_TEXT_CHARACTERS

_Count = Annotated[int, Meta(ge=0, lt=10**15)]
_Lines = Annotated[list[Annotated[str, Meta(max_length=500)]], Meta(max_length=20)]


class _Media(Struct):
    type: Literal["image", "document"]
    data: str


class Result(Struct):
    text: Annotated[str, Meta(max_length=MAX_TEXT_CHARACTERS)] = ""
    is_error: bool = False
    media: _Media | None = None
    checkpoint: Checkpoint | None = None
    fenced: bool = False
    resting: bool = False  # The call did not start, and never will in this box.

    def content(self) -> list[Json]:
        content = text_content(self.text) if self.text else []
        return [*content, inline_media(self.media.type, self.media.data)] if self.media else content


class CloneFailure(Struct):
    step: Literal["clone", "checkout"]
    message: Annotated[str, Meta(max_length=2000)]


class SetUp(Struct):
    fenced: bool = False
    failures: list[CloneFailure | None] = []
    unrestored: _Lines = []
    unrestored_count: _Count = 0
    checkpoint: Checkpoint | None = None


class Output(Struct):
    text: Annotated[str, Meta(max_length=KEPT_BYTES)]
    offset: _Count
    skipped: _Count


class Status(Struct):
    idle_seconds: float | None
    is_busy: bool
    held: Annotated[dict[Annotated[str, Meta(max_length=64)], _Count], Meta(max_length=10_000)]  # calls, by id
    resting: bool


class Rested(Struct):
    declined: bool = False
    was_forced: bool = False
    was_used: bool = True
    ended: _Lines = []
    ended_count: _Count = 0
    unsaved: Annotated[str, Meta(max_length=20_000)] = ""


class Forwarded(Struct):
    connected: bool


class Mounted(Struct):
    mounted: Annotated[dict[Annotated[str, Meta(pattern=r"^sesrsc_\w{24}\Z")], str], Meta(max_length=10_000)]
    blocked: Annotated[list[Annotated[str, Meta(max_length=300)]], Meta(max_length=1000)]
    skills: Annotated[dict[Annotated[str, Meta(max_length=2000)], str], Meta(max_length=100)]


class Remembered(Struct):
    revision: _Count | None = None  # None if the folder could not be searched
    changes: Annotated[list[Change], Meta(max_length=50_000)] = []
    notes: Annotated[list[Annotated[str, Meta(max_length=1000)]], Meta(max_length=20)] = []
    has_more: bool = False
