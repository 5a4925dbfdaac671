import { fill, h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { mayWrite } from "../lib/me.js";
import { message } from "../pages/new-session.js";
import { button } from "../ui/parts.js";

const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export function composer(watch, signal, onSent) {
  if (!mayWrite()) return null;
  const draft = `wakeful.draft.${watch.session.id}`;
  let key = newKey(); // Sending the same text again, after an answer was lost, must not repeat it.

  async function send() {
    const text = field.value;
    if (!text.trim()) return;
    await watch.send(message(text), { "idempotency-key": key });
    if (field.value.startsWith(text)) field.value = field.value.slice(text.length);
    oninput();
    await onSent();
  }

  function oninput() {
    key = newKey();
    sessionStorage.setItem(draft, field.value);
  }

  function onkeydown(event) {
    if (
      event.key !== "Enter" ||
      event.shiftKey ||
      event.isComposing ||
      matchMedia("(hover: none) and (pointer: coarse)").matches
    )
      return;
    event.preventDefault();
    sender.click();
  }

  const field = h("textarea", {
    rows: 1,
    "aria-label": "Message",
    "data-key": "/",
    value: sessionStorage.getItem(draft),
    oninput,
    onkeydown,
  });
  const sender = button("Send", send, { kind: "primary", symbol: "send", isIconOnly: true });
  const queue = h("small.queue", { role: "status" });
  const element = h("div", queue, h(".composer", field, sender));
  watch.subscribe(signal, ({ status, archived_at: isArchived, wakeful: { queued_events: queued } }) => {
    element.hidden = Boolean(isArchived);
    field.placeholder = status === "running" ? "Steer the agent at its next step" : "Message the agent";
    fill(queue, queued > 0 && `${plural(queued, "message")} waiting for the agent's next step`);
  });
  return element;
}
