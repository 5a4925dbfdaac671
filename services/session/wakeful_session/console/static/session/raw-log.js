// Every event, the private ones too, as it is stored.

import { h } from "../lib/dom.js";
import { clock, json } from "../lib/format.js";
import { mayWrite } from "../lib/me.js";
import { output } from "../ui/code.js";
import { button, copyable } from "../ui/parts.js";
import { fork } from "./actions.js";
import { LogWindow } from "./log-window.js";

export async function rawLogTab({ watch, signal, show, options: { at } }) {
  function row(event) {
    const head = [
      h("span.number", event.position),
      h("time", clock(event.processed_at)),
      h("b", event.type),
      h("span.gist", JSON.stringify(event.data).slice(1, -1).slice(0, 200)),
    ];
    const element = h("details.raw", { "data-position": event.position }, h("summary", { "data-row": true }, head));
    const tools = () =>
      h(
        ".toolbar",
        copyable(event.id),
        h(
          ".actions",
          button("Files", () => show("files", { event: event.id })),
          mayWrite() && button("Fork from here", () => fork(watch, event)),
        ),
      );
    element.addEventListener("toggle", () => element.append(h("div", tools(), output(json(event.data), 40))), {
      once: true,
    });
    return element;
  }
  const view = new LogWindow({
    watch,
    signal,
    label: "Log",
    rowsOf: (events) => events.map((event) => ({ key: event.id, draw: () => row(event) })),
  });
  await view.open(/^\d+$/.test(at) ? Number(at) : undefined);
  watch.whenGrown(signal, 200, () => view.grow());
  return view.element;
}
