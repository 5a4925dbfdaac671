// What the session needs from a person. It stays in view wherever the transcript is scrolled to.

import { get } from "../lib/api.js";
import { exact, h, keyed, redrawing } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { mayWrite } from "../lib/me.js";
import { ask } from "../ui/forms.js";
import { icon } from "../ui/icons.js";
import { button, muted } from "../ui/parts.js";
import { setBudget, wake } from "./actions.js";
import { answered, describe, inputOf } from "./calls.js";

const MAX_SHOWN = 10;
const [LINES_IN_VIEW, CHARACTERS_IN_VIEW] = [8, 400]; // on a phone

const request = (title, actions, body) =>
  h(
    "section.request",
    h("header", icon("warning"), h("b", title), h(".actions", mayWrite() ? actions : muted("Your key can only read."))),
    body && h(".request-body", body),
  );

/** Many browsers show no scroll bar, so a long input says that it goes on. */
function wholeInput(call) {
  const text = JSON.stringify(call.data.input);
  const input = JSON.parse(text, (_, value) => (typeof value === "string" ? exact(value) : value));
  const parts = inputOf(describe({ ...call, data: { ...call.data, input } }), 1000, true);
  const isLong = text.split("\\n").length > LINES_IN_VIEW || text.length > CHARACTERS_IN_VIEW;
  return [isLong && h("p.inset.muted", `This has ${plural(text.length, "character")}. Read to its end.`), parts];
}

function approval(watch, call) {
  const described = describe(call);
  const confirm = (fields) => watch.send({ type: "user.tool_confirmation", tool_use_id: call.id, ...fields });
  const fields = [{ name: "reason", label: "Tell the agent why", type: "area", rows: 3, placeholder: "Optional" }];
  const deny = () =>
    ask({ title: `Deny ${described.name}`, fields, submitLabel: "Deny", kind: "danger" }, ({ reason }) =>
      confirm({ result: "deny", deny_message: reason.trim() || undefined }),
    );
  const actions = [
    button("Deny", deny),
    button("Approve", () => confirm({ result: "allow" }), { kind: "primary", symbol: "check" }),
  ];
  return request(`Allow ${described.name}?`, actions, wholeInput(call));
}

function question(watch, call) {
  const described = describe(call);
  const fields = [
    { name: "text", label: "Result", type: "area", required: true },
    { name: "flags", label: "Kind", type: "checks", options: [["error", "It is an error"]] },
  ];
  const answer = () =>
    ask({ title: `Answer ${described.name}`, fields, submitLabel: "Send result" }, ({ text, flags }) =>
      watch.send({
        type: "user.custom_tool_result",
        custom_tool_use_id: call.id,
        content: [{ type: "text", text }],
        is_error: flags.length > 0,
      }),
    );
  return request(
    `${described.name} waits for a result`,
    button("Answer", answer, { kind: "primary" }),
    wholeInput(call),
  );
}

async function needsApproval(watch, call) {
  if (call.data.evaluated_permission !== "ask") return false;
  const { data } = await get(
    `${watch.path}/log`,
    { start: call.position, types: ["user.tool_confirmation"] },
    watch.signal,
  );
  return !data.some((confirmation) => answered(confirmation) === call.id);
}

export function requests(watch, signal) {
  const [calls, stop] = [h("div"), h("div")];
  const drawCalls = keyed(calls);
  watch.whenGrown(signal, 0, async () => {
    const ids = watch.session.archived_at ? [] : watch.session.wakeful.awaiting.slice(0, MAX_SHOWN);
    const rows = ids.map(async (id) => {
      const call = await watch.event(id);
      const draw = (await needsApproval(watch, call)) ? approval : call.type === "agent.custom_tool_use" && question;
      return draw && { key: id, version: draw, draw: () => draw(watch, call) };
    });
    drawCalls((await Promise.all(rows)).filter(Boolean));
  });
  const drawStop = redrawing(stop, ({ type, text }) => [
    type === "budget" &&
      request(
        text,
        button("Raise the budget", () => setBudget(watch), { kind: "primary" }),
      ),
    type === "error" &&
      request(
        text,
        button("Wake", () => wake(watch), { kind: "primary", symbol: "play" }),
      ),
  ]);
  watch.subscribe(signal, (_, standing) => drawStop(standing.activity));
  return h(".requests", { "aria-live": "polite" }, calls, stop);
}
