"""Lists the outputs that came to a session in another's checkpoint, before any sandbox has restored them."""

import asyncio

from wakeful import manifests
from wakeful_session.api.caller import Caller
from wakeful_session.queries import SQL


async def record(caller: Caller, session_id: str, received_hand: str | None = None) -> None:
    """Those of the hand just received, and of the hands that have never had a box, as in a new fork."""
    arguments = caller.workspace, session_id, received_hand
    for checkpoint in await caller.sessions.database.fetch(SQL["inherited_checkpoints"], *arguments):
        tree = await caller.request.app.state.trees.at(checkpoint["hand_id"], checkpoint)
        outputs = await asyncio.to_thread(manifests.outputs_in, tree.files)
        await caller.sessions.record_outputs(checkpoint["hand_id"], outputs, True)
