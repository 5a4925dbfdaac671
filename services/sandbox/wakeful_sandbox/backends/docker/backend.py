"""A box is a container with a read-only root and a volume for each saved folder. A template is an image.

The wire is the input and output of an exec, which relays them to the hand's socket. It runs as another
user, so commands can neither end it nor read the key that it gives the hand.
"""

import asyncio
import functools
import hashlib
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import IO, Any, Literal

import anyio.to_thread
from docker.errors import APIError, NotFound
from docker.types import LogConfig, Mount

from wakeful.contracts.hands import Recipe
from wakeful.errors import InvalidRequest, SetupError, Unavailable
from wakeful.jsontext import Json, dumps
from wakeful_sandbox import installers
from wakeful_sandbox.backends import Backend, BoxFailed, Limits, Workshop, cause_of_exit, image_names, program
from wakeful_sandbox.backends.docker import images
from wakeful_sandbox.backends.docker.engine import Engine
from wakeful_sandbox.backends.docker.images import LABEL, Images
from wakeful_sandbox.hand.results import ADDRESS, KEY_VARIABLE, MEMORY, READ_ONLY_FOLDERS, SAVED_FOLDERS, SCRATCH

logger = logging.getLogger(__name__)

_Role = Literal["agent", "preparing", "installing"]

_PREFIX = "wakeful-"
_PLAIN = "plain"  # The key of a template that has only the user and the folders.
_LAYOUT = dumps([program.ETC_LINES, SAVED_FOLDERS, READ_ONLY_FOLDERS, MEMORY])
_KEEP_USED_SECONDS = 3600
_CPU_PERIOD_MICROSECONDS = 100_000
_RELAY_USER = "65534:65534"
_CAPABILITIES_OF_APT = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "SETGID", "SETUID"]
_ENFORCED_IF = {"cpus": "CpuCfsQuota", "memory_mb": "MemoryLimit", "processes": "PidsLimit"}

_RELAY = f"""\
import _socket, _thread, os, time
hand = _socket.socket(_socket.AF_UNIX)
while hand.connect_ex({ADDRESS!r}): time.sleep(0.002)
hand.sendall(os.environ["{KEY_VARIABLE}"].encode())
def copy(source, target):
    try:
        while data := os.read(source, 1 << 18):
            while data: data = data[os.write(target, data):]
    finally: os._exit(0)
_thread.start_new_thread(copy, (0, hand.fileno()))
copy(hand.fileno(), 1)"""
_PATHS_PER_COMMAND = 500
_REMOVE = """\
import os, shutil, sys
for path in sys.argv[1:]: os.unlink(path) if os.path.isfile(path) else shutil.rmtree(path, ignore_errors=True)"""


class DockerBackend(Backend):
    async def start(self) -> None:
        self._engine = await anyio.to_thread.run_sync(Engine, abandon_on_cancel=True)
        self._api = self._engine.api
        self._images = Images(self._engine, self.settings)
        self._repository = f"{_PREFIX}{self.installation_id}"
        self._labels = {LABEL: self.installation_id}
        self._used_at: dict[str, float] = {}
        self._laying_out = asyncio.Lock()
        self._info = await self._engine.call(self._api.info)
        runtime = self.settings.docker_runtime
        if self._info["OSType"] != "linux":
            raise SetupError("Docker runs Windows containers here. Switch it to Linux containers.")
        if runtime and runtime not in self._info["Runtimes"]:
            raise SetupError(f"Docker has no runtime named {runtime}. Check WAKEFUL_DOCKER_RUNTIME.")
        if unenforced := self._unenforced():
            logger.warning("This Docker engine cannot limit a sandbox's %s.", ", ".join(unenforced))

    async def check(self, recipe: Recipe) -> list[Json]:
        if recipe.image:
            image_names.check_allowed(recipe.image, self.settings)
        for name in self._unenforced():
            if getattr(recipe.resources, name):
                raise InvalidRequest(f"wakeful.resources.{name}: this server's Docker engine cannot enforce it.")
        return []

    async def prepare(self, recipe: Recipe, workshop: Workshop) -> str:
        try:
            base = await self._images.base(recipe.image, workshop.say)
            version = hashlib.sha256(base.encode() + _LAYOUT).hexdigest()[:12]
            template, plain = (f"{self._repository}:{key}-{version}" for key in (recipe.key or _PLAIN, _PLAIN))
            self._used_at[template] = self._used_at[plain] = time.monotonic()
            if await self._images.find(template):
                return template
            async with self._laying_out:
                if not await self._images.find(plain):
                    await self._lay_out(base, plain, workshop)
            if recipe.key:
                await self._install(recipe, plain, template, workshop)
            return template
        except APIError as error:
            raise BoxFailed(f"Docker refused: {error.explanation}") from None

    async def prune(self, wanted: Callable[[list[str]], Awaitable[list[str]]]) -> None:
        """A wanted recipe keeps the template on its newest base. The engine keeps any that is in use."""
        listed = await self._engine.call(self._api.images, self._repository)
        tags = [tag for image in sorted(listed, key=lambda image: image["Created"]) for tag in image["RepoTags"]]
        newest = {tag.partition(":")[2].partition("-")[0]: tag for tag in tags}
        kept = {newest[key] for key in await wanted(list(newest))}
        self._used_at = {tag: at for tag, at in self._used_at.items() if time.monotonic() - at < _KEEP_USED_SECONDS}
        for tag in set(tags) - kept - self._used_at.keys():
            await self._untag(tag)
        with suppress(APIError):  # Of two services that prepare one recipe, the first loses its tag.
            await self._engine.call(
                self._api.prune_images, {"dangling": True, "label": f"{LABEL}={self.installation_id}"}
            )

    async def create(self, box_id: str, template: str, limits: Limits) -> None:
        await self._run(box_id, template, limits, "agent")

    async def connect(self, box_id: str, wire: asyncio.Protocol) -> None:
        relay = ["python3", "-ISB", "-c", _RELAY]
        try:
            made = await self._engine.call(self._api.exec_create, _PREFIX + box_id, relay, stdin=True, user=_RELAY_USER)
        except APIError:
            raise ConnectionRefusedError from None
        await self._engine.attach(made["Id"], wire)

    async def write_read_only(self, box_id: str, folder: str, archive: IO[bytes]) -> None:
        """They are root's, and nothing in the box is."""
        try:
            await self._engine.call(self._api.put_archive, _PREFIX + box_id, folder, archive)
        except APIError as error:
            if not await self.why_gone(box_id):
                raise BoxFailed(f"a mount could not be written: {error.explanation}") from None

    async def remove_read_only(self, box_id: str, paths: list[str]) -> None:
        for start in range(0, len(paths), _PATHS_PER_COMMAND):
            command = ["python3", "-ISB", "-c", _REMOVE, *paths[start : start + _PATHS_PER_COMMAND]]
            with suppress(APIError):  # The box has ended.
                made = await self._engine.call(self._api.exec_create, _PREFIX + box_id, command, user="0:0")
                await self._engine.call(functools.partial(self._api.exec_start, made["Id"]))

    async def why_gone(self, box_id: str) -> str | None:
        try:
            state = (await self._engine.call(self._api.inspect_container, _PREFIX + box_id))["State"]
            if state["Running"]:
                return None
            last_words = await self._engine.call(lambda: self._api.logs(_PREFIX + box_id, tail=5))
        except NotFound:
            return "its container is gone"
        except APIError as error:
            raise Unavailable(f"Docker cannot say what became of a sandbox: {error.explanation}") from None
        return cause_of_exit(state["ExitCode"], state["OOMKilled"], last_words.decode(errors="replace"))

    async def boxes(self) -> list[str]:
        ours = {"label": f"{LABEL}={self.installation_id}"}
        containers = await self._engine.call(self._api.containers, all=True, filters=ours)
        # A container that a person runs from one of our images has the label too.
        names = (name for each in containers for name in each["Names"] if name.startswith(f"/{_PREFIX}box-"))
        return [name.removeprefix(f"/{_PREFIX}") for name in names]

    async def destroy(self, box_id: str) -> None:
        while True:
            try:
                return await self._engine.call(self._api.remove_container, _PREFIX + box_id, v=True, force=True)
            except NotFound:
                return None
            except APIError as error:
                if "in progress" not in str(error.explanation):
                    raise Unavailable(f"Docker cannot remove a sandbox: {error.explanation}") from None
            await asyncio.sleep(0.05)

    def _unenforced(self) -> list[str]:
        return [name for name, flag in _ENFORCED_IF.items() if not self._info.get(flag)]

    async def _lay_out(self, base: str, tag: str, workshop: Workshop) -> None:
        """An image's own volumes must go: a commit leaves out what is in them, and no limit covers them."""
        config = (await self._engine.call(self._api.inspect_image, base))["Config"] or {}
        async with AsyncExitStack() as cleanup:

            async def unstarted_box(image: str) -> str:
                box_id = await cleanup.enter_async_context(workshop.box())
                options: dict[str, Any] = {"name": _PREFIX + box_id, "labels": self._labels, "use_config_proxy": False}
                await self._engine.call(
                    self._api.create_container, image, ["true"], environment=config.get("Env"), **options
                )
                return box_id

            if config.get("Volumes"):
                flat = f"{tag}-flat"
                self._used_at[flat] = time.monotonic()
                cleanup.push_async_callback(self._untag, flat)
                await self._engine.call(images.flatten, self._api, _PREFIX + await unstarted_box(base), flat)
                base = flat
            box_id = await unstarted_box(base)
            await self._engine.call(images.lay_out, self._api, _PREFIX + box_id)
            await self._commit(box_id, tag)

    async def _untag(self, tag: str) -> None:
        with suppress(APIError):
            await self._engine.call(self._api.remove_image, tag)

    async def _install(self, recipe: Recipe, image: str, tag: str, workshop: Workshop) -> None:
        system_script = installers.as_root(recipe, self.settings.mirrors())
        if system_script:
            image = await self._in_new_layer(image, "installing", system_script, f"{tag}-system", workshop)
        try:
            await self._in_new_layer(image, "preparing", installers.as_agent(recipe), tag, workshop)
        finally:
            if system_script:
                await self._untag(image)

    async def _in_new_layer(self, image: str, role: _Role, script: str, tag: str, workshop: Workshop) -> str:
        self._used_at[tag] = time.monotonic()
        async with workshop.box() as box_id:
            await self._run(box_id, image, workshop.limits, role)
            await workshop.run(box_id, script)
            await self._commit(box_id, tag)
        return tag

    async def _commit(self, box_id: str, tag: str) -> None:
        repository, _, name = tag.partition(":")
        await self._engine.call(self._api.commit, _PREFIX + box_id, repository, name)

    async def _run(self, box_id: str, image: str, limits: Limits, role: _Role) -> None:
        """A box that prepares a recipe writes to its root, which then becomes the template."""
        in_memory = f"size={program.MEMORY_FOLDER_BYTES},mode=1777"
        enforced: dict[str, Any] = {}
        for name, options in _options_for(limits).items():
            enforced |= {} if name in self._unenforced() else options
        host_config = self._api.create_host_config(
            network_mode="none",
            extra_hosts={"sandbox": "127.0.0.1"},  # With no network, Docker leaves a container's own name out.
            cap_drop=["ALL"],
            cap_add=_CAPABILITIES_OF_APT if role == "installing" else None,
            security_opt=["no-new-privileges"],
            read_only=role == "agent",
            mounts=[
                Mount(folder, "", labels=self._labels)
                for folder in SAVED_FOLDERS + READ_ONLY_FOLDERS
                if role == "agent"
            ],
            tmpfs={SCRATCH: f"{in_memory},exec", "/var/tmp": f"{in_memory},exec", MEMORY: in_memory},
            shm_size=program.MEMORY_FOLDER_BYTES,
            ipc_mode="private",
            init=False,  # The hand must be process 1.
            runtime=self.settings.docker_runtime,
            log_config=LogConfig(type="json-file", config={"max-size": "64k"}),
            **enforced,
        )
        user = 0 if role == "installing" else program.USER_ID
        try:
            await self._engine.call(
                self._api.create_container,
                image,
                ["listen"],
                entrypoint=list(program.COMMAND),
                name=_PREFIX + box_id,
                hostname="sandbox",
                user=f"{user}:{user}",
                working_dir="/",
                environment=program.variables() | {KEY_VARIABLE: secrets.token_hex(16)},
                labels=self._labels,
                healthcheck={"test": ["NONE"]},
                host_config=host_config,
                use_config_proxy=False,  # The operator's proxy settings can hold a password.
            )
            await self._engine.call(self._api.start, _PREFIX + box_id)
        except APIError as error:
            hint = ". The image needs bash and Python 3.9 or newer" if "python3" in str(error.explanation) else ""
            raise BoxFailed(f"Docker refused: {error.explanation}{hint}") from None


def _options_for(limits: Limits) -> dict[str, Json]:
    memory = limits.memory_mb * 2**20
    return {
        "cpus": {"cpu_period": _CPU_PERIOD_MICROSECONDS, "cpu_quota": round(limits.cpus * _CPU_PERIOD_MICROSECONDS)},
        "memory_mb": {"mem_limit": memory, "memswap_limit": memory},
        "processes": {"pids_limit": limits.processes},
    }
