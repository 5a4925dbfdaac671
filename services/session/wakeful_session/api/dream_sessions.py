"""Making the session that carries out a dream, with the store that it writes and the transcripts that it reads."""

from importlib import resources

from asyncpg import Record

from wakeful import events
from wakeful.ids import new_id
from wakeful.jsontext import Json, loads
from wakeful.toolset import TOOLSET, WEB_TOOLS
from wakeful_session import memories
from wakeful_session.api import agents, files, sessions
from wakeful_session.api.agent_models import AgentCreate
from wakeful_session.api.caller import Transaction
from wakeful_session.api.environment_models import BLANK, EnvironmentCreate
from wakeful_session.api.memory_stores import MEMORY_STORES
from wakeful_session.api.resources import AGENTS, ENVIRONMENTS

_AGENT = {
    "name": "Dream",
    "system": (resources.files("wakeful_session.api") / "dream_prompt.md").read_text(),
    "tools": [
        {
            "type": TOOLSET,
            "default_config": {"permission_policy": {"type": "always_allow"}},
            "configs": [{"name": name, "enabled": False} for name in WEB_TOOLS],
        }
    ],
}
_ENVIRONMENT = EnvironmentCreate.model_validate(
    {"name": "Dream", "config": {"type": "cloud", "networking": {"type": "limited"}}}
).applied_to(BLANK)


async def start(transaction: Transaction, dream: Record, transcripts: dict[str, bytes]) -> None:
    request = loads(dream["document"])
    store_id = dream["input_store_id"] if dream["is_in_place"] else await _clone(transaction, dream["input_store_id"])
    agent = await agents.create(transaction, AgentCreate.model_validate(_AGENT | {"model": request["model"]}))
    environment = await ENVIRONMENTS.insert(transaction, new_id("env"), _ENVIRONMENT)
    mounts = [await _upload(transaction, f"{session_id}.txt", text) for session_id, text in transcripts.items()]
    body = {
        "agent": agent["id"],
        "environment_id": environment["id"],
        "title": f"Dream {dream['id']}",
        "metadata": {"dream_id": dream["id"]},
        "resources": [{"type": "memory_store", "memory_store_id": store_id, "access": "read_write"}, *mounts],
    }
    task = f"Update the memory store from the transcripts, of which there are {len(transcripts)}."
    if request["instructions"]:
        task += f"\n\nFollow this guidance where it differs from your usual way:\n\n{request['instructions']}"
    message = events.entry("user.message", content=events.text_content(task))
    session = await sessions.create(transaction, sessions.SessionCreate.model_validate(body), [message])
    for mount in mounts:  # The session has its own copies.
        await files.remove(transaction, mount["file_id"])
    # Archived, they stay out of lists and out of other sessions, and this one carries on.
    await AGENTS.archive(transaction, agent["id"])
    await ENVIRONMENTS.archive(transaction, environment["id"])
    update = "UPDATE dreams SET status = 'running', output_store_id = $2, session_id = $3 WHERE id = $1"
    await transaction.connection.execute(update, dream["id"], store_id, session["id"])


async def _clone(transaction: Transaction, store_id: str) -> str:
    original = await MEMORY_STORES.lock(transaction, store_id, "SHARE")
    clone = await MEMORY_STORES.insert(transaction, new_id("memstore"), loads(original["document"]))
    await memories.copy(transaction.connection, original, clone["id"])
    return str(clone["id"])


async def _upload(transaction: Transaction, name: str, text: bytes) -> Json:
    file_id = await files.store(transaction, name, "text/plain", text)
    return {"type": "file", "file_id": file_id, "mount_path": f"/transcripts/{name}"}
