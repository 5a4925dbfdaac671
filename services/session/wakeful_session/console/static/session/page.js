// A session's page: its head, timeline and figures, around one tab.

import { fill, h, redrawing } from "../lib/dom.js";
import { mayWrite } from "../lib/me.js";
import { remember } from "../lib/router.js";
import { empty, pageHead } from "../ui/parts.js";
import { statePill } from "../ui/states.js";
import { sessionActions } from "./actions.js";
import { featuresTab } from "./features.js";
import { filesTab } from "./files.js";
import { networkTab } from "./network.js";
import { previewTab } from "./preview.js";
import { rawLogTab } from "./raw-log.js";
import { summary } from "./summary.js";
import { readThreads, threadsTab } from "./threads.js";
import { timeline } from "./timeline.js";
import { transcriptTab } from "./transcript.js";
import { Watch } from "./watch.js";

function tabsOf({ agent, wakeful, archived_at: isArchived }) {
  const hasSandbox = wakeful.hands.length > 0;
  return [
    ["transcript", "Transcript", transcriptTab],
    agent.wakeful?.harness === "long-running" && ["features", "Features", featuresTab],
    hasSandbox && ["files", "Files", filesTab],
    agent.multiagent && ["threads", "Threads", threadsTab],
    hasSandbox && mayWrite() && !isArchived && ["preview", "Preview", previewTab],
    ["network", "Network", networkTab],
    ["log", "Log", rawLogTab],
    ["details", "Details", async () => h(".empty", "The details are at the side.")], // On a phone they take its place.
  ].filter(Boolean);
}

export async function sessionPage({ params: [id], query, signal }) {
  const watch = await Watch.open(id, signal);
  const tabs = tabsOf(watch.session);
  const [head, panel, figures] = [
    h("div"),
    h(".panel", { role: "tabpanel" }),
    h("aside.figures-side", { "aria-label": "Figures" }),
  ];
  let shown, context;

  async function show(wanted, options = {}) {
    const [name, , open] = tabs.find(([each]) => each === wanted) ?? tabs[0];
    shown?.abort();
    const within = AbortSignal.any([signal, (shown = new AbortController()).signal]);
    history.replaceState(null, "", location.pathname);
    remember({ tab: name !== "transcript" && name, ...options });
    tabs.forEach(([each], index) => (buttons[index].ariaSelected = String(each === name)));
    const content = await open({ watch, signal: within, show, options }).catch((error) => {
      if (!within.aborted && !("status" in error)) reportError(error);
      return empty("warning", "This cannot be shown", error.message);
    });
    if (within.aborted) return;
    element.dataset.tab = name;
    fill(panel, content);
  }

  const buttons = tabs.map(([name, label], index) =>
    h(
      "button",
      { type: "button", role: "tab", "data-key": index + 1, "data-name": name, onclick: () => show(name) },
      label,
    ),
  );
  const drawFigures = redrawing(figures, () => summary(watch.session, context));
  const updateFigures = ({ usage: { active_seconds, ...usage }, stats, agent, ...rest }) =>
    drawFigures(usage, rest, context);
  const jumpTo = (at) => show(element.dataset.tab === "log" ? "log" : "transcript", { at: String(at) });
  const strip = timeline(watch, jumpTo, (latest) => ((context = latest), updateFigures(watch.session)));
  const element = h(
    ".session",
    head,
    strip,
    h(".session-body", h(".tabs", { role: "tablist" }, buttons), panel, figures),
  );

  const drawHead = redrawing(head, (title, state, canInterrupt) =>
    pageHead(
      { title, back: ["/console/sessions", "Sessions"], badges: statePill(state) },
      sessionActions(watch, canInterrupt),
    ),
  );
  watch.subscribe(signal, (session, { state, activity }) => {
    const isAtWork = session.status !== "idle" || session.wakeful.awaiting.length > 0 || activity.type === "tool";
    drawHead(session.title ?? session.id, state, isAtWork && !session.archived_at);
    updateFigures(session);
  });
  if (watch.session.agent.multiagent) watch.whenGrown(signal, 3000, () => readThreads(watch, signal));
  const { tab, ...options } = query;
  await show(tab, options);
  return element;
}
