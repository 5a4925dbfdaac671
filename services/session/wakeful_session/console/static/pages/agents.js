import { all, get } from "../lib/api.js";
import { compare, withoutDistantLines } from "../lib/diff.js";
import { fill, h } from "../lib/dom.js";
import { json, moment, when, words } from "../lib/format.js";
import { diff, output, tally } from "../ui/code.js";
import { button, card, copyable, facts, link, menu, muted, page, pageHead, pill, select } from "../ui/parts.js";
import { AGENTS, editAgent, POLICIES, TOOLSET } from "./agent-form.js";
import { newSession } from "./new-session.js";
import { archivedPill, archiveItem, listPage, mayChange, nameColumn, timeColumn } from "./resource.js";

const NOT_COMPARED = ["id", "type", "version", "created_at", "updated_at", "archived_at"];

function describeTool(tool) {
  if (tool.type === TOOLSET)
    return `Built-in tools (${POLICIES[tool.default_config.permission_policy.type].toLowerCase()})`;
  return tool.name ?? `MCP: ${tool.mcp_server_name}`;
}

export const agentsPage = listPage({
  title: "Agents",
  noun: "agent",
  symbol: "agent",
  lead: "An agent is a model, a prompt and tools. Each change is saved as a new version.",
  path: AGENTS,
  create: () => editAgent(),
  columns: [
    nameColumn("agents"),
    ["Model", (agent) => h("code", agent.model.id)],
    ["Harness", (agent) => agent.wakeful?.harness ?? "default"],
    ["Version", (agent) => `v${agent.version}`],
    timeColumn("Updated", "updated_at"),
  ],
});

function changes(before, after) {
  const text = (value) => (typeof value === "string" ? value : value == null ? "" : json(value));
  const changed = Object.keys({ ...before, ...after }).filter(
    (name) => !NOT_COMPARED.includes(name) && text(before[name]) !== text(after[name]),
  );
  if (!changed.length) return h("p.inset.muted", "These two are the same.");
  return changed.map((name) => {
    const lines = compare(text(before[name]), text(after[name]));
    return h(
      ".change",
      h("h3", name === "system" ? "System prompt" : words(name), tally(lines)),
      diff(withoutDistantLines(lines)),
    );
  });
}

function versionsCard(versions) {
  if (versions.length < 2)
    return card("Versions", h("p.inset.muted", "This is the first version. After an edit, you can compare them here."));
  const options = versions.map((each, index) => [String(index), `v${each.version} · ${moment(each.updated_at)}`]);
  const body = h("div");
  const draw = () => fill(body, changes(versions[from.value], versions[to.value]));
  const [from, to] = [select("From version", options, "1", draw), select("To version", options, "0", draw)];
  return card("Compare versions", draw(), from, muted("to"), to);
}

export async function agentPage({ params: [id], signal }) {
  const path = `${AGENTS}/${id}`;
  const [agent, versions] = await Promise.all([get(path, {}, signal), all(`${path}/versions`, {}, signal)]);
  const roster = await Promise.all(
    (agent.multiagent?.agents ?? []).map((each) => get(`${AGENTS}/${each.id}`, { version: each.version }, signal)),
  );
  const tools = [...agent.tools.map(describeTool), ...(agent.wakeful?.tools ?? [])];
  const about = facts([
    ["Model", h("code", agent.model.id)],
    ["Harness", agent.wakeful?.harness ?? "default"],
    ["Tools", tools.join(", ") || "None"],
    [
      "Delegates to",
      roster.length &&
        roster.map((each) => h("div", link(`/console/agents/${each.id}`, `${each.name} v${each.version}`))),
    ],
    ["Updated", when(agent.updated_at)],
    ["ID", copyable(agent.id)],
  ]);
  return page(
    pageHead(
      {
        title: agent.name,
        lead: agent.description,
        back: ["/console/agents", "Agents"],
        badges: [pill(`v${agent.version}`), archivedPill(agent)],
      },
      h("a.button", { href: `/console/sessions?agent_id=${agent.id}` }, "Sessions"),
      mayChange(agent) && [
        button("Edit", () => editAgent(agent)),
        button("New session", () => newSession(agent.id), { kind: "primary", symbol: "plus", "data-key": "n" }),
        menu([archiveItem(path, agent.name, "It can start no more sessions, and its deployments are archived too.")]),
      ],
    ),
    h(".card", about),
    card("System prompt", agent.system ? output(agent.system, 20) : h("p.inset.muted", "It has none.")),
    versionsCard(versions),
  );
}
