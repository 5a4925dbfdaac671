from hashlib import sha256

import anthropic
import pytest

from tests.conformance.operations import drives
from tests.conformance.things import assert_gone, newest


@drives("memory_stores")
def test_an_archived_store_takes_no_more_memories(api, make):
    stores, store = api.memory_stores, make.store(description="Kept", metadata={"a": "1"})
    updated = stores.update(store.id, name="Renamed", metadata={"a": None})
    assert (updated.name, updated.description, updated.metadata) == ("Renamed", "Kept", {})
    assert stores.retrieve(store.id) == updated
    assert store.id in newest(stores.list())

    assert stores.archive(store.id).archived_at
    with pytest.raises(anthropic.BadRequestError):
        stores.memories.create(store.id, path="/late", content="")
    assert stores.delete(store.id).type == "memory_store_deleted"
    assert_gone(stores.retrieve, store.id)


@drives("memory_stores.memories", "memory_stores.memory_versions")
def test_every_change_to_a_memory_leaves_a_version_that_outlives_it(api, make):
    memories, versions = api.memory_stores.memories, api.memory_stores.memory_versions
    on = {"memory_store_id": make.store().id}
    first = memories.create(**on, path="/notes/a.md", content="Old")
    assert (first.content, first.content_sha256) == (None, sha256(b"Old").hexdigest())
    with pytest.raises(anthropic.ConflictError, match="memory_path_conflict_error"):
        memories.create(**on, path=first.path, content="Other")

    unchanged = {"type": "content_sha256", "content_sha256": first.content_sha256}
    second = memories.update(first.id, **on, content="New", precondition=unchanged)
    with pytest.raises(anthropic.ConflictError, match="memory_precondition_failed_error"):
        memories.update(first.id, **on, content="Lost", precondition=unchanged)
    assert memories.retrieve(first.id, **on).content == "New"
    assert [(each.type, each.path) for each in memories.list(**on, depth=1)] == [("memory_prefix", "/notes/")]
    assert [each.content for each in memories.list(**on, path_prefix="/notes/", view="full")] == ["New"]

    with pytest.raises(anthropic.APIStatusError):
        versions.redact(second.memory_version_id, **on)
    assert memories.delete(first.id, **on, expected_content_sha256=second.content_sha256).type == "memory_deleted"
    assert_gone(memories.retrieve, first.id, **on)
    assert [each.operation for each in versions.list(**on, memory_id=first.id)] == ["deleted", "modified", "created"]
    assert versions.retrieve(first.memory_version_id, **on).content == "Old"
    assert versions.redact(first.memory_version_id, **on).redacted_at
    redacted = versions.retrieve(first.memory_version_id, **on)
    assert (redacted.content, redacted.content_sha256, redacted.path) == (None, None, None)
