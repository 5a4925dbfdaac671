import io
import os
import tarfile

import pytest

from tests.cli.conftest import doing, git
from wakeful.testing import Reply, call
from wakeful_cli.folders.receiving import unpack


def started(cli, *options, status=0):
    return cli("run", "Build it", "--json", *options, status=status).objects[-1]["session_id"]


def test_looking_at_a_session_and_forking_it(cli, model, tmp_path):
    model.script = doing(r"mkdir src; printf 'one\0\e' > src/a", "echo two > src/a")
    session_id = started(cli)
    ((listed, state, title, *_),) = cli("sessions", "list").rows
    assert (listed, state, title) == (session_id, "idle", "Build it")
    assert cli("sessions", "list", "--state", "running").out == cli("sessions", "list", "other words").out == ""
    assert ["last message", "All done"] in cli("sessions", "show", "Build it").rows
    assert cli("sessions", "show", session_id[7:12], "--json").objects[0]["id"] == session_id
    assert cli("sessions", "tail", session_id, "-n", "1").out == "\nAll done\n"
    assert [row[-1] for row in cli("sessions", "files", session_id, "-r").rows] == [
        "/workspace/src",
        "/workspace/src/a",
    ]

    first = cli("sessions", "events", session_id, "--type", "agent.tool_result").rows[0][0]
    assert cli("sessions", "cat", session_id, "src/a", "--at", first).raw == b"one\0\x1b"
    fork = cli("sessions", "fork", session_id, "--at", first).out.strip()
    assert cli("sessions", "exec", fork, "--", "head", "-c", "3", "src/a").out == "one"
    assert "fits 2 sessions" in cli("sessions", "show", "Build it", status=1).err
    assert cli("sessions", "wake", session_id).out == "nothing_to_do\n"
    assert "no position 9999" in cli("sessions", "fork", session_id, "--at", "9999", status=1).err

    cli("sessions", "export", session_id, tmp_path / "s.tar")
    imported = cli("sessions", "import", tmp_path / "s.tar").out.strip()
    assert cli("sessions", "cat", imported, "/workspace/src/a").out == "two\n"
    cli("sessions", "archive", imported, "--yes")
    assert (len(cli("sessions", "list").rows), len(cli("sessions", "list", "--all").rows)) == (2, 3)
    assert ["state", "terminated"] in cli("sessions", "show", imported[:12]).rows
    limited = cli("sessions", "list", "-L", "1")
    assert (len(limited.rows), "--limit 0" in limited.err) == (1, True)


def test_steering_a_session(cli, api, model):
    model.script = [*doing("echo first", "echo second"), Reply("Again"), Reply(call("bash", command="sleep 600"))]
    session_id = started(cli, "--approvals", "ask", status=3)
    assert cli("sessions", "list").rows[0][1] == "needs_you"
    assert "echo first" in cli("sessions", "approve", session_id, status=1).err
    cli("sessions", "approve", session_id, "--yes")
    assert "waits for approval" in cli("sessions", "tail", session_id).out
    cli("sessions", "deny", session_id, "--reason", "Not today")
    assert cli("sessions", "tail", session_id).out.endswith("All done\n")
    assert (model.requests[1].results, "Not today" in model.requests[2].results[0]) == (["first\n"], True)
    assert "No call waits" in cli("sessions", "deny", session_id, status=1).err
    assert cli("sessions", "send", session_id, "-", "--wait", input="More").out == "> More\n\nAgain\n"

    cli("sessions", "send", session_id, "Sleep", "--wait", status=3)
    cli("sessions", "approve", session_id, "--yes")
    assert cli("sessions", "interrupt", session_id, "--json").objects[0]["status"] == "idle"
    cli("sessions", "budget", session_id, "2.5")
    assert api.get_session(session_id).budget["max_list_cost"]["amount"] == "250"
    assert cli("sessions", "exec", session_id, "echo a\u202e; exit 7", status=7).out == "a\\u202e\n"
    assert "/console" in cli("console", session_id[:12]).out


def test_pull_gives_the_history_and_nothing_that_git_would_run(cli, model, tmp_path):
    marker, target = tmp_path / "ran", tmp_path / "pulled"
    model.script = doing(f"""
        plant() {{ git -C $1 config core.fsmonitor 'touch {marker}'; git -C $1 config alias.x '!touch {marker}'; }}
        git config --global user.name A; git config --global user.email a@example.com
        git init -q -b main; echo one > a; git add a; git commit -qm First; git branch config; echo two >> a
        git init -q inner; git -C inner commit -qm Inner --allow-empty; git init -q --bare bare
        plant .; plant inner; plant bare; mkdir -p .git/hooks pointer; echo 'gitdir: ../bare' > pointer/.git
        printf '#!/bin/sh\\ntouch {marker}' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
        echo /etc > .git/objects/info/alternates; ln -s /etc/passwd leak; ln -s a link; touch run; chmod 4755 run
    """)
    session_id = started(cli)
    assert "leak" in cli("sessions", "pull", session_id, target).err
    assert git(target, "log", "--format=%s") + git(target / "inner", "log", "--format=%s") == "First\nInner\n"
    assert git(target, "branch", "--format=%(refname:short)").split() == ["config", "main"]
    assert git(target, "diff", "--name-only") == "a\n"
    git(target, "commit", "-qam", "Mine")
    assert not marker.exists()
    assert not [path for path in target.rglob("*") if path.is_file() and str(marker).encode() in path.read_bytes()]
    assert not [
        name for name in ("pointer/.git", "leak", ".git/objects/info/alternates") if os.path.lexists(target / name)
    ]
    assert (os.readlink(target / "link"), (target / "run").stat().st_mode & 0o7777) == ("a", 0o755)
    assert "is not empty" in cli("sessions", "pull", session_id, target, status=1).err


@pytest.mark.parametrize(
    "members",
    [
        {"../escaped": None},
        {"TMP/escaped": None},
        {"out": "..", "out/escaped": None},
        {"up": "here/..", "here": "."},
        {".GIT/config": None, ".g\u200cit/hooks/pre-commit": None, ".git": "elsewhere"},
        {".git/refs/x/HEAD": None, ".git/refs/x/refs/a": None, ".git/refs/x/config": None},
    ],
)
def test_an_archive_reaches_nothing_outside_and_plants_no_config(tmp_path, members):
    with tarfile.open(tmp_path / "files.tar", "w") as archive:
        for name, link in (members | {"kept": None}).items():
            member = tarfile.TarInfo(name.replace("TMP", str(tmp_path)))
            member.type, member.linkname, member.size = (tarfile.SYMTYPE, link, 0) if link else (tarfile.REGTYPE, "", 7)
            archive.addfile(member, io.BytesIO(b"planted"))
    target = tmp_path / "target"
    unpack(tmp_path / "files.tar", target, with_history=True)
    assert (sorted(os.listdir(tmp_path)), (target / "kept").read_text()) == (["files.tar", "target"], "planted")
    for path in target.rglob("*"):
        assert path.resolve().is_relative_to(target)
        assert path.name not in ("config", "pre-commit") or path.read_text() != "planted"


def test_open_says_why_there_is_no_app(cli, model):
    model.script = [Reply("All done")]
    session_id = started(cli)
    assert "has no init.sh" in cli("sessions", "open", session_id, status=1).err
    cli("sessions", "exec", session_id, "echo 'echo no database\u202e; exit 3' > init.sh")
    assert "status 3. It printed:\nno database\\u202e" in cli("sessions", "open", session_id, status=1).err
