import hashlib
import io
import subprocess
import tarfile

import pytest
import zstandard

from tests.support import sql
from wakeful import InvalidRequest, NotFound, TooLarge, manifests
from wakeful.contracts.hands import Checkpoint, StoredCheckpoint
from wakeful.jsontext import dumps, loads

FIRST = r"""
mkdir -p src/deep .git locked; printf 'one\ntwo\n' > src/a.txt; echo gone > old; echo ref > .git/HEAD
echo x > locked/in; echo y > locked.txt; chmod 555 locked; ln -s src/a.txt link; mkfifo pipe
head -c 5000000 /dev/urandom > big; printf '#!/bin/sh' > run; chmod 4755 run; touch -d 2020-02-03T04:05:06Z run
echo latin > $'caf\xe9'; echo lookalike > 'caf\xe9'; echo line > $'new\nline'; echo utf > café
"""
SECOND = (
    r"printf 'one\n2\r\nthree' > src/a.txt; rm old; echo new > src/new; touch locked.txt; echo z >> big; chmod 700 run"
)


class Saved:
    def __init__(self, wakeful):
        self.client, self.id = wakeful.client, wakeful.create_session()

    def bash(self, command):
        """Returns the id of its result."""
        result = self.client.execute(self.id, "bash", {"command": command})
        assert not result.is_error, result.text
        self.printed = result.text
        return next(self.client.get_events(self.id, -1, types=["client.tool_result"])).id


@pytest.fixture(scope="module")
def saved(wakeful):
    session = Saved(wakeful)
    session.first = session.bash(FIRST)
    session.second = session.bash(f"{SECOND}; sha256sum big")
    wakeful.client.release(session.id)
    return session


def paths(listed):
    return [each.path.removeprefix("/workspace/") for each in listed]


def test_files_are_listed_and_read_as_of_any_event_without_a_sandbox(saved):
    client = saved.client
    then = {each.path: each for each in client.list_files(saved.id, event_id=saved.first)}
    odd = [r"caf\x5cxe9", "café", r"caf\xe9"]
    assert paths(then.values()) == [
        ".git",
        "big",
        *odd,
        "link",
        "locked",
        "locked.txt",
        "new\nline",
        "old",
        "run",
        "src",
    ]
    run, link = then["/workspace/run"], then["/workspace/link"]
    assert (run.type, run.size, run.mode, str(run.modified_at)) == ("file", 9, 0o4755, "2020-02-03 04:05:06+00:00")
    assert (link.type, link.target, then["/workspace/src"].type) == ("symlink", "src/a.txt", "directory")
    assert paths(client.list_files(saved.id, "/workspace/src/")) == ["src/a.txt", "src/deep", "src/new"]
    assert paths(client.list_files(saved.id, "/workspace/run")) == ["run"]
    assert "/workspace" in paths(client.list_files(saved.id, "/"))
    read = [client.read_file(saved.id, f"/workspace/{name}") for name in (*odd, "new\nline")]
    assert read == [b"lookalike\n", b"utf\n", b"latin\n", b"line\n"]
    assert client.read_file(saved.id, "/workspace/old", event_id=saved.first) == b"gone\n"
    assert not client.get_session(saved.id).wakeful.hands[0].running


@pytest.mark.parametrize("route", ["?recursive=true&", "?", "/changes?"])
def test_pages_add_up_to_the_whole(saved, http, route):
    url = f"/v1/sessions/{saved.id}/files{route}"
    pages = [http.get(f"{url}limit=2").json()]
    while pages[-1]["next_page"]:
        pages.append(http.get(f"{url}limit=2&page={pages[-1]['next_page']}").json())
    assert len(pages) > 4
    assert [each for page in pages for each in page["data"]] == http.get(url).json()["data"]


def test_content_is_a_download_that_cannot_render(saved, http, tmp_path):
    saved.client.download_file(saved.id, "/workspace/big", tmp_path / "big")
    assert hashlib.sha256((tmp_path / "big").read_bytes()).hexdigest() in saved.printed
    headers = http.get(f"/v1/sessions/{saved.id}/files/content", params={"path": "/workspace/new\nline"}).headers
    assert headers["content-type"] == "application/octet-stream"
    assert headers["content-disposition"] == "attachment; filename*=UTF-8''new%0Aline"
    assert (headers["x-content-type-options"], headers["content-security-policy"]) == ("nosniff", "sandbox")


def test_a_mistake_is_named(saved):
    for error, words, path, options in [
        (NotFound, "path /workspace/old does not exist", "/workspace/old", {}),
        (NotFound, "hand other does not exist", "/workspace/run", {"hand": "other"}),
        (InvalidRequest, "is a directory", "/workspace/src", {}),
        (InvalidRequest, "path", "run", {}),
        (InvalidRequest, "event_id: .* no event", "/workspace/run", {"event_id": "sevt_none"}),
    ]:
        for operation in (saved.client.read_file, saved.client.diff_file):
            with pytest.raises(error, match=words):
                operation(saved.id, path, **options)


def test_changes_and_diffs_between_two_events(saved, tmp_path):
    client, since = saved.client, {"from_event_id": saved.first}
    changes = list(client.list_changes(saved.id, **since))
    assert dict(zip(paths(changes), (each.change for each in changes), strict=True)) == {
        "big": "modified",
        "old": "deleted",
        "run": "modified",
        "src/a.txt": "modified",
        "src/new": "added",
    }
    assert paths(client.list_changes(saved.id, "/workspace/old", **since)) == ["old"]
    assert {each.change for each in client.list_changes(saved.id)} == {"added"}

    (tmp_path / "src").mkdir()
    (tmp_path / "src/a.txt").write_text("one\ntwo\n")
    (tmp_path / "old").write_text("gone\n")
    patch = "".join(client.diff_file(saved.id, each.path, **since).diff for each in changes)
    subprocess.run(["git", "apply", "-p2"], input=patch.encode(), cwd=tmp_path, check=True)
    applied = {each.name: each.read_bytes() for each in tmp_path.rglob("*") if each.is_file()}
    assert applied == {"a.txt": b"one\n2\r\nthree", "new": b"new\n"}
    assert client.diff_file(saved.id, "/workspace/big", **since).is_too_large


def test_a_diff_gives_up_on_binary_files_and_on_ones_that_would_take_long(wakeful):
    session = Saved(wakeful)
    first = session.bash(r"printf 'a\0b' > binary; seq 100000 > hard")
    session.bash("seq 100000 | sed '0~2s/^/x/' > hard")
    assert wakeful.client.diff_file(session.id, "/workspace/binary").is_binary
    assert wakeful.client.diff_file(session.id, "/workspace/hard", from_event_id=first).is_too_large


def test_an_archive_unpacks_to_the_folder(saved, tmp_path):
    saved.client.download_archive(saved.id, tmp_path / "all.tar", event_id=saved.first)
    (out := tmp_path / "out").mkdir()
    subprocess.run(["tar", "-xpf", tmp_path / "all.tar", "-C", out], check=True)
    assert [(out / name).read_text() for name in (".git/HEAD", "link", "caf\udce9", "new\nline", "locked/in")] == [
        *("ref\n", "one\ntwo\n", "latin\n", "line\n", "x\n")
    ]
    run = (out / "run").stat()
    assert (run.st_mode & 0o7777, run.st_mtime, (out / "locked").stat().st_mode & 0o777) == (0o755, 1580702706, 0o555)
    assert (out / "big").read_bytes() == saved.client.read_file(saved.id, "/workspace/big", event_id=saved.first)
    assert ((out / "link").is_symlink(), (out / "src/deep").is_dir()) == (True, True)


def test_a_fork_and_the_taker_of_a_hand_have_its_files(saved, wakeful):
    client, taker = saved.client, wakeful.create_session()
    fork = client.fork(saved.id, saved.first).id
    assert client.read_file(fork, "/workspace/old") == b"gone\n"
    client.pass_hand(fork, "main", taker, name="got")
    assert client.read_file(taker, "/workspace/old", hand="got") == b"gone\n"
    assert list(client.list_files(fork)) == []
    assert client.read_file(fork, "/workspace/old", event_id=saved.first) == b"gone\n"


def test_a_session_that_saved_nothing_has_no_files(wakeful, http):
    session = wakeful.create_session()
    assert [*wakeful.client.list_files(session), *wakeful.client.list_changes(session)] == []
    with tarfile.open(fileobj=io.BytesIO(http.get(f"/v1/sessions/{session}/files/archive").content)) as archive:
        assert archive.getnames() == []


def test_a_forged_manifest_gets_no_other_content_and_no_way_out_of_an_archive(saved, wakeful, http):
    forger = Saved(wakeful)
    forger.bash("echo own > own")
    own, theirs = (hashlib.sha256(content).hexdigest() for content in (b"own\n", b"gone\n"))
    checkpoint = wakeful.client.get_session(forger.id).wakeful.hands[0].checkpoint_id
    (row,) = sql(wakeful, "SELECT manifest FROM checkpoints WHERE id = $1", checkpoint)
    forged = loads(zstandard.decompress(row["manifest"])) | {
        "/workspace/stolen": [0o100644, 0, 5, [theirs]],
        "/workspace/out": [0o120777, 0, 7, "/etc"],
        "/workspace/out/passwd": [0o100644, 0, 4, [own]],
        "/workspace/endless": [0o100644, -(2**63), 2**52, [own]],
        "/workspace/overflowing": [0o100644, 2**63 - 1, 2, [own, own]],
    }
    sql(wakeful, "UPDATE checkpoints SET manifest = $2 WHERE id = $1", checkpoint, zstandard.compress(dumps(forged)))
    with pytest.raises(NotFound):
        wakeful.client.read_file(forger.id, "/workspace/stolen")
    assert paths(wakeful.client.list_files(forger.id, recursive=True)) == ["endless", "out", "overflowing", "own"]
    with tarfile.open(fileobj=io.BytesIO(http.get(f"/v1/sessions/{forger.id}/files/archive").content)) as archive:
        assert [(each.name, each.size) for each in archive] == [
            *(("endless", 2**18), ("out", 0), ("overflowing", 2), ("own", 4))
        ]
        assert archive.extractfile("own").read() == b"own\n"


async def test_a_chain_is_given_up_once_its_tree_outgrows_the_limit_but_not_for_its_length():
    async def chain(path_of):
        async def page_after(number):
            manifest = dumps({path_of(number): [0o40755, 0, 0, None]})
            return [StoredCheckpoint(number + 1, zstandard.compress(manifest), [])]

        return await manifests.files_at(Checkpoint("last", 100), page_after, max_weight=5000)

    assert list(await chain(lambda _: "/same")) == ["/same"]
    with pytest.raises(TooLarge):
        await chain(lambda number: f"/{number}")
