import { pill } from "./parts.js";

export const STATES = {
  needs_you: { label: "Needs you", tone: "warn" },
  running: { label: "Running", tone: "good" },
  waiting: { label: "Waiting", tone: "accent" },
  idle: { label: "Idle", tone: "plain" },
  terminated: { label: "Archived", tone: "plain" },
};

export function statePill(state) {
  const element = pill(STATES[state].label, STATES[state].tone);
  element.dataset.state = state;
  return element;
}
