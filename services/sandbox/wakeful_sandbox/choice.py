"""Starts the backends that `WAKEFUL_SANDBOX` names. The first is the default."""

from importlib.metadata import entry_points

from wakeful.contracts.hands import Recipe
from wakeful.errors import SetupError
from wakeful.settings import Settings
from wakeful_sandbox.backends import Absent, Backend

_GROUP = "wakeful.backends"


async def choose_backends(settings: Settings, installation_id: str) -> dict[str, Backend]:
    backends: dict[str, Backend] = {}
    for name in settings.sandbox.replace(",", " ").split() or ["auto"]:
        if name == "auto":
            try:
                backends["docker"] = await _start("docker", settings, installation_id)
                continue
            except Absent:
                name = "local"
        backends[name] = await _start(name, settings, installation_id)
    name, default = next(iter(backends.items()))
    if await default.check(Recipe()):  # A plain environment is made without asking us, and is taken to have a shell.
        raise SetupError(f"WAKEFUL_SANDBOX is not valid: {name} has no shell, so it cannot be first. Try auto,{name}.")
    return backends


async def _start(name: str, settings: Settings, installation_id: str) -> Backend:
    known = entry_points(group=_GROUP)
    if name not in known.names:
        raise SetupError(f"WAKEFUL_SANDBOX is not valid: the backends are auto, {', '.join(sorted(known.names))}.")
    backend: Backend = known[name].load()(settings, installation_id)
    await backend.start()
    return backend
