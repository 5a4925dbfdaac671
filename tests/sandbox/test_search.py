import asyncio
import shutil

import pytest

from wakeful_sandbox.hand import processes, search


@pytest.fixture
def box(tidied_box):
    return tidied_box


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.py", ["top.py"]),
        ("**/*.py", ["src/deep/b.py", "src/a.py", "top.py"]),
        ("src/*.{py,js}", ["src/c.js", "src/a.py"]),
        ("src/deep/**", ["src/deep/b.py"]),
        ("*/", ["src/"]),
        ("**/deep", ["src/deep/"]),
        ("./*/deep/[ab].py", ["src/deep/b.py"]),
    ],
)
def test_glob_lists_the_newest_first_and_follows_no_loop(box, pattern, expected):
    box.bash("mkdir -p src/{deep,.git}; touch src/.git/hook.py; ln -s .. src/loop")
    box.bash("n=0; for f in top.py src/a.py src/deep/b.py src/c.js; do touch -d @$((++n)) $f; done")
    assert box.use("glob", pattern=pattern).text.splitlines() == [f"/workspace/{name}" for name in expected]


def test_glob_says_what_it_leaves_out_and_survives_odd_names(box):
    box.bash(r"touch f{1..300}; touch -d tomorrow $'\xff'")
    lines = box.use("glob", pattern="*").text.splitlines()
    assert (len(lines), lines[0]) == (201, "/workspace/\ufffd")
    assert lines[-1] == "[These are the newest 200 of 301 matches.]"


@pytest.mark.parametrize("pattern", ["/etc/*", "../*", "{a,..}/*", "{a,b}" * 20])
def test_glob_refuses_bad_patterns(box, pattern):
    result = box.use("glob", pattern=pattern)
    assert (result.is_error, result.text[:8]) == (True, "pattern:")


def test_grep_numbers_lines_and_takes_its_pattern_as_text(box):
    box.bash(r"mkdir .git; echo '--x1' > .git/skipped; printf 'a\r\n--x1\r\n' > .hidden")
    assert box.use("grep", pattern=r"--x\d$").text.splitlines() == ["/workspace/.hidden:2:--x1"]
    nothing = box.use("grep", pattern="$(touch pwned)x")
    assert (nothing.text[:11], nothing.is_error) == ("No matches.", False)
    assert box.use("grep", pattern="(").text.startswith("pattern:")
    assert box.use("grep", pattern="a", path="missing").is_error
    box.bash("chmod 000 .hidden")
    assert box.use("grep", pattern="a", path=".hidden").is_error


def test_grep_output_is_capped(box):
    box.bash("seq 1000000 > f")
    found = box.use("grep", pattern="1").text
    assert 100_000 < len(found) < 103_000
    assert found.endswith("Narrow the search.]")


async def test_grep_works_in_an_image_without_ripgrep(tmp_path, monkeypatch):
    (tmp_path / "grep").symlink_to(shutil.which("grep"))
    (tmp_path / "f").write_text("a\nx1\n")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(search, "WORKSPACE", str(tmp_path))
    searching = asyncio.ensure_future(search.grep(r"^x\d", str(tmp_path), asyncio.Event()))
    while not searching.done():
        await asyncio.sleep(0.01)
        processes.reap()
    assert searching.result()["text"] == f"{tmp_path}/f:2:x1\n"
