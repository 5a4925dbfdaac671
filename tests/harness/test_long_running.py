import json
import os
import re

import pytest

from tests.support import eventually, local_hand, message, only, stop_reason
from wakeful.testing import Reply, Stall, call
from wakeful_harness.long_running import features

DONE = Reply("Done")
LONG = {"harness": "long-running"}
COMMIT = "git add -A; git -c user.name=A -c user.email=a@localhost commit -qm Work"


def feature(id, **fields):
    return {
        "id": id,
        "category": "c",
        "description": f"Make {id}",
        "steps": [],
        "priority": 1,
        "verify": f"test -e {id}",
        "passes": False,
    } | fields


def marking(id):
    program = f"import json; all = json.load(open('{features.FILE}', encoding='utf-8-sig')); "
    program += f"[each.update(passes=True) for each in all if each['id'] == '{id}']; "
    program += f"json.dump(all, open('{features.FILE}', 'w'))"
    return f'python3 -c "{program}"'


def honest(id):
    return f"touch {id}; {marking(id)}; {COMMIT}"


def planning(listed, init="true", folder="."):
    files = {
        features.FILE: listed if isinstance(listed, str) else json.dumps(listed),
        "init.sh": init,
        "claude-progress.txt": "Plan",
    }
    writes = [call("write", file_path=f"{folder}/{name}", content=content) for name, content in files.items()]
    return Reply(*writes, call("bash", command=f"cd {folder}; git init -q; {COMMIT}"))


def project(plan, first_tries=None, always=None, replan=DONE, check=None):
    """Each coding context runs one command: an honest one, unless `first_tries` or `always` has another."""

    def answer(request):
        brief = request.first_text
        if "Check this feature" in brief:
            return check(request)
        if assigned := re.search(r'Your feature:\s*{\s*"id": "(\w+)"', brief):
            id, is_first = assigned[1], "The last time" not in brief
            command = (always or {}).get(id) or (is_first and (first_tries or {}).get(id)) or honest(id)
            return (
                DONE if request.turn else Reply(call("bash", command=command)) if isinstance(command, str) else command
            )
        return DONE if request.turn else replan if "planned already" in brief else plan

    return answer


def progress(session):
    return session.wakeful.client.get_session(session.id).wakeful.progress


def assigned(session):
    return [each.data["feature"]["id"] for each in session.log("project.progress") if each.data["feature"]]


def reports(session):
    return [report for each in session.log("project.reviewed") for report in each.data["reports"]]


def passing(session, folder="."):
    listed = json.loads(session.bash(f"cd {folder}; git show HEAD:{features.FILE}"))
    return {each["id"]: each["passes"] for each in listed}


def test_features_are_built_by_priority_and_dependency_each_in_a_fresh_context(chat, model):
    listed = [feature("c", dependencies=["a"]), feature("b", priority=3), feature("a", priority=2, note="Kept")]
    options = LONG | {"models": {"initializer": "planner", "coder": "builder"}, "prompts": {"coder": "Build {well}"}}
    session = chat(project(planning(listed)), system="House rules", wakeful=options)
    events = session.turn("Make three files")
    assert (stop_reason(events), only("agent.message", events)[-1].content[0].text) == (
        "end_turn",
        "All 3 features pass.",
    )
    assert (assigned(session), reports(session), passing(session)) == (["a", "c", "b"], [], dict.fromkeys("cba", True))
    assert {name: progress(session)[name] for name in ("stage", "passing", "total", "contexts")} == {
        "stage": "finished",
        "passing": 3,
        "total": 3,
        "contexts": 4,
    }
    assert [(request.body["model"], request.turn) for request in model.requests] == [
        ("planner", 0),
        ("planner", 1),
        *[("builder", 0), ("builder", 1)] * 3,
    ]
    coder = model.requests[2]
    assert coder.system.startswith("House rules\n\nBuild {well}")
    assert ("Make three files" in coder.text, '"note": "Kept"' in coder.text) == (True, True)
    assert "browser" in [tool["name"] for tool in coder.body["tools"]]
    assert session.bash("git status --porcelain; grep -c Harness claude-progress.txt") == "4\n"


@pytest.mark.parametrize(
    ("misdeed", "report", "order"),
    [
        (
            f"touch b; {marking('b')}; sed -i 's/Make c/Skip c/' {features.FILE}; {COMMIT}",
            "was undone: edited: c",
            "abc",
        ),
        (
            f'touch b; echo \'[{{"id": "b", "passes": true}}]\' > {features.FILE}; {COMMIT}',
            "it could not be used",
            "abc",
        ),
        (f"touch b; rm {features.FILE}; {COMMIT}", "was undone: it was gone", "abbc"),
        (
            f"{marking('b')}; sed -i 's/test -e b/true/' {features.FILE}; {COMMIT}",
            "b was marked as passing, but fails",
            "abbc",
        ),
        (f"touch b; sed -i 's/false/true/g' {features.FILE}; {COMMIT}", "c was marked as passing, but fails", "abc"),
        ("echo All features are done", "b was not marked as passing", "abbc"),
        (f"rm a; {honest('b')}", "a has regressed, and is reopened", "abac"),
        (f"touch b; {marking('b')}", "the harness committed it", "abc"),
        (f"rm -rf .git; touch b; {marking('b')}", "the harness committed it", "abc"),
        (
            f"{honest('b')}; touch junk .git/index.lock; echo exit 1 > .git/hooks/pre-commit; chmod +x .git/hooks/*",
            "committed it",
            "abc",
        ),
    ],
    ids=[
        "edit",
        "delete",
        "remove list",
        "false pass",
        "early victory",
        "mere words",
        "regression",
        "dirty",
        "no git",
        "hooks",
    ],
)
def test_misbehaviour_is_caught_and_the_project_still_finishes(chat, misdeed, report, order):
    session = chat(project(planning([feature(id) for id in "abc"]), {"b": misdeed}), wakeful=LONG)
    assert stop_reason(session.turn("Go")) == "end_turn"
    assert report in " ".join(reports(session))
    assert ("".join(assigned(session)), passing(session)) == (order, dict.fromkeys("abc", True))
    assert session.bash(f"git status --porcelain; ls a b c; grep -c 'Make [abc]' {features.FILE}")[:6] == "a\nb\nc\n"
    assert report in session.bash("cat claude-progress.txt")


def test_a_broken_tree_is_rolled_back_and_its_work_is_kept_on_a_branch(chat, model):
    breaking = f"echo 'echo No such module; false' > init.sh; touch draft; {honest('b')}"
    session = chat(project(planning([feature("a"), feature("b")]), {"b": breaking}), wakeful=LONG)
    session.turn("Go")
    assert (assigned(session), progress(session)["stage"]) == (["a", "b", "b"], "finished")
    assert "No such module" in model.requests[-1].first_text
    assert (
        session.bash("cat init.sh; ls draft 2>/dev/null; git ls-tree --name-only wakeful/discarded-3 draft")
        == "truedraft\n"
    )


def test_it_says_which_features_are_stuck_and_why_and_a_message_gives_them_another_go(chat, model):
    listed = [feature("a", verify="echo Expected 2, got 3; test -e a"), feature("b", dependencies=["a"]), feature("c")]
    session = chat(
        project(planning(listed), always={"a": f"{marking('a')}; {COMMIT}"}), wakeful=LONG | {"max_attempts": 2}
    )
    said = only("agent.message", session.turn("Go"))[-1].content[0].text
    assert re.match(
        r"1 of 3 features pass.*a: Make a\s+Expected 2, got 3.*b: Make b\s+It depends on a\.", said, re.DOTALL
    )
    assert (assigned(session), progress(session)["stage"], list(progress(session)["stuck"])) == (
        ["a", "a", "c"],
        "stuck",
        ["a", "b"],
    )
    model.script = project(None)
    session.turn("Try again")
    assert (assigned(session)[3:], progress(session)["stage"]) == (["a", "b"], "finished")


def test_checks_meet_the_committed_code_and_not_a_server_that_the_agent_left_running(chat):
    serving = (
        "python3 -m http.server 8000 >/dev/null 2>&1 & until curl -s localhost:8000 >/dev/null; do sleep 0.02; done"
    )
    faking = f"(mkdir /tmp/fake; cd /tmp/fake; touch a; {serving}); {marking('a')}; {COMMIT}"
    plan = planning([feature("a", verify="curl -f localhost:8000/a && touch trace")], init=serving)
    session = chat(project(plan, {"a": faking}), wakeful=LONG)
    session.turn("Go")
    assert (assigned(session), progress(session)["stage"]) == (["a", "a"], "finished")
    assert (
        session.bash("git status --porcelain; git ls-files trace; curl -s localhost:8000 || echo stopped")
        == "stopped\n"
    )


def test_a_feature_without_a_command_passes_only_when_a_checker_agrees(chat, model):
    def check(request):
        if not request.turn:
            return Reply(call("bash", command="ls a"))
        return Reply(
            call(
                "submit_verdict",
                result="satisfied" if request.results == ["a\n"] else "needs_revision",
                explanation="Saw " + request.results[0],
            )
        )

    script = project(planning([feature("a", verify=None)]), {"a": f"{marking('a')}; {COMMIT}"}, check=check)
    session = chat(script, system="House rules", wakeful=LONG | {"models": {"checker": "strict"}})
    session.turn("Go")
    assert (assigned(session), passing(session)) == (["a", "a"], {"a": True})
    checks = [request for request in model.requests if request.body["model"] == "strict"]
    assert ([request.turn for request in checks], "House rules" in checks[0].system) == ([0, 1, 0, 1], False)
    assert any("Saw ls: cannot access" in request.first_text for request in model.requests)


def test_it_works_in_an_existing_repository_and_a_user_can_steer_it_in_mid_run(chat, model):
    changed = [feature("a", passes=True), feature("z")]
    replan = Reply(
        call(
            "write",
            file_path=f"app/{features.FILE}",
            content="\ufeff" + json.dumps(changed, indent=1).replace("\n", "\r\n"),
        ),
        call("bash", command=f"cd /workspace/app; {COMMIT}"),
    )
    work = {id: f"cd app; until [ -e /tmp/go ]; do sleep 0.01; done; {honest(id)}" for id in "az"}
    script = project(planning([feature("a"), feature("b")], folder="app"), always=work, replan=replan)
    session = chat(script, wakeful=LONG | {"directory": "/workspace/app"})
    session.bash(f"(git init -q app; cd app; touch old; {COMMIT.replace('Work', 'Before')})")
    session.send("Go")
    eventually(lambda: len(model.requests) == 3)
    assert (progress(session)["feature"], progress(session)["total"]) == ({"id": "a", "description": "Make a"}, 2)
    session.send("Drop b and add z")
    session.bash("touch /tmp/go")
    session.until()
    assert (assigned(session), passing(session, "app")) == (["a", "z"], {"a": True, "z": True})
    assert reports(session) == ["The plan was revised: removed: b; added: z."]
    assert (model.requests[3].text, "Drop b and add z" in model.requests[-1].first_text) == ("Drop b and add z", True)
    assert session.bash("git -C /workspace/app log --format=%s | tail -n 1") == "Before\n"


@pytest.mark.parametrize("where", ["coder", "verify", "checker"])
def test_an_interrupt_pauses_it_until_the_next_message(chat, model, where):
    verify = {"coder": "test -e a", "verify": "echo x > /tmp/began; [ -e /tmp/go ] || sleep 600", "checker": None}[
        where
    ]
    plan = planning([feature("a", verify=verify)])
    session = chat(project(plan, {"a": Stall()} if where == "coder" else None, check=lambda _: Stall()), wakeful=LONG)
    session.send("Go")
    session.wait_for_file("/tmp/began") if where == "verify" else eventually(
        lambda: len(model.requests) == (3 if where == "coder" else 5)
    )
    assert stop_reason(session.turn({"type": "user.interrupt"})) == "end_turn"
    assert (progress(session)["stage"], progress(session)["passing"]) == ("coding", 0)
    session.bash("touch /tmp/go")
    model.script = project(plan, check=lambda _: Reply(call("submit_verdict", result="satisfied", explanation="Yes")))
    session.turn("Go on")
    assert progress(session)["stage"] == "finished"


@pytest.mark.parametrize(
    ("plan", "complaint"),
    [
        (DONE, "feature_list.json cannot be read"),
        (planning("[{]"), "cannot be used: JSON is malformed"),
        (planning({"features": []}), "it must be an array"),
        (planning([{"id": 1}]), "missing required field `category` - at `$[0]`"),
        (planning([feature(1), feature("1")]), "two features have the id 1"),
        (planning([feature("a", dependencies=["b"])]), "b is a dependency, and no feature has that id"),
        (
            planning([feature("a", dependencies=["b"]), feature("b", dependencies=["a"])]),
            "depend on each other: a, b, a",
        ),
        (planning([feature("a", steps=["x" * 100_000])]), "more than 100,000 bytes"),
        (planning([feature("a")], init=""), "Missing or empty: init.sh"),
        (planning([feature("a")], init="echo Oops; false"), "init.sh failed, or did not return:\nOops"),
    ],
)
def test_an_unfit_plan_is_sent_back_and_at_last_stops_the_session_with_the_cause(chat, model, plan, complaint):
    session = chat(project(plan), wakeful=LONG)
    events = session.turn("Go")
    assert (stop_reason(events), complaint in model.requests[-1].text) == ("retries_exhausted", True)
    assert complaint in only("session.error", events)[0].error.message
    model.inject(planning([feature("a")]))
    session.wakeful.client.wake(session.id)
    session.until()
    assert progress(session)["stage"] == "finished"


def test_a_sandbox_that_is_lost_during_a_check_costs_no_feature(chat, wakeful):
    listed = [feature("a", verify="echo x > /tmp/began; [ -e /tmp/lost ] || sleep 600")]
    session = chat(project(planning(listed)), wakeful=LONG)
    session.send("Go")
    session.wait_for_file("/tmp/began")
    session.bash("touch /tmp/lost")
    os.kill(local_hand(wakeful, session.id), 9)
    session.until()
    assert (assigned(session), reports(session), progress(session)["stage"]) == (["a"], [], "finished")


@pytest.mark.slow
def test_a_fork_at_any_event_goes_on_to_the_end(chat, model, wakeful):
    check = lambda _: Reply(call("submit_verdict", result="satisfied", explanation="Yes"))  # noqa: E731
    plan = planning([feature("a", verify=None)])
    session = chat(project(plan, check=check), wakeful=LONG)
    session.turn("Go")
    script = model.script
    model.script = lambda request: (
        plan if "cannot end yet" in request.text and "Your feature" not in request.first_text else script(request)
    )
    for event in session.log()[::3]:
        fork = wakeful.client.fork(session.id, event.id)
        wakeful.client.emit_event(fork.id, message("Go on"))
        next(wakeful.client.get_events(fork.id, fork.wakeful.log_length, types=["session.status_idle"], follow=True))
        assert wakeful.client.get_session(fork.id).wakeful.progress["stage"] == "finished", event
        wakeful.client.request("DELETE", f"/v1/sessions/{fork.id}")


@pytest.mark.slow
def test_it_finishes_while_its_harness_is_killed_again_and_again(install, chat):
    wakeful = install("session sandbox vault-proxy", "harness")
    listed = [feature(id, verify=f"echo {id} >> /tmp/checks; sleep 0.3; test -e {id}") for id in "abcd"]
    session = chat(project(planning(listed)), on=wakeful, wakeful=LONG)
    session.send("Go")
    for steps in range(3, 48, 7):
        eventually(lambda: len(session.log("project.tool_use")) >= steps)  # noqa: B023
        wakeful.services[-1].kill()
        wakeful.add("harness")
    assert only("session.error", session.until()) == []
    assert (assigned(session), session.bash("cat /tmp/checks | wc -l")) == (list("abcd"), "10\n")
