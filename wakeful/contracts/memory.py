"""What a sandbox and a memory store tell each other to stay alike. Paths are the store's: they start with `/`."""

from msgspec import Struct


class Change(Struct):
    path: str
    content: str | None  # None deletes.
    base_sha256: str | None  # Of what the sandbox last had from the store. None if it had nothing there.


class Sync(Struct):
    revision: int  # The next `since`.
    updates: dict[str, str | None]  # None deletes. Apply those first: a file may have given way to a folder.
    notes: list[str]  # For the model.
    is_complete: bool
