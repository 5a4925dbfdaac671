"""Sends what schemathesis generates, with real ids in it, and then spoils what was accepted, one value at a time.

A generated request with one wrong value is usually refused for another, so alone it would seldom reach the database.
"""

import copy
import functools
import json
import operator
import random
import re
from collections import Counter, defaultdict
from contextlib import suppress
from urllib.parse import quote, urlencode

import httpx
import hypothesis
import schemathesis
from hypothesis.errors import Unsatisfiable
from schemathesis import GenerationMode
from schemathesis.core import NotSet

from tests.fuzzing.exemplars import EXEMPLARS
from tests.fuzzing.objects import SKILL_FILE, Objects
from wakeful_session.api.paging import cursor

AWKWARD = {
    str: [
        *("a\0b", "\ud800", "", " ", "é\u2028😀", "x" * 3000, "%", "\\", "{0}", "../..", "٣", "a\n"),
        *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"),
        *("https://[", "https://a:99999", "9" * 5000, "https://a.invalid/é\x85"),
        *(cursor("/a\0"), cursor(2**63), cursor("desc", 2**31 - 1), cursor("desc", True, "9999-12-31T23:59:59Z", "é")),
    ],
    int: [2**63, 0, -1, 2**31 - 1, 2**31, 2**63 - 1, 10**30],
    float: [1e308, -1.0, 5e-324, float("nan"), float("inf")],
}
# No harness runs, so these wait for a result that never comes.
_WAITING = ("/execute", "/provision")
_NO_WAIT = {"wait": 0.01, "block_ms": 1}
_ENDINGS = ("/archive", "/stop", "/revoke", "/pass", "/cancel", "/redact")
_USED_UP = re.compile("already|overlap|holds at most|has ended|outcome .*(active|progress)|waiting on")
_TAR = "application/x-tar"

schemathesis.serializer.alias(_TAR, "application/octet-stream")


class Fuzzer:
    def __init__(self, http, url, seed, examples, spoilings):
        self._http, self._url, self._seed, self._examples = http, url, seed, examples
        self._spoilings = spoilings  # for each value, besides the first awkward one
        self.statuses = defaultdict(Counter)  # by operation
        self.failures = []

    def run(self, operation):
        self._operation, self._random = operation, random.Random(f"{self._seed} {operation.label}")
        self._has_fields = bool(len(operation.body) or len(operation.query))
        self._renew()
        accepted = []
        # Any text is a valid id, and looking for an invalid one takes seconds.
        for mode in GenerationMode if self._has_fields else [GenerationMode.POSITIVE]:
            for case in self._cases(mode):
                request = {"segments": case.path_parameters or {}, "query": case.query or {}}
                if not isinstance(case.body, NotSet):
                    request["body"] = case.body
                is_valid = mode is GenerationMode.POSITIVE
                if self._send(self._real(request, 1 if is_valid else 0.8), case.headers):
                    accepted.append(request)
                elif is_valid:
                    accepted += self._pared_down(request)
        places = list({_kind(place): (each, place) for each in accepted for place in _places(each)}.values())
        places = self._random.sample(places, min(len(places), 4 * self._examples))
        for body in EXEMPLARS.get(operation.label, ()):
            self._renew()
            request = {"segments": dict.fromkeys(re.findall(r"{(\w+)}", operation.path), ""), "query": {}, "body": body}
            assert self._send(self._real(request, 1)), f"{operation.label}: {self._refusal}"
            places += [(request, place) for place in _places(request)]
        for request, place in places:
            awkward = AWKWARD[str if place[-1] is _A_KEY else type(functools.reduce(operator.getitem, place, request))]
            for value in [awkward[0], *self._random.sample(awkward[1:], min(len(awkward) - 1, self._spoilings))]:
                self._send(_spoilt(self._real(request, 1), place, value))

    def _cases(self, mode):
        cases, count = [], self._examples if mode is GenerationMode.POSITIVE else self._examples // 2

        @hypothesis.seed(self._seed)
        @hypothesis.settings(
            max_examples=count if self._has_fields else 2,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(self._operation.as_strategy(generation_mode=mode))
        def collect(case):
            cases.append(case)

        with suppress(Unsatisfiable):
            collect()
        return cases

    def _pared_down(self, request):
        """Tries a refused request again without what its refusal names."""
        for _ in range(6):
            place = self._refusal.partition(":")[0].split(".")
            part = next((part for part in ("body", "query") if place[0] in _keys(request.get(part))), None)
            if not part:
                break
            request = request | {part: _without(request[part], place)}
            if self._send(self._real(request, 1)):
                return [request]
        return []

    def _renew(self):
        self._objects = Objects(self._http, self._operation.path, self._url)

    def _real(self, value, chance, field=None):
        if value is not None and field and self._random.random() < chance:
            is_agent = field == "agent" and isinstance(value, str)
            if (real := self._objects.value_for("agent_id" if is_agent else field)) is not None:
                return copy.deepcopy(real)
        if isinstance(value, list):
            return [self._real(each, chance) for each in value[:3]]
        if not isinstance(value, dict):
            return value
        names = {"id": "agent_id"} if str(value.get("type")).startswith("agent") else {}
        if field == "body" and self._operation.path.endswith("/pass"):
            names["session_id"] = "other_session_id"
        return {name: self._real(each, chance, names.get(name, name)) for name, each in value.items()}

    def _send(self, request, headers=None):
        """Whether it was accepted."""
        route, method = self._operation.path, self._operation.method.upper()
        segments = {
            name: quote(_encoded(value), safe="").replace(".", "%2E") for name, value in request["segments"].items()
        }
        query = request["query"] if isinstance(request["query"], dict) else {}
        pairs = [
            (_encoded(name), _encoded(each))
            for name, value in query.items()
            for each in (value if isinstance(value, list) else [_brief(name, value)])
            if each is not None
        ]
        url = f"{route.format_map(defaultdict(str, segments))}?{urlencode(pairs)}"[:60_000]
        sent = {name: _encoded(value).strip() for name, value in (headers or {}).items() if str(value).isprintable()}
        content = self._content(request["body"], sent) if "body" in request else {}
        timeout = httpx.Timeout(30, read=0.1 if route.endswith(_WAITING) else 30)
        try:
            with self._http.stream(method, url, headers=sent, timeout=timeout, **content) as response:
                status = response.status_code
                if "event-stream" not in response.headers.get("content-type", ""):
                    response.read()
        except httpx.ReadTimeout:
            assert route.endswith(_WAITING), f"{method} {url} hangs"
            status = 202
        self.statuses[self._operation.label][status] += 1
        self._refusal = response.json()["error"]["message"] if status >= 400 else ""
        if status >= 500:
            self.failures.append(f"{status} {self._operation.label} {request!a:.600}")
        if (status < 300 and (method == "DELETE" or route.endswith(_ENDINGS))) or _USED_UP.search(self._refusal):
            self._renew()
        return status < 300

    def _content(self, body, headers):
        media_types = {each.media_type for each in self._operation.body}
        if _TAR in media_types:
            headers["content-type"], export = _TAR, self._objects.export
            cut = export[: self._random.randrange(len(export))]
            return {"content": self._random.choice([export, export, cut, getattr(body, "data", b"")])}
        if "multipart/form-data" not in media_types:
            headers["content-type"] = "application/json"
            return {"content": body if isinstance(body, bytes) else json.dumps(body)}
        parts = []
        for name, value in body.items() if isinstance(body, dict) else ():
            if name == "files" and self._random.random() < 0.8:
                parts.append((name, SKILL_FILE))
            elif name in ("file", "files"):
                filename = _encoded(self._random.choice(AWKWARD[str])).decode(errors="replace")
                parts.append((name, (filename, getattr(value, "data", None) or _encoded(value))))
            else:
                parts.append((_encoded(name).decode(errors="replace"), (None, _encoded(value))))
        return {"files": parts}


_A_KEY = object()


def _places(value, place=()):
    if isinstance(value, dict):
        if place[-1:] in [("metadata",), ("env",), ("input",)]:
            yield (*place, _A_KEY)
        for name, each in value.items():
            yield from _places(each, (*place, name))
    elif isinstance(value, list):
        for index, each in enumerate(value[:3]):
            yield from _places(each, (*place, index))
    elif type(value) in AWKWARD and place[-1] != "type":
        yield place


def _spoilt(value, place, awkward):
    if not place:
        return awkward
    step, *rest = place
    if step is _A_KEY:
        return value | {awkward: "value"}
    with suppress(LookupError, TypeError):  # A real value may have another shape.
        value[step] = _spoilt(value[step], rest, awkward)
    return value


def _without(value, place):
    """Drops the innermost list item on the way to `place`, or else the outermost field."""
    step, *rest = place
    value, step = value.copy(), int(step) if isinstance(value, list) else step
    if any(each.isdigit() for each in rest) and isinstance(value[step], dict | list):
        with suppress(LookupError, ValueError):
            value[step] = _without(value[step], rest)
            return value
    del value[step]
    return value


def _kind(place):
    return tuple(step for step in place if not isinstance(step, int) and str(step).isascii())


def _keys(value):
    return value if isinstance(value, dict) else ()


def _brief(name, value):
    """A long poll would spend the run waiting."""
    with suppress(ValueError, TypeError):
        if name in _NO_WAIT and 0 < float(value) < 1000:
            return _NO_WAIT[name]
    return value


def _encoded(value):
    return str(value).encode(errors="surrogatepass")
