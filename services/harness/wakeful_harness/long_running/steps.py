"""What a review does in the sandbox.

A review is plain code that runs from its start each time. A step whose finding is in the log returns that;
the first that has none raises `Pending`, with the entries that set it going.
"""

import json
import shlex

from wakeful.events import Entry, entry
from wakeful.jsontext import Json
from wakeful_harness import texts
from wakeful_harness.long_running import features
from wakeful_harness.long_running.project import Finding
from wakeful_harness.policies import helpers

PROGRESS_FILE = "claude-progress.txt"

# A repository's hooks and signing are for its authors, and must not keep us from saving work.
_GIT = (
    "git -c user.name=Wakeful -c user.email=wakeful@localhost -c commit.gpgsign=false"
    " -c core.hooksPath=/dev/null -c core.quotePath=false"
)
_IS_OWN_REPOSITORY = '[ "$(git rev-parse --show-toplevel 2>/dev/null)" = "$(pwd -P)" ]'
_CLEAR_LOCK = 'rm -f "$(git rev-parse --git-dir)/index.lock"'  # The context's processes have been ended.
_STASH = f"{_GIT} stash push -q -u -m 'Left by checks'"
_FINGERPRINT = f"git rev-parse HEAD; git diff HEAD | git hash-object --stdin; {_GIT} status --porcelain | head -n 50"
# By the mark that they inherit, which finds daemons too. A client's processes are left alone.
_END_PROCESSES = (
    "for each in $(grep -lz ^WAKEFUL_SHELL= /proc/[0-9]*/environ 2>/dev/null); do"
    ' grep -qzxE "WAKEFUL_SHELL=(client|project)" "$each" || kill -9 "${each//[^0-9]/}"; done 2>/dev/null; true'
)
_COMMIT = f"{_GIT} add -A && {{{{ git diff --cached --quiet || {_GIT} commit -qm {{message}}; }}}}"


class Pending(Exception):
    def __init__(self, entries: list[Entry]) -> None:
        self.entries = entries


class Halt(Exception):
    """The review cannot go on without a person."""


class Steps:
    """An interrupt cancels a step, unless its label begins with `git`."""

    def __init__(self, findings: dict[str, Finding], directory: str, agents_lane: str) -> None:
        self._findings = findings
        self._directory = directory
        self._agents_lane = agents_lane

    def survey(self) -> tuple[str, str]:
        """The last commit, and what is uncommitted."""
        head = "git rev-parse -q --verify HEAD || echo none"
        detached = "git symbolic-ref -q HEAD >/dev/null || echo '(HEAD is detached)'"
        looking = f"{head}; {detached}; {_GIT} status --porcelain | head -n 20"
        script = f"if {_IS_OWN_REPOSITORY}; then {looking}; else echo none; fi"
        commit, _, changes = self._needed("git survey", script).partition("\n")
        return (
            ("", changes or "(there is no commit in this folder)") if commit == "none" else (commit, changes.rstrip())
        )

    def missing_files(self) -> list[str]:
        return self._needed(
            "files", f'for name in init.sh {PROGRESS_FILE}; do [ -s "$name" ] || echo "$name"; done'
        ).split()

    def read_list(self) -> Finding:
        return self._step("list", "read", {"file_path": f"{self._directory}/{features.FILE}"})

    def write_list(self, text: str) -> None:
        written = self._step("git write", "write", {"file_path": f"{self._directory}/{features.FILE}", "content": text})
        if not written.ok:
            raise Halt(f"it could not write {features.FILE}: {written.text}")

    def end_agents_processes(self) -> None:
        """A server that it left running would answer our checks with whatever code it had loaded."""
        self._step("stop agent", "bash", {"restart": True}, self._agents_lane)
        self._needed("end agent", _END_PROCESSES)

    def start_app(self) -> Finding:
        script = "if [ -x init.sh ]; then ./init.sh; else bash init.sh; fi"
        return self._step("start app", "bash", {"restart": True, "command": self._in_directory(script)}, "app")

    def stop_app(self) -> None:
        self._step("stop check", "bash", {"restart": True}, "check")
        self._needed("end app", _END_PROCESSES)

    def check(self, id: str, feature: Json) -> Finding:
        if command := feature.get("verify"):
            verifying = {"command": self._in_directory(f"bash -c {shlex.quote(command)}")}
            return self._step(f"check {id}", "bash", verifying, "check")
        for label in (f"check {id}", f"check {id} again"):
            before = self._needed(f"before {label}", _FINGERPRINT)
            finding = self._ask_checker(label, feature)
            if (after := self._needed(f"after {label}", _FINGERPRINT)) == before:
                return finding
            self._needed(f"git undo {label}", f"{_STASH} && {_GIT} reset -q --hard {shlex.quote(before.split()[0])}")
            if not finding.ok:
                return finding
        changed = after.split("\n", 2)[-1]
        return Finding(
            False,
            f"Twice, files changed while it was checked. If the app writes them, have git ignore them:\n{changed}",
        )

    def _ask_checker(self, label: str, feature: Json) -> Finding:
        self._step(f"clear for {label}", "bash", {"restart": True}, "check")  # the last checker's shell and browser
        if label not in self._findings:
            described = json.dumps({name: feature[name] for name in ("description", "steps")}, ensure_ascii=False)
            brief = texts.text("check").format(directory=self._directory, feature=described)
            raise Pending([entry("project.checking", label=label), *helpers.start("checker", brief)])
        return self._findings[label]

    def commit_leftovers(self) -> None:
        commit = _COMMIT.format(message=shlex.quote("Save work that was left uncommitted"))
        on_branch = f'git symbolic-ref -q HEAD || {_GIT} checkout -qB "wakeful/work-$(git rev-parse --short HEAD)"'
        prepare = f"{{ {_IS_OWN_REPOSITORY} || git init -q; }} && {_CLEAR_LOCK} && {{ {on_branch}; }}"
        self._needed("git leftovers", f"{prepare} && {commit}")

    def set_aside_traces(self) -> None:
        """What the checks wrote is not part of the work. It is stashed, in case a person wrote some of it."""
        self._needed("git stash", f"{_CLEAR_LOCK} && {_STASH}")

    def roll_back(self, commit: str, branch: str) -> bool:
        script = f"git cat-file -e {commit} && {_GIT} branch -f {branch} HEAD && {_GIT} reset -q --hard {commit}"
        return self._step("git rollback", "bash", {"command": self._in_directory(script)}).ok

    def record(self, note: str, message: str) -> str:
        """Adds to the progress file and commits. Returns the commit, which a ref keeps from being collected."""
        noting = f"printf '\\n%s\\n' {shlex.quote(note.replace(chr(0), ''))} >> {PROGRESS_FILE}"
        keeping = f"{_GIT} update-ref refs/wakeful/good HEAD && git rev-parse HEAD"
        script = f"{noting} && {_COMMIT.format(message=shlex.quote(message))} && {keeping}"
        return self._needed("git record", script).strip()

    def _needed(self, label: str, script: str) -> str:
        """Its standard output. Git's warnings show only if it fails."""
        quiet = f'{{ errors=$({{ {script}; }} 2>&1 >&3); }} 3>&1 || {{ echo "$errors"; false; }}'
        finding = self._step(label, "bash", {"command": self._in_directory(quiet)})
        if not finding.ok:
            raise Halt(f"its step `{label}` failed: {finding.text[-1000:]}")
        return finding.text

    def _in_directory(self, script: str) -> str:
        return f"(mkdir -p {shlex.quote(self._directory)} && cd {shlex.quote(self._directory)} && {{ {script}; }})"

    def _step(self, label: str, name: str, input: Json, lane: str = "project") -> Finding:
        if label not in self._findings:
            raise Pending([entry("project.tool_use", name=name, input=input, label=label, lane=lane)])
        return self._findings[label]
