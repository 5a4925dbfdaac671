"""Both directions pass through a temporary file, so that a slow client holds no transaction open."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack
from typing import IO, Annotated

import fastapi
from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from wakeful.jsontext import Json
from wakeful_session.api import forms
from wakeful_session.api.caller import Caller, StreamRoute
from wakeful_session.api.exports import archive, packing, unpacking
from wakeful_session.api.exports.founding import Choices

router = APIRouter(prefix="/v1/sessions", tags=["wakeful"], route_class=StreamRoute)

_TAR = "application/x-tar"
_CONTENT: Json = {"content": {_TAR: {"schema": {"type": "string", "format": "binary"}}}}
_CHUNK_BYTES = 2**20


@router.get("/{session_id}/export", response_class=Response, responses={200: _CONTENT})
async def export_session(caller: Caller, session_id: str) -> Response:
    """The session with its log, agent, environment and files, and without secrets."""
    with ExitStack() as on_failure:
        spool = on_failure.enter_context(tempfile.TemporaryFile())
        async with (
            caller.request.app.state.transfer_slots,
            caller.backstage.transaction(caller.workspace, is_snapshot=True) as snapshot,
        ):
            await packing.pack(snapshot, session_id, archive.Writer(spool))
        on_failure.pop_all()
    headers = {"content-length": str(spool.tell()), "content-disposition": f'attachment; filename="{session_id}.tar"'}
    return StreamingResponse(_drained(spool), headers=headers, media_type=_TAR)


@router.post("/import", openapi_extra={"requestBody": {"required": True, **_CONTENT}})
async def import_session(caller: Caller, request: Request, choices: Annotated[Choices, fastapi.Query()]) -> Response:
    """A new, idle session from an export. Its `wakeful.left_out` says what did not come along."""
    with tempfile.TemporaryFile() as spool:
        async for chunk in forms.within_limit(request, caller.backstage.settings.import_mb * 2**20):
            await asyncio.to_thread(spool.write, chunk)
        async with request.app.state.transfer_slots:
            checksum = await asyncio.to_thread(archive.verify, spool)
            return await caller.commit(
                lambda transaction: unpacking.unpack(transaction, spool, choices),
                upload=checksum + choices.model_dump_json().encode(),
            )


async def _drained(spool: IO[bytes]) -> AsyncIterator[bytes]:
    with spool:
        spool.seek(0)
        while chunk := await asyncio.to_thread(spool.read, _CHUNK_BYTES):
            yield chunk
