// Every session at a glance. The API puts those that wait for a person first.

import { all, get } from "../lib/api.js";
import { fill, h, keyed, redrawing } from "../lib/dom.js";
import { count, dollars, when } from "../lib/format.js";
import { coalesced, repeat } from "../lib/live.js";
import { mayWrite } from "../lib/me.js";
import { refresh, remember } from "../lib/router.js";
import { icon } from "../ui/icons.js";
import { button, empty, meter, muted, page, pageHead, segments, select } from "../ui/parts.js";
import { statePill, STATES } from "../ui/states.js";
import { activityChart } from "./activity-chart.js";
import { AGENTS } from "./agent-form.js";
import { newSession, welcomePage } from "./new-session.js";
import { choices } from "./resource.js";

const PAGE_SIZE = 50;
const LATE_HEARTBEAT_SECONDS = 5;
const PERIODS = [
  ["1", "Last hour"],
  ["24", "Last 24 hours"],
  ["168", "Last 7 days"],
];
const MARKDOWN_MARKS = /#+ |\*\*|`/g; // An idle session's activity is the start of its last message.
const HEADINGS = ["State", "Session", "Now", "Heartbeat", "Spend"];

function heartbeat(age) {
  if (age === null) return muted("–");
  return h(
    "span.heartbeat",
    { class: age >= LATE_HEARTBEAT_SECONDS && "late", title: "Since its harness last reported" },
    icon("pulse"),
    `${Math.round(age)} s`,
  );
}

function row(session) {
  const { activity, progress, budget_usd: budget, cost_usd: cost } = session;
  const isAtWork = session.state === "running";
  return h(
    "a.fleet-row",
    { href: `/console/sessions/${session.id}`, "data-row": true, "data-state": session.state },
    h(".state", statePill(session.state)),
    h(
      ".what",
      h("b", session.title ?? session.id),
      h(
        "small",
        session.agent.name,
        progress?.total > 0 && [
          meter(progress.passing / progress.total, "Features that pass", "good"),
          `${progress.passing}/${progress.total}`,
        ],
      ),
    ),
    h(
      ".now",
      h("span", activity.type === "idle" ? activity.text.replace(MARKDOWN_MARKS, "") : activity.text),
      h("small", isAtWork ? ["for ", when(activity.since, "elapsed")] : when(activity.since)),
    ),
    h(".beat"),
    h(
      ".spend",
      h("span", dollars(cost)),
      budget && h("small", { class: cost >= 0.8 * budget && "late" }, `of ${dollars(budget)}`),
    ),
  );
}

function activityCard(signal) {
  const body = h(".activity-body");
  const draw = redrawing(body, activityChart);
  const load = async (within) => draw(await get("/v1/fleet/activity", { hours: period.value }, within));
  const period = select("Period", PERIODS, "24", () => load(signal));
  repeat(signal, 15_000, load);
  return h("section.card.activity", { "aria-label": "Activity" }, body, period);
}

export async function fleetPage({ query, signal }) {
  const filters = { q: query.q, state: query.state, agent_id: query.agent_id };
  let cursors = [];
  const read = (within) => get("/v1/fleet", { ...filters, limit: PAGE_SIZE, page: cursors.at(-1) }, within);
  const [first, agents] = await Promise.all([read(signal), all(AGENTS, {}, signal)]);
  const isUnfiltered = () => !Object.values(filters).some(Boolean);
  if (isUnfiltered() && !first.data.length && !first.counts.terminated && mayWrite()) {
    const welcome = await welcomePage();
    // A program may start the first session. What has been typed here is not thrown away for that.
    repeat(signal, 3000, async (within) => {
      if ((await read(within)).data.length && !welcome.querySelector("textarea").value) refresh();
    });
    return welcome;
  }

  const [list, states, foot] = [h(".fleet-rows"), h(".states"), h("div")];
  const drawRows = keyed(list);
  const drawStates = redrawing(states, (counts, state) => {
    const options = Object.entries(STATES).map(([name, { label }]) => [
      name,
      [label, h("span.count", { "data-tone": counts[name] > 0 && STATES[name].tone }, count(counts[name] ?? 0))],
    ]);
    return segments("State", [["", "All"], ...options], state ?? "", (chosen) => filter({ state: chosen }));
  });
  const turn = (pages) => ((cursors = pages), reload());
  const drawFoot = redrawing(foot, (isEmpty, next, depth) => [
    isEmpty && empty("search", isUnfiltered() ? "No sessions here yet" : "No session matches"),
    (next || depth > 0) &&
      h(
        ".more",
        depth > 0 && button("Previous", () => turn(cursors.slice(0, -1))),
        next && button("Next", () => turn([...cursors, next])),
      ),
  ]);

  function draw({ data, counts, next_page: next }) {
    drawRows(
      data.map((session) => ({
        key: session.id,
        version: JSON.stringify({ ...session, heartbeat_age_seconds: 0 }),
        draw: () => row(session),
      })),
    );
    data.forEach((session, index) =>
      fill(list.children[index].querySelector(".beat"), heartbeat(session.heartbeat_age_seconds)),
    );
    drawStates(counts, filters.state);
    drawFoot(!data.length, next, cursors.length);
    document.title = `${counts.needs_you ? `(${counts.needs_you}) ` : ""}Sessions · Wakeful`;
  }

  async function load(within) {
    const asked = JSON.stringify([filters, cursors]);
    const answer = await read(within);
    if (asked === JSON.stringify([filters, cursors])) draw(answer);
  }

  const reload = coalesced(150, () => load(signal));
  function filter(changes) {
    remember(Object.assign(filters, changes));
    turn([]);
  }

  const search = h("input", {
    type: "search",
    placeholder: "Search sessions",
    "aria-label": "Search sessions",
    "data-key": "/",
    value: filters.q,
    oninput: () => filter({ q: search.value.trim() }),
  });
  const element = page(
    pageHead(
      { title: "Sessions" },
      mayWrite() &&
        button("New session", () => newSession(filters.agent_id), { kind: "primary", symbol: "plus", "data-key": "n" }),
    ),
    activityCard(signal),
    h(
      ".filters",
      states,
      h("label.search", icon("search"), search),
      select("Agent", [["", "All agents"], ...choices(agents)], filters.agent_id, (id) => filter({ agent_id: id })),
    ),
    h(
      "section.card.fleet",
      h(
        ".fleet-head",
        { "aria-hidden": "true" },
        HEADINGS.map((heading) => h("span", heading)),
      ),
      list,
      foot,
    ),
  );
  draw(first);
  repeat(signal, 2000, load);
  return element;
}
