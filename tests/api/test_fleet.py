from datetime import UTC, datetime, timedelta

import pytest

from tests.support import ASKING_TOOLSET, LOOKUP, budget_of, by_task, confirm, eventually, message, only, sql
from wakeful import InvalidRequest, Wakeful
from wakeful.ids import new_id
from wakeful.jsontext import dumps
from wakeful.testing import HttpError, Reply, Stall, call
from wakeful_session.api.watching import fleet, spans, wording
from wakeful_session.service import open_sessions

DONE = Reply("All\ndone")
GATED = "until [ -e go ]; do sleep 0.01; done"
TOOLS = [{"type": "agent_toolset_20260401"}, LOOKUP]


class Workspace:
    def __init__(self, wakeful, stack):
        self.id = wakeful.client.request("POST", "/v1/wakeful/workspaces", {"name": new_id("fleet")})["id"]
        self.client = stack.enter_context(Wakeful(wakeful.url, wakeful.api_key, workspace_id=self.id))
        self.environment = self.client.request("POST", "/v1/environments", {"name": "E"})["id"]

    def start(self, task=None, agent=None, **session):
        agent = {"name": "Coder", "model": "m", "tools": TOOLS, "wakeful": {"tools": ["wait"]}} | (agent or {})
        session |= {"agent": self.client.request("POST", "/v1/agents", agent)["id"], "environment_id": self.environment}
        session["initial_events"] = [message(task)] if task else []
        return self.client.request("POST", "/v1/sessions", session)["id"]

    def found(self, **query):
        return [each.id for each in self.client.get_fleet(**query).data]


@pytest.fixture
def workspace(wakeful, stack):
    return Workspace(wakeful, stack)


def test_the_fleet_says_what_each_session_does_and_puts_those_that_need_a_person_first(workspace, model):
    model.script = by_task(
        approve=[Reply(call("bash", command="rm -r\n\x1b[2Jbuild"))],
        answer=[Reply(call("lookup"))],
        fail=[HttpError(401, "authentication_error", "Wrong key")],
        spend=[Reply("word " * 2000, call("bash", command="true"))],
        work=[Reply(call("bash", command=GATED), call("bash", command="later"))],
        think=[Stall(pings=True)],
        sleep=[Reply(call("wait", signal="deploy"))],
        finish=[DONE],
    )
    client, start = workspace.client, workspace.start
    expected = {
        start("finish"): ("idle", "idle", "All done"),
        start(): ("idle", "idle", "Waiting for a message"),
        start("approve", {"tools": [ASKING_TOOLSET]}): ("needs_you", "approval", "Approve bash: rm -r [2Jbuild"),
        start("answer"): ("needs_you", "custom_tool", "Answer lookup"),
        start("fail"): ("needs_you", "error", "Wrong key"),
        start("spend", budget=budget_of(1)): ("needs_you", "budget", "Its budget is spent"),
        start("sleep"): ("waiting", "signal", "Waiting for the signal deploy"),
        start("work"): ("running", "tool", f"bash: {GATED}"),
        start("think"): ("running", "model", "Thinking"),
    }
    archived = start()
    client.request("POST", f"/v1/sessions/{archived}/archive")

    def settled():
        shown = client.get_fleet()
        return all((each.state, each.activity.type) == expected[each.id][:2] for each in shown.data) and shown

    try:
        shown = eventually(settled)
    finally:
        for id in (id for id, (state, *_) in expected.items() if state in ("running", "waiting")):
            client.emit_event(id, {"type": "user.interrupt"})
    assert [each.state for each in shown.data] == [*["needs_you"] * 4, *["running"] * 2, "waiting", *["idle"] * 2]
    assert shown.counts == {"needs_you": 4, "running": 2, "waiting": 1, "idle": 2, "terminated": 1}
    for each in shown.data:
        assert expected[each.id][2] in each.activity.text
        assert each.state != "running" or 0 <= each.heartbeat_age_seconds < 60
        assert each.budget_usd == (0.01 if each.activity.type == "budget" else None)
    assert workspace.found(state="terminated") == [archived]
    eventually(lambda: client.get_fleet().counts["idle"] == 5)

    pages = [client.get_fleet(limit=2)]
    while pages[-1].next_page:
        pages.append(client.get_fleet(limit=2, page=pages[-1].next_page))
    assert [each.id for page in pages for each in page.data] == workspace.found()
    assert set(workspace.found(state="idle")[:3]) == set(list(expected)[-3:])  # They stopped last.


def test_a_search_is_for_text_in_the_id_the_title_or_the_agents_name(workspace):
    odd = workspace.start(title='Fix "Été" 100% \\ (a.*\0')
    plain = workspace.start(agent={"name": "Reviewer", "description": "hidden"}, metadata={"title": "hidden"})
    for q in ('"éTÉ"', "%", "\\ (a.*", odd[-12:], "coder"):
        assert workspace.found(q=q) == [odd]
    assert [workspace.found(q=q) for q in ("VIEW", "hidden", "f.x", "'; --")] == [[plain], [], [], []]
    (shown,) = workspace.client.get_fleet(q="fix").data
    assert workspace.client.get_fleet(agent_id=shown.agent.id).counts["idle"] == 1
    with pytest.raises(InvalidRequest, match="page"):
        workspace.found(page="page_x")


async def test_the_fleets_queries_use_their_indexes_and_a_step_changes_no_indexed_column(database_url):
    async with open_sessions(database_url) as service, service.database.transaction() as connection:
        await connection.execute("SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off")
        for state, index in {"needs_you": "busy", "idle": "idle", "terminated": "archived"}.items():
            plan = await connection.fetch(f"EXPLAIN {fleet.listing(state, 'workspace = 1', None, 50)}")
            assert f"Backward using sessions_{index}" in str([row[0] for row in plan])
        indexes = await connection.fetchval(
            "SELECT string_agg(indexdef, '') FROM pg_indexes WHERE tablename = 'sessions'"
        )
        assert [each for each in ("updated_at", "length", "revision", "cost", "tokens") if each in indexes] == []


def test_activity_adds_up_to_what_the_workspace_spent(workspace, model):
    model.script = [Reply(call("unknown")), DONE]
    client, id = workspace.client, workspace.start("Go")
    next(client.get_events(id, types=["session.status_idle"], follow=True))
    client.fork(id)
    session = client.get_session(id)
    client.request("DELETE", f"/v1/sessions/{id}")
    for hours, seconds, count in ((1, 300, 12), (24, 900, 96), (744, 43200, 62)):
        activity = client.get_activity(hours)
        data, width = activity.data, timedelta(seconds=seconds)
        assert activity.bucket_seconds == seconds
        assert [each.start for each in data] == [data[0].start + width * n for n in range(count)]
        assert sum(each.model_requests for each in data[-2:]) == 2
        assert sum(each.cost_usd for each in data) == pytest.approx(session.wakeful.cost_usd)
        assert sum(each.output_tokens for each in data) == session.usage["output_tokens"]


def test_a_key_learns_whom_it_stands_for_and_a_read_only_one_may_look(workspace, wakeful):
    made = workspace.client.request("POST", "/v1/wakeful/keys", {"name": "Night shift", "role": "read_only"})
    id = workspace.start()
    with Wakeful(wakeful.url, made["key"]) as reader:
        me = reader.get_identity()
        assert (me.role, me.workspace.id, me.key.id, me.key.name) == (
            "read_only",
            workspace.id,
            made["id"],
            "Night shift",
        )
        assert ([each.id for each in reader.get_fleet().data], reader.get_timeline(id).spans) == ([id], [])


def test_a_timeline_tells_model_tool_and_waiting_time_apart(chat, wakeful):
    steps = iter([HttpError(), Reply(call("bash", command="sleep 0.1")), DONE])
    session = chat(lambda _: next(steps), tools=[ASKING_TOOLSET], wakeful={"compact_at_tokens": 50_000})
    (asked,) = only("agent.tool_use", session.turn("Go"))
    (last,) = only("span.model_request_end", session.turn(confirm(asked)))
    timeline = wakeful.client.get_timeline(session.id)
    assert [(each.kind, each.label) for each in timeline.spans] == [
        ("model", "Model request"),
        ("waiting", "Waiting to retry"),
        ("model", "Model request"),
        ("waiting", "Waiting for an answer"),
        ("tool", "bash: sleep 0.1"),
        ("model", "Model request"),
        ("idle", "Idle"),
    ]
    assert [each.kind for each in timeline.marks] == ["retry"]
    tool = timeline.spans[4]
    assert timeline.totals["tool"] == pytest.approx((tool.end - tool.start).total_seconds())
    assert timeline.totals["tool"] >= 0.1
    assert timeline.context.tokens == sum(last.model_usage.model_dump(exclude_none=True).values())
    assert (timeline.context.compact_at, 0 < timeline.context.cache_hit_ratio < 1) == (50_000, True)

    (result,) = session.log("agent.tool_result")
    window = wakeful.client.get_timeline(session.id, result.position - 1, result.position + 1)
    assert ([each.label for each in window.spans if each.kind == "tool"], window.marks) == (["bash: sleep 0.1"], [])
    assert wakeful.client.get_timeline(session.id, 5, 2).spans == []


def test_a_timeline_marks_a_takeover_and_an_interrupt(chat, wakeful, model):
    session = chat([Stall(pings=True)])
    session.send("Go")
    eventually(lambda: len(model.requests) == 1)
    sql(wakeful, "UPDATE sessions SET owner = 'one that has died' WHERE id = $1", session.id)
    eventually(lambda: len(model.requests) == 2)
    session.turn({"type": "user.interrupt"})
    assert [each.kind for each in wakeful.client.get_timeline(session.id).marks] == ["crash", "recovery", "interrupt"]


def test_a_long_timeline_is_merged_and_keeps_its_totals_and_its_longest_spans():
    began = moment = datetime(2030, 1, 1, tzinfo=UTC)
    rows = []
    for step in range(5000):
        head = dumps({"name": "bash", "input": {"command": f"step {step}"}})
        for type, body, seconds in (
            ("span.model_request_start", None, 2),
            ("span.model_request_end", None, 0),
            ("agent.tool_use", head, 600 if step == 1234 else 1),
            ("agent.tool_result", dumps({"tool_use_id": f"call_{step}"}), 0),
            ("session.error", dumps({"error": "not an object"}), 0),
        ):
            rows.append((len(rows), f"call_{step}", type, None, body, moment))
            moment += timedelta(seconds=seconds)
    timeline = spans.Timeline(0, began)
    timeline.add(rows)
    shown = timeline.render(moment)
    assert (len(shown["spans"]) <= spans.MAX_SPANS, sum(each["count"] for each in shown["spans"])) == (True, 10_000)
    assert "bash: step 1234" in [each["label"] for each in shown["spans"]]
    assert shown["totals"] == {"model": 10_000, "tool": 5599, "waiting": 0, "idle": 0}
    assert (len(shown["marks"]), shown["marks_left_out"]) == (200, 4800)


def test_a_call_is_worded_wherever_its_body_is_cut():
    body = dumps({"name": "bash", "input": {"n": -1.5e300, "command": 'é\0"😀\\' + "x" * 300}})
    lines = [wording.of_call(body[:length]) for length in range(len(body))]
    assert all(each.isprintable() and 0 < len(each) <= 200 for each in lines)
    assert lines[-1].startswith('bash: é "😀\\xx')
