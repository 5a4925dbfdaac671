import { all } from "../lib/api.js";
import { h, redrawing } from "../lib/dom.js";
import { compact, dollars, duration, words } from "../lib/format.js";
import { mayWrite } from "../lib/me.js";
import { button, pill, table } from "../ui/parts.js";

const TONES = { running: "good", rescheduling: "accent" };

/** Also tells the transcript their names. */
export async function readThreads(watch, signal) {
  const threads = await all(`${watch.path}/threads`, {}, signal);
  function nameOf(thread) {
    const namesakes = threads.filter(({ agent }) => agent.name === thread.agent.name);
    return namesakes.length > 1 ? `${thread.agent.name} ${namesakes.indexOf(thread) + 1}` : thread.agent.name;
  }
  watch.threadNames = new Map(threads.map((thread) => [thread.id, nameOf(thread)]));
  watch.dispatchEvent(new Event("threads"));
  return threads;
}

export async function threadsTab({ watch, signal, show }) {
  const element = h(".card");
  const actions = ({ id, parent_thread_id: parent, status }) => [
    mayWrite() &&
      status === "running" &&
      button("Interrupt", () => watch.send({ type: "user.interrupt", session_thread_id: id })),
    button("Read", () => show("transcript", { thread: parent ? id : "main" })),
  ];
  const columns = [
    [
      "Agent",
      (thread) => [
        h("b", watch.threadNames.get(thread.id)),
        h("small", thread.parent_thread_id ? thread.agent.model.id : "Coordinator"),
      ],
      "main",
    ],
    ["Status", ({ status }) => pill(words(status), TONES[status])],
    ["At work", ({ stats }) => duration(stats.active_seconds), "end"],
    ["Tokens out", ({ usage }) => compact(usage.output_tokens), "end"],
    ["Spend", ({ usage }) => dollars(usage.list_cost.amount / 100), "end"],
    ["", actions, "tools"],
  ];
  const draw = redrawing(element, (threads) => table(columns, threads));
  const load = async () => draw(await readThreads(watch, signal));
  await load();
  watch.whenGrown(signal, 2000, load);
  return h(".sheet", element);
}
