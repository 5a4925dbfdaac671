"""The calls that only look: at a session's saved files, its timeline and the fleet. See `operations.py`."""

from pathlib import Path
from typing import Generic, TypeVar

from msgspec import Struct

from wakeful.contracts.hands import MAIN
from wakeful.jsontext import Json
from wakeful.sdk.operations import ATTEMPTS, Call, Listing, Request, answer, fetch, session_path
from wakeful.sdk.views import Activity, FileChange, FileDiff, Fleet, Identity, SavedFile, Timeline

T = TypeVar("T")

WORKSPACE = "/workspace"


class _Page(Struct, Generic[T]):
    data: list[T]
    next_page: str | None


def list_files(
    session_id: str, path: str = WORKSPACE, *, recursive: bool = False, event_id: str | None = None, hand: str = MAIN
) -> Listing[SavedFile]:
    """Yields what a folder held at that event, or at the latest checkpoint. No sandbox is started."""
    request = _files(session_id, "", path=path, recursive=recursive, event_id=event_id, hand=hand)
    return _pages(request, _Page[SavedFile])


def read_file(session_id: str, path: str, *, event_id: str | None = None, hand: str = MAIN) -> Call[bytes]:
    """A saved file's content. For a large one, use `download_file`."""
    return (
        yield from answer(_files(session_id, "/content", path=path, event_id=event_id, hand=hand), ATTEMPTS)
    ).content


def download_file(
    session_id: str, path: str, to: str | Path, *, event_id: str | None = None, hand: str = MAIN
) -> Call[None]:
    """Writes a saved file to `to`, which appears only once it is whole."""
    yield from answer(_files(session_id, "/content", to, path=path, event_id=event_id, hand=hand), ATTEMPTS)


def download_archive(
    session_id: str, to: str | Path, path: str = WORKSPACE, *, event_id: str | None = None, hand: str = MAIN
) -> Call[None]:
    """Writes a saved folder to `to` as a tar file. Its links can point anywhere, so unpack it with a filter."""
    yield from answer(_files(session_id, "/archive", to, path=path, event_id=event_id, hand=hand), ATTEMPTS)


def list_changes(
    session_id: str,
    path: str = WORKSPACE,
    *,
    from_event_id: str | None = None,
    event_id: str | None = None,
    hand: str = MAIN,
) -> Listing[FileChange]:
    """Yields what was added, modified or deleted between two events. Without the first, everything is added."""
    request = _files(session_id, "/changes", path=path, from_event_id=from_event_id, event_id=event_id, hand=hand)
    return _pages(request, _Page[FileChange])


def diff_file(
    session_id: str, path: str, *, from_event_id: str | None = None, event_id: str | None = None, hand: str = MAIN
) -> Call[FileDiff]:
    """How one file changed between two events, as a unified diff."""
    request = _files(session_id, "/diff", path=path, from_event_id=from_event_id, event_id=event_id, hand=hand)
    return fetch(request, FileDiff)


def get_fleet(
    *,
    q: str | None = None,
    state: str | None = None,
    agent_id: str | None = None,
    limit: int | None = None,
    page: str | None = None,
) -> Call[Fleet]:
    """One page of sessions with what each is doing, those that need a person first, and the counts by state."""
    return fetch(Request("GET", "/v1/fleet", _set(q=q, state=state, agent_id=agent_id, limit=limit, page=page)), Fleet)


def get_activity(hours: int = 24) -> Call[Activity]:
    """The workspace's model requests, tokens and cost over time."""
    return fetch(Request("GET", "/v1/fleet/activity", {"hours": hours}), Activity)


def get_timeline(session_id: str, start: int | None = None, stop: int | None = None) -> Call[Timeline]:
    """Where the session's time went, between two positions of its log."""
    return fetch(Request("GET", session_path(session_id, "/timeline"), _set(start=start, stop=stop)), Timeline)


def get_identity() -> Call[Identity]:
    """The role, the workspace and the name of this client's key."""
    return fetch(Request("GET", "/v1/me"), Identity)


def _files(session_id: str, suffix: str, to: str | Path | None = None, **params: object) -> Request:
    path = session_path(session_id, f"/files{suffix}")
    return Request("GET", path, _set(**params), download=None if to is None else Path(to))


def _set(**params: object) -> Json:
    return {name: value for name, value in params.items() if value is not None}


def _pages(request: Request, page_type: type[_Page[T]]) -> Listing[T]:
    while True:
        page = yield from fetch(request, page_type)
        yield page.data
        if not page.next_page:
            return
        request = Request("GET", request.path, request.params | {"page": page.next_page})
