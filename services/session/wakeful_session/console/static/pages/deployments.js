import { all, get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { dollars, dollarsOfBudget, moment, textOf, when } from "../lib/format.js";
import { go, refresh } from "../lib/router.js";
import { output } from "../ui/code.js";
import { ask } from "../ui/forms.js";
import {
  button,
  card,
  copyable,
  facts,
  link,
  listing,
  menu,
  muted,
  notice,
  page,
  pageHead,
  pill,
} from "../ui/parts.js";
import { toast } from "../ui/toast.js";
import { ENVIRONMENTS } from "./environments.js";
import { launchBody, launchFields, message } from "./new-session.js";
import { archivedPill, archiveItem, listPage, mayChange, nameColumn, save } from "./resource.js";

const DEPLOYMENTS = "/v1/deployments";

const statusPill = (each) =>
  archivedPill(each) || (each.status === "paused" ? pill("Paused", "warn") : pill("Active", "good"));
const scheduleOf = ({ schedule }) =>
  schedule ? [h("code", schedule.expression), " ", muted(schedule.timezone)] : muted("On request");
const upcoming = (deployment) => (deployment.status === "active" && deployment.schedule?.upcoming_runs_at) || [];
const taskOf = (deployment) =>
  deployment.initial_events.map((event) => event.description ?? textOf(event.content)).join("\n\n");

async function editDeployment(deployment) {
  const [first, ...others] = deployment?.initial_events ?? [];
  // Anything more than one text would be lost in a text field.
  const isPlain =
    !first || (first.type === "user.message" && !others.length && first.content.every(({ type }) => type === "text"));
  const { expression, timezone = Intl.DateTimeFormat().resolvedOptions().timeZone } = deployment?.schedule ?? {};
  const fields = [
    { name: "name", label: "Name", value: deployment?.name, required: true },
    isPlain
      ? { name: "task", label: "Task", type: "area", value: deployment && taskOf(deployment), required: true }
      : { name: "events", label: "Initial events", type: "json", rows: 10, value: deployment.initial_events },
    {
      name: "expression",
      label: "Schedule",
      value: expression,
      placeholder: "0 9 * * 1-5",
      hint: "Five cron fields. Without them it runs only on request.",
      isHalf: true,
    },
    {
      name: "timezone",
      label: "Time zone",
      value: timezone,
      suggestions: Intl.supportedValuesOf("timeZone"),
      isHalf: true,
    },
    ...(await launchFields(deployment)),
    deployment && {
      name: "repin",
      label: "Version",
      type: "checks",
      options: [["yes", `Move from v${deployment.agent.version} to the agent's latest version`]],
    },
  ];
  const title = deployment ? `Edit ${deployment.name}` : "New deployment";
  ask({ title, fields, isWide: true, submitLabel: deployment ? "Save" : "Create deployment" }, async (values) => {
    const body = await launchBody(values);
    if (body.agent === deployment?.agent.id && !values.repin.length) delete body.agent;
    return save(DEPLOYMENTS, "deployments", deployment, {
      ...body,
      name: values.name,
      initial_events: values.events ?? [message(values.task)],
      schedule: values.expression ? { type: "cron", expression: values.expression, timezone: values.timezone } : null,
    });
  });
}

export const deploymentsPage = listPage({
  title: "Deployments",
  noun: "deployment",
  symbol: "clock",
  lead: "A deployment starts the same task on a schedule, or on request.",
  path: DEPLOYMENTS,
  create: () => editDeployment(),
  columns: [
    nameColumn("deployments"),
    ["Status", statusPill],
    ["Schedule", scheduleOf],
    ["Next run", (each) => (upcoming(each).length ? when(upcoming(each)[0]) : muted("None")), "end"],
  ],
});

const RUN_COLUMNS = [
  [
    "Started",
    (run) =>
      run.session_id ? link(`/console/sessions/${run.session_id}`, moment(run.created_at)) : moment(run.created_at),
    "main",
  ],
  ["Trigger", (run) => (run.trigger_context.type === "manual" ? "On request" : "Schedule")],
  ["Outcome", (run) => (run.error ? [pill("Failed", "bad"), " ", run.error.message] : pill("Session started", "good"))],
];

export async function deploymentPage({ params: [id], signal }) {
  const path = `${DEPLOYMENTS}/${id}`;
  const deployment = await get(path, {}, signal);
  const [agent, environments, runs] = await Promise.all([
    get(`/v1/agents/${deployment.agent.id}`, {}, signal),
    all(ENVIRONMENTS, { include_archived: true }, signal),
    listing(
      "/v1/deployment_runs",
      { deployment_id: id },
      RUN_COLUMNS,
      h("p.inset.muted", "It has not run yet."),
      signal,
    ),
  ]);
  async function runNow() {
    const run = await post(`${path}/run`);
    if (run.error) toast(run.error.message, "bad");
    await (run.error ? refresh() : go(`/console/sessions/${run.session_id}`));
  }
  const environment = environments.find((each) => each.id === deployment.environment_id);
  const isPaused = deployment.status === "paused";
  const about = facts([
    ["Agent", link(`/console/agents/${agent.id}`, `${agent.name} v${deployment.agent.version}`)],
    ["Environment", environment ? link(`/console/environments/${environment.id}`, environment.name) : "Deleted"],
    ["Schedule", scheduleOf(deployment)],
    [
      "Next runs",
      upcoming(deployment).length &&
        upcoming(deployment)
          .slice(0, 3)
          .map((time) => h("div", moment(time))),
    ],
    ["Budget", deployment.budget && `${dollars(dollarsOfBudget(deployment.budget))} a run`],
    ["ID", copyable(deployment.id)],
  ]);
  return page(
    pageHead(
      {
        title: deployment.name,
        lead: deployment.description,
        back: ["/console/deployments", "Deployments"],
        badges: statusPill(deployment),
      },
      mayChange(deployment) && [
        button(isPaused ? "Resume" : "Pause", () => post(`${path}/${isPaused ? "unpause" : "pause"}`).then(refresh)),
        button("Edit", () => editDeployment(deployment)),
        button("Run now", runNow, { kind: "primary", symbol: "play" }),
        menu([archiveItem(path, deployment.name, "It never runs again. Its sessions are kept.")]),
      ],
    ),
    deployment.paused_reason?.error &&
      notice("warn", `A scheduled run failed with ${deployment.paused_reason.error.type}, which paused it.`),
    h(".card", about),
    card("Task", output(taskOf(deployment))),
    card("Runs", runs),
  );
}
