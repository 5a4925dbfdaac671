"""A box is a pod. A template is an image and, if anything was installed, an archive of the volume on the shelf.

The API server only makes, describes and deletes pods. Everything else goes straight to a pod's porter.
"""

import asyncio
import hashlib
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import IO

from wakeful.contracts.hands import Recipe
from wakeful.errors import InvalidRequest, SetupError, Unavailable
from wakeful.jsontext import Json
from wakeful.kubernetes import Objects, Refused
from wakeful.tasks import cancel_all
from wakeful_sandbox import installers
from wakeful_sandbox.backends import Backend, BoxFailed, Limits, NoRoom, Workshop, image_names, program
from wakeful_sandbox.backends.kubernetes import pods, porter
from wakeful_sandbox.backends.kubernetes.door import Door
from wakeful_sandbox.backends.kubernetes.lockdown import Lockdown
from wakeful_sandbox.backends.kubernetes.pods import BOX_LABEL, INSTALLATION_LABEL, VOLUME
from wakeful_sandbox.backends.kubernetes.trust import Trust
from wakeful_sandbox.hand.results import ADDRESS, KEY_VARIABLE

_REACH_SECONDS = 30
_END_SECONDS = 10
_PAUSE_SECONDS = 1
_UNPACK = ["tar", "-xpf", "-", "--no-same-owner", "-C"]
_PACK = ["bash", "-c", f"cd {VOLUME} && tar -cf - *"]


class KubernetesBackend(Backend):
    async def start(self) -> None:
        if not self.settings.kubernetes_image:
            raise SetupError("Set WAKEFUL_KUBERNETES_IMAGE to the sandbox image, which `wakeful build-image` makes.")
        self._default_image = self.settings.kubernetes_image
        self._pods = Objects("pods", self.settings.kubernetes_namespace)
        self._accounts = Objects("serviceaccounts", self.settings.kubernetes_namespace)
        self._trust = Trust(self.settings.ensure_secret("internal_token"))
        self._lockdown = Lockdown(self.settings)
        self._doors: dict[str, Door] = {}
        # By box. Only a pod that prepares a recipe has another name than its box.
        self._pod_names: dict[str, str] = {}
        self._listed_names: dict[str, str] = {}
        try:
            await self.boxes()
        except Unavailable as failure:
            await self.stop()
            raise SetupError(f"{failure} Check WAKEFUL_KUBERNETES_NAMESPACE and this service's role.") from None

    async def stop(self) -> None:
        self._lockdown.close()
        await self._pods.close()
        await self._accounts.close()

    async def check(self, recipe: Recipe) -> list[Json]:
        if recipe.image:
            image_names.check_allowed(recipe.image, self.settings)
        if recipe.resources.processes:
            raise InvalidRequest(
                "wakeful.resources.processes: Kubernetes has one limit for all pods of a node, its `podPidsLimit`."
            )
        return []

    async def prepare(self, recipe: Recipe, workshop: Workshop) -> str:
        image = recipe.image or self._default_image
        if not recipe.key:
            return image
        archive = hashlib.sha256(f"{recipe.key} {image} {pods.lay_out()}".encode()).hexdigest()[:32]
        # Only one pod can have this name, so replicas take turns, and all but the first find the work done.
        name = f"preparing-{hashlib.sha256(f'{self.installation_id} {archive}'.encode()).hexdigest()[:32]}"
        while not await self.shelf.has(archive):
            if await self._is_taken(name):
                await asyncio.sleep(_PAUSE_SECONDS)
                continue
            async with workshop.box() as box_id:
                self._pod_names[box_id] = name
                if await self._create(box_id, image, workshop.limits, prepares=True) and not await self.shelf.has(
                    archive
                ):
                    await self._install(box_id, image, recipe, archive, workshop)
        return f"{image} {archive}"

    async def prune(self, wanted: Callable[[list[str]], Awaitable[list[str]]]) -> None:
        await self.shelf.prune()

    async def create(self, box_id: str, template: str, limits: Limits) -> None:
        await self._create(box_id, template, limits, prepares=False)

    async def until_started(self, box_id: str, template: str) -> None:
        address: asyncio.Future[str] = asyncio.Future()
        following = asyncio.create_task(self._follow(box_id, address))
        furnishing = asyncio.create_task(self._furnish(box_id, template, address))
        try:
            done, _ = await asyncio.wait((following, furnishing), return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        except ConnectionError as error:
            pod = await self._pod(box_id)
            raise self._failure(pod, pods.why_gone(pod) or f"its pod stopped answering ({error})") from None
        finally:
            await cancel_all((following, furnishing))

    async def connect(self, box_id: str, wire: asyncio.Protocol) -> None:
        await (await self._door(box_id)).join(wire)

    async def write_read_only(self, box_id: str, folder: str, archive: IO[bytes]) -> None:
        async def content() -> AsyncIterator[bytes]:
            while data := await asyncio.to_thread(archive.read, porter.CHUNK_BYTES):
                yield data

        await self._change_files(box_id, [*_UNPACK, VOLUME + folder], content())

    async def remove_read_only(self, box_id: str, paths: list[str]) -> None:
        async def listed() -> AsyncIterator[bytes]:
            yield "".join(f"{VOLUME}{path}\0" for path in paths).encode()

        await self._change_files(box_id, ["xargs", "-0", "rm", "-rf"], listed())

    async def why_gone(self, box_id: str) -> str | None:
        return pods.why_gone(await self._pod(box_id))

    async def boxes(self) -> list[str]:
        known = set(self._doors)
        listed = await self._pods.metadata(f"{INSTALLATION_LABEL}={self.installation_id}")
        names = {each["labels"][BOX_LABEL]: each["name"] for each in listed if "deletionTimestamp" not in each}
        self._listed_names = names
        for box_id in known - names.keys():
            self._doors.pop(box_id, None)
        return list(names)

    async def destroy(self, box_id: str) -> None:
        """Without its porter a box has no way in or out, so we need not wait for its node, which may be gone."""
        if pod := await self._pod(box_id):
            await self._pods.delete(pod["metadata"])
            with suppress(ConnectionError, TimeoutError):
                async with asyncio.timeout(_END_SECONDS):
                    await self._door_of(box_id, pod).ask({"op": "end"})
        self._doors.pop(box_id, None)
        self._pod_names.pop(box_id, None)

    async def _is_taken(self, name: str) -> bool:
        """Asked first, since a quota is charged even for a pod that is refused for its name."""
        pod = await self._pods.get(name)
        if pod and "deletionTimestamp" in pod["metadata"]:  # On a node that is gone, it would stay so.
            await self._pods.delete(pod["metadata"], at_once=True)
        return pod is not None

    async def _create(self, box_id: str, template: str, limits: Limits, prepares: bool) -> bool:
        image, _, archive = template.partition(" ")
        certificates = {
            porter.AUTHORITY_VARIABLE: self._trust.authority,
            porter.IDENTITY_VARIABLE: self._trust.identity_of(box_id),
        }
        lays_out = image != self._default_image and not archive
        try:
            metadata = {
                "name": self._name(box_id),
                "labels": {INSTALLATION_LABEL: self.installation_id, BOX_LABEL: box_id},
                "ownerReferences": [pods.owned_by(await self._accounts.get("default"))],
            }
            spec = pods.spec(self.settings, image, limits, certificates, lays_out, prepares)
            return await self._pods.create({"metadata": metadata, "spec": spec})
        except Refused as refusal:
            if "exceeded quota" not in refusal.message:
                raise BoxFailed(refusal.message) from None
            await asyncio.sleep(_PAUSE_SECONDS)
            raise NoRoom(refusal.message, self.settings.kubernetes_start_seconds) from None

    async def _follow(self, box_id: str, address: asyncio.Future[str]) -> None:
        """Ends only by raising `BoxFailed` or `Unavailable`."""
        patience, waits_for = self.settings.kubernetes_start_seconds, ""
        with suppress(TimeoutError):
            async with asyncio.timeout(patience), aclosing(self._pods.watch(self._name(box_id))) as changes:
                async for pod in changes:
                    if (cause := pods.why_gone(pod)) or not pod:
                        raise self._failure(pod, cause)
                    waits_for = pods.why_waiting(pod)
                    if (host := pods.address(pod)) and not address.done():
                        address.set_result(host)
        raise BoxFailed(f"its pod did not start in {patience:g} s: {waits_for}")

    async def _furnish(self, box_id: str, template: str, address: Awaitable[str]) -> None:
        door = self._doors[box_id] = Door(box_id, await address, self._trust.as_client)
        await _until_reachable(door)
        await self._lockdown.prove(door)
        image, _, archive = template.partition(" ")
        if archive:
            await door.run([*_UNPACK, VOLUME], self.shelf.read(archive))
        elif image == self._default_image:
            await door.run(pods.lay_out())
        key = secrets.token_hex(16)
        hand = [*program.COMMAND, "listen"], program.variables() | {KEY_VARIABLE: key}
        await door.ask({"op": "boot", "program": hand, "address": ADDRESS, "key": key})

    async def _install(self, box_id: str, image: str, recipe: Recipe, archive: str, workshop: Workshop) -> None:
        await self.until_started(box_id, image)
        if missing := installers.check_of_image(recipe):
            await workshop.run(box_id, missing)
        await workshop.run(box_id, installers.as_agent(recipe))
        try:
            async with workshop.shelve(archive) as sink:
                await (await self._door(box_id)).run(_PACK, sink=sink)
        except ConnectionError:
            cause = await self.why_gone(box_id) or "its pod stopped answering"
            raise BoxFailed(f"the box that prepared its environment was lost: {cause}") from None

    async def _change_files(self, box_id: str, command: list[str], feed: AsyncIterator[bytes]) -> None:
        try:
            await (await self._door(box_id)).run(command, feed)
        except ConnectionError:
            raise Unavailable("The connection to the sandbox dropped.") from None

    def _failure(self, pod: Json | None, cause: str | None) -> Exception:
        if pods.why_removed(pod):
            return NoRoom(f"A sandbox was lost as it started: {cause}.", self.settings.kubernetes_start_seconds)
        return BoxFailed(cause)

    def _name(self, box_id: str) -> str:
        return self._pod_names.get(box_id) or self._listed_names.get(box_id, box_id)

    async def _pod(self, box_id: str) -> Json | None:
        pod = await self._pods.get(self._name(box_id))
        return pod if pod and pod["metadata"]["labels"][BOX_LABEL] == box_id else None

    async def _door(self, box_id: str) -> Door:
        """If another pod has the address by now, its certificate gives it away."""
        if box_id not in self._doors:
            self._doors[box_id] = self._door_of(box_id, await self._pod(box_id))
        return self._doors[box_id]

    def _door_of(self, box_id: str, pod: Json | None) -> Door:
        if not (host := pods.address(pod)):
            raise ConnectionRefusedError
        return Door(box_id, host, self._trust.as_client)


async def _until_reachable(door: Door) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_REACH_SECONDS):
            while True:
                with suppress(ConnectionError):
                    await door.our_address()
                    return
                await asyncio.sleep(0.05)
    ports = f"{porter.ERRAND_PORT} and {porter.WIRE_PORT}"
    raise BoxFailed(f"its pod runs, and cannot be reached at {door.host}. Let the sandbox service reach ports {ports}")
