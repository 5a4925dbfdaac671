"""The events that clients send, and their content blocks."""

import asyncio
from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from wakeful import media
from wakeful.errors import InvalidRequest
from wakeful.events import SIGNAL_NAME, Entry, entry
from wakeful.ids import new_id
from wakeful_session.api.fields import Body, Id, NotBlank

MAX_EVENTS_PER_REQUEST = 500
MAX_RUBRIC_CHARACTERS = 262_144

_DEFAULT_ITERATIONS = 3
_BY_TYPE = Field(discriminator="type")


class Text(Body):
    type: Literal["text"]
    text: str


class Base64Source(Body):
    type: Literal["base64"]
    media_type: str
    data: str


class UrlSource(Body):
    type: Literal["url"]
    url: Annotated[str, StringConstraints(pattern=r"^https?://\S+$")]


class TextSource(Body):
    type: Literal["text"]
    media_type: Literal["text/plain"]
    data: Annotated[str, NotBlank]


class FileSource(Body):
    type: Literal["file"]
    file_id: Id


class Image(Body):
    type: Literal["image"]
    source: Annotated[Base64Source | UrlSource | FileSource, _BY_TYPE]


class Document(Body):
    type: Literal["document"]
    source: Annotated[Base64Source | UrlSource | TextSource | FileSource, _BY_TYPE]
    title: str | None = None
    context: str | None = None


class Citations(Body):
    enabled: bool


class SearchResult(Body):
    type: Literal["search_result"]
    source: str
    title: str
    content: list[Text]
    citations: Citations


class Message(Body):
    type: Literal["user.message"]
    content: Annotated[list[Annotated[Text | Image | Document, _BY_TYPE]], Field(max_length=1000)]

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if all(isinstance(block, Text) and not block.text.strip() for block in self.content):
            raise ValueError("`content` must not be empty or blank")
        return self


class Interrupt(Body):
    type: Literal["user.interrupt"]
    session_thread_id: Id | None = None


class Confirmation(Body):
    type: Literal["user.tool_confirmation"]
    tool_use_id: Id
    result: Literal["allow", "deny"]
    deny_message: str | None = None

    @model_validator(mode="after")
    def _only_denials_explain(self) -> Self:
        if self.deny_message is not None and self.result != "deny":
            raise ValueError('`deny_message` is only allowed when `result` is "deny"')
        return self


class _Result(Body):
    content: (
        Annotated[list[Annotated[Text | Image | Document | SearchResult, _BY_TYPE]], Field(max_length=1000)] | None
    ) = None
    is_error: bool | None = None


class CustomToolResult(_Result):
    type: Literal["user.custom_tool_result"]
    custom_tool_use_id: Id


class ToolResult(_Result):
    """From the worker of a self-hosted environment."""

    type: Literal["user.tool_result"]
    tool_use_id: Id


class SystemMessage(Body):
    type: Literal["system.message"]
    content: Annotated[list[Text], Field(max_length=1000)]

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not 0 < sum(len(block.text.strip()) for block in self.content) <= 100_000:
            raise ValueError("`content` must have 1 to 100,000 characters")
        return self


class Rubric(Body):
    type: Literal["text"]
    content: Annotated[str, StringConstraints(max_length=MAX_RUBRIC_CHARACTERS), NotBlank]


class DefineOutcome(Body):
    type: Literal["user.define_outcome"]
    description: Annotated[str, StringConstraints(max_length=100_000), NotBlank]
    rubric: Annotated[Rubric | FileSource, _BY_TYPE]
    max_iterations: Annotated[int, Field(ge=1, le=20)] | None = None


class Signal(Body):
    """Ends a `wait` for its name: the one in progress, or else the next."""

    type: Literal["signal"]
    name: Annotated[str, StringConstraints(pattern=SIGNAL_NAME)]
    text: Annotated[str, StringConstraints(max_length=100_000)] | None = None


ClientEvent = Annotated[
    Message | Interrupt | Confirmation | CustomToolResult | ToolResult | DefineOutcome | SystemMessage, _BY_TYPE
]
InitialEvent = Annotated[Message | DefineOutcome | SystemMessage, _BY_TYPE]


async def to_entries(sent: Sequence[Body], field_name: str) -> list[Entry]:
    entries = []
    for index, event in enumerate(sent):
        # A custom event's fields are all extra, and are kept as they are.
        body = event.model_dump(exclude_none=event.model_extra is None)
        for place, block in enumerate(body.get("content", ()) if event.model_extra is None else ()):
            if media.is_inline_media(block):
                try:
                    body["content"][place] = await asyncio.to_thread(media.fit_media, block)
                except ValueError as error:
                    raise InvalidRequest(f"{field_name}.{index}.content.{place}.source: {error}.") from None
        if isinstance(event, DefineOutcome):
            body |= {"outcome_id": new_id("outc"), "max_iterations": event.max_iterations or _DEFAULT_ITERATIONS}
        entries.append(entry(body.pop("type"), **body))
    return entries
