"""Hands, the recipes of their boxes and their checkpoints: what the session service keeps for the sandbox service."""

from typing import Annotated, Protocol

from msgspec import Meta, Struct

from wakeful.contracts.memory import Change, Sync
from wakeful.jsontext import Json

MAIN = "main"  # The hand that every session has.

UPLOADS, OUTPUTS, SKILLS, MEMORY = "/mnt/session/uploads", "/mnt/session/outputs", "/workspace/skills", "/mnt/memory"


class Resources(Struct, frozen=True):
    """None stands for the operator's limit."""

    cpus: float | None = None
    memory_mb: int | None = None
    processes: int | None = None
    disk_mb: int | None = None


class Recipe(Struct):
    """How an environment's boxes are made."""

    key: str = ""  # Recipes with one key share a preparation. Empty if there are no packages and no script.
    backend: str | None = None
    image: str | None = None
    packages: dict[str, list[str]] = {}
    setup: str | None = None
    env: dict[str, str] = {}
    resources: Resources = Resources()


class Notice(Struct):
    """Why a hand's processes are gone. The harness logs each once."""

    id: str
    text: str
    is_loss: bool


class Checkpoint(Struct, frozen=True):
    id: Annotated[str, Meta(pattern=r"^ckpt_\w{24}$")]
    number: Annotated[int, Meta(ge=1, lt=2**53)]  # rises along a hand's checkpoints, with gaps


class HandView(Struct):
    """A hand as its session's harness needs it."""

    id: str
    name: str
    description: str | None
    networking: Json
    tools: list[Json]  # its own, in place of the shell and the file tools


class Hand(Struct):
    id: str
    session_id: str
    name: str
    fence: int
    recipe: Recipe
    has_own_tools: bool
    incarnation: int  # rises whenever the hand gains or loses a box, or is passed on
    box: str | None
    boot_id: str | None  # of the program that answered when the box was assigned
    since: int  # Calls logged before this position may have reached an earlier box.
    notice: Notice | None
    checkpoint: Checkpoint | None


class Origin(Struct, frozen=True):
    """On whose behalf a box connects to the outside. One that prepares a recipe gets no credential."""

    session_id: str
    hand_id: str
    preparing: bool = False


class Blob(Struct, array_like=True):
    hash: bytes  # SHA-256, before compression
    data: bytes


class NewCheckpoint(Struct):
    hand_id: str
    box: str
    checkpoint: Checkpoint
    parent: str | None
    manifest: bytes
    hashes: list[bytes]  # of all the blobs that came with it
    last_blobs: list[Blob]  # those that have not been stored yet
    size: int
    max_history: int  # bytes, for all checkpoints of the hand


class StoredCheckpoint(Struct):
    number: int
    manifest: bytes
    hashes: list[bytes]


class Output(Struct, array_like=True):
    path: str  # under the folder of outputs
    size: int
    hashes: list[bytes] | None  # None if it is gone


class Mount(Struct):
    """A file, a skill or a memory store of a session."""

    id: str
    kind: str
    path: str
    memory_store_id: str | None = None
    is_writable: bool = False
    size: int = 0


class Census(Struct):
    hands: dict[str, str]  # by box
    services: list[str]  # the sandbox services that are alive


class HandRecords(Protocol):
    async def get_hand(self, hand_id: str) -> Hand:
        """Raises `LeaseLost` once its session has ended or passed it on."""

    async def assign_box(self, hand: Hand, box: str, boot_id: str) -> Hand:
        """Compare-and-set. Returns the hand as it now stands, whoever won."""

    async def vacate(self, hand: Hand, notice: Notice, calls_were_open: bool, keep_box: bool) -> bool:
        """Records that the box, or with `keep_box` only its processes, ended. False if the hand had changed."""

    async def are_logged(self, hand_id: str, calls: dict[str, int]) -> bool:
        """Whether these calls, each given with its position, no longer need their results."""

    async def census(self, service_id: str, boxes: list[str]) -> Census:
        """Also the heartbeat of the service that asks."""

    async def wanted_recipes(self, keys: list[str]) -> list[str]: ...

    async def has_template(self, name: str) -> bool: ...

    async def save_template(self, hand_id: str, name: str, hashes: list[bytes]) -> None:
        """Keeps these blobs, in this order, while the hand's recipe is wanted. Raises `LeaseLost` or `Conflict`."""

    async def read_template(self, name: str, page: int) -> list[bytes]:
        """Its next few blobs. None past its end."""

    async def prune_templates(self) -> None: ...

    async def store_blobs(self, hand_id: str, blobs: list[Blob]) -> None:
        """They are kept for an hour, and for good once a checkpoint names them."""

    async def get_blobs(self, hand_id: str, hashes: list[bytes]) -> list[Blob]: ...

    async def save_checkpoint(self, new: NewCheckpoint) -> None:
        """Raises `TooLarge` past the history's limit, `Outdated` if a blob has gone, and `LeaseLost`."""

    async def get_checkpoints(self, hand_id: str, last_id: str, after: int) -> list[StoredCheckpoint]:
        """A page of the chain that ends in this checkpoint, oldest first, from after this number."""

    async def record_outputs(self, hand_id: str, outputs: list[Output], are_all: bool) -> None:
        """Lists them as files of the hand's session. Their blobs are those of its checkpoints."""

    async def get_mounts(self, hand_id: str) -> list[Mount]: ...

    async def read_mount(self, hand_id: str, mount_id: str, page: int) -> list[bytes]:
        """The next few blobs of a file, or of a skill's zip. None past its end."""

    async def sync_memory(self, hand_id: str, mount_id: str, since: int, changes: list[Change]) -> Sync: ...
