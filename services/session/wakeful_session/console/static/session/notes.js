// The events that are one line in a transcript. Each gives `[icon, tone, text, details]`, or nothing to be left out.

import { dollars, dollarsOfBudget, moment, textOf, words } from "../lib/format.js";
import { link } from "../ui/parts.js";

const STOPS = {
  budget_reached: "Stopped at its spending limit.",
  retries_exhausted: "Gave up. A message or Wake tries again.",
  refusal: "The model refused.",
};

function error({ error: { message, retry_status: retry } }) {
  return ["warning", retry?.type === "retrying" ? "warn" : "bad", message];
}

function waiting({ signal, until }) {
  return [
    "clock",
    "plain",
    `Waiting${signal ? ` for the signal ${signal}` : ""}${until ? ` until ${moment(until * 1000)}` : ""}.`,
  ];
}

function progress({ stage, passing, total, feature }) {
  const text = feature
    ? `Feature ${feature.id}: ${feature.description}`
    : stage === "planning"
      ? "Planning the features."
      : `${passing} of ${total} features pass.`;
  return ["layers", "accent", text];
}

export const NOTES = {
  "session.error": error,
  "session.status_idle": ({ stop_reason: { type } }) => STOPS[type] && ["stop", "warn", STOPS[type]],
  "session.updated": (data) =>
    "budget" in data && [
      "info",
      "plain",
      data.budget ? `The budget is now ${dollars(dollarsOfBudget(data.budget))}.` : "The budget was removed.",
    ],
  "session.thread_created": (data) => ["agent", "accent", `Started a thread for ${data.agent_name}.`],
  "agent.thread_message_received": (data) => [
    "agent",
    "plain",
    `A message from ${data.from_agent_name ?? "the coordinator"}`,
    textOf(data.content),
  ],
  "user.interrupt": () => ["stop", "warn", "Interrupted."],
  "user.tool_confirmation": (data) =>
    data.result === "allow"
      ? ["check", "good", "Approved."]
      : ["cross", "bad", data.deny_message ? `Denied: ${data.deny_message}` : "Denied."],
  "user.define_outcome": (data) => ["check", "accent", `Outcome: ${data.description}`, data.rubric?.content],
  "system.message": (data) => ["info", "plain", "A system message", textOf(data.content)],
  "span.outcome_evaluation_end": (data) => [
    "check",
    data.result === "satisfied" ? "good" : "warn",
    `Graded: ${words(data.result).toLowerCase()}`,
    data.explanation,
  ],
  "harness.takeover": () => ["bolt", "warn", "The harness was lost. Another took over from the last event."],
  "sandbox.replaced": (data) => !data.is_loss && ["box", "plain", "A new sandbox took over", data.text],
  "context.summary": () => ["layers", "plain", "The context was summarised."],
  "context.note": (data) => ["info", "plain", "Wakeful told the model", data.text],
  "context.fork": (data) => [
    "fork",
    "accent",
    ["Forked here from ", link(`/console/sessions/${data.session_id}`, "another session"), "."],
  ],
  "wait.started": waiting,
  signal: (data) => ["bolt", "accent", `Signal ${data.name}`, data.text],
  "project.progress": progress,
  "project.reviewed": ({ reports, failed }) =>
    reports.length > 0 && [
      "check",
      Object.keys(failed).length ? "warn" : "plain",
      `Review: ${reports[0].split("\n")[0]}`,
      reports.join("\n"),
    ],
  "workspace.cap": (data) => ["warning", "warn", data.text],
};
