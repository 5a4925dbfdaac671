"""Operations that are not about one session's log: lists, uploads and downloads."""

import uuid
from pathlib import Path
from urllib.parse import urlencode

from wakeful.jsontext import Json
from wakeful.sdk.operations import ATTEMPTS, Call, Listing, Request, answer, fetch, once


def ping() -> Call[None]:
    """Raises `Unavailable` at once if the server is away."""
    yield from answer(Request("GET", "/healthz"), 1)


def get_list(path: str, **filters: object) -> Listing[Json]:
    """Yields the items of any list, fetching pages as they are needed. Filters that are None are left out."""
    params = {name: value for name, value in filters.items() if value is not None}
    while True:
        page: Json = yield from fetch(Request("GET", f"{path}?{urlencode(params, doseq=True, errors='replace')}"), dict)
        yield page["data"]
        if page.get("next_page"):
            params["page"] = page["next_page"]
        elif page.get("has_more") and page.get("last_id"):
            params["after_id"] = page["last_id"]
        else:
            return


def upload(path: str, file: str | Path, *, field: str = "file") -> Call[Json]:
    """Posts a file as a form, as `/v1/files` and `/v1/skills` take it."""
    headers = once(None) | {"content-type": f"multipart/form-data; boundary={uuid.uuid4().hex}"}
    name = Path(file).name.encode(errors="replace").decode()
    with open(file, "rb") as content:
        return (yield from fetch(Request("POST", path, headers=headers, form={field: (name, content)}), dict))


def download(path: str, file: str | Path) -> Call[None]:
    """Writes the body of any `GET` to a file. That appears only once it is whole."""
    yield from answer(Request("GET", path, download=Path(file)), ATTEMPTS)
