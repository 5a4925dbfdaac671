"""Multipart uploads. Their files are spooled to disk, so memory stays flat."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager

from fastapi import Request
from python_multipart.multipart import parse_options_header
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from wakeful.errors import InvalidRequest, TooLarge
from wakeful.jsontext import Json

_MAX_PARTS = 2000
_FRAMING_BYTES = 2**20


class _Parser(MultiPartParser):
    def on_headers_finished(self) -> None:
        """The SDK gives plain bytes no filename, and such a part would be decoded as text."""
        _, options = parse_options_header(self._current_part.content_disposition)
        if options.get(b"name", b"").startswith(b"file") and b"filename" not in options:
            self._current_part.content_disposition = (self._current_part.content_disposition or b"") + b'; filename=""'
        super().on_headers_finished()


def documented(**fields: Json) -> Json:
    """For a route's `openapi_extra`. The first field is required."""
    schema = {"type": "object", "properties": fields, "required": list(fields)[:1]}
    return {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}}


async def within_limit(request: Request, max_bytes: int, framing: int = 0) -> AsyncGenerator[bytes, None]:
    """The body. One that says that it is too large is refused unread."""
    too_large = TooLarge(f"The upload is larger than {max_bytes // 2**20} MiB.")
    if int(request.headers.get("content-length", 0)) > max_bytes + framing:
        raise too_large
    size = 0
    async for chunk in request.stream():
        if (size := size + len(chunk)) > max_bytes + framing:
            raise too_large
        yield chunk


@asynccontextmanager
async def form_of(request: Request, fields: set[str], max_bytes: int) -> AsyncIterator[FormData]:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise InvalidRequest("content-type: must be multipart/form-data.")
    body = within_limit(request, max_bytes, _FRAMING_BYTES)
    try:
        form = await _Parser(request.headers, body, max_files=_MAX_PARTS, max_fields=10).parse()
    except (MultiPartException, ValueError) as error:
        raise InvalidRequest(f"The form cannot be read: {str(error)[:200]}") from None
    try:
        if unknown := form.keys() - fields:
            raise InvalidRequest(f"{min(unknown)[:100]}: unknown field.")
        yield form
    finally:
        await form.close()


def files_in(form: FormData, *names: str) -> list[UploadFile]:
    if parts := [part for name in names for part in form.getlist(name) if isinstance(part, UploadFile)]:
        for part in parts:  # Browsers and SDKs escape a quote in this way, and a percent sign not at all.
            part.filename = part.filename and part.filename.replace("%22", '"')
        return parts
    raise InvalidRequest(f"{names[0]}: Field required.")


def text_in(form: FormData, name: str) -> str | None:
    if isinstance(value := form.get(name), UploadFile):
        raise InvalidRequest(f"{name}: must be text.")
    return value or None
