"""The installed SDK's operations, found by walking its resources."""

import inspect
import re
from functools import cached_property
from typing import NamedTuple

from anthropic.resources.beta import Beta

# They share `client.beta` with Managed Agents and are no part of it. Any other resource must be accounted for.
_OTHER_APIS = re.compile(r"compliance|messages|models|user_profiles|webhooks|organization\.(?!webhooks\b).*")
_REQUEST = re.compile(r'self\._(get|post|put|patch|delete)(?:_api_list)?\(\s*(?:path_template\(\s*)?f?"(/[^"?]+)')


class Operation(NamedTuple):
    resource: str
    name: str
    method: str
    path: str

    def __str__(self):
        return f"{self.resource}.{self.name}"

    def matches(self, method, path):
        return method == self.method and re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", self.path), path)


def _walk(resource, names):
    for name, member in vars(resource).items():
        if name.startswith(("_", "with_")) or _OTHER_APIS.fullmatch(".".join([*names, name])):
            continue
        if isinstance(member, cached_property):
            yield from _walk(inspect.get_annotations(member.func, eval_str=True)["return"], [*names, name])
        elif inspect.isfunction(member):
            source = inspect.getsource(member)
            if request := _REQUEST.search(source):
                yield Operation(".".join(names), name, request[1].upper(), request[2])
            else:
                assert not re.search(r"self\._(get|post|put|patch|delete)", source), f"cannot read {names} {name}"


OPERATIONS = list(_walk(Beta, []))


def operation_of(method, path):
    """`/work/poll` also has the shape of `/work/{work_id}`, so the most literal match wins."""
    matching = (each for each in OPERATIONS if each.matches(method, path))
    return min(matching, key=lambda each: each.path.count("{"), default=None)


def drives(*resources):
    """The test fails unless the server has answered every operation of these resources with success."""

    def mark(test):
        test.drives = resources
        return test

    return mark
