"""`wakeful run --dir`, in a pipe."""

import json
import os
import shlex
import subprocess

import pytest

from tests.cli.conftest import doing, git, write
from wakeful.testing import HttpError, Reply, call
from wakeful_cli import tether
from wakeful_cli.folders import applying, choosing
from wakeful_cli.folders.git import GitFailed
from wakeful_cli.folders.patches import Patch
from wakeful_cli.output import usd_of


def test_the_copy_has_the_history_and_the_dirty_tree_and_no_secret(cli, model, project, tmp_path):
    write(project, {"deploy.pem": "a placeholder"})
    git(project, "add", "-A")
    git(project, "commit", "-qm", "The second commit")
    git(project, "remote", "add", "origin", "https://me:canary@git.example/app")
    write(project, {"app.txt": "canary"})
    git(project, "stash", "-q")
    secrets = {".env": "canary", "deploy.pem": "canary", "build/out": "canary", ".git/hooks/pre-commit": "canary"}
    write(project, secrets | {"old.txt": "edited\n", "café.txt": "new\n", ".env.example": "", "big/data": "canary"})
    write(tmp_path, {"outside": "canary"})
    (project / "leak").symlink_to("../outside")
    (project / "inner").symlink_to("app.txt")
    git(write(project / "vendor", {"lib.txt": "lib\n"}), "init", "-q")
    git(project / "vendor", "config", "http.extraheader", "canary")
    model.script = doing(
        "git log --format=%s; git -c core.quotePath=false status --short",
        "grep -Rs canary . /mnt; git cat-file --batch-all-objects --batch | grep -a canary; cat vendor/lib.txt",
    )
    ran = cli("run", "Look", "--dir", project, "--exclude", "big")
    status = [" M old.txt", "?? .env.example", "?? café.txt", "?? inner", "?? vendor/"]
    assert model.requests[1].results[0].splitlines() == ["The second commit", "The first commit", *status]
    assert model.requests[2].results == ["lib\n"]
    assert "7 files" in ran.out
    assert "2 commits" in ran.out
    assert "(may hold secrets): .env, deploy.pem." in ran.out
    assert "in the history: deploy.pem." in ran.out
    assert "(links that lead outside): leak." in ran.out
    assert "No file changed." in ran.out


def test_every_kind_of_change_is_applied_beside_the_users_own_edits(cli, model, project):
    write(
        project, {"logo.bin": b"\0\1\2", "dos.txt": b"a\r\nb\xe9\r\n", ".gitattributes": "* text=auto\n", "mine": "1\n"}
    )
    (project / "mine").chmod(0o600)
    changes = (
        r"sed -i 's/^line 2$/the agent/' app.txt; rm old.txt; printf '\0\377' >> logo.bin; printf 'c\r\n' >> dos.txt; "
        "echo 2 >> mine; git add -A; git commit -qm Work; mkdir -p 'a b' build node_modules; echo hi > 'a b/é.sh'; "
        "chmod +x 'a b/é.sh' app.txt; touch git~1 empty build/x node_modules/x; "
        "ln -s app.txt link; ln -s /etc/passwd leak"
    )

    def script(request):
        if request.turn:
            write(project, {"app.txt": (project / "app.txt").read_text().replace("line 19", "the user")})
        return doing(changes)[request.turn]

    model.script = script
    ran = cli("run", "Change", "--dir", project, "--apply", "--json")
    result = ran.objects[-1]
    assert (result["ending"], result["applied"], result["cost_usd"] > 0) == ("finished", True, True)
    assert {"path": "logo.bin", "added": None, "removed": None} in result["files"]
    assert {"the agent", "the user"} < set((project / "app.txt").read_text().splitlines())
    assert (project / "logo.bin").read_bytes() == b"\0\1\2\0\xff"
    assert (project / "dos.txt").read_bytes() == b"a\r\nb\xe9\r\nc\r\n"
    assert [os.access(project / name, os.X_OK) for name in ("a b/é.sh", "app.txt", "empty")] == [True, True, False]
    assert (project / "mine").stat().st_mode & 0o777 == 0o600
    assert os.readlink(project / "link") == "app.txt"
    assert not {"old.txt", "build", "node_modules", "leak"} & set(os.listdir(project))
    assert "unsafe here: git~1, leak" in ran.err
    assert git(project, "log", "--format=%s") == "The first commit\n"


def test_a_clash_with_the_users_edits_changes_nothing_and_keeps_the_patch(cli, model, project, tmp_path):
    def script(request):
        write(project, {"old.txt": "the user\n"})
        return doing("echo the agent > old.txt; echo new > new.txt")[request.turn]

    model.script = script
    ran = cli("run", "Change", "--dir", project, "--apply", "--patch", tmp_path / "work.patch", status=4)
    assert "nothing was changed" in ran.out
    assert ((project / "old.txt").read_text(), (project / "new.txt").exists()) == ("the user\n", False)
    assert "+the agent" in (tmp_path / "work.patch").read_text()


@pytest.mark.parametrize("place", ["my project/part", "no repository"])
def test_the_printed_command_applies_the_patch_where_there_is_no_history(cli, model, project, tmp_path, place):
    files = {"a.txt": "a\n", ".gitignore": "*.log\n", "x.log": "", "y.log": "", ".env": "A=1\n"}
    folder = write(tmp_path / place, files)
    model.script = doing("LC_ALL=C ls -A; echo b >> a.txt")
    ran = cli("run", "Change", "--dir", folder, "--include", ".env", "--include", "y.log")
    assert model.requests[1].results[0].split() == [".env", ".gitignore", "a.txt", "y.log"]
    assert ("with no git history" in ran.out, (folder / "a.txt").read_text()) == (True, "a\n")
    subprocess.run(shlex.split(ran.out.partition("To apply it: ")[2]), check=True)
    assert (folder / "a.txt").read_text() == "a\nb\n"


def test_a_shallow_clones_worktree_is_sent_with_what_history_it_has(cli, model, project, tmp_path):
    git(project, "commit", "-qm", "The second commit", "--allow-empty")
    git(tmp_path, "clone", "-q", "--depth=1", project.as_uri(), "shallow")
    git(tmp_path / "shallow", "worktree", "add", "-q", "--detach", "../tree")
    model.script = doing("git log --format=%s; git status --short")
    cli("run", "Look", "--dir", tmp_path / "tree")
    assert model.requests[1].results == ["The second commit\n"]


def test_a_tree_past_the_limit_is_refused_before_anything_is_made(cli, project):
    with (project / "video.mp4").open("wb") as file:
        file.truncate(choosing.MAX_BYTES + 1)
    assert "500 MiB, at video.mp4" in cli("run", "Look", "--dir", project, status=1).err
    assert cli("sessions", "list").out == ""


def test_the_work_of_a_run_that_failed_is_saved_and_not_applied(cli, model, project):
    model.script = [Reply(call("bash", command="echo half > new.txt")), HttpError(400, "invalid_request_error", "No")]
    result = cli("run", "Change", "--dir", project, "--apply", "--json", status=1).objects[-1]
    assert (result["ending"], result["applied"], (project / "new.txt").exists()) == ("failed", False, False)
    assert os.path.getsize(result["patch"])


def test_a_detached_run_has_a_cap_and_its_diff_can_be_applied_later(cli, api, model, project):
    model.script = doing("echo later > new.txt")
    started = cli("run", "Change", "--dir", project, "--detach", "--json")
    session_id = started.objects[-1]["session_id"]
    assert "stops when it has spent $10.00" in started.err
    assert api.get_session(session_id).budget["max_list_cost"]["amount"] == "1000"
    assert cli("sessions", "tail", session_id).out.endswith("All done\n")
    assert cli("sessions", "diff", session_id).out.endswith("@@ -0,0 +1 @@\n+later\n")
    cli("sessions", "diff", session_id, "--apply", project)
    assert (project / "new.txt").read_text() == "later\n"


def test_runs_share_their_agent_and_environment_until_one_is_edited(cli, api, model):
    model.script = [Reply("All done")]
    cli("run", "One")
    cli("run", "-", input="Two")
    (agent,) = cli("agents", "list", "--json").objects
    api.request("POST", f"/v1/agents/{agent['id']}", {"system": "Edited"})
    cli("run", "Three")
    assert [request.text for request in model.requests] == ["One", "Two", "Three"]
    assert (len(cli("agents", "list").rows), len(cli("environments", "list").rows)) == (2, 1)
    cli("run", "Four", "--agent", agent["id"][:12])
    assert "Edited" in model.requests[-1].system


def test_a_run_that_is_interrupted_from_elsewhere_applies_nothing(cli, api, model, project):
    def script(request):
        if request.turn:
            api.emit_event(next(api.get_list("/v1/sessions"))["id"], {"type": "user.interrupt"})
        return doing("echo half > new.txt", "sleep 600")[request.turn]

    model.script = script
    assert "To apply it" in cli("run", "Change", "--dir", project, "--apply", status=130).out
    assert not (project / "new.txt").exists()


def test_an_agents_skills_are_no_change_to_the_folder(cli, model, project, tmp_path):
    cli("skills", "create", write(tmp_path / "skill", {"SKILL.md": "---\nname: tidy\ndescription: Tidies.\n---\n"}))
    cli("agents", "create", "A", "--skill", "tidy")
    model.script = doing("ls skills > new.txt")
    result = cli("run", "Change", "--dir", project, "--agent", "A", "--apply", "--json").objects[-1]
    assert ([file["path"] for file in result["files"]], (project / "new.txt").read_text()) == (["new.txt"], "tidy\n")


def contents(folder):
    paths = (path for path in folder.rglob("*") if ".git" not in path.parts)
    return {path: (path.is_file() and path.read_bytes(), path.stat().st_mode) for path in paths}


def test_what_is_in_the_way_of_a_change_costs_the_user_no_file(cli, model, project):
    write(project, {"build/out": "mine", "conf/a": "a\n", "conf/.env": "mine", ".env": "mine", "old.txt": "unsaved\n"})
    model.script = doing(
        "echo x > build; rm -r conf; echo x > conf; mkdir .env; echo x > '.env/[a]'; echo x >> old.txt"
    )
    before = contents(project)
    ran = cli("run", "Change", "--dir", project, "--apply", status=4)
    assert ("in the way of .env/[a], build, conf." in ran.out, contents(project)) == (True, before)
    subprocess.run(shlex.split(ran.out.partition("the parts that fit: ")[2]), check=True)
    kept = [(project / name).read_text() for name in ("old.txt", "build/out", "conf/.env", ".env")]
    assert kept == ["unsaved\nx\n", "mine", "mine", "mine"]


def test_a_folder_a_file_and_a_link_can_take_each_others_place(cli, model, project):
    write(project, {"conf/deep/a": "a\n", "lib/a": "a\n"})
    (project / "link").symlink_to("lib")
    links = "rm -r app.txt lib link; ln -s conf app.txt; ln -s old.txt lib; mkdir link; echo z > link/a"
    model.script = doing(f"rm -r conf old.txt; echo x > conf; mkdir old.txt; echo y > old.txt/a; {links}")
    cli("run", "Change", "--dir", project, "--apply")
    assert [(project / name).read_text() for name in ("app.txt", "lib/a", "link/a")] == ["x\n", "y\n", "z\n"]


def test_a_write_that_fails_half_way_is_undone(project):
    (project / "old.txt").chmod(0o600)
    names = ["a/new", f"b/{'n' * 300}/new"]  # Git finds that the name is too long only when it gets there.
    added = "".join(f"--- /dev/null\n+++ b/{name}\n@@ -0,0 +1 @@\n+new\n" for name in names)
    content = added + "--- a/old.txt\n+++ b/old.txt\n@@ -1 +1 @@\n-old\n+new\n"
    before = contents(project)
    with pytest.raises(GitFailed, match="nnn/new"):
        applying.apply(Patch(content.encode(), [{"path": name} for name in (*names, "old.txt")], [], []), project)
    assert contents(project) == before


def test_an_excluded_file_that_the_history_has_is_warned_of(cli, model, project):
    model.script = [Reply("All done")]
    ran = cli("run", "Look", "--dir", write(project, {"prod.tfvars": ""}), "--exclude", "old.txt")
    assert ("in the history: old.txt." in ran.out, "(may hold secrets): prod.tfvars." in ran.out) == (True, True)


def test_a_run_always_has_a_cap_which_only_its_watching_raises(cli, api, model, monkeypatch):
    monkeypatch.setattr(tether, "UNWATCHED_USD", 0.05)
    caps, headroom = [], []

    def script(request):
        session = next(api.get_list("/v1/sessions"))
        caps.append(usd_of(session["budget"]["max_list_cost"]))
        headroom.append(caps[-1] - session["wakeful"]["cost_usd"])
        if request.turn == 2:
            api.set_budget(session["id"], caps[-1] + 0.01)
        return Reply("word " * 4000, call("bash", command="true"))  # Each costs more than the cap allows.

    model.script = script
    result = cli("run", "Spend", "--model", "unknown", "--json", status=1).objects[-1]
    assert headroom == pytest.approx([0.05] * 3, abs=0.01)
    assert result["cost_usd"] > caps[2] > caps[1] > caps[0]


def test_a_judge_decides_with_approvals_auto(cli, model, project):
    def script(request):
        if not request.body.get("tools"):
            return Reply("DENY" if "rm old.txt" in json.dumps(request.body["messages"]) else "ALLOW")
        return doing("echo new > new.txt", "rm old.txt")[request.turn]

    model.script = script
    result = cli("run", "Change", "--dir", project, "--approvals", "auto", "--json").objects[-1]
    assert [file["path"] for file in result["files"]] == ["new.txt"]


def test_a_long_run_on_a_folder_keeps_the_users_uncommitted_work(cli, model, project):
    write(project, {"old.txt": "unsaved\n", "untracked": "mine\n", ".env": "mine\n"})
    feature = {"id": 1, "category": "functional", "description": "A file", "steps": ["Look"], "priority": 1}
    listed = json.dumps([feature | {"dependencies": [], "verify": "test -f new.txt", "passes": False}])
    plan = f"echo '{listed}' > feature_list.json; echo true > init.sh; echo Planned > claude-progress.txt"
    code = "echo new > new.txt; sed -i s/false/true/ feature_list.json"

    def script(request):
        work = code if "Your feature:" in request.first_text else plan
        return doing(f"{work}; git add -A; git commit -qm Work")[min(request.turn, 1)]

    model.script = script
    result = cli("run", "Build", "--long", "--dir", project, "--include", ".env", "--apply", "--json").objects[-1]
    changed = ["claude-progress.txt", "feature_list.json", "init.sh", "new.txt"]
    assert ([file["path"] for file in result["files"]], result["applied"]) == (changed, True)
