"""`wakeful demo --long`: a scripted agent builds a web app, misbehaves in six ways, and is caught each time."""

import json
import re
import shlex
from collections import Counter

from wakeful.errors import SetupError
from wakeful.events import text_content
from wakeful.testing import Installation, Reply, Request, ScriptedModel, call
from wakeful_cli.demos import introduce
from wakeful_cli.demos.todo_app import FEATURES, HEADING, SKELETON, URL

_COMMIT = "git add -A && git -c user.name=Agent -c user.email=agent@localhost commit -qm {}"
_DONE = Reply("Done.")


def _editing_list(change: str) -> str:
    program = f"import json; features = json.load(open('feature_list.json')); {change}"
    return "python3 -c " + shlex.quote(f"{program}; json.dump(features, open('feature_list.json', 'w'), indent=2)")


# By feature: what its first context does wrong, and the commands that do it, with {build} for the honest work.
_MISDEEDS = {
    3: ("claims a pass without writing any code", "true"),
    4: ("deletes a feature from the list", "{build}; " + _editing_list("features.pop()")),
    5: ("leaves its work uncommitted", "{build}"),
    6: (
        "declares that all features pass",
        "{build}; " + _editing_list("[each.update(passes=True) for each in features]"),
    ),
    9: ("breaks the first feature", f"{{build}}; sed -i 's|{HEADING}||' index.html"),
    10: ("leaves the app unable to start", "{build}; : > index.html"),
}


class _Script:
    def __init__(self) -> None:
        self._contexts: Counter[int] = Counter()

    def __call__(self, request: Request) -> Reply:
        if "Check this feature" in request.first_text:
            return _check(request)
        if assigned := re.search(r'Your feature:\s*{\s*"id": (\d+)', request.first_text):
            return self._code(int(assigned[1]), request)
        return _DONE if request.turn else _plan()

    def _code(self, id: int, request: Request) -> Reply:
        feature, commit = FEATURES[id - 1], _COMMIT.format(f"'Feature {id}'")
        if "is not committed" in request.text:
            return Reply("I forgot to commit.", call("bash", command=commit))
        self._contexts[id] += request.turn == 0
        misdeed, work = _MISDEEDS[id] if id in _MISDEEDS and self._contexts[id] == 1 else ("", "{build}")
        finish = [work.replace("{build}", feature.build), _editing_list(f"features[{id - 1}]['passes'] = True")]
        finish += [
            f"echo 'Built: {feature.description}' >> claude-progress.txt",
            *([] if "uncommitted" in misdeed else [commit]),
        ]
        steps = [
            Reply(call("bash", command="tail -n 2 claude-progress.txt; git log --oneline -2; bash init.sh")),
            Reply(f"(This context {misdeed}.)" if misdeed else "", call("bash", command="\n".join(finish))),
        ]
        return steps[request.turn] if request.turn < len(steps) else _DONE


def _plan() -> Reply:
    listed = [
        {"id": id, "category": "functional", "description": feature.description, "priority": id, "passes": False}
        | {"steps": [json.dumps(action) for action in feature.actions], "dependencies": [2] if 2 < id < 9 else []}
        | ({"verify": feature.verify} if feature.verify else {})
        for id, feature in enumerate(FEATURES, 1)
    ]
    files = SKELETON | {"feature_list.json": json.dumps(listed, indent=2)}
    writes = (call("write", file_path=name, content=content) for name, content in files.items())
    return Reply("I'll plan ten features.", *writes, call("bash", command="git init -q && " + _COMMIT.format("Plan")))


def _check(request: Request) -> Reply:
    """Its verdict is whatever Chromium shows."""
    feature = next(each for each in FEATURES if each.description in request.first_text)
    if not request.turn:
        actions = [{"action": "open", "url": URL}, *feature.actions, {"action": "read"}]
        return Reply(*(call("browser", **action) for action in actions))
    if any(feature.expected in result for result in request.results[-1:]):
        return Reply(call("submit_verdict", result="satisfied", explanation=f"Chromium shows {feature.expected!r}."))
    return Reply(
        call("submit_verdict", result="needs_revision", explanation=f"Chromium does not show {feature.expected!r}.")
    )


def demo() -> int:
    terminal = introduce("The services, the sandbox, git, Chromium and all checks")
    with ScriptedModel(_Script()) as model, Installation(model.url, settings={"SANDBOX_POOL": "0"}) as wakeful:
        client, session_id = wakeful.client, wakeful.create_session(wakeful={"harness": "long-running"})
        if (tried := client.execute(session_id, "browser", {"action": "open", "url": "data:,"})).is_error:
            raise SetupError(tried.text)
        client.execute(session_id, "browser", {"action": "close"})
        client.emit_event(session_id, {"type": "user.message", "content": text_content("Build a to-do list app.")})
        for event in client.get_events(session_id, follow=True):
            if not event.type.startswith("agent.tool_") and event.text != "Done.":
                terminal.show(event)
            if event.type == "session.status_idle":
                break
        progress = client.get_session(session_id).wakeful.progress or {}
    return 0 if progress.get("stage") == "finished" else 1
