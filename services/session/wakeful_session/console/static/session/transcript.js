// The conversation: messages, calls with their results, and what else a reader should know of.

import { fill, h, redrawing } from "../lib/dom.js";
import { clock, moment, textOf, when } from "../lib/format.js";
import { markdown, parse } from "../lib/markdown.js";
import { mayWrite } from "../lib/me.js";
import { output } from "../ui/code.js";
import { icon } from "../ui/icons.js";
import { button, empty, pill } from "../ui/parts.js";
import { fork } from "./actions.js";
import { answered, CALL_TYPES, callCard, isCommand, RESULT_TYPES, resultOf } from "./calls.js";
import { composer } from "./composer.js";
import { attachments } from "./content.js";
import { LogWindow } from "./log-window.js";
import { NOTES } from "./notes.js";
import { requests } from "./requests.js";
import { followDrafts, liveOutput } from "./streams.js";

const TYPES = ["user.message", "agent.message", ...CALL_TYPES, ...RESULT_TYPES, ...Object.keys(NOTES)];
const MAX_LIVE = 2; // Each holds one of the browser's six connections.

function note(event) {
  const [symbol, tone, text, details] = NOTES[event.type](event.data);
  const line = [icon(symbol), h("span", text)];
  return details
    ? h("details.note", { "data-tone": tone }, h("summary", line), output(details))
    : h(".note", { "data-tone": tone }, h("div", line));
}

function body(event) {
  const { content } = event.data;
  if (event.type === "user.message") return h(".said", h(".plain", textOf(content)), attachments(content));
  if (event.type === "agent.message") return markdown(event.tree, textOf(content));
  return NOTES[event.type] ? note(event) : h(".call", resultOf(event)); // a result whose call is further up
}

/** Of the long-running harness's own steps, the transcript has those that check something. The log has all. */
const isChore = ({ type, data }) => type === "project.tool_use" && !/^(check|start) /.test(data.label);

export async function transcriptTab({ watch, signal, show, options: { at, thread } }) {
  const [lives, chores] = [new Map(), new Set()];
  const [drafts, doing, blank] = [h("div"), h(".doing", { role: "status" }), h("div")];
  const threadName = (id) => watch.threadNames?.get(id) ?? "Helper";

  /** `last` is the event that the row ends with: its files and its fork are as of that one. */
  function entry(event, isNamed, content, last = event) {
    const tool = (label, symbol, action) => button(label, action, { symbol, kind: "quiet", isIconOnly: true });
    return h(
      "article.entry",
      { "data-type": event.type, "data-position": event.position, "data-row": true, tabindex: -1 },
      h(
        "time",
        { datetime: event.processed_at, title: `${moment(event.processed_at)}, event ${event.position}` },
        clock(event.processed_at),
      ),
      h(
        ".entry-body",
        { class: event.thread_id && !thread && "of-thread" },
        isNamed && h(".thread", pill(threadName(event.thread_id), "accent")),
        content,
      ),
      h(
        ".entry-tools",
        tool("Files at this point", "folder", () =>
          show("files", { event: last.id, since: last !== event && event.id }),
        ),
        mayWrite() && tool("Fork from here", "fork", () => fork(watch, last)),
      ),
    );
  }

  function keepLive(ids) {
    for (const [id, { ending }] of lives) if (!ids.includes(id)) (ending.abort(), lives.delete(id));
    for (const id of ids.filter((each) => !lives.has(each))) {
      const ending = new AbortController();
      lives.set(id, { ending, element: liveOutput(watch, id, AbortSignal.any([signal, ending.signal])) });
    }
  }

  function rowsOf(events) {
    const { archived_at: isArchived, wakeful } = watch.session;
    const results = new Map(
      events.filter((event) => RESULT_TYPES.includes(event.type)).map((result) => [answered(result), result]),
    );
    const calls = new Map(events.filter((event) => CALL_TYPES.includes(event.type)).map((call) => [call.id, call]));
    const denied = new Set(
      events.filter(({ type, data }) => type === "user.tool_confirmation" && data.result === "deny").map(answered),
    );
    function stateOf(call) {
      if (denied.has(call.id) || call.data.evaluated_permission === "deny") return "denied";
      if (results.has(call.id) || !view.isAtEnd || isArchived) return "closed";
      return wakeful.awaiting.includes(call.id) && !call.data.wakeful?.runs_on ? "awaiting" : "open";
    }
    const isFollowed = (call) =>
      stateOf(call) === "open" &&
      isCommand(call) &&
      !call.data.wakeful?.runs_on &&
      !/^(harness|project)/.test(call.type);
    keepLive(
      [...calls.values()]
        .filter(isFollowed)
        .sort((a, b) => (a.type === "job.tool_use") - (b.type === "job.tool_use"))
        .slice(0, MAX_LIVE)
        .map((call) => call.id),
    );
    fill(
      blank,
      !events.length &&
        empty(
          "send",
          "Nothing has been said yet",
          mayWrite() && !isArchived && "Send a message to set the agent to work.",
        ),
    );
    return events
      .filter(
        (event) =>
          !(RESULT_TYPES.includes(event.type) && (calls.has(answered(event)) || event.type === "project.tool_result")),
      )
      .map((event, index, rows) => {
        const named =
          !thread && event.thread_id && event.thread_id !== rows[index - 1]?.thread_id && threadName(event.thread_id);
        if (!calls.has(event.id))
          return { key: event.id, version: named, draw: () => entry(event, named, body(event)) };
        const parts = { result: results.get(event.id), state: stateOf(event), live: lives.get(event.id)?.element };
        const draw = (old) =>
          entry(
            event,
            named,
            callCard(event, { ...parts, wasOpen: old?.querySelector(".call[data-chosen]")?.open }),
            parts.result,
          );
        return { key: event.id, version: `${parts.state} ${parts.result?.id} ${Boolean(parts.live)} ${named}`, draw };
      });
  }

  async function prepare(events) {
    events.filter(isChore).forEach(({ id }) => chores.add(id));
    const isWanted = (event) =>
      !chores.has(event.id) && !chores.has(answered(event)) && (!thread || (event.thread_id ?? "main") === thread);
    const kept = events.filter((event) => isWanted(event) && (NOTES[event.type]?.(event.data) ?? !NOTES[event.type]));
    const replies = kept.filter((event) => event.type === "agent.message");
    (await parse(replies.map((reply) => textOf(reply.data.content)))).forEach(
      (tree, index) => (replies[index].tree = tree),
    );
    replies.forEach((reply) => dropDraft?.(reply.id));
    return kept;
  }

  const view = new LogWindow({
    watch,
    signal,
    types: TYPES,
    prepare,
    rowsOf,
    label: "Transcript",
    tail: [blank, drafts, doing],
  });
  const dropDraft = (thread ?? "main") === "main" ? followDrafts(watch, drafts, signal, () => view.grow()) : null;
  await view.open(/^\d+$/.test(at) ? Number(at) : undefined);
  watch.whenGrown(signal, 0, () => view.grow());
  watch.addEventListener("threads", () => view.draw(), { signal });
  const drawDoing = redrawing(
    doing,
    (isShown, { text, since }) => isShown && [h("span.spinner"), text, when(since, "elapsed")],
  );
  watch.subscribe(signal, ({ status }, { activity }) =>
    drawDoing(status === "running" && ["model", "queued"].includes(activity.type), activity),
  );

  const filter =
    thread &&
    h(
      ".banner",
      `Only the thread of ${thread === "main" ? watch.session.agent.name : threadName(thread)}`,
      button("Show all", () => show("transcript")),
    );
  return h(
    ".transcript",
    filter,
    view.element,
    h(
      ".dock",
      requests(watch, signal),
      composer(watch, signal, () => view.open()),
    ),
  );
}
