"""Proves that a pod has no way out, since a cluster can accept a NetworkPolicy and ignore it."""

import asyncio
import time

from wakeful.settings import Settings
from wakeful_sandbox.backends import BoxFailed
from wakeful_sandbox.backends.kubernetes.door import Door

_PATIENCE_SECONDS = 5  # Some network plugins apply a policy only after the pod has started.


class Lockdown:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._listeners: dict[str, asyncio.Server] = {}
        self._listening = asyncio.Lock()

    async def prove(self, door: Door) -> None:
        """The pod tries a listener of ours, at the address from which we have just reached it. Raises `BoxFailed`."""
        host = await door.our_address()
        request = {"op": "probe", "host": host, "port": await self._listen(host)}
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (probe := await door.ask(request))["is_open"]:
            if time.monotonic() > deadline:
                raise BoxFailed(
                    f"its pod can open connections (it reached {host}:{request['port']}), so it was removed before "
                    f"anything ran in it. The namespace {self._settings.kubernetes_namespace} needs a NetworkPolicy "
                    "that denies all egress, and the cluster a network plugin that enforces it, such as Cilium"
                )
            await asyncio.sleep(0.1)
        if probe["caller"] != host:
            raise BoxFailed(
                f"its pod's network cannot be shown to be closed, because it sees the sandbox service as "
                f"{probe['caller']} and not as {host}. Run that service in the cluster, with no proxy in between"
            )

    def close(self) -> None:
        for listener in self._listeners.values():
            listener.close()

    async def _listen(self, host: str) -> int:
        async with self._listening:
            if host not in self._listeners:
                port = self._settings.kubernetes_probe_port
                try:
                    self._listeners[host] = await asyncio.start_server(lambda _, writer: writer.close(), host, port)
                except OSError as error:
                    raise BoxFailed(f"WAKEFUL_KUBERNETES_PROBE_PORT cannot be opened: {error.strerror}") from None
        return int(self._listeners[host].sockets[0].getsockname()[1])
