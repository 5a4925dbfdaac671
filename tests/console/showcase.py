"""A scripted night's work, with one session in each state and one of each resource, for screenshots."""

import json
import math
import re

from tests.harness.test_long_running import COMMIT, marking, planning
from tests.support import ASK, budget_of, by_task, eventually, message, sql
from wakeful.testing import Reply, Stall, call
from wakeful.toolset import TOOLSET

MODEL = "claude-opus-5-6"
SYSTEM = """You are a careful engineer on the billing team.
Reproduce a bug before you fix it.
Keep each change small, and run the tests after it.
"""
INVOICE = '''"""Totals of an invoice."""

from decimal import ROUND_HALF_UP, Decimal

CENT = Decimal("0.01")


def total(lines, vat):
    net = sum(Decimal(price) * count for price, count in lines)
    return Decimal(str(round(float(net) * (1 + vat), 2)))
'''
TESTS = """import unittest
from invoice import total


class Totals(unittest.TestCase):
    def test_half_a_cent_rounds_up(self):
        self.assertEqual(str(total([("2.675", 1)], 0)), "2.68")

    def test_vat(self):
        self.assertEqual(str(total([("10.05", 3)], 0.2)), "36.18")
"""
FEATURES = [
    "A visitor can sign up with an email address",
    "A recipe can be saved with its ingredients",
    "Recipes can be searched by ingredient",
    "A week's meals can be planned by dragging",
    "The shopping list adds up the week's ingredients",
    "A plan can be shared with a link",
]
REPORT = """## What the logs show

Checkout's **p95 rose from 310 ms to 1.9 s** after Tuesday's release.

| Query | Calls an hour | Mean |
|---|--:|--:|
| `cart_items` by cart | 41,200 | 38 ms |
| `prices` by product | 612,000 | 2 ms |

1. Prices are fetched once for *each* item.
2. `cart_items.cart_id` has lost its index.

```sql
CREATE INDEX CONCURRENTLY ON cart_items (cart_id);
```
"""


def _step(*content):
    return Reply(*content, pause=0.06)


def _bash(command):
    return call("bash", command=command)


def _planner(request):
    listed = [
        {"id": str(id), "category": "functional", "description": text, "priority": id, "passes": False}
        | {"steps": ["Open the app", "Try it", "Reload: it is still so"], "verify": f"test -e {id}.js"}
        for id, text in enumerate(FEATURES, 1)
    ]
    assigned = re.search(r'Your feature:\s*{\s*"id": "(\d)"', request.first_text)
    if request.turn:
        return Reply("It works in the browser, and is committed." if assigned else "The plan has six features.")
    if not assigned:
        return planning(json.dumps(listed, indent=2))
    return (
        Stall(pings=True)
        if assigned[1] == "4"
        else _step(_bash(f"touch {assigned[1]}.js; {marking(assigned[1])}; {COMMIT}"))
    )


_FIX = call(
    "edit",
    file_path="invoice.py",
    old_string="    return Decimal(str(round(float(net) * (1 + vat), 2)))",
    new_string="    gross = net * (1 + Decimal(str(vat)))\n    return gross.quantize(CENT, ROUND_HALF_UP)",
)
_TASKS = by_task(
    rounded=[
        _step(
            "I'll reproduce it first.",
            call("write", file_path="invoice.py", content=INVOICE),
            call("write", file_path="test_invoice.py", content=TESTS),
        ),
        _step(_bash("sleep 1; python3 -Bm unittest -q 2>&1 | grep -E 'FAIL|Error'; exit 1")),
        _step(call("read", file_path="invoice.py"), _bash("curl -s https://rates.example.com/vat")),
        _step(_bash("touch /tmp/begun; sleep 4; grep -n float *.py")),
        _step(
            "The total passes through a `float`, so **2.675 rounds down**. It should stay a `Decimal` throughout.", _FIX
        ),
        _step(_bash("sleep 1; python3 -Bm unittest -q 2>&1 | tail -3")),
        _step(
            "Both tests pass. I'd like to publish the fix.",
            call("open_pull_request", branch="fix/vat-rounding", title="Round invoice totals half up"),
        ),
    ],
    slow=[Reply(REPORT)],
    Migrate=[
        Reply(
            "Starting with the largest table.",
            _bash('for n in $(seq 280); do echo "copied batch $n of 280"; sleep 1; done'),
        )
    ],
    release=[Reply("CI is still running. I'll wait for it.", call("wait", signal="ci.finished"))],
    Summarise=[Reply("Three tickets came in overnight, and none is urgent.")],
    Coordinate=[
        _step(
            "I'll split this in two.",
            call("create_agent", agent="Reviewer", task="Inspect the API."),
            call("create_agent", agent="Reviewer", task="Inspect the UI."),
        ),
        _step(call("wait_for_agents")),
        _step("Both reviews are in, and neither found a blocker."),
    ],
    Inspect=[_step("Nothing here blocks the launch.", call("submit_result", result="No blockers.")), Reply("Done.")],
)


def script(request):
    return _planner(request) if "feature_list.json" in request.system else _TASKS(request)


def furnish(wakeful, http):
    """Returns the address of each page, by a name for it. The harness must be the second of `wakeful.services`."""
    client = wakeful.client
    http.headers["anthropic-beta"] += ",webhooks-2026-10-07"

    def make(route, **body):
        return http.post(f"/v1/{route}", json=body).raise_for_status().json()["id"]

    def agent(name, description, tools=(), **fields):
        return make(
            "agents", name=name, description=description, model=MODEL, tools=[{"type": TOOLSET}, *tools], **fields
        )

    def start(agent_id, title, task=None, **fields):
        return make(
            "sessions",
            agent=agent_id,
            environment_id=environment,
            title=title,
            initial_events=[message(task or title)],
            **fields,
        )

    def until(session_id, type, check=bool):
        eventually(lambda: check(list(client.get_events(session_id, types=[type]))), 120)

    network = {"type": "cloud", "networking": {"type": "limited", "allowed_hosts": ["git.example.com"]}}
    environment = make(
        "environments",
        name="Backend",
        description="Reaches only our git host.",
        config=network,
        wakeful={"env": {"TZ": "UTC"}},
    )
    make("environments", name="Build farm", config={"type": "self_hosted"})
    publish = {
        "type": "custom",
        "name": "open_pull_request",
        "description": "Opens one.",
        "input_schema": {"type": "object"},
    }
    engineer = agent(
        "Engineer",
        "Fixes bugs in billing.",
        [publish | {"permission_policy": ASK}],
        system=SYSTEM,
        wakeful={"tools": ["wait"]},
    )
    make(f"agents/{engineer}", system=SYSTEM.replace("a careful", "a senior") + "Never use a float for money.\n")
    reviewer = agent("Reviewer", "Reads changes, and says what could break.")
    lead = agent("Lead", "Splits work among reviewers.", multiagent={"type": "coordinator", "agents": [reviewer]})
    builder = agent("Builder", "Builds an app feature by feature.", wakeful={"harness": "long-running"})

    client.provision(
        fix := make(
            "sessions",
            agent=engineer,
            environment_id=environment,
            title="Fix the rounding of invoice totals",
            budget=budget_of(100),
        )
    )
    client.emit_event(fix, message("Some invoices are rounded a cent too low. Find out why, and fix it."))
    until(fix, "agent.tool_use", lambda calls: any("begun" in str(each.data) for each in calls))
    wakeful.services[1].kill()
    wakeful.services[1].start()
    until(fix, "session.status_idle")

    report = start(engineer, "Find out why checkout is slow")
    team = start(lead, "Review the launch", "Coordinate a review of the launch.")
    project = start(builder, "Build a meal planner", budget=budget_of(5000))
    start(engineer, "Tag the 4.2 release once CI is green")
    until(team, "session.status_idle")
    until(project, "project.progress", lambda seen: any(each.data["passing"] == 3 for each in seen))
    running = start(engineer, "Migrate the orders table to Postgres 18")

    vault = make("vaults", display_name="Production")
    hosts = {"type": "limited", "allowed_hosts": ["api.example.com"]}
    make(
        f"vaults/{vault}/credentials",
        auth={
            "type": "environment_variable",
            "secret_name": "BILLING_TOKEN",
            "secret_value": "not-a-secret",
            "networking": hosts,
        },
    )
    make(
        f"vaults/{vault}/credentials",
        display_name="Tickets",
        auth={"type": "static_bearer", "mcp_server_url": "https://mcp.example.com", "token": "not-a-secret"},
    )
    store = make("memory_stores", name="Team notes", description="How this team works.")
    make(f"memory_stores/{store}/memories", path="/people/on-call.md", content="Page the billing rota first.")
    memory = make(f"memory_stores/{store}/memories", path="/style.md", content="# Style\n")
    make(f"memory_stores/{store}/memories/{memory}", content="# Style\n\nMoney is a Decimal.\nTests come first.\n")
    # The proxy refuses loopback, so nothing is sent.
    webhook = make(
        "organizations/webhooks",
        name="Pager",
        url="https://127.0.0.1/hooks",
        enabled_events=["session.requires_action", "deployment.created"],
    )
    schedule = {"type": "cron", "expression": "0 7 * * 1-5", "timezone": "Europe/Paris"}
    task = [message("Summarise the tickets that came in overnight.")]
    deployment = make(
        "deployments",
        name="Morning report",
        agent=engineer,
        environment_id=environment,
        schedule=schedule,
        initial_events=task,
    )
    make(f"deployments/{deployment}/run")
    make("wakeful/keys", name="CI")
    make("wakeful/keys", name="Wall display", role="read_only")
    _invent_history(wakeful)
    first_result, *_ = client.get_events(fix, types=["agent.tool_result"])
    return {
        "sessions": "sessions",
        "session": f"sessions/{fix}",
        "session-start": f"sessions/{fix}?at=0",
        "session-files": f"sessions/{fix}?tab=files",
        "session-changes": f"sessions/{fix}?tab=files&since={first_result.id}",
        "session-network": f"sessions/{fix}?tab=network",
        "session-preview": f"sessions/{fix}?tab=preview",
        "session-log": f"sessions/{fix}?tab=log",
        "session-details": f"sessions/{fix}?tab=details",
        "session-running": f"sessions/{running}",
        "session-markdown": f"sessions/{report}",
        "session-project": f"sessions/{project}",
        "session-features": f"sessions/{project}?tab=features",
        "session-team": f"sessions/{team}",
        "session-threads": f"sessions/{team}?tab=threads",
        **{name: name for name in ("agents", "environments", "deployments", "vaults", "memory", "webhooks", "keys")},
        "agent": f"agents/{engineer}",
        "environment": f"environments/{environment}",
        "deployment": f"deployments/{deployment}",
        "vault": f"vaults/{vault}",
        "memory-store": f"memory/{store}",
        "memory-file": f"memory/{store}?memory={memory}",
        "webhook": f"webhooks/{webhook}",
        "not-found": "nowhere",
    }


def _invent_history(wakeful):
    """A day's usage for the chart, since the sessions above take only seconds."""
    requests = [max(0, round(14 + 16 * math.sin(n / 9) + 9 * math.sin(n * 1.7))) for n in range(1, 95)]
    insert = """
        INSERT INTO recent_usage SELECT 1, now() - n * interval '15 min', 0, r, r * 21000, r * 18000, r * 400
        FROM unnest($1::bigint[]) WITH ORDINALITY AS invented (r, n)
    """
    sql(wakeful, insert, requests)
