"""Gets the image that a recipe starts from, and adds to it the user and the folders that a box needs."""

import asyncio
import hashlib
import io
import logging
import posixpath
import re
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files

from docker import APIClient
from docker.errors import APIError, NotFound
from docker.utils import parse_repository_tag

from wakeful.jsontext import Json
from wakeful.settings import Settings
from wakeful_sandbox.backends import BoxFailed, program
from wakeful_sandbox.backends.docker.engine import Engine
from wakeful_sandbox.hand.live import KEPT_BYTES
from wakeful_sandbox.hand.results import MEMORY, PACKAGES, READ_ONLY_FOLDERS, SAVED_FOLDERS, SCRATCH

logger = logging.getLogger(__name__)

LABEL = "wakeful.installation"

_MAX_ETC_BYTES = 2**20
_SHOWN_LINES = 30

Say = Callable[[str], None]


def dockerfile_of(settings: Settings) -> bytes:
    """That of the default image."""
    return (settings.docker_file or files(__package__) / "Dockerfile").read_bytes()


class Images:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self._engine = engine
        self._settings = settings
        self._dockerfile = dockerfile_of(settings)
        digest = hashlib.sha256(self._dockerfile + settings.docker_base_image.encode()).hexdigest()
        self._default = f"wakeful-sandbox:{digest[:12]}"
        self._building = asyncio.Lock()

    async def find(self, name: str) -> Json | None:
        with suppress(NotFound):
            return await self._inspect(name)
        return None

    async def base(self, wanted: str | None, say: Say) -> str:
        """The id of that image, or of the default one. It is pulled or built if the engine lacks it."""
        name = wanted or self._settings.docker_image or self._default
        image = await self.find(name) or await (self._build(say) if name == self._default else self._pull(name, say))
        image_id = str(image["Id"])
        # A name can also be the start of an id, and ours hold other workspaces' files.
        is_id = image_id.removeprefix("sha256:").startswith(name.removeprefix("sha256:"))
        if wanted and (is_id or LABEL in ((image["Config"] or {}).get("Labels") or {})):
            raise BoxFailed(f"the image {name} cannot be used: it is given by its id, or is one that Wakeful prepared")
        return image_id

    async def _inspect(self, name: str) -> Json:
        return dict(await self._engine.call(self._engine.api.inspect_image, name))

    async def _build(self, say: Say) -> Json:
        def tell(line: str) -> None:
            say(line)
            if line.startswith("Step "):
                logger.warning("Building the sandbox image. %s", " ".join(line.split())[:100])

        async with self._building:
            if image := await self.find(self._default):
                return image
            steps = await self._engine.call(
                self._engine.api.build,
                fileobj=io.BytesIO(self._dockerfile),
                tag=self._default,
                buildargs={"BASE": self._settings.docker_base_image},
                network_mode=self._settings.docker_build_network,
                decode=True,
                rm=True,
                forcerm=True,
            )
            await self._follow(steps, tell, "the default image could not be built")
            logger.warning("The sandbox image is ready.")
        return await self._inspect(self._default)

    async def _pull(self, name: str, say: Say) -> Json:
        repository, tag = parse_repository_tag(name)
        try:
            steps = await self._engine.call(
                lambda: self._engine.api.pull(repository, tag or "latest", stream=True, decode=True)
            )
        except APIError as error:
            raise BoxFailed(f"the image {name} could not be pulled: {error.explanation}") from None
        await self._follow(steps, say, f"the image {name} could not be pulled")
        return await self._inspect(name)

    async def _follow(self, steps: Iterator[Json], say: Say, failure: str) -> None:
        output = ""
        while step := await self._engine.call(next, steps, None):
            if "error" in step:
                raise BoxFailed("\n".join([f"{failure}: {step['error']}", *output.splitlines()[-_SHOWN_LINES:]]))
            text = step.get("stream") or (
                "" if step.get("progress") else f"{step.get('id', '')} {step.get('status', '')}\n"
            )
            text = re.sub(r"\x1b\[\d+m", "", text)
            output = (output + text)[-KEPT_BYTES:]
            if text.strip():
                say(text)


def flatten(api: APIClient, container: str, tag: str) -> None:
    """Blocks. Makes an image of the container's files alone, which is the only way to shed an image's volumes."""
    repository, _, name = tag.partition(":")
    with tempfile.TemporaryFile() as spool:
        spool.writelines(api.export(container))
        spool.seek(0)
        api.import_image_from_data(spool, repository, name)


def lay_out(api: APIClient, container: str) -> None:
    """Blocks. The container need not run, so nothing of the image runs as root for this."""
    with tempfile.TemporaryFile() as spool:
        with tarfile.open(fileobj=spool, mode="w") as layer:
            for name, line in program.ETC_LINES.items():
                lines = _etc_file(api, container, name).splitlines(keepends=True)
                ours = re.compile(program.OUR_ACCOUNT.encode())
                others = b"".join(each for each in lines if not ours.match(each))
                content = line.encode() + others  # Ours first, so that the image's git settings win.
                member = tarfile.TarInfo(f"etc/{name}")
                member.size = len(content)
                layer.addfile(member, io.BytesIO(content))
            for folder in (*SAVED_FOLDERS, PACKAGES):
                _hand_over(api, container, folder, layer)
            for folder in (SCRATCH, MEMORY):  # A tmpfs takes the mode of the folder that it covers.
                layer.addfile(_folder(folder, 0o1777))
            for folder in READ_ONLY_FOLDERS:
                layer.addfile(_folder(folder, 0o755, owner=0))
        spool.seek(0)
        api.put_archive(container, "/", spool)


def _etc_file(api: APIClient, container: str, name: str) -> bytes:
    with _archive_of(api, container, f"/etc/{name}") as archive:
        member = archive and archive.next()
        file = archive.extractfile(member) if archive and member and member.isfile() else None
        return file.read(_MAX_ETC_BYTES) if file else b""


def _hand_over(api: APIClient, container: str, folder: str, layer: tarfile.TarFile) -> None:
    """Gives the folder, and whatever the image has in it, to the agent."""
    parent = folder.lstrip("/").rpartition("/")[0]
    with _archive_of(api, container, folder) as archive:
        for member in archive or ():
            member.name = posixpath.join(parent, member.name)
            if member.islnk():
                member.linkname = posixpath.join(parent, member.linkname)
            member.uid = member.gid = program.USER_ID
            member.uname = member.gname = ""
            member.pax_headers = {}
            layer.addfile(member, archive.extractfile(member) if archive and member.isfile() else None)
    layer.addfile(_folder(folder, 0o755))


def _folder(path: str, mode: int, owner: int = program.USER_ID) -> tarfile.TarInfo:
    folder = tarfile.TarInfo(path.lstrip("/"))
    folder.type, folder.mode, folder.uid, folder.gid = tarfile.DIRTYPE, mode, owner, owner
    return folder


@contextmanager
def _archive_of(api: APIClient, container: str, path: str) -> Iterator[tarfile.TarFile | None]:
    try:
        chunks, _ = api.get_archive(container, path)
    except NotFound:
        yield None
        return
    with tempfile.TemporaryFile() as spool:
        spool.writelines(chunks)
        spool.seek(0)
        with tarfile.open(fileobj=spool) as archive:
            yield archive
