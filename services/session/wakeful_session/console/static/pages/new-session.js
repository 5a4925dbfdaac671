// Starting a session, and the fields that a deployment has in common with one.

import { all, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { budgetOfDollars, dollarsOfBudget } from "../lib/format.js";
import { go } from "../lib/router.js";
import { ask, form } from "../ui/forms.js";
import { icon } from "../ui/icons.js";
import { page, pageHead } from "../ui/parts.js";
import { AGENTS, modelField, POLICIES, toolset } from "./agent-form.js";
import { ENVIRONMENTS } from "./environments.js";
import { MEMORY_STORES } from "./memory.js";
import { choices } from "./resource.js";
import { VAULTS } from "./vaults.js";

const TITLE_LENGTH = 80;
const TASK = {
  name: "task",
  label: "Task",
  type: "area",
  rows: 5,
  required: true,
  placeholder: "Write a script that prints the first 20 primes, and run it.",
};

export const message = (text) => ({ type: "user.message", content: [{ type: "text", text }] });
export const budgetField = (budget) => ({
  name: "budget",
  label: "Budget in US dollars",
  type: "number",
  min: 0.01,
  step: 0.01,
  value: dollarsOfBudget(budget),
  placeholder: "The server's default",
});

/** Where there is no agent or environment to choose, `launchBody` makes one. */
export async function launchFields(current) {
  const [agents, environments, vaults] = await Promise.all([AGENTS, ENVIRONMENTS, VAULTS].map((path) => all(path)));
  // Otherwise saving would put the first of the list in the place of one that is gone.
  const keep = (items, id) => id && !items.some((item) => item.id === id) && items.push({ id, name: `${id} (gone)` });
  keep(agents, current?.agent.id);
  keep(environments, current?.environment_id);
  const choice = (name, label, items, value) => ({
    name,
    label,
    type: "select",
    options: choices(items),
    value,
    isHalf: true,
  });
  const networks = [
    ["unrestricted", "Any public host"],
    ["limited", "None"],
  ];
  return [
    ...(agents.length
      ? [choice("agent", "Agent", agents, current?.agent.id)]
      : [
          await modelField(),
          { name: "policy", label: "Tools", type: "select", options: Object.entries(POLICIES), isHalf: true },
        ]),
    environments.length
      ? choice(
          "environment",
          "Environment",
          environments,
          current?.environment_id ?? environments.find(({ config }) => config.type === "cloud")?.id,
        )
      : { name: "network", label: "Network", type: "select", options: networks, isHalf: true },
    { ...budgetField(current?.budget), isHalf: true },
    vaults.length && {
      name: "vaults",
      label: "Vaults",
      type: "checks",
      options: choices(vaults),
      value: current?.vault_ids,
    },
  ];
}

export async function launchBody({ agent, environment, model, policy, network, budget, vaults }) {
  // An earlier try may have made these before it failed.
  const made = async (path, body) =>
    ((await all(path)).find(({ name }) => name === body.name) ?? (await post(path, body))).id;
  return {
    agent: agent ?? (await made(AGENTS, { name: "Assistant", model, tools: [toolset(policy)] })),
    environment_id:
      environment ??
      (await made(ENVIRONMENTS, { name: "Default", config: { type: "cloud", networking: { type: network } } })),
    budget: budgetOfDollars(budget),
    vault_ids: vaults,
  };
}

async function start(values) {
  const characters = [...values.task.trim().split("\n")[0]];
  const title = characters.slice(0, TITLE_LENGTH).join("") + (characters.length > TITLE_LENGTH ? "…" : "");
  const resources = values.stores?.map((id) => ({ type: "memory_store", memory_store_id: id }));
  const { id } = await post("/v1/sessions", {
    ...(await launchBody(values)),
    title,
    resources,
    initial_events: [message(values.task)],
  });
  await go(`/console/sessions/${id}`);
}

async function sessionFields(agentId) {
  const [common, stores] = await Promise.all([launchFields(agentId && { agent: { id: agentId } }), all(MEMORY_STORES)]);
  return [
    TASK,
    ...common,
    stores.length && { name: "stores", label: "Memory", type: "checks", options: choices(stores) },
  ];
}

export async function newSession(agentId) {
  ask(
    { title: "New session", fields: await sessionFields(agentId), submitLabel: "Start session", isWide: true },
    start,
  );
}

/** What a workspace without sessions shows. */
export async function welcomePage() {
  const promise = (symbol, title, text) => h("li", icon(symbol), h("b", title), h("span", text));
  return page(
    h(
      ".welcome",
      pageHead({
        title: "Start your first session",
        lead: "Describe a task. An agent works on it in a sandbox of its own, and you can watch, step in, or come back tomorrow.",
      }),
      h(".card.inset", form(await sessionFields(), "Start session", start)),
      h(
        "ul.promises",
        promise(
          "pulse",
          "It keeps going",
          "Close this tab or restart the server: the work goes on from its last event.",
        ),
        promise(
          "fork",
          "You can go back",
          "Files are saved after each step. See them as they were, and fork from there.",
        ),
        promise("terminal", "Or use a terminal", h("code", 'wakeful run "TASK" --dir .')),
      ),
    ),
  );
}
