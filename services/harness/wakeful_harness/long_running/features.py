"""Reading `feature_list.json`."""

import graphlib
import json
from collections import Counter
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from wakeful.jsontext import Json, loads_untrusted

FILE = "feature_list.json"
MAX_BYTES = 100_000

_Text = Annotated[str, Meta(pattern=r"^\s*[^\s\x00][^\x00]*$")]
_Id = int | Annotated[str, Meta(pattern=r"^[\w.-]{1,64}$")]


class _Shape(Struct):
    id: _Id
    category: str
    description: _Text
    steps: list[str]
    priority: int
    passes: bool
    dependencies: list[_Id] = []
    verify: _Text | None = None


def parse(text: str) -> dict[str, Json]:
    """The features by id, each with all that was written of it. Raises ValueError, naming the cause."""
    features = _array(text)
    msgspec.convert(features, list[_Shape])
    by_id = {str(feature["id"]): feature for feature in features}
    if not features:
        raise ValueError("it has no feature")
    if len(by_id) < len(features):
        raise ValueError(
            f"two features have the id {Counter(str(each['id']) for each in features).most_common()[0][0]}"
        )
    graph = {id: dependencies(feature) for id, feature in by_id.items()}
    if unknown := {each for needed in graph.values() for each in needed} - by_id.keys():
        raise ValueError(f"{min(unknown)} is a dependency, and no feature has that id")
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as cycle:
        raise ValueError(f"these features depend on each other: {', '.join(cycle.args[1])}") from None
    if len(render(by_id, ()).encode()) > MAX_BYTES:
        raise ValueError(f"indented by two spaces, it has more than {MAX_BYTES:,} bytes")
    return by_id


def claims(text: str) -> set[str]:
    """What a list says passes, however else it has been changed."""
    try:
        return {str(each.get("id")) for each in _array(text) if isinstance(each, dict) and each.get("passes") is True}
    except ValueError:
        return set()


def changes(text: str, features: dict[str, Json]) -> str:
    """How a list differs from `features` in anything but `passes`."""
    try:
        found = parse(text)
    except ValueError as error:
        return f"it could not be used ({error})"
    kinds = {
        "removed": [id for id in features if id not in found],
        "added": [id for id in found if id not in features],
        "edited": [id for id in features if id in found and not is_same(features[id], found[id])],
    }
    return "; ".join(f"{kind}: {', '.join(ids[:20])}" for kind, ids in kinds.items() if ids)


def is_same(feature: Json, other: Json) -> bool:
    return feature | {"passes": False} == other | {"passes": False}


def dependencies(feature: Json) -> list[str]:
    return [str(each) for each in feature.get("dependencies", ())]


def render(features: dict[str, Json], passing: tuple[str, ...]) -> str:
    marked = [feature | {"passes": id in passing} for id, feature in features.items()]
    return json.dumps(marked, indent=2, ensure_ascii=False) + "\n"


def _array(text: str) -> list[Json]:
    value = loads_untrusted(text.encode())
    if not isinstance(value, list):
        raise ValueError("it must be an array of features")
    return value
