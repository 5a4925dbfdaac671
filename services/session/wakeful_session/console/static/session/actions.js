// What a person can do to a whole session.

import { download, post } from "../lib/api.js";
import { budgetOfDollars, dollars, moment } from "../lib/format.js";
import { mayWrite } from "../lib/me.js";
import { go } from "../lib/router.js";
import { modelField } from "../pages/agent-form.js";
import { budgetField } from "../pages/new-session.js";
import { archiveItem, deleteItem } from "../pages/resource.js";
import { ask } from "../ui/forms.js";
import { button, menu } from "../ui/parts.js";
import { toast } from "../ui/toast.js";

/** From the last event, unless `event` names another. */
export async function fork({ session, path }, event) {
  const from = event ? `event ${event.position} (${moment(event.processed_at)})` : "the latest event";
  const text = `A new session starts with the conversation and the files as of ${from}. This one is not changed.`;
  const fields = [
    { name: "title", label: "Title", value: `Fork of ${[...(session.title ?? session.id)].slice(0, 480).join("")}` },
    { ...(await modelField(session.agent.model.id)), isHalf: false },
  ];
  ask({ title: "Fork this session", text, fields, submitLabel: "Fork" }, async ({ title, model }) => {
    const { id } = await post(`${path}/fork`, {
      event_id: event?.id,
      title,
      model: model === session.agent.model.id ? undefined : model,
    });
    await go(`/console/sessions/${id}`);
  });
}

export function setBudget(watch) {
  const { budget, wakeful } = watch.session;
  const fields = [{ ...budgetField(budget), placeholder: "No limit" }];
  ask({ title: "Budget", text: `It has spent ${dollars(wakeful.cost_usd)}.`, fields }, (values) =>
    watch.act("", { budget: budgetOfDollars(values.budget) }),
  );
}

export const wake = async (watch) => toast((await watch.act("/wake")).message);

function rename(watch) {
  ask(
    { title: "Rename this session", fields: [{ name: "title", label: "Title", value: watch.session.title }] },
    (values) => watch.act("", values),
  );
}

async function compact(watch) {
  toast(
    (await watch.act("/compact")).started
      ? "The context is being summarised."
      : "The context will be summarised before the next request.",
  );
}

export function sessionActions(watch, canInterrupt) {
  const { id, archived_at: isArchived } = watch.session;
  const ofLiveOnes = [
    ["Rename", () => rename(watch)],
    ["Set the budget", () => setBudget(watch)],
    ["Wake", () => wake(watch)],
    ["Summarise the context", () => compact(watch)],
  ];
  const exportIt = () => download(`${watch.path}/export`, {}, `${id}.tar`);
  if (!mayWrite()) return button("Export", exportIt);
  return [
    canInterrupt && button("Interrupt", () => watch.send({ type: "user.interrupt" }), { symbol: "stop" }),
    menu([
      ...(isArchived ? [] : ofLiveOnes),
      ["Fork", () => fork(watch)],
      ["Export", exportIt],
      !isArchived && archiveItem(watch.path, "this session", "It can then be read and forked, but not continued."),
      deleteItem(watch.path, "this session", "Its log and its files are deleted.", "/console/sessions"),
    ]),
  ];
}
