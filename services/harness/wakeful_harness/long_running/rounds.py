"""The rules of the long-running harness: when a context is reviewed, and which comes next."""

import json

from wakeful import events, toolset
from wakeful.events import Entry, entry
from wakeful.toolset import LONG_RUNNING
from wakeful_harness import texts
from wakeful_harness.long_running import features
from wakeful_harness.long_running.project import Project, Stage
from wakeful_harness.long_running.review import Review, Unfinished
from wakeful_harness.long_running.steps import Halt, Pending, Steps
from wakeful_harness.plan import Plan, tell
from wakeful_harness.policies import helpers, waiting
from wakeful_harness.thread import stop

MAX_ATTEMPTS = 3


def begin(plan: Plan) -> list[Entry]:
    """The first message starts the planning. So does one that comes after the end."""
    state, project = plan.state, plan.state.project
    if toolset.harness_of(plan.session.agent) != LONG_RUNNING or (project and project.stage in ("planning", "coding")):
        return []
    primary = state.primary
    is_free = primary.status == "running" and not (primary.request_id or primary.interrupted or state.calls_of(primary))
    if not is_free or state.is_being_checked or not (primary.mail or plan.queued("user.message") or primary.owes_reply):
        return []
    if project:
        return _planning(plan, project)
    where = texts.text("plan").format(directory=_directory(plan))
    return [
        _progress(plan, Project(), "planning"),
        entry("context.role", role="initializer"),
        entry("context.note", text=where),
    ]


def is_under_way(plan: Plan) -> bool:
    project = plan.state.project
    return bool(
        project and project.stage in ("planning", "coding") and toolset.harness_of(plan.session.agent) == LONG_RUNNING
    )


def review(plan: Plan) -> list[Entry]:
    state, project = plan.state, plan.state.project
    if not project or project.is_paused or state.side_calls("project") or not (is_under_way(plan) and plan.is_at_rest):
        return []
    if checker := state.helper:
        if not (verdict := helpers.verdict_of(plan, checker)):
            return []
        checked = entry("project.checked", ok=verdict["result"] == "satisfied", text=verdict["explanation"])
        return [checked, *helpers.close(checker)]
    if (jobs := state.side_calls("job")) and project.reminders:
        return [entry("call.cancelled", tool_use_id=job.id) for job in jobs if not job.cancelled]
    try:
        if jobs:
            raise Unfinished(waiting.reminder(state))
        steps = Steps(project.findings, _directory(plan), plan.session.thread.id)
        reviewed = Review(project, steps, _max_attempts(plan)).run()
    except Pending as pending:
        return pending.entries
    except Unfinished as complaint:
        reminder = texts.text("unfinished").format(complaint=complaint)
        return [entry("project.reminded", complaint=str(complaint)), tell(state.primary, reminder)]
    except Halt as cause:
        error = events.session_error(
            "unknown_error", f"The long-running harness has stopped, since {cause}", "exhausted"
        )
        return [error, entry("project.halted"), plan.status(state.primary, "idle", **stop("retries_exhausted"))]
    return [entry("project.reviewed", **reviewed), *_what_next(plan, project.after_review(reviewed))]


def _what_next(plan: Plan, project: Project) -> list[Entry]:
    if project.is_steered or plan.queued("user.message"):
        return _planning(plan, project)
    if id := project.next_feature(_max_attempts(plan)):
        trouble = project.troubles.get(id)
        brief = texts.text("code").format(
            directory=_directory(plan),
            requests=_requests(plan),
            standing=_standing(project),
            feature=json.dumps(project.features[id] | {"passes": False}, indent=2, ensure_ascii=False),
            trouble=f"The last time that it was checked:\n{trouble}" if trouble else "",
        )
        return [_progress(plan, project, "coding", id), *_fresh_context(plan, "coder", brief)]
    stuck = "\n".join(
        f"- {id}: {project.features[id]['description']}\n  {why}" for id, why in _stuck(plan, project).items()
    )
    report = f"{len(project.passing)} of {len(project.features)} features pass. These are stuck:\n{stuck}"
    dropped = "".join(f"\n- {id}: {description}" for id, description in project.dropped.items())
    report = report if stuck else f"All {len(project.features)} features pass."
    closing = events.text_content(
        report + (f"\nThese had failed, and were removed from the plan:{dropped}" if dropped else "")
    )
    return [_progress(plan, project, "stuck" if stuck else "finished"), entry("agent.message", content=closing)]


def _planning(plan: Plan, project: Project) -> list[Entry]:
    fields = {"directory": _directory(plan), "requests": _requests(plan), "standing": _standing(project)}
    brief = texts.text("replan").format(**fields)
    return [_progress(plan, project, "planning"), *_fresh_context(plan, "initializer", brief)]


def _fresh_context(plan: Plan, role: str, brief: str) -> list[Entry]:
    return [entry("context.fresh", start=plan.situation.position, role=role), tell(plan.state.primary, brief.strip())]


def _progress(plan: Plan, project: Project, stage: Stage, id: str | None = None) -> Entry:
    """What the session shows as `wakeful.progress`."""
    return entry(
        "project.progress",
        stage=stage,
        passing=len(project.passing),
        total=len(project.features),
        feature=id and {"id": id, "description": project.features[id]["description"]},
        contexts=project.contexts + (stage in ("planning", "coding")),
        stuck=_stuck(plan, project) if stage == "stuck" else {},
        reports=list(project.reports),
    )


def _stuck(plan: Plan, project: Project) -> dict[str, str]:
    stuck = {}
    for id, feature in project.features.items():
        if id in project.passing:
            continue
        if project.is_stuck(id, _max_attempts(plan)):
            stuck[id] = project.troubles[id]
        else:
            needed = (each for each in features.dependencies(feature) if each not in project.passing)
            stuck[id] = f"It depends on {', '.join(needed)}."
    return stuck


def _standing(project: Project) -> str:
    return "\n".join([f"{len(project.passing)} of {len(project.features)} features pass.", *project.reports])


def _requests(plan: Plan) -> str:
    return "\n".join(f"<user_message>\n{each}\n</user_message>" for each in plan.state.requests)


def _directory(plan: Plan) -> str:
    mounted = [each["mount_path"] for each in plan.session.resources if each["type"] == "github_repository"]
    return str(toolset.options(plan.session.agent).get("directory", mounted[0] if len(mounted) == 1 else "/workspace"))


def _max_attempts(plan: Plan) -> int:
    return int(toolset.options(plan.session.agent).get("max_attempts", MAX_ATTEMPTS))
