"""The fold of a long-running session: its features, and how far the review of the last context has come."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from wakeful.events import Entry, text_of
from wakeful.jsontext import Json
from wakeful_harness.long_running import features

Stage = Literal["planning", "coding", "finished", "stuck"]

_MAX_RESTARTS = 3
_MAX_REOPENINGS = 5


class Finding(Struct, frozen=True):
    ok: bool
    text: str


class Project(Struct, frozen=True):
    stage: Stage = "planning"
    contexts: int = 0
    current: str | None = None
    features: dict[str, Json] = {}  # by id, as they were planned
    passing: tuple[str, ...] = ()  # the one that was checked longest ago comes first
    attempts: dict[str, int] = {}  # since each last passed
    reopenings: dict[str, int] = {}
    troubles: dict[str, str] = {}  # why each does not pass
    dropped: dict[str, str] = {}  # descriptions of those that had failed, and that the last plan left out
    good_commit: str = ""
    is_all_checked: bool = False  # at that commit
    reports: tuple[str, ...] = ()  # of the last review
    is_steered: bool = False  # The user has said something that the plan may not reflect.
    is_paused: bool = False
    # The review in progress.
    findings: dict[str, Finding] = {}  # by the label of their step
    checking: str = ""  # the label of the step that a checker was last started for
    reminders: int = 0
    restarts: int = 0

    def is_stuck(self, id: str, max_attempts: int) -> bool:
        return self.attempts.get(id, 0) >= max_attempts or self.reopenings.get(id, 0) > _MAX_REOPENINGS

    def next_feature(self, max_attempts: int) -> str | None:
        """What has regressed comes first, since nothing should be built on it."""
        passing = set(self.passing)
        ready = [
            id
            for id, feature in self.features.items()
            if id not in passing
            and not self.is_stuck(id, max_attempts)
            and passing.issuperset(features.dependencies(feature))
        ]
        return min(ready, key=lambda id: (id not in self.reopenings, self.features[id]["priority"]), default=None)

    def after(self, entry: Entry) -> "Project":
        body = entry.body
        match entry.type:
            case "project.progress":
                began = replace(self, stage=body["stage"], contexts=body["contexts"], is_steered=False)
                return replace(began, current=body["feature"] and body["feature"]["id"])
            case "project.checking":
                return replace(self, checking=body["label"])
            case "project.checked":
                return replace(self, findings=self.findings | {self.checking: Finding(body["ok"], body["text"])})
            case "project.reminded":
                return replace(self, findings={}, reminders=self.reminders + 1)
            case "project.halted":
                return replace(self, findings={}, reminders=0, restarts=0)
            case "project.reviewed":
                return self.after_review(body)
        return self

    def after_step(self, label: str, result: Json) -> "Project":
        if "notice" in result and self.restarts < _MAX_RESTARTS:  # The app that we were checking went with the sandbox.
            return replace(self, findings={}, restarts=self.restarts + 1)
        return replace(
            self, findings=self.findings | {label: Finding(not result["is_error"], text_of(result["content"]))}
        )

    def after_message(self) -> "Project":
        return replace(self, is_paused=False, is_steered=self.stage != "planning")

    def after_review(self, review: Json) -> "Project":
        project = self._replanned(review["features"]) if "features" in review else self
        passed, failed = review["passed"], review["failed"]
        attempts = {id: count for id, count in project.attempts.items() if id not in passed}
        if self.current in failed:
            attempts[str(self.current)] = attempts.get(str(self.current), 0) + 1
        reopened = {id: project.reopenings.get(id, 0) + 1 for id in failed if id in project.passing}
        return replace(
            project,
            passing=(*(id for id in project.passing if id not in passed and id not in failed), *passed),
            attempts=attempts,
            reopenings=project.reopenings | reopened,
            troubles={id: why for id, why in project.troubles.items() if id not in passed} | failed,
            good_commit=review["commit"],
            is_all_checked=review["is_all_checked"],
            reports=tuple(review["reports"]),
            findings={},
            reminders=0,
            restarts=0,
        )

    def _replanned(self, planned: dict[str, Json]) -> "Project":
        kept = {
            id
            for id, feature in planned.items()
            if id in self.features and features.is_same(feature, self.features[id])
        }
        passing = tuple(id for id in self.passing if id in kept)
        troubles = {id: why for id, why in self.troubles.items() if id in kept}
        dropped = {id: self.features[id]["description"] for id in self.troubles if id not in planned}
        return replace(
            self, dropped=dropped, features=planned, passing=passing, troubles=troubles, attempts={}, reopenings={}
        )
