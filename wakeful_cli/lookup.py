"""Finds the resource that the user means, by its id, its name or the start of its id."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from wakeful import InvalidRequest, NotFound, Wakeful
from wakeful.jsontext import Json
from wakeful_cli.kinds import SESSIONS, Kind

_LEAST_PREFIX = 3  # Of an id's random part, so that a stray letter or an empty variable finds nothing.


def items_of(client: Wakeful, kind: Kind, *, archived: bool = False) -> Iterator[Json]:
    return client.get_list(kind.path, **kind.query, include_archived=(archived and kind.has_archive) or None)


def fleet(
    client: Wakeful, text: str | None, states: Sequence[str | None], agent_id: str | None = None
) -> Iterator[Json]:
    """Sessions with what they are doing. The state None stands for all but `terminated`."""
    for state in states:
        yield from client.get_list("/v1/fleet", q=text and text[:200], state=state, agent_id=agent_id, limit=100)


def event_id(client: Wakeful, session_id: str, reference: str | None) -> str | None:
    """`reference` is an id, or a position, which counts from the end if it is negative."""
    if reference is None or not re.fullmatch(r"-?[0-9]{1,9}", reference):
        return reference
    if not (event := next(client.get_events(session_id, int(reference), int(reference) + 1 or None), None)):
        raise NotFound(f"The log has no position {reference}. See `wakeful sessions events`.")
    return event.id


def is_id(kind: Kind, reference: str) -> bool:
    return bool(re.fullmatch(rf"{kind.prefix}_01[A-Za-z0-9]{{22}}", reference))


def id_of(client: Wakeful, kind: Kind, reference: str) -> str:
    return reference if is_id(kind, reference) else str(find(client, kind, reference)["id"])


def find(client: Wakeful, kind: Kind, reference: str) -> Json:
    if is_id(kind, reference) and not kind.is_tenancy:
        return client.request("GET", f"{kind.path}/{reference}")
    # There can be too many sessions to list.
    items = list(
        fleet(client, reference, [None, "terminated"]) if kind is SESSIONS else items_of(client, kind, archived=True)
    )
    named = [item for item in items if reference and has_name(kind, item, reference)]
    found = (
        [item for item in named if not item.get("archived_at") and item.get("state") != "terminated"]
        or [item for item in items if begins(item["id"], reference)]
        or named
    )
    if not found:
        similar = get_close_matches(reference, {kind.name_of(item) for item in items}, 1)
        hint = f'Did you mean "{similar[0]}"?' if reference and similar else f"See `wakeful {kind.group} list`."
        raise NotFound(f'There is no {kind.noun} "{reference}". {hint}')
    return only(kind, reference, found)


def only(kind: Kind, reference: str, found: list[Json]) -> Json:
    if len(found) > 1:
        ids = ", ".join(item["id"] for item in found[:5]) + ", …" * (len(found) > 5)
        raise InvalidRequest(f'"{reference}" fits {len(found):,} {kind.noun}s: {ids}.')
    return found[0]


def has_name(kind: Kind, item: Json, name: str) -> bool:
    return normal_name(kind.name_of(item)) == normal_name(name)


def normal_name(name: str) -> str:
    """What looks the same is the same: an accent as one character or as two, and any kind of space."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def begins(id: str, reference: str) -> bool:
    prefix, _, rest = id.partition("_01")
    start = reference.removeprefix(f"{prefix}_01")
    return id == reference or (len(start) >= _LEAST_PREFIX and rest.startswith(start))
