import anthropic
import pytest

from tests.support import database_url, eventually, message, official_client
from wakeful.ids import new_id
from wakeful.testing import HttpError, Reply, Stall, call

TIDY = "cd /mnt/memory/team-notes && rm stale.md && cat /mnt/session/uploads/transcripts/*.txt > learnt.md"


class Sleeper:
    """A store and a past session, to dream about."""

    def __init__(self, client, model):
        self.api = client.beta
        self.store = self.api.memory_stores.create(name="Team notes").id
        for path in ("/kept.md", "/stale.md"):
            self.api.memory_stores.memories.create(self.store, path=path, content="old")
        model.script = [Reply("Noted.")]
        self.past = {"agent": self.api.agents.create(name="A", model="scripted").id}
        self.past["environment_id"] = self.api.environments.create(name="E").id
        self.session = self.api.sessions.create(**self.past, initial_events=[message("I prefer tabs.")]).id
        eventually(lambda: self.api.sessions.retrieve(self.session).status == "idle")
        self.inputs = [
            {"type": "memory_store", "memory_store_id": self.store},
            {"type": "sessions", "session_ids": [self.session]},
        ]
        self.in_place = {"type": "update_existing", "memory_store_id": self.store}

    def dream(self, **fields):
        return self.api.dreams.create(**{"inputs": self.inputs, "model": "scripted"} | fields)

    def until(self, dream, status):
        eventually(lambda: self.api.dreams.retrieve(dream.id).status not in {"pending", "running"} - {status})
        dream = self.api.dreams.retrieve(dream.id)
        assert dream.status == status, dream.error
        if dream.ended_at and dream.session_id:
            eventually(lambda: self.api.sessions.retrieve(dream.session_id).archived_at)
        return dream

    def memories(self, store):
        return {each.path: each.content for each in self.api.memory_stores.memories.list(store, view="full")}


@pytest.fixture
def workspace(wakeful):
    return wakeful.client.request("POST", "/v1/wakeful/workspaces", {"name": new_id("dreams")})["id"]


@pytest.fixture
def sleeper(wakeful, workspace, model, stack):
    client = stack.enter_context(official_client(wakeful))
    return Sleeper(client.with_options(default_headers={"anthropic-workspace-id": workspace}), model)


def test_a_dream_tidies_a_copy_of_the_store_from_the_transcripts(sleeper, model):
    api, model.script = sleeper.api, [Reply(call("bash", command=TIDY)), Reply("Tidied.")]
    made = sleeper.dream(instructions="Mind the indentation.")
    assert (made.status, made.outputs, made.session_id, made.model.speed) == ("pending", [], None, "standard")
    dream = sleeper.until(made, "completed")

    output = sleeper.memories(dream.outputs[0].memory_store_id)
    assert (list(output), output["/kept.md"]) == (["/kept.md", "/learnt.md"], "old")
    assert output["/learnt.md"].index("I prefer tabs.") < output["/learnt.md"].index("Noted.")
    assert sleeper.memories(sleeper.store) == {"/kept.md": "old", "/stale.md": "old"}
    assert "Mind the indentation." in model.requests[-1].first_text
    assert not {"web_fetch", "web_search"} & {tool["name"] for tool in model.requests[-1].body["tools"]}

    session = api.sessions.retrieve(dream.session_id)
    assert dream.usage.output_tokens == session.usage.output_tokens > 0
    assert api.environments.retrieve(session.environment_id).config.networking.allowed_hosts == []
    assert [each.id for each in (*api.agents.list(), *api.environments.list())] == list(sleeper.past.values())
    assert [each for each in api.files.list() if not each.scope] == []

    with pytest.raises(anthropic.BadRequestError, match="completed dream cannot be canceled"):
        api.dreams.cancel(dream.id)
    assert (list(api.dreams.list(statuses=["completed"])), list(api.dreams.list(statuses=["failed"]))) == ([dream], [])
    assert api.dreams.archive(dream.id) == api.dreams.archive(dream.id)
    assert (len(api.dreams.list().data), len(api.dreams.list(include_archived=True).data)) == (0, 1)


def test_one_dream_at_a_time_writes_in_place_and_canceling_keeps_its_work(sleeper, model):
    api, model.script = sleeper.api, [Reply(call("bash", command=TIDY)), Stall(pings=True)]
    dream = sleeper.dream(output_behavior=sleeper.in_place)
    with pytest.raises(anthropic.ConflictError, match=dream.id):
        sleeper.dream(output_behavior=sleeper.in_place)
    with pytest.raises(anthropic.BadRequestError, match="Cancel it first"):
        api.dreams.archive(dream.id)
    eventually(lambda: "/learnt.md" in sleeper.memories(sleeper.store))
    eventually(lambda: api.dreams.retrieve(dream.id).usage.output_tokens)
    assert api.dreams.cancel(dream.id).ended_at == api.dreams.cancel(dream.id).ended_at
    assert sleeper.until(dream, "canceled").outputs[0].memory_store_id == sleeper.store
    assert list(sleeper.memories(sleeper.store)) == ["/kept.md", "/learnt.md"]
    model.script = [Reply("Nothing to do.")]
    sleeper.until(sleeper.dream(output_behavior=sleeper.in_place), "completed")


LOSSES = {
    "input_memory_store_unavailable": lambda sleeper, _: sleeper.api.memory_stores.archive(sleeper.store),
    "input_session_unavailable": lambda sleeper, _: sleeper.api.sessions.delete(sleeper.session),
    "output_memory_store_unavailable": lambda sleeper, dream: sleeper.api.memory_stores.delete(
        dream.outputs[0].memory_store_id
    ),
    "interrupted": lambda sleeper, dream: sleeper.api.sessions.events.send(
        dream.session_id, events=[{"type": "user.interrupt"}]
    ),
}


@pytest.mark.parametrize("error_type", LOSSES)
def test_a_dream_fails_and_stops_when_it_loses_what_it_needs(sleeper, model, error_type):
    model.script = [Stall(pings=True)]
    dream = sleeper.until(sleeper.dream(), "running")
    LOSSES[error_type](sleeper, dream)
    assert sleeper.until(dream, "failed").error.type == error_type


def test_a_dream_fails_with_its_models_error(sleeper, model):
    model.script = [HttpError(404, "not_found_error", "There is no such model.")]
    assert "no such model" in sleeper.until(sleeper.dream(), "failed").error.message


def test_a_dream_waits_for_room_in_its_workspace(wakeful, workspace, sleeper, model):
    wakeful.client.request("POST", f"/v1/wakeful/workspaces/{workspace}", {"max_running_sessions": 1})
    model.script = lambda request: Stall(pings=True) if "Stall" in request.first_text else Reply("Done")
    first, second, third = sleeper.dream(instructions="Stall"), sleeper.dream(), sleeper.dream()
    sleeper.until(first, "running")
    assert sleeper.api.dreams.retrieve(third.id).status == "pending"
    for dream in (second, first):
        sleeper.api.dreams.cancel(dream.id)
    sleeper.until(third, "completed")
    assert sleeper.until(second, "canceled").session_id is None


def test_a_request_that_cannot_be_dreamt_is_refused(official, sleeper):
    store, sessions = sleeper.inputs
    for complaint, fields in {
        "exactly one": {"inputs": [store, store]},
        "twice": {"inputs": [store, sessions | {"session_ids": [sleeper.session] * 2}]},
        "model.speed": {"model": {"id": "scripted", "speed": "fast"}},
        "instructions": {"instructions": "x" * 4097},
        "must be the memory store": {"output_behavior": sleeper.in_place | {"memory_store_id": "memstore_other"}},
    }.items():
        with pytest.raises(anthropic.BadRequestError, match=complaint):
            sleeper.dream(**fields)
    own_store = store | {"memory_store_id": official.beta.memory_stores.create(name="Own").id}
    for inputs, foreign in (([store, sessions], sleeper.store), ([own_store, sessions], sleeper.session)):
        with pytest.raises(anthropic.NotFoundError, match=f"{foreign} does not exist"):
            official.beta.dreams.create(inputs=inputs, model="scripted")
    sleeper.api.memory_stores.archive(sleeper.store)
    with pytest.raises(anthropic.BadRequestError, match="archived"):
        sleeper.dream()


@pytest.mark.slow
def test_two_replicas_run_each_dream_once_though_one_is_killed(install, model, stack):
    working = install(API_KEY="shared")
    replica = install("session vault-proxy", DATABASE_URL=database_url(working), API_KEY="shared")
    sleeper = Sleeper(stack.enter_context(official_client(working)), model)
    model.script = [Reply("Nothing to do.")]
    dreams = [sleeper.dream() for _ in range(4)]
    eventually(lambda: sleeper.api.dreams.retrieve(dreams[0].id).session_id)
    replica.services[0].kill()
    ran = {sleeper.until(dream, "completed").session_id for dream in dreams}
    assert {each.id for each in sleeper.api.sessions.list(include_archived=True)} == {sleeper.session, *ran}
    assert len(sleeper.api.memory_stores.list().data) == 1 + len(dreams)
