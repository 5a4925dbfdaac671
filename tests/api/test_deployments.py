import asyncio
import time
from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import anthropic
import asyncpg
import pytest

from tests.support import budget_of, database_url, eventually, message, official_client, sql
from tests.vault.conftest import canary
from tests.vault.outside import API, Outside
from wakeful.testing import Reply, Stall, call
from wakeful.toolset import TOOLSET
from wakeful_session import schedules

NEW_YORK = "America/New_York"
OUTCOME = {"type": "user.define_outcome", "description": "A report", "rubric": {"type": "text", "content": "Good"}}


def cron(expression, timezone="UTC"):
    return {"type": "cron", "expression": expression, "timezone": timezone}


# Half a year away, so that only `make_due` fires it.
RARELY = cron(f"0 0 1 {(datetime.now(UTC).month + 5) % 12 + 1} *")


def deploy(official, **fields):
    beta = official.beta
    needed = {
        "name": "Nightly",
        "agent": beta.agents.create(name="A", model="scripted", tools=[{"type": TOOLSET}]).id,
        "environment_id": beta.environments.create(name="E").id,
        "initial_events": [message("Go")],
    }
    return beta.deployments.create(**needed | fields)


def make_due(wakeful, *deployments, ago=timedelta()):
    moment = datetime.now(UTC) - ago
    sql(wakeful, "UPDATE deployments SET next_run_at = $2 WHERE id = ANY ($1)", [d.id for d in deployments], moment)
    return moment


def runs_of(official, deployment, **filters):
    return list(official.beta.deployment_runs.list(deployment_id=deployment.id, **filters))


def fire(wakeful, official, deployment, **when):
    moment = make_due(wakeful, deployment, **when)
    eventually(lambda: runs_of(official, deployment, trigger_type="schedule", created_at_gte=moment))
    return runs_of(official, deployment)[0]


def finished(official, session_id):
    eventually(lambda: official.beta.sessions.retrieve(session_id).status == "idle")
    return official.beta.sessions.retrieve(session_id)


@pytest.fixture(autouse=True)
def _replies(model):
    model.script = lambda _: Reply("Done")


def test_a_run_makes_a_session_of_the_pinned_agent_that_goes_to_work(official, model):
    beta = official.beta
    agent, vault = beta.agents.create(name="A", model="m", system="First"), beta.vaults.create(display_name="V")
    deployment = deploy(official, agent=agent.id, vault_ids=[vault.id], budget=budget_of(500), schedule=RARELY)
    assert list(beta.sessions.list(agent_id=agent.id)) == []
    beta.agents.update(agent.id, system="Second")
    beta.deployments.pause(deployment.id)

    run = beta.deployments.run(deployment.id)
    session = finished(official, run.session_id)
    assert (run.trigger_context.type, run.error, run.agent.version) == ("manual", None, 1)
    assert (session.agent.system, session.vault_ids, session.budget) == ("First", [vault.id], deployment.budget)
    assert (session.deployment_id, model.requests[0].first_text) == (deployment.id, "Go")
    assert [each.id for each in beta.sessions.list(deployment_id=deployment.id)] == [session.id]
    assert beta.deployments.retrieve(deployment.id).schedule.last_run_at is None
    beta.sessions.delete(session.id)
    assert beta.deployment_runs.retrieve(run.id) == run
    assert beta.deployments.update(deployment.id, agent=agent.id).agent.version == 2


def test_an_update_keeps_what_it_omits_and_clears_what_is_null(official, http):
    api = official.beta.deployments
    made = deploy(official, description="Old", metadata={"a": "1", "b": "2"}, schedule=RARELY, budget=budget_of(5))
    assert api.update(made.id, name=made.name, async_tools={"type": "disabled"}) == made == api.retrieve(made.id)
    cleared = {"description": "", "schedule": None, "budget": None, "vault_ids": None, "resources": None}
    updated = api.update(made.id, metadata={"a": None, "c": "3"}, initial_events=[OUTCOME], **cleared)
    assert (updated.name, updated.description, updated.schedule, updated.budget) == ("Nightly", None, None, None)
    assert (updated.metadata, updated.initial_events[0].description) == ({"b": "2", "c": "3"}, "A report")
    assert updated.updated_at > made.updated_at
    for field in ("name", "agent", "environment_id", "initial_events", "async_tools"):
        assert f"{field}: must not be null" in http.post(f"/v1/deployments/{made.id}", json={field: None}).text


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"schedule": cron("@daily")}, "schedule.expression: must be five"),
        ({"schedule": cron("0 0 0 * * *")}, "must be five"),
        ({"schedule": cron("0 0 L * *")}, "must be five"),
        ({"schedule": cron("0 0 * * 1#2")}, "must be five"),
        ({"schedule": cron("0 0 1 * 1")}, "but not both"),
        ({"schedule": cron("60 0 * * *")}, "bad minute"),
        ({"schedule": cron("0 0 30 2 *")}, "bad day-of-month"),
        ({"schedule": cron("0 0 * * *", "../UTC")}, "schedule.timezone"),
        ({"initial_events": []}, "initial_events: must not be"),
        ({"initial_events": [{"type": "user.interrupt"}]}, "initial_events.0"),
        ({"initial_events": [OUTCOME, OUTCOME]}, "initial_events.1"),
        ({"resources": [{"type": "github_repository", "url": "https://git.example"}]}, "resources.0"),
        ({"async_tools": {"type": "enabled"}}, "does not support async tools"),
        ({"vault_ids": ["vlt_missing"]}, "vlt_missing does not exist"),
        ({"environment_id": "env_missing"}, "env_missing does not exist"),
    ],
)
def test_a_deployment_that_could_not_run_is_refused(official, fields, complaint):
    with pytest.raises((anthropic.BadRequestError, anthropic.NotFoundError), match=complaint):
        deploy(official, **fields)


def test_lists_filter_by_status_and_an_archived_agent_takes_its_deployments_along(official):
    api, active = official.beta.deployments, deploy(official, schedule=RARELY)
    paused = api.pause(deploy(official, agent=active.agent.id, schedule=cron("0 9 * JUL wed")).id)

    def listed(**filters):
        return [each.id for each in api.list(agent_id=active.agent.id, limit=1, **filters)]

    assert (paused.status, paused.paused_reason.type, len(paused.schedule.upcoming_runs_at)) == ("paused", "manual", 5)
    assert (listed(status="active"), listed(status="paused")) == ([active.id], [paused.id])
    assert api.archive(active.id).archived_at
    official.beta.agents.archive(active.agent.id)
    assert (listed(), listed(include_archived=True)) == ([], [paused.id, active.id])
    archived = api.retrieve(paused.id)
    assert (archived.status, archived.paused_reason, archived.schedule.upcoming_runs_at) == ("active", None, [])
    for operation in (api.run, api.pause, api.unpause, api.update):
        with pytest.raises(anthropic.BadRequestError, match="is archived"):
            operation(paused.id)
    with pytest.raises(anthropic.BadRequestError, match="cannot be combined"):
        listed(status="active", include_archived=True)


def next_run_at(wakeful, deployment):
    return sql(wakeful, "SELECT next_run_at FROM deployments WHERE id = $1", deployment.id)[0][0]


def test_downtime_is_made_up_for_once_and_a_pause_not_at_all(wakeful, official):
    api = official.beta.deployments
    missed, paused = deploy(official, schedule=RARELY), api.pause(deploy(official, schedule=RARELY).id)
    coming = missed.schedule.upcoming_runs_at[0]
    assert next_run_at(wakeful, missed) == coming
    first_missed = make_due(wakeful, missed, paused, ago=timedelta(days=1000))
    (run,) = eventually(lambda: runs_of(official, missed))
    assert (run.trigger_context.scheduled_at, finished(official, run.session_id).title) == (first_missed, "Nightly")
    assert api.retrieve(missed.id).schedule.last_run_at == run.created_at
    assert api.unpause(paused.id).status == "active"
    assert (next_run_at(wakeful, missed), next_run_at(wakeful, paused)) == (coming, coming)
    assert runs_of(official, paused) == []
    changed = api.update(missed.id, schedule=RARELY | {"timezone": "Asia/Tokyo"})
    assert next_run_at(wakeful, missed) == changed.schedule.upcoming_runs_at[0] == coming - timedelta(hours=9)


def test_a_lasting_failure_pauses_the_schedule_and_says_why(wakeful, official):
    beta = official.beta
    vault, member = beta.vaults.create(display_name="V"), beta.agents.create(name="Member", model="m")
    lead = beta.agents.create(name="Lead", model="m", multiagent={"type": "coordinator", "agents": [member.id]})
    broken = {
        "environment_archived_error": deploy(official, schedule=RARELY),
        "environment_not_found_error": deploy(official, schedule=RARELY),
        "vault_archived_error": deploy(official, schedule=RARELY, vault_ids=[vault.id]),
        "agent_archived_error": deploy(official, schedule=RARELY, agent=lead.id),
    }
    beta.environments.archive(broken["environment_archived_error"].environment_id)
    beta.environments.delete(broken["environment_not_found_error"].environment_id)
    beta.vaults.archive(vault.id)
    beta.agents.archive(member.id)
    for error_type, deployment in broken.items():
        assert beta.deployments.run(deployment.id).error.type == error_type
        assert beta.deployments.update(deployment.id, name="Renamed").status == "active"
    make_due(wakeful, *broken.values())
    eventually(lambda: all(runs_of(official, each, trigger_type="schedule") for each in broken.values()))
    for error_type, deployment in broken.items():
        assert beta.deployments.retrieve(deployment.id).paused_reason.error.type == error_type
        assert [len(runs_of(official, deployment, has_error=flag)) for flag in (True, False)] == [2, 0]


def test_a_full_workspace_fails_the_run_and_leaves_no_session_and_no_pause(wakeful, official, model, stack):
    limits = {"name": canary(), "max_running_sessions": 1}
    workspace = wakeful.client.request("POST", "/v1/wakeful/workspaces", limits)["id"]
    tenant = official.with_options(default_headers={"anthropic-workspace-id": workspace})
    model.script = lambda _: Stall()
    busy = tenant.beta.deployments.run(deploy(tenant).id).session_id
    stack.callback(tenant.beta.sessions.events.send, busy, events=[{"type": "user.interrupt"}])
    deployment = deploy(tenant, schedule=RARELY)
    assert fire(wakeful, tenant, deployment).error.type == "session_rate_limited_error"
    assert tenant.beta.deployments.retrieve(deployment.id).status == "active"
    assert ([each.id for each in tenant.beta.sessions.list()], runs_of(official, deployment)) == ([busy], [])


@pytest.mark.parametrize(
    ("expression", "zone", "after", "expected"),
    [
        # The clocks go from 02:00 to 03:00, at 07:00 UTC.
        ("30 2 * * *", NEW_YORK, "2027-03-13T08:00", ["14 07:00", "15 06:30"]),
        ("*/20 2 * * *", NEW_YORK, "2027-03-13T08:00", ["14 07:00", "15 06:00"]),
        ("0 * * * *", NEW_YORK, "2027-03-14T05:30", ["14 06:00", "14 07:00", "14 08:00"]),
        # They go from 02:00 back to 01:00, at 06:00 UTC.
        ("30 1 * * *", NEW_YORK, "2027-11-06T08:00", ["07 05:30", "08 06:30"]),
        ("30 1 * * *", NEW_YORK, "2027-11-07T06:10", ["08 06:30"]),
        ("*/30 * * * *", NEW_YORK, "2027-11-07T04:45", ["07 05:00", "07 05:30", "07 07:00"]),
        ("15 2 * * 7", "Australia/Lord_Howe", "2027-10-02T00:00", ["02 15:30", "09 15:15"]),
    ],
)
def test_a_skipped_time_and_a_repeated_time_each_come_once(expression, zone, after, expected):
    moment = start = datetime.fromisoformat(after).replace(tzinfo=UTC)
    listed = list(islice(schedules.occurrences(cron(expression, zone), start), len(expected)))
    one_by_one = [moment := schedules.next_occurrence(cron(expression, zone), moment) for _ in expected]
    assert ([f"{each:%d %H:%M}" for each in listed], one_by_one) == (expected, listed)


@pytest.mark.parametrize(("shift", "hour", "at_utc"), [(1, 2, "07:00"), (-1, 1, "05:30")], ids=["spring", "autumn"])
def test_the_day_that_the_clocks_next_change_has_one_run(wakeful, official, shift, hour, at_utc):
    today, day = datetime.now(ZoneInfo(NEW_YORK)).replace(hour=12), timedelta(days=1)
    noons = (today + ahead * day for ahead in range(1, 400))
    change = next(noon for noon in noons if noon.utcoffset() - (noon - day).utcoffset() == timedelta(hours=shift))
    deployment = deploy(official, schedule=cron(f"30 {hour} {change.day} {change.month} *", NEW_YORK))
    (that_day,) = [each for each in deployment.schedule.upcoming_runs_at if each.date() == change.date()]
    assert f"{that_day:%H:%M}" == at_utc
    assert next_run_at(wakeful, deployment) == deployment.schedule.upcoming_runs_at[0]


@pytest.mark.slow
def test_each_occurrence_fires_once_on_two_replicas_though_one_dies_before_its_commit(install, stack):
    first = install(API_KEY="shared", SANDBOX_POOL="0")
    second = install("session", API_KEY="shared", DATABASE_URL=database_url(first))
    official = stack.enter_context(official_client(first))
    deployments = [deploy(official, schedule=RARELY) for _ in range(12)]

    async def kill_in_mid_run():
        connection = await asyncpg.connect(database_url(first))
        # A run's row is written after its session, so each replica stops there with a session uncommitted.
        await connection.execute("BEGIN; LOCK deployment_runs")
        await asyncio.to_thread(make_due, first, *deployments)
        waiting = "SELECT count(*) FROM pg_locks WHERE relation = 'deployment_runs'::regclass AND NOT granted"
        async with asyncio.timeout(30):
            while await connection.fetchval(waiting) < 2:
                await asyncio.sleep(0.02)
        second.services[0].kill()
        await connection.close()

    asyncio.run(kill_in_mid_run())
    second.services[0].start()
    eventually(lambda: len(list(official.beta.deployment_runs.list())) >= 12)
    second.services[0].wait_until_ready()
    make_due(first, *deployments)
    eventually(lambda: len(list(official.beta.deployment_runs.list())) >= 24)
    time.sleep(1.2)  # Each replica has looked again.
    made = {(each.deployment_id, each.id) for each in official.beta.sessions.list()}
    assert made == {(run.deployment_id, run.session_id) for run in official.beta.deployment_runs.list()}
    assert sorted(id for id, _ in made) == sorted(each.id for each in deployments * 2)
    assert "Traceback" not in first.services[0].log.read_text() + second.services[0].log.read_text()


@pytest.mark.slow
def test_each_run_clones_with_a_token_that_only_the_proxy_keeps(install, stack, model, tmp_path):
    outside = stack.enter_context(Outside(tmp_path))
    wakeful = install(EGRESS_ALLOW_PRIVATE=API, EGRESS_CA_FILE=str(outside.ca_file), SANDBOX_POOL="0")
    official = stack.enter_context(official_client(wakeful))
    url = outside.repository(token := canary())
    repository = {"type": "github_repository", "url": url, "mount_path": "repo", "authorization_token": token}
    deployment = deploy(official, resources=[repository], schedule=RARELY)
    assert deployment.resources[0].to_dict() == {"type": "github_repository", "url": url, "mount_path": "repo"}
    stored = repr(sql(wakeful, "SELECT * FROM deployments JOIN deployment_tokens ON deployment_id = deployments.id"))
    assert token not in stored

    model.script = [Reply(call("bash", command="git -C repo log -1 --format=%s")), Reply("Done")]
    official.beta.deployments.update(deployment.id, name="Renamed")
    finished(official, fire(wakeful, official, deployment).session_id)
    assert model.requests[-1].results == [f"{outside.last_commit(url)}\n"]
    assert "depltok_" in repr(sql(wakeful, "SELECT * FROM vault.secrets"))
    official.beta.deployments.archive(deployment.id)
    assert "depltok_" not in repr(sql(wakeful, "SELECT * FROM vault.secrets"))
