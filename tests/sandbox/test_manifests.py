import hashlib
import json
import os
import resource
import stat

import pytest

from wakeful import manifests
from wakeful.contracts.hands import StoredCheckpoint
from wakeful_sandbox.hand.restoring import restore
from wakeful_sandbox.hand.snapshot import CHUNK_BYTES, Quota, Snapshot
from wakeful_sandbox.hand.tree import Tree

DIGEST = hashlib.sha256(b"x")
FILE = [stat.S_IFREG | 0o644, 1, 1, [DIGEST.hexdigest()]]
FOLDER = [stat.S_IFDIR | 0o755, 0, 0, None]


def stored(manifest):
    return manifests.to_stored(json.dumps(manifest).encode())


@pytest.mark.parametrize(
    "manifest",
    [
        *({path: FILE} for path in ("relative", "/a/../b", "/a/..", "/a//b", "/a/", "/", "/a/./b", "/a\0", "/\u0100")),
        {"/a": [stat.S_IFBLK, 0, 0, None]},
        {"/a": [stat.S_IFREG, 0, 0, "target"]},
        {"/a": [stat.S_IFREG, 0, 0, ["not a hash"]]},
        {"/a": [stat.S_IFREG, 0, 0, [f"{DIGEST.hexdigest()},{DIGEST.hexdigest()}"]]},
        {"/a": [stat.S_IFLNK, 0, 0, ""]},
        {"/a": [stat.S_IFREG, 0, -1, []]},
        {"/a": [*FILE, "more"]},
        [],
    ],
)
def test_a_manifest_that_breaks_the_rules_is_refused(manifest):
    with pytest.raises(ValueError, match=r"not valid|Expected"):
        stored(manifest)


def test_a_hash_does_not_unlock_content_that_its_chain_never_sent():
    files = manifests.Files()
    files.add(StoredCheckpoint(1, stored({"/guessed": FILE, "/folder": FOLDER}), []))
    assert list(files.in_order()) == ["/folder"]
    files.add(StoredCheckpoint(2, stored({"/folder": None}), [DIGEST.digest()]))
    assert list(files.in_order()) == ["/guessed"]


def test_restoring_writes_nothing_through_a_link_and_goes_on(tmp_path):
    for name in ("saved", "elsewhere"):
        (tmp_path / name).mkdir()
    manifest = {"/saved/link": [stat.S_IFLNK, 0, 0, "../elsewhere"], "/saved/link/a": FILE, "/saved/next": FILE}
    failures = []
    writing = restore(Tree(["/saved"], root=str(tmp_path)), manifest, failures)
    for chunk in (None, b"first"):
        writing.send(chunk)
    with pytest.raises(StopIteration):
        writing.send(b"second")
    assert (failures, list((tmp_path / "elsewhere").iterdir())) == (["/saved/link/a (its folder is missing)"], [])
    assert (tmp_path / "saved/next").read_bytes() == b"second"


def test_a_file_that_cannot_be_restored_whole_leaves_no_part_to_be_saved_over_it(tmp_path):
    (tmp_path / "saved").mkdir()
    failures, limits = [], resource.getrlimit(resource.RLIMIT_FSIZE)
    writing = restore(Tree(["/saved"], root=str(tmp_path)), {"/saved/big": FILE, "/saved/next": FILE}, failures)
    next(writing)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))  # In place of a full disk.
    try:
        writing.send(b"x" * CHUNK_BYTES)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with pytest.raises(StopIteration):
        writing.send(b"x")
    assert (failures, os.listdir(tmp_path / "saved")) == (["/saved/big (File too large)"], ["next"])


@pytest.mark.parametrize(("size", "is_saved"), [(1000, True), (3 * 2**20, False)])
def test_a_file_that_is_replaced_after_the_search_is_saved_whole_or_named(tmp_path, size, is_saved):
    (tmp_path / "saved/inner").mkdir(parents=True)
    (tmp_path / "saved/first").write_bytes(os.urandom(2**20))
    (tmp_path / "saved/inner/state").write_bytes(b"old")
    tree = Tree(["/saved"], root=str(tmp_path))
    snapshot = Snapshot(tree, Quota(2 * 2**20, 10), (), ())
    batches = snapshot.batches()
    next(batches)
    (tmp_path / "draft").write_bytes(b"n" * size)
    (tmp_path / "draft").rename(tmp_path / "saved/inner/state")
    list(batches)
    snapshot.commit()
    assert tree.size == 2**20 + size * is_saved
    assert ("NOT SAVED: /saved/inner/state" in snapshot.problem()) != is_saved
