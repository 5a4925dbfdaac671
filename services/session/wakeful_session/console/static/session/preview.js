// Opens the app in the sandbox. It gets a tab and an origin of its own, since its code is the agent's.

import { post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { textOf } from "../lib/format.js";
import { output } from "../ui/code.js";
import { form } from "../ui/forms.js";
import { button, card } from "../ui/parts.js";
import { projectFolder } from "./features.js";

export async function previewTab({ watch }) {
  const { id, wakeful } = watch.session;
  const [remembered, said] = [`wakeful.port.${id}`, h("div")];
  const fields = [
    {
      name: "port",
      label: "Port",
      type: "number",
      min: 1,
      required: true,
      value: localStorage.getItem(remembered) ?? 8000,
      isHalf: true,
    },
    wakeful.hands.length > 1 && {
      name: "hand",
      label: "Sandbox",
      type: "select",
      options: wakeful.hands.map(({ name }) => [name, name]),
      isHalf: true,
    },
  ];

  async function openApp(values) {
    localStorage.setItem(remembered, values.port);
    const { url, origin } = await post(`${watch.path}/previews`, values);
    open(url, "_blank", "noopener");
    fill(
      said,
      h(
        "p.muted",
        `It is at ${origin}. If no tab opened, `,
        h("a", { href: url, target: "_blank", rel: "noopener" }, "open it here"),
        ".",
      ),
    );
  }

  const printed = h("div");
  async function runInit() {
    const command = `cd '${projectFolder(watch.session).replaceAll("'", "'\\''")}' && bash init.sh`;
    const { content, is_error: isError } = await watch.act("/execute", { name: "bash", input: { command } });
    fill(printed, h(".result", { class: isError && "failed" }, output(textOf(content).trim() || "It has finished.")));
  }

  const about =
    "Open what listens on a port in the sandbox. It runs on an origin of its own, and never sees your sign-in.";
  const restart =
    "A sandbox that idles is stopped, and its programs end. If the project has an init.sh, that starts its app again.";
  return h(
    ".sheet",
    card("Preview the app", h(".inset", h("p.lead", about), form(fields, "Open the preview", openApp), said)),
    card(
      "Is nothing listening?",
      [h("p.inset.muted", restart), printed],
      button("Run init.sh", runInit, { symbol: "play" }),
    ),
  );
}
