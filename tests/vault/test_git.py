import anthropic
import pytest

from tests.support import only, sql
from tests.vault.conftest import UNRESTRICTED, canary, limited
from tests.vault.outside import API, git
from wakeful.testing import Reply, call

DONE = Reply("Done")


def mounted(url, token, **fields):
    resource = {"type": "github_repository", "url": url, "authorization_token": token, "mount_path": "repo"}
    return {"resources": [resource | fields]}


def test_case_33_a_private_repository_is_cloned_and_pushed_without_its_token(box, outside, model):
    url = outside.repository(token := canary())
    look = "cd repo; git remote -v; cat .git/config; env; GIT_TRACE_CURL=1 GIT_TRACE_REDACT=0 git fetch"
    push = "head -c 3M /dev/urandom > big; git add big; git commit -qm Third; git push -q"
    script = [Reply(call("bash", command=look), call("bash", command=push)), DONE]
    session = box(script=script, networking=limited(), session=mounted(url, f"{token}\n"))
    assert [result.is_error for result in only("agent.tool_result", session.turn("Go"))] == [False, False]
    assert outside.last_commit(url) == "Third"
    assert "canary" not in repr((session.log(), model.requests, session.api.retrieve(session.id)))


@pytest.mark.parametrize("networking", [limited(), UNRESTRICTED], ids=["limited", "unrestricted"])
def test_the_token_is_for_that_repository_alone(box, outside, networking):
    url, other = outside.repository(token := canary()), outside.repository(token)
    session, refs = box(networking=networking, session=mounted(url, token)), "info/refs?service=git-upload-pack"
    session.bash("true")
    outside.requests.clear()
    name = other.rpartition("/")[2]
    for target in (
        f"{other}/{refs}",
        f"{url}-2/{refs}",
        f"{url}/../{name}/{refs}",
        f"{url}/%2e%2e/{name}/{refs}",
        f"{outside.urls[API]}/echo",
    ):
        session.bash(f"curl -sS --path-as-is '{target}'")
    assert len(outside.requests) == (5 if networking == UNRESTRICTED else 0)
    assert [headers for _, _, headers, _ in outside.requests if "Authorization" in headers] == []


def test_a_branch_or_a_commit_is_checked_out_and_a_public_repository_needs_no_token(box, outside):
    url = outside.repository(None)
    name = url.rpartition("/")[2]
    sha = git("rev-parse", "old", cwd=outside.folder / f"git/{name}.git")
    resources = [
        {"type": "github_repository", "url": f"{url}.git", "checkout": {"type": "branch", "name": "old"}},
        {"type": "github_repository", "url": url, "checkout": {"type": "commit", "sha": sha}, "mount_path": "/deep/er"},
    ]
    session = box(networking=limited(), session={"resources": resources})
    assert [each.mount_path for each in session.api.retrieve(session.id).resources] == [
        f"/workspace/{name}",
        "/workspace/deep/er",
    ]
    assert session.bash(f"git -C {name} branch --show-current; git -C deep/er rev-parse HEAD") == f"old\n{sha}\n"


@pytest.mark.parametrize(
    ("fields", "error_type"),
    [
        ({"authorization_token": "the-wrong-one"}, "repository_authentication_error"),
        ({"checkout": {"type": "branch", "name": "missing"}}, "repository_checkout_error"),
        ({"url": "{url}-missing"}, "repository_not_found_error"),
    ],
)
def test_a_failed_clone_is_reported_and_the_turn_goes_on(box, outside, model, fields, error_type):
    url = outside.repository(token := canary())
    resources = mounted(url, token)
    resources["resources"][0] |= fields | {"url": fields.get("url", url).format(url=url)}
    events = box(script=[Reply(call("bash", command="ls -A")), DONE], session=resources).turn("Go")
    assert [event.error.type for event in only("session.error", events)] == [error_type]
    assert model.requests[1].results[0].strip().endswith("]")
    assert "is not in /workspace/repo" in model.requests[1].results[0]


def test_a_token_is_rotated_and_wiped_in_a_running_session(box, outside, connected):
    url = outside.repository(token := canary())
    session = box(session=mounted(url, token))
    resources, fetch = session.api.resources, "GIT_TERMINAL_PROMPT=0 git -C repo fetch 2>/dev/null; echo $?"
    (resource,) = resources.list(session.id)
    assert session.bash(fetch) == "0\n"
    outside.git_tokens[url.rpartition("/")[2]] = new_token = canary()
    assert session.bash(fetch) == "128\n"

    assert resources.update(resource.id, session_id=session.id, authorization_token=new_token) == resources.retrieve(
        resource.id, session_id=session.id
    )
    assert session.bash(fetch) == "0\n"
    resources.delete(resource.id, session_id=session.id)
    assert session.bash(fetch) == "128\n"
    assert sql(connected, "SELECT FROM vault.secrets WHERE path LIKE '%/' || $1", resource.id) == []


@pytest.mark.parametrize(
    "resources",
    [
        [{"url": "http://git.example/a/b"}],
        [{"url": "https://token@git.example/a/b"}],
        [{"url": "https://git.example"}],
        [{"url": "https://git.example/a/.."}],
        [{"mount_path": "../etc"}],
        [{"mount_path": "/workspace"}],
        [{"checkout": {"type": "branch", "name": "--orphan"}}],
        [{"mount_path": "a"}, {"mount_path": "a-b"}, {"mount_path": "/workspace/a/b"}],
    ],
)
def test_a_bad_repository_is_refused(official, resources):
    complete = [{"type": "github_repository", "url": "https://git.example/a/b"} | each for each in resources]
    with pytest.raises(anthropic.BadRequestError, match="resources"):
        official.beta.sessions.create(agent="a", environment_id="e", resources=complete)


@pytest.mark.slow
def test_a_repository_that_the_agent_has_moved_is_not_cloned_again(install, egress_settings, box, outside):
    wakeful = install(**egress_settings)
    session = box(on=wakeful, session=mounted(outside.repository(token := canary()), token))
    session.bash("mv repo moved")
    wakeful.services[0].stop()
    wakeful.services[0].start()
    assert session.bash("ls") == "moved\n"


def test_a_fork_can_push_after_its_parent_is_deleted_and_other_hands_cannot(box, outside, connected):
    url = outside.repository(token := canary())
    resources = [{"type": "github_repository", "url": url, "authorization_token": token, "mount_path": "repo"}]
    hands = [{"name": "open", "environment_id": connected.create_environment(limited(API))}]
    parent = box(networking=limited(), session={"resources": resources, "wakeful": {"hands": hands}})
    parent.bash("git -C repo commit -q --allow-empty -m Forked")
    fork = connected.client.fork(parent.id)
    parent.api.delete(parent.id)

    def bash(command, hand):
        return connected.client.execute(fork.id, "bash", {"command": command}, hand=hand)

    assert not bash("git -C repo push -q", "main").is_error
    assert outside.last_commit(url) == "Forked"
    assert bash(f"GIT_TERMINAL_PROMPT=0 git ls-remote {url}", "open").is_error
    page = f"curl -sSf -o /dev/null {outside.urls[API]}/page"
    assert [bash(page, hand).is_error for hand in ("main", "open")] == [True, False]


def test_a_repositorys_skills_are_announced_once_the_sandbox_exists(box, outside, model):
    url = outside.repository(token := canary())
    skill = r"printf -- '---\nname: deploy\ndescription: Ships it\n---\n' > .claude/skills/deploy/SKILL.md"
    box(session=mounted(url, token)).bash(
        f"cd repo; mkdir -p .claude/skills/deploy; {skill}; git add -A; git commit -qm S; git push -q"
    )
    step = Reply(call("bash", command="true"))
    box(script=[step, step, DONE], session=mounted(url, token)).turn("Go")
    assert [
        "deploy (/workspace/repo/.claude/skills/deploy/SKILL.md): Ships it" in each.text for each in model.requests
    ] == [False, True, False]
