"""Makes what a test needs, and notes how to remove it, since the server may be someone's own."""

import time

import anthropic
import pytest

from wakeful.toolset import TOOLSET


class Things:
    def __init__(self, api, model):
        self._api = api
        self.model = model
        self.made = []

    def noted(self, thing, remove):
        self.made.append((remove, thing.id))
        return thing

    def agent(self, **fields):
        defaults = {"name": "Conformance", "model": self.model, "tools": [{"type": TOOLSET}]}
        return self.noted(self._api.agents.create(**defaults | fields), self._api.agents.archive)

    def environment(self, **fields):
        defaults = {"name": "Conformance", "config": {"type": "cloud", "networking": {"type": "limited"}}}
        return self.noted(self._api.environments.create(**defaults | fields), self._api.environments.delete)

    def session(self, agent=None, environment=None, **fields):
        ids = {"agent": (agent or self.agent()).id, "environment_id": (environment or self.environment()).id}
        return self.noted(self._api.sessions.create(**ids, **fields), self._api.sessions.delete)

    def vault(self, **fields):
        return self.noted(self._api.vaults.create(display_name="Conformance", **fields), self._api.vaults.delete)

    def store(self, **fields):
        return self.noted(self._api.memory_stores.create(name="Notes", **fields), self._api.memory_stores.delete)

    def file(self, content):
        return self.noted(self._api.files.upload(file=("data.txt", content, "text/plain")), self._api.files.delete)


def soon(check):
    """Slow enough for a server with a rate limit."""
    deadline, pause = time.monotonic() + 100, 0.02
    while not (outcome := check()):
        assert time.monotonic() < deadline, "still not true after 100 s"
        time.sleep(pause := min(pause * 1.5, 2))
    return outcome


def until(kind, stream):
    events = [next(stream)]
    while events[-1].type != kind:
        events.append(next(stream))
    return events


def ids(things):
    return [each.id for each in things]


def newest(page):
    """One page only: the server may hold much that is not ours."""
    return ids(page.data)


def assert_gone(retrieve, *arguments, **keywords):
    with pytest.raises(anthropic.NotFoundError):
        retrieve(*arguments, **keywords)
