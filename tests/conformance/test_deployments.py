from zoneinfo import ZoneInfo

from tests.conformance.operations import drives
from tests.conformance.things import ids, soon
from tests.support import message


@drives("deployments", "deployment_runs")
def test_a_deployment_starts_a_session_with_its_events(api, make):
    deployments, agent = api.deployments, make.agent(tools=[])
    schedule = {"type": "cron", "expression": "30 4 1 7 *", "timezone": "Asia/Tokyo"}
    fields = {"agent": agent.id, "environment_id": make.environment().id, "initial_events": [message("Say hi.")]}
    made = make.noted(deployments.create(name="Yearly", schedule=schedule, **fields), deployments.archive)
    upcoming = [each.astimezone(ZoneInfo("Asia/Tokyo")) for each in made.schedule.upcoming_runs_at]
    assert {f"{each:%m-%d %H:%M}" for each in upcoming} == {"07-01 04:30"}
    assert (made.status, made.agent.version) == ("active", 1)

    updated = deployments.update(made.id, initial_events=[message("Say hello.")])
    assert (updated.name, updated.initial_events[0].content[0].text) == ("Yearly", "Say hello.")
    assert deployments.pause(made.id).paused_reason.type == "manual"
    assert ids(deployments.list(agent_id=agent.id, status="paused")) == [made.id]

    run = deployments.run(made.id)
    make.noted(api.sessions.retrieve(run.session_id), api.sessions.delete)
    assert (run.error, run.trigger_context.type) == (None, "manual")
    assert api.deployment_runs.retrieve(run.id) == run
    assert ids(api.deployment_runs.list(deployment_id=made.id)) == [run.id]
    soon(lambda: list(api.sessions.events.list(run.session_id, types=["session.status_idle"])))
    (asked,) = api.sessions.events.list(run.session_id, types=["user.message"])
    assert asked.content[0].text == "Say hello."
    assert ids(api.sessions.list(deployment_id=made.id)) == [run.session_id]

    assert deployments.unpause(made.id).status == "active"
    assert deployments.retrieve(made.id).schedule.last_run_at is None
    assert deployments.archive(made.id).archived_at
    assert ids(deployments.list(agent_id=agent.id)) == []
