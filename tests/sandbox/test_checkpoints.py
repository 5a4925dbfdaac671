import os
import shlex
from pathlib import Path

import pytest

from tests.sandbox.conftest import REGISTRIES
from tests.support import eventually, only, sql, types_of
from wakeful.testing import Reply, call

CHURN = f"python3 -c {shlex.quote((Path(__file__).parent / 'churn.py').read_text())}"
BALLAST = "mkdir ballast; (cd ballast; touch $(seq 300))"  # Enough files for the hand to watch them, and not scan.


@pytest.mark.parametrize("start", ["true", BALLAST], ids=["scanned", "watched"])
@pytest.mark.parametrize("seed", range(int(os.environ.get("CHURN_SEEDS", 2))))
def test_a_checkpoint_restores_the_same_tree_after_any_changes(box, site, seed, start):
    box.bash(start)
    for round in range(6):
        changed = box.bash(f"{CHURN} {seed}-{round} {[150, 3, 40][round % 3]}")
        assert not changed.is_error, changed.text
        fork = box.fork()  # It has what that call's checkpoint had, with no later scan to mend it.
        tree = box.bash(CHURN).text
        assert fork.bash(CHURN).text == tree
        fork.delete()
        if round == 3:
            box.client.release(box.session_id)
    assert int(tree.split()[0]) > 30


def test_it_keeps_nested_repositories_ignored_files_and_empty_folders(box):
    box.bash("git init -q a && cd a && echo built > .gitignore && mkdir built empty && echo x > built/out")
    box.bash("git init -q inner && git -C inner commit -q --allow-empty -m Inner")
    restored = box.fork().bash("cd a; cat built/out; ls -d empty; git -C inner log --format=%s; git -C inner fsck")
    assert restored.text == "x\nempty\nInner\n"


@pytest.mark.parametrize("start", ["true", BALLAST], ids=["scanned", "watched"])
def test_it_sees_writes_through_a_mapping_that_stays_open(box, start):
    server = """
import mmap, os
with open('mapped', 'r+b') as file: mapped = mmap.mmap(file.fileno(), 0)
while True:
    with open('/dev/shm/in') as orders: mapped[:] = orders.read().encode()
    open('/dev/shm/out', 'w').close()
"""
    box.bash(f"{start}; mkfifo /dev/shm/in /dev/shm/out; printf 0 > mapped; sleep 0.05")
    box.bash(f"python3 -c {shlex.quote(server)} &")  # The file is saved and at rest before it is mapped.
    for digit in "123":
        box.bash(f"printf {digit} > /dev/shm/in; cat /dev/shm/out; sleep 0.05")
    assert box.fork().bash("cat mapped").text == "3"


def test_it_survives_more_changes_than_inotify_can_queue(box):
    box.bash(BALLAST)
    box.bash("true")
    box.bash("cd ballast; seq 1000 12000 | xargs touch; echo last > 1")
    assert box.fork().bash("ls ballast | wc -l; cat ballast/1").text == "11301\nlast\n"


def test_only_a_call_that_changed_files_logs_a_checkpoint_and_in_the_same_commit(site, chat):
    commands = [
        "echo hi",
        "echo a > a",
        "cat a",
        "touch ~/.cache; rm ~/.cache; mkdir -p ~/.cache/pip",
        "date > ~/.cache/pip/x",
    ]
    session = chat([*(Reply(call("bash", command=each)) for each in commands), Reply("Done")], on=site.wakeful)
    session.turn("Go")
    result, saved = "agent.tool_result", "sandbox.checkpoint"
    assert types_of(session.log(result, saved)) == [result, saved, result, result, saved, result, result]
    last = session.log(saved)[-1]
    (after,) = site.wakeful.client.get_events(session.id, last.position + 1, last.position + 2)
    assert (after.processed_at - last.processed_at).total_seconds() == 1e-6


def test_a_checkpoint_stores_what_changed_and_no_more(box):
    def stored():
        return sql(
            box.wakeful,
            "SELECT history_bytes FROM hands JOIN sessions ON key = holder WHERE sessions.id = $1",
            box.session_id,
        )[0][0]

    box.bash(f"{BALLAST}; mkdir data; head -c 20M /dev/urandom > data/big")
    before = stored()
    box.bash("echo more >> data/big; mv data moved; cp moved/big copy")
    assert 20 * 2**20 < before < stored() < before + 20_000


def test_case_31_files_and_installed_packages_outlast_three_suspensions(site):
    box = site.box(REGISTRIES)
    installed = box.bash("pip3 -q install owl && npm -s install -g --no-audit --no-update-notifier owl")
    assert not installed.is_error, installed.text
    for name in "abc":
        box.bash(f"echo {name} > {name}")
        assert not box.client.release(box.session_id).running
    assert box.bash("cat a b c; python3 -m owl; node -e 'require(\"owl\")'").text == "a\nb\nc\nhoot\nhoot\n"


@pytest.mark.slow
def test_going_past_the_quota_names_what_is_not_saved_and_saves_the_rest(site, stack):
    box = site.box(on=stack.enter_context(site.installation(CHECKPOINT_MB="2", CHECKPOINT_FILES="20")))
    too_big = box.bash("echo small > small; head -c 3M /dev/urandom > big; echo ran")
    assert too_big.is_error
    assert too_big.text.startswith("ran\n[NOT SAVED: /workspace/big. Cause: the saved folders may hold 2 MB")
    assert box.fork().bash("ls").text == "small\n"

    # It is not destroyed with files that exist nowhere else.
    box.bash("sleep 600 &")
    assert box.client.release(box.session_id).running
    kept = box.bash("truncate -s 1M big")
    assert (kept.is_error, "`sleep 600`" in kept.notice) == (False, True)

    too_many = box.bash("mkdir -p deep/er; touch deep/er/{10..39} top")
    assert "and 10 more. Cause: the saved folders may hold 20 files" in too_many.text
    assert box.fork().bash("ls").text.split() == ["big", "deep", "small", "top"]
    assert not box.bash("rm -r deep").is_error


@pytest.mark.slow
def test_a_full_history_is_an_error_and_a_fork_starts_afresh(local_site, stack):
    box = local_site.box(on=stack.enter_context(local_site.installation(CHECKPOINT_HISTORY_MB="3")))
    assert not box.bash("head -c 2M /dev/urandom > data").is_error
    assert "NOT SAVED: all changes since the last checkpoint" in box.bash("head -c 2M /dev/urandom > data").text
    assert not box.fork().bash("head -c 2M /dev/urandom > data").is_error


def test_a_path_too_long_to_save_is_named(box):
    result = box.bash("(for n in $(seq 18); do mkdir $(printf %0250d 0); cd 0*; done; touch lost)")
    assert (result.is_error, "NOT SAVED: /workspace/000" in result.text, "too long" in result.text) == (True,) * 3


def test_a_time_out_of_range_does_not_keep_anything_from_being_saved(box):
    assert not box.bash("echo a > a; ln -s a link; touch -h -d 2400-01-01 a link").is_error
    assert box.fork().bash("cat link").text == "a\n"


def test_a_device_file_is_named_and_the_rest_is_saved(box):
    result = box.bash("echo a > a; mknod whiteout c 0 0")  # As in an image's layer. It takes no privilege.
    assert "NOT SAVED: /workspace/whiteout. Cause: device files" in result.text
    assert box.fork().bash("ls").text == "a\n"


def test_links_that_cannot_be_followed_are_kept_and_hide_nothing_from_glob(box):
    box.bash("touch file{1..9}; ln -s loop loop; ln -s file1/a through")
    assert len(box.fork().use("glob", pattern="*").text.split()) == 11


def test_a_sparse_file_takes_no_more_disk_once_restored(box):
    described = box.bash("truncate -s 9M a; echo middle >> a; truncate -s 20M a; sha256sum a").text
    assert box.fork().bash("sha256sum a; du -m a").text == f"{described}1\ta\n"


def test_files_that_a_background_job_moves_while_they_are_being_saved_are_saved(box):
    box.bash("mkdir a; for n in $(seq 16); do head -c 2M /dev/urandom > a/$n; done; (sleep 0.05; mv a b) &")
    assert box.fork().bash("cat */* | wc -c").text == f"{32 * 2**20}\n"


def test_deleting_removes_checkpoints_and_the_blobs_that_nothing_else_needs(local_site):
    def blobs():
        query = "SELECT count(*) FROM blobs WHERE hash = sha256($1)"
        return [
            name
            for name in ("shared", "parent", "fork")
            if sql(parent.wakeful, query, f"{name} {mark}\n".encode())[0][0]
        ]

    parent = local_site.box()
    mark = parent.session_id
    parent.bash(f"echo shared {mark} > a")
    fork = parent.fork()
    parent.bash(f"echo parent {mark} > b")
    fork.bash(f"echo fork {mark} > b")
    ids = [
        only("sandbox.checkpoint", list(each.client.get_events(each.session_id)))[-1].data["checkpoint_id"]
        for each in (parent, fork)
    ]

    parent.delete()
    eventually(lambda: blobs() == ["shared", "fork"])
    fork.client.release(fork.session_id)
    assert fork.bash("cat a b").text == f"shared {mark}\nfork {mark}\n"
    fork.delete()
    eventually(lambda: blobs() == [])
    assert sql(parent.wakeful, "SELECT FROM checkpoints WHERE id = ANY ($1::text[])", ids) == []
