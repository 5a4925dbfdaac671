"""Judges what a context has left. Nothing that the model says counts: only what we find when we look."""

import re

from wakeful.excerpts import shortened
from wakeful.jsontext import Json
from wakeful_harness.long_running import features
from wakeful_harness.long_running.project import Project
from wakeful_harness.long_running.steps import Halt, Steps

_REMINDERS_TO_COMMIT = 2
_REMINDERS = 4
_EXTRA_CLAIMS = 10
_RECHECKS = 10  # in each review, by command. One more is by a checker, and the last review does them all.
_WHY_CHARACTERS = 1500


class Unfinished(Exception):
    """The context must go on. The message says what it has left undone."""


class Review:
    def __init__(self, project: Project, steps: Steps, max_attempts: int) -> None:
        self._project = project
        self._steps = steps
        self._max_attempts = max_attempts
        self._features = project.features
        self._passed: list[str] = []
        self._failed: dict[str, str] = {}
        self._reports: list[str] = []
        self._is_all_checked = False

    def run(self) -> Json:
        """The body of `project.reviewed`. Raises `Pending`, `Unfinished` or `Halt`."""
        project, steps = self._project, self._steps
        head, uncommitted = steps.survey()
        listing = steps.read_list()
        if project.stage == "planning":
            self._features = self._accept_plan(listing.ok, listing.text)
            if project.features and (revision := features.changes(listing.text, project.features)):
                self._reports.append(f"The plan was revised: {revision}.")
        if uncommitted and project.reminders < _REMINDERS_TO_COMMIT:
            raise Unfinished(
                f"This is not committed to a branch. Commit it, remove it or have git ignore it:\n{uncommitted}"
            )
        steps.end_agents_processes()
        if uncommitted:
            steps.commit_leftovers()
            self._reports.append("Work was left uncommitted after two reminders, so the harness committed it.")
        elif head == project.good_commit and project.is_all_checked and self._is_at_end():
            self._is_all_checked = True
            return self._result(head)

        claimed = features.claims(listing.text)
        changes = features.changes(listing.text, self._features) if listing.ok else "it was gone"
        if changes:
            self._reports.append(f"{features.FILE} was changed in more than `passes`, which was undone: {changes}.")
        started = steps.start_app()
        if started.ok:
            self._check(claimed)
        steps.stop_app()
        steps.set_aside_traces()
        if not started.ok:
            self._discard(_why(started.text))
        passing = self._outcome().passing
        if changes or not started.ok or claimed != set(passing):
            steps.write_list(features.render(self._features, passing))
        summary = f"{len(passing)} of {len(self._features)} features pass"
        note = "\n".join([f"[Harness, after context {project.contexts}] {summary}.", *self._reports])
        commit = steps.record(note, f"Record the review of context {project.contexts}: {summary}")
        if not re.fullmatch(r"[0-9a-f]{40,64}", commit):
            raise Halt(f"git gave no commit: {commit[:200]}")
        return self._result(commit if started.ok or not project.good_commit else project.good_commit)

    def _accept_plan(self, was_read: bool, text: str) -> dict[str, Json]:
        if not was_read:
            raise self._unfinished(f"{features.FILE} cannot be read: {text}")
        try:
            planned = features.parse(text)
        except ValueError as error:
            raise self._unfinished(f"{features.FILE} cannot be used: {error}.") from None
        if missing := self._steps.missing_files():
            raise self._unfinished(f"Missing or empty: {', '.join(missing)}.")
        return planned

    def _unfinished(self, complaint: str) -> Exception:
        return (
            Unfinished(complaint) if self._project.reminders < _REMINDERS else Halt(f"the plan is unfit. {complaint}")
        )

    def _check(self, claimed: set[str]) -> None:
        current, earlier = self._project.current, self._outcome().passing
        new = [id for id in self._features if id in claimed and id not in earlier and id != current]
        checkable = [id for id in new if self._features[id].get("verify")][:_EXTRA_CLAIMS]
        if unassigned := [id for id in new if id not in checkable]:
            self._reports.append(f"Marked as passing, not assigned, and so set back: {', '.join(unassigned[:50])}.")
        if current and current not in claimed:
            self._fail(current, "was not marked as passing", "Its context ended without marking it as passing.")
        for id in [current, *checkable] if current and current in claimed else checkable:
            self._check_one(id, "was marked as passing, but fails its check")

        by_command = [id for id in earlier if self._features[id].get("verify")]
        doubted = [id for id in earlier if id not in claimed][:_RECHECKS]
        by_checker = [id for id in earlier if id not in by_command]
        for id in (*doubted, *by_command[:_RECHECKS], *by_checker[:1]):
            self._check_one(id, "has regressed, and is reopened")
        if self._is_at_end():
            for id in earlier:
                self._check_one(id, "has regressed, and is reopened")
            self._is_all_checked = True

    def _check_one(self, id: str, failure: str) -> None:
        if id in self._passed or id in self._failed:
            return
        finding = self._steps.check(id, self._features[id])
        if finding.ok:
            self._passed.append(id)
        else:
            self._fail(id, failure, _why(finding.text))

    def _fail(self, id: str, failure: str, why: str) -> None:
        self._failed[id] = why
        self._reports.append(f"Feature {id} {failure}.")

    def _discard(self, output: str) -> None:
        project = self._project
        if not project.current:
            raise self._unfinished(f"init.sh failed, or did not return:\n{output}")
        branch = f"wakeful/discarded-{project.contexts}"
        if self._steps.roll_back(project.good_commit, branch):
            fate = f"so its work was rolled back, and is kept on the branch {branch}"
        else:
            fate = f"and the last good commit, {project.good_commit[:12]}, could not be restored"
        self._fail(project.current, f"broke init.sh, {fate}", f"It broke init.sh, {fate}.\n{output}")

    def _is_at_end(self) -> bool:
        return self._outcome().next_feature(self._max_attempts) is None

    def _outcome(self) -> Project:
        return self._project.after_review(self._result(""))

    def _result(self, commit: str) -> Json:
        planned = {"features": self._features} if self._project.stage == "planning" else {}
        checks = {"passed": self._passed, "failed": self._failed, "is_all_checked": self._is_all_checked}
        return {"commit": commit, **checks, "reports": self._reports, **planned}


def _why(output: str) -> str:
    return shortened(output.strip(), _WHY_CHARACTERS)
