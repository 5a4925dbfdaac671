import anthropic
import pytest

from tests.conformance.operations import drives
from tests.conformance.things import newest, soon
from tests.support import message


@drives("dreams")
def test_a_dream_writes_a_store_of_its_own_unless_it_is_canceled(api, make):
    dreams, memories, store = api.dreams, api.memory_stores.memories, make.store()
    memory = memories.create(store.id, path="/style.md", content="The user prefers tabs.")
    session = make.session(make.agent(tools=[]), initial_events=[message("I prefer tabs. Say hello.")])
    soon(lambda: list(api.sessions.events.list(session.id, types=["session.status_idle"])))
    inputs = [{"type": "memory_store", "memory_store_id": store.id}, {"type": "sessions", "session_ids": [session.id]}]

    def ended(dream):
        dream = soon(lambda: (found := dreams.retrieve(dream.id)).ended_at and found)
        make.made += [(api.memory_stores.delete, each.memory_store_id) for each in dream.outputs]
        return dream

    made = make.noted(dreams.create(inputs=inputs, model=make.model, instructions="Be brief."), dreams.archive)
    assert (made.status, made.model.id, made.output_behavior.type) == ("pending", make.model, "create_new")
    done = ended(made)
    assert (done.status, done.error, done.usage.output_tokens > 0) == ("completed", None, True)
    (output,) = done.outputs
    assert output.memory_store_id != store.id
    assert any("tabs" in each.content.lower() for each in memories.list(output.memory_store_id, view="full"))
    assert [each.memory_version_id for each in memories.list(store.id)] == [memory.memory_version_id]
    with pytest.raises(anthropic.BadRequestError):
        dreams.cancel(made.id)

    second = make.noted(dreams.create(inputs=inputs, model=make.model), dreams.archive)
    assert dreams.cancel(second.id).status == ended(second).status == "canceled"
    assert made.id in newest(dreams.list())
    assert dreams.archive(made.id).archived_at
    assert made.id not in newest(dreams.list())
