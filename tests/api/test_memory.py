import base64
import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest

from tests.support import eventually, official_client, sql
from wakeful.testing import Reply, call


@pytest.fixture
def stores(official):
    return official.beta.memory_stores


@pytest.fixture
def store(stores):
    return stores.create(name="Notes").id


def unchanged(memory):
    return {"type": "content_sha256", "content_sha256": memory.content_sha256}


def conflict(request, *arguments, **fields):
    with pytest.raises(anthropic.ConflictError) as refusal:
        request(*arguments, **fields)
    assert refusal.value.response.headers["x-should-retry"] == "false"
    return refusal.value.body["error"]


def test_a_store_is_updated_archived_and_deleted(stores):
    made = stores.create(name="Team", description="Habits", metadata={"a": "1", "b": "2"})
    memory = stores.memories.create(made.id, path="/a", content="x")
    assert stores.retrieve(made.id) == made == stores.list().data[0]
    updated = stores.update(made.id, description="", metadata={"a": None})
    assert (updated.name, updated.description, updated.metadata) == ("Team", "", {"b": "2"})
    with pytest.raises(anthropic.BadRequestError, match="name: must have no control"):
        stores.update(made.id, name="a\nb")

    assert stores.archive(made.id) == stores.archive(made.id) == stores.list(include_archived=True).data[0]
    assert made.id not in [each.id for each in stores.list()]
    for change in (
        lambda: stores.update(made.id, name="New"),
        lambda: stores.memories.create(made.id, path="/b", content="x"),
        lambda: stores.memories.update(memory.id, memory_store_id=made.id, content="y"),
    ):
        with pytest.raises(anthropic.BadRequestError, match="archived"):
            change()
    assert stores.memories.delete(memory.id, memory_store_id=made.id).type == "memory_deleted"
    assert stores.memory_versions.redact(memory.memory_version_id, memory_store_id=made.id).redacted_at

    assert stores.delete(made.id).type == "memory_store_deleted"
    with pytest.raises(anthropic.NotFoundError, match="does not exist"):
        stores.memory_versions.retrieve(memory.memory_version_id, memory_store_id=made.id)


def test_each_change_is_a_version_with_its_actor(wakeful, stores, store, stack):
    key = wakeful.client.request("POST", "/v1/wakeful/keys", {"name": "Editor", "role": "member"})
    editor = stack.enter_context(official_client(wakeful, key["key"])).beta.memory_stores.memories
    made = stores.memories.create(store, path="/é.md", content="é\0")
    assert (made.content, made.content_size_bytes) == (None, 3)
    assert made.content_sha256 == hashlib.sha256("é\0".encode()).hexdigest()
    assert stores.memories.retrieve(made.id, memory_store_id=store).content == "é\0"
    assert editor.update(made.id, memory_store_id=store, content="é\0", path="/é.md") == made
    moved = editor.update(made.id, memory_store_id=store, path="/é.md/below", view="full")
    assert (moved.id, moved.content, moved.created_at) == (made.id, "é\0", made.created_at)
    editor.update(made.id, memory_store_id=store, content="")
    stores.memories.delete(made.id, memory_store_id=store)
    stores.memories.create(store, path="/é.md", content="Another")

    def history(**filters):
        return [(each.operation, each.path, each.content) for each in stores.memory_versions.list(store, **filters)]

    edits = [("modified", "/é.md/below", ""), ("modified", "/é.md/below", "é\0")]
    whole = [("deleted", "/é.md/below", None), *edits, ("created", "/é.md", "é\0")]
    assert history(memory_id=made.id, view="full", limit=1) == whole
    assert history(api_key_id=key["id"], view="full") == edits
    assert history(operation="created", created_at_lte=made.created_at) == [("created", "/é.md", None)]
    assert history(session_id="sesn_other") == []
    version = stores.memory_versions.retrieve(moved.memory_version_id, memory_store_id=store)
    assert (version.created_by.api_key_id, version.content) == (key["id"], "é\0")
    with pytest.raises(anthropic.BadRequestError, match="does not support service accounts"):
        history(service_account_id="svac_1")
    with pytest.raises(anthropic.NotFoundError, match="does not exist"):
        stores.memory_versions.retrieve(version.id, memory_store_id=stores.create(name="Other").id)


def test_a_self_hosted_worker_writes_as_its_session(wakeful, official, chat, stores, store, stack):
    environment = official.beta.environments.create(name="Own", config={"type": "self_hosted"}).id
    fields = {"environment_id": environment, "resources": [{"type": "memory_store", "memory_store_id": store}]}
    session = chat([Reply(call("bash", command="true"))], session=fields)
    session.turn("Go")
    work = eventually(lambda: official.beta.environments.work.poll(environment))
    token = json.loads(base64.urlsafe_b64decode(work.secret))["sessions_token"]
    stack.enter_context(official_client(wakeful, token)).beta.memory_stores.memories.create(
        store, path="/a", content=""
    )
    (version,) = stores.memory_versions.list(store, session_id=session.id)
    assert version.created_by.to_dict() == {"type": "session_actor", "session_id": session.id}


def test_a_used_or_overlapping_path_is_a_typed_conflict(stores, store):
    first, second = (stores.memories.create(store, path=path, content="x") for path in ("/a/b", "/a.md"))
    for path in ("/a/b", "/a", "/a/b/c/d"):
        for error in (
            conflict(stores.memories.create, store, path=path, content="y"),
            conflict(stores.memories.update, second.id, memory_store_id=store, path=path),
        ):
            assert (error["type"], error["conflicting_memory_id"]) == ("memory_path_conflict_error", first.id)
    assert stores.memories.create(store, path="/A", content="x").path == "/A"


def test_of_writers_with_one_precondition_only_one_wins(stores, store):
    made = stores.memories.create(store, path="/a", content="0")

    def write(text):
        try:
            return stores.memories.update(made.id, memory_store_id=store, content=text, precondition=unchanged(made))
        except anthropic.ConflictError as error:
            return error.body["error"]["type"]

    with ThreadPoolExecutor() as pool:
        outcomes = list(pool.map(write, "12345"))
    assert outcomes.count("memory_precondition_failed_error") == 4
    stale = conflict(
        stores.memories.delete, made.id, memory_store_id=store, expected_content_sha256=made.content_sha256
    )
    assert stale["type"] == "memory_precondition_failed_error"
    (current,) = stores.memories.list(store)
    assert stores.memories.delete(made.id, memory_store_id=store, expected_content_sha256=current.content_sha256)


def test_paths_and_sizes_are_held_to_their_limits(wakeful, stores, store):
    for path in ("", "a", "/", "/a/", "/a//b", "/./a", "/a/..", "/a\0", "/\u200b", "/\u2028", "/e\u0301", "/a" * 21):
        with pytest.raises(anthropic.BadRequestError, match="path: must"):
            stores.memories.create(store, path=path, content="x")
    for field, value in (("path", "/" + "é" * 512), ("content", "é" * 51_201), ("content", None)):
        with pytest.raises(anthropic.BadRequestError, match=f"{field}: "):
            stores.memories.create(store, **{"path": "/a", "content": "x", field: value})
    for path in ("/a" * 20, "/" + "x" * 1023):
        assert stores.memories.create(store, path=path, content="é" * 51_200).content_size_bytes == 102_400
    fill = "SELECT $1 || n, 1, $1, '/' || n, '', 0, '', 0, now(), now() FROM generate_series(3, 10000) AS n"
    sql(wakeful, f"INSERT INTO memories {fill}", store)
    with pytest.raises(anthropic.BadRequestError, match="limit of 10,000"):
        stores.memories.create(store, path="/more", content="x")


def test_lists_go_by_path_and_fold_folders(stores, store):
    paths = ["/a-b/x", "/a.md", "/a/b/c", "/a/b/d", "/a/e", "/a0", *(f"/é_%/{number:02}" for number in range(21))]
    for path in reversed(paths):
        stores.memories.create(store, path=path, content=path)

    def listed(**query):
        return [item.path for item in stores.memories.list(store, **query)]

    assert listed(limit=4) == paths
    assert listed(depth=1, limit=1) == listed(depth=1) == ["/a-b/", "/a.md", "/a/", "/a0", "/é_%/"]
    assert (listed(path_prefix="/a/"), listed(path_prefix="/é_%/", depth=1)) == (paths[2:5], paths[6:])
    folder, file = stores.memories.list(store, path_prefix="/a/", depth=1)
    assert (folder.type, folder.path, file.type, file.content) == ("memory_prefix", "/a/b/", "memory", None)
    assert [item.content for item in stores.memories.list(store, view="full", limit=100).data] == paths[:20]
    assert len(stores.memory_versions.list(store, view="full", limit=100).data) == 20
    for name, value in (("path_prefix", "/a"), ("depth", 2), ("page", "page_x")):
        with pytest.raises(anthropic.BadRequestError, match=f"{name}: "):
            listed(**{name: value})


def test_redacted_and_deleted_text_is_gone_and_a_retry_does_not_bring_it_back(wakeful, stores, store):
    def create(text):
        once = {"Idempotency-Key": f"{store}-{len(text)}"}
        return stores.memories.create(store, path=f"/{len(text)}", content=text, view="full", extra_headers=once)

    def is_stored(text):
        rows = sql(wakeful, "SELECT content FROM memory_versions UNION ALL SELECT response FROM idempotent_requests")
        return any(text.encode() in (row[0] or b"") for row in rows)

    secret, other = create("a leaked password"), create("an ordinary remark")
    with pytest.raises(anthropic.BadRequestError, match="current version"):
        stores.memory_versions.redact(secret.memory_version_id, memory_store_id=store)
    stores.memories.delete(secret.id, memory_store_id=store)
    assert is_stored(secret.content)
    version = stores.memory_versions.redact(secret.memory_version_id, memory_store_id=store)
    assert (version.path, version.content_sha256, version.content_size_bytes) == (None, None, None)
    assert version.redacted_by == version.created_by
    assert version == stores.memory_versions.redact(version.id, memory_store_id=store)
    assert "redacted" in conflict(create, secret.content)["message"]
    assert (is_stored(secret.content), create(other.content)) == (False, other)
    stores.delete(store)
    assert not is_stored(other.content)


def test_either_beta_header_opens_the_routes_but_not_both(http):
    old, new = "managed-agents-2026-04-01", "agent-memory-2026-07-22"
    responses = [http.get("/v1/memory_stores", headers={"anthropic-beta": b}) for b in (old, new, f"{old}, {new}", "x")]
    assert [response.status_code for response in responses] == [200, 200, 400, 404]
