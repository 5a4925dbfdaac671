"""The `local` backend: bubblewrap boxes on this machine. Linux only.

A box is a folder: `files/` is what the agent can write, and the rest is out of its sight. We bind the
hand's socket and pass it in, so it can be dialled at once and nothing inside can reach or replace it.
A template is the `files/` of the box that prepared it.
"""

import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from wakeful.contracts.hands import Recipe
from wakeful.errors import InvalidRequest, SetupError
from wakeful.ids import new_id
from wakeful.jsontext import Json
from wakeful.settings import Settings
from wakeful_sandbox import installers
from wakeful_sandbox.backends import Backend, BoxFailed, Limits, Workshop, bubblewrap, cause_of_exit, cgroups, program
from wakeful_sandbox.hand.results import READ_ONLY_FOLDERS
from wakeful_sandbox.link import first_dial

_APPARMOR_RESTRICTION = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_TRIAL_LIMITS = Limits(cpus=1, memory_mb=256, processes=4096, disk_mb=16)


class LocalBackend(Backend):
    def __init__(self, settings: Settings, installation_id: str) -> None:
        super().__init__(settings, installation_id)
        self._home = settings.data_dir / "sandboxes" / installation_id
        self._boxes, self._templates = self._home / "boxes", self._home / "templates"
        self._limiter = cgroups.Limiter()

    async def start(self) -> None:
        """Starts a real box, since nothing less shows that one can run here, and with which limits."""
        if sys.platform != "linux":
            raise SetupError("There is no sandbox backend: start Docker, since `local` needs Linux.")
        if not shutil.which("bwrap"):
            raise SetupError(
                "There is no sandbox backend: start Docker, or install bubblewrap (sudo apt install bubblewrap)."
            )
        # Apart from the installation's boxes, where another service's sweep would take it.
        trial, failure = LocalBackend(self.settings, "trials"), ""
        self._make_folders()
        trial._make_folders()
        for self._limiter in cgroups.candidates():
            trial._limiter, box_id = self._limiter, new_id("trial")
            try:
                await trial.create(box_id, "", _TRIAL_LIMITS)
                (await first_dial(trial, box_id)).wire.close()
                return
            except BoxFailed as error:
                failure = str(error)
            finally:
                await trial.destroy(box_id)
        raise SetupError(f"A sandbox cannot start ({failure}): {_remedy(failure)}.")

    async def check(self, recipe: Recipe) -> list[Json]:
        if recipe.image:
            raise InvalidRequest("wakeful.image: the `local` sandbox backend has no images. Use `docker`.")
        if "apt" in recipe.packages:
            raise InvalidRequest(
                "config.packages.apt: the `local` sandbox backend cannot install system packages. Use `docker`."
            )
        for manager in recipe.packages:
            if not shutil.which(installers.PROGRAMS[manager], path=bubblewrap.PATH):
                raise InvalidRequest(
                    f"config.packages.{manager}: the `local` sandbox backend needs {installers.PROGRAMS[manager]} "
                    "installed under /usr on the server."
                )
        if (recipe.resources.cpus or recipe.resources.memory_mb) and not self._limiter.limits_cpu_and_memory:
            raise InvalidRequest(
                "wakeful.resources: on this server the `local` sandbox backend cannot limit CPU or memory."
            )
        return []

    async def prepare(self, recipe: Recipe, workshop: Workshop) -> str:
        template = self._templates / recipe.key
        if not template.exists():
            async with workshop.box() as box_id:
                await asyncio.to_thread(self._create, box_id, None, workshop.limits)
                await workshop.run(box_id, installers.as_agent(recipe))
                await asyncio.to_thread(self._keep_as, template, self._boxes / box_id)
        return recipe.key

    async def prune(self, wanted: Callable[[list[str]], Awaitable[list[str]]]) -> None:
        """A box has its template's packages mounted, and one in the pool is wanted by nobody yet."""
        keys = os.listdir(self._templates)
        unwanted = set(keys) - set(await wanted(keys))
        for key in unwanted - await asyncio.to_thread(self._templates_in_use):
            await asyncio.to_thread(_remove, (self._templates / key).rename(self._templates / new_id("removed")))

    async def create(self, box_id: str, template: str, limits: Limits) -> None:
        await asyncio.to_thread(self._create, box_id, template, limits)

    async def connect(self, box_id: str, wire: asyncio.Protocol) -> None:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.setblocking(False)
            try:
                with _socket_address(self._boxes / box_id) as address:
                    connection.connect(address)
            except (FileNotFoundError, BlockingIOError):
                raise ConnectionRefusedError from None
            await asyncio.get_running_loop().create_connection(lambda: wire, sock=connection.dup())

    async def write_read_only(self, box_id: str, folder: str, archive: IO[bytes]) -> None:
        unpack = ["tar", "-xpf", "-", "--no-same-owner", "-C", f"{self._boxes / box_id}/mounts{folder}"]
        ended = await asyncio.to_thread(subprocess.run, unpack, stdin=archive, capture_output=True)
        if ended.returncode and _pid_of(self._boxes / box_id):
            raise BoxFailed(f"a mount could not be written: {ended.stderr.decode(errors='replace')[-300:]}")

    async def remove_read_only(self, box_id: str, paths: list[str]) -> None:
        listed = "".join(f"{self._boxes / box_id}/mounts{path}\0" for path in paths).encode()
        await asyncio.to_thread(subprocess.run, ["xargs", "-0", "rm", "-rf"], input=listed, capture_output=True)

    async def why_gone(self, box_id: str) -> str | None:
        box = self._boxes / box_id
        if _pid_of(box):
            return None
        for _ in range(50):  # Its status comes a moment after its end, unless bubblewrap was killed too.
            if "exit-code" in _status(box):
                break
            await asyncio.sleep(0.002)
        try:
            last_words = (box / "log").read_text(errors="replace")
        except FileNotFoundError:
            return "it is no longer on this machine"
        status = _status(box)
        exit_code = status.get("exit-code", 1 if last_words else None)
        return cause_of_exit(exit_code, self._limiter.ran_out_of_memory(box), last_words)

    async def boxes(self) -> list[str]:
        return await asyncio.to_thread(os.listdir, self._boxes)

    async def destroy(self, box_id: str) -> None:
        await asyncio.to_thread(self._destroy, self._boxes / box_id)

    def _templates_in_use(self) -> set[str]:
        keys = set()
        for box in self._boxes.iterdir():
            with suppress(FileNotFoundError):
                keys.add((box / "template").read_text())
        return keys

    def _make_folders(self) -> None:
        for folder in (self.settings.data_dir, self._home.parent, self._home, self._boxes, self._templates):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def _create(self, box_id: str, template: str | None, limits: Limits) -> None:
        """With no `template` at all, not even the empty one, the box can write the folder of packages."""
        box = self._boxes / box_id
        source = self._templates / template if template else None
        packages = None if template is None else (source or box / "files") / "packages"
        try:
            _lay_out(box, source)
            with _socket_address(box) as address, socket.socket(socket.AF_UNIX) as listener:
                listener.bind(address)
                listener.listen(128)
                self._launch(box, packages, limits, listener)
        except (OSError, subprocess.CalledProcessError) as error:
            raise BoxFailed(getattr(error, "stderr", None) or str(error)) from None

    def _launch(self, box: Path, packages: Path | None, limits: Limits, listener: socket.socket) -> None:
        outer, inner = self._limiter.commands(box, limits)
        ours = {name: os.environ[name] for name in bubblewrap.HOST_VARIABLES if name in os.environ and outer}
        with (box / "status").open("wb") as status, (box / "log").open("wb") as log:
            descriptors = listener.fileno(), status.fileno()
            process = subprocess.Popen(
                [*outer, *bubblewrap.command(box, packages, self.settings.data_dir, *descriptors, inner)],
                pass_fds=descriptors,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                env=ours | program.variables(),
                cwd="/",
                umask=0o022,
                start_new_session=True,  # A box outlives the service that made it.
            )
        threading.Thread(target=process.wait, daemon=True).start()
        while not _status(box) and process.returncode is None:
            time.sleep(0.001)

    def _keep_as(self, template: Path, box: Path) -> None:
        _stop(box)
        subprocess.run(["sync", "--file-system", box], check=True)  # Its name must not reach the disk before it does.
        with suppress(OSError):  # Another service was first.
            (box / "files").rename(template)

    def _destroy(self, box: Path) -> None:
        _stop(box)
        self._limiter.clean_up(box)
        _remove(box)


@contextmanager
def _socket_address(box: Path) -> Iterator[str]:
    """Short enough for a socket, however deep the folder."""
    descriptor = os.open(box, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{descriptor}/hand.sock"
    finally:
        os.close(descriptor)


def _lay_out(box: Path, template: Path | None) -> None:
    (box / "files").mkdir(parents=True)
    if template:
        (box / "template").write_text(template.name)
        copy = ["cp", "-a", "--reflink=auto", *(f"{template}/{name}" for name in bubblewrap.FOLDERS), f"{box}/files"]
        subprocess.run(copy, check=True, capture_output=True, text=True, errors="replace")
    for name in (*bubblewrap.FOLDERS, "packages"):
        (box / "files" / name).mkdir(exist_ok=True)
        if os.geteuid() == 0:
            os.chown(box / "files" / name, bubblewrap.NOBODY, bubblewrap.NOBODY)
    for folder in READ_ONLY_FOLDERS:
        (mounted := Path(f"{box}/mounts{folder}")).mkdir(parents=True)
        for path in (mounted, *mounted.parents[: folder.count("/")]):
            path.chmod(0o755)
    (box / "etc").mkdir()
    for name, content in bubblewrap.ETC_FILES.items():
        (box / "etc" / name).write_text(content)
    # Whatever our umask, the box's user must get through these. The folder above keeps others out.
    for path in (box, *box.glob("*"), *box.glob("*/*")):
        path.chmod(0o755)


def _status(box: Path) -> Json:
    """What bubblewrap has reported: a line as the box starts, and one as it ends."""
    with suppress(FileNotFoundError):
        *lines, _ = (box / "status").read_text().split("\n")
        return {name: value for line in lines for name, value in json.loads(line).items()}
    return {}


def _pid_of(box: Path) -> int | None:
    with suppress(FileNotFoundError, ProcessLookupError, KeyError):
        pid = int(_status(box)["child-pid"])
        if box.name.encode() in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0"):  # It may be another's by now.
            return pid
    return None


def _stop(box: Path) -> None:
    if pid := _pid_of(box):
        with suppress(FileNotFoundError, ProcessLookupError):
            os.kill(pid, signal.SIGKILL)  # The end of process 1 ends all others in the box.
            while Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z":
                time.sleep(0.002)


def _remove(folder: Path) -> None:
    # These two cope with folders that are read-only or nested too deep for `shutil.rmtree`.
    subprocess.run(["chmod", "-Rf", "u+rwx", folder], check=False)
    subprocess.run(["rm", "-rf", folder], check=False, stderr=subprocess.DEVNULL)  # What is left, a sweep finds.


def _remedy(failure: str) -> str:
    if "python3" in failure:
        return "install the system's Python (sudo apt install python3)"
    if "Unknown option" in failure:
        return "install bubblewrap 0.8 or newer, as in Debian 12 and Ubuntu 24.04"
    if _APPARMOR_RESTRICTION.exists() and _APPARMOR_RESTRICTION.read_text().strip() == "1":
        return "AppArmor blocks bubblewrap until it has a profile, which scripts/start installs"
    return "allow unprivileged user namespaces on this machine"
