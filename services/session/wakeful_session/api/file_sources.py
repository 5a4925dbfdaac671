"""Puts the content of uploaded files into the events that name them, so that the log is whole without them."""

import asyncio
import base64

from wakeful import media
from wakeful.errors import InvalidRequest, NotFound
from wakeful.events import Entry
from wakeful.jsontext import Json, loads
from wakeful_session import file_store
from wakeful_session.api.caller import MAX_BODY_BYTES, Transaction
from wakeful_session.api.event_models import MAX_RUBRIC_CHARACTERS
from wakeful_session.api.files import FILES


async def inline(transaction: Transaction, sent: list[Entry], field_name: str) -> None:
    room = MAX_BODY_BYTES

    async def read(file_id: str) -> bytes:
        nonlocal room
        if (room := room - loads((await FILES.reread(transaction, file_id))["document"])["size_bytes"]) < 0:
            raise ValueError(f"the files of one request may have {MAX_BODY_BYTES // 2**20} MiB. Mount a larger one")
        return b"".join([chunk async for chunk in file_store.read(transaction.blobs, transaction.connection, file_id)])

    for index, event in enumerate(sent):
        where = f"{field_name}.{index}.rubric"
        try:
            if event.type == "user.define_outcome" and event.body["rubric"]["type"] == "file":
                event.body["rubric"] = _rubric(await read(event.body["rubric"]["file_id"]))
            for place, block in enumerate(event.body.get("content", ()) if event.type.startswith("user.") else ()):
                where = f"{field_name}.{index}.content.{place}.source"
                if media.names_a_file(block):
                    event.body["content"][place] = await asyncio.to_thread(
                        _with, block, await read(block["source"]["file_id"])
                    )
        except NotFound as missing:
            raise NotFound(f"{where}: {missing}") from None
        except ValueError as error:
            raise InvalidRequest(f"{where}: {error}.") from None


def _rubric(data: bytes) -> Json:
    if len(text := _text(data)) > MAX_RUBRIC_CHARACTERS:
        raise ValueError(f"a rubric has at most {MAX_RUBRIC_CHARACTERS:,} characters")
    return {"type": "text", "content": text}


def _with(block: Json, data: bytes) -> Json:
    if block["type"] == "document" and not data.lstrip().startswith(b"%PDF-"):
        return block | {"source": {"type": "text", "media_type": "text/plain", "data": _text(data)}}
    return media.fit_media(block | {"source": {"data": base64.b64encode(data).decode()}})


def _text(data: bytes) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("the file is not UTF-8 text") from None
    if not text.strip():
        raise ValueError("the file is blank")
    return text
