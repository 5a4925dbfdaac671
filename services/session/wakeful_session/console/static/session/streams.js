// What is shown before it is in the log: a reply as it is written, and a command's output as it is printed.

import { get, stream } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { coalesced, repeat } from "../lib/live.js";
import { markdown, parse } from "../lib/markdown.js";
import { unlessPassing } from "./watch.js";

const LIVE_CHARACTERS = 20_000;

export function liveOutput(watch, callId, signal) {
  const element = h("pre.output.live");
  let [text, cursor] = ["", ""];
  repeat(signal, 50, async (within) => {
    const answer = await get(`${watch.path}/calls/${callId}/output`, { cursor, wait: 20 }, within);
    const isFollowing = element.scrollHeight - element.scrollTop - element.clientHeight < 20;
    cursor = answer.cursor;
    text = (text + (answer.skipped ? "\n[…]\n" : "") + answer.text).slice(-LIVE_CHARACTERS);
    fill(element, text);
    if (isFollowing) element.scrollTop = element.scrollHeight;
    return answer.has_more;
  });
  return element;
}

/** Keeps `holder` filled with the replies being written. `catchUp` brings the transcript up to date. */
export function followDrafts(watch, holder, signal, catchUp) {
  const drafts = new Map();
  const draw = coalesced(120, async () => {
    const current = [...drafts.values()];
    const texts = current.map((draft) => draft.text);
    const trees = await parse(texts).catch((error) => unlessPassing(error) ?? []);
    current.forEach((draft, index) => fill(draft.element, markdown(trees[index], texts[index])));
  });
  function drop(id) {
    drafts.get(id)?.element.remove();
    drafts.delete(id);
  }
  repeat(signal, 1000, async (within) => {
    if (watch.session.archived_at) return false;
    [...drafts.keys()].forEach(drop);
    for await (const event of stream(`${watch.path}/events/stream`, { event_deltas: ["agent.message"] }, within)) {
      if (event.type === "event_start") {
        drafts.set(event.event.id, { text: "", element: holder.appendChild(h(".draft")) });
      } else if (event.type === "event_delta" && drafts.has(event.event_id)) {
        drafts.get(event.event_id).text += event.delta.content.text;
        draw();
      } else if (event.type === "span.model_request_end") {
        const ended = [...drafts.keys()]; // A reply that broke off is never logged.
        catchUp()
          .catch(unlessPassing)
          .finally(() => ended.forEach(drop));
      }
    }
  });
  return drop;
}
