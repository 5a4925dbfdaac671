// The egress audit: each decision of the vault proxy.

import { h } from "../lib/dom.js";
import { plural, recent, words } from "../lib/format.js";
import { icon } from "../ui/icons.js";
import { button, empty, listing, pill } from "../ui/parts.js";

const TONES = { allowed: "good", refused: "bad", unreachable: "warn" };

const COLUMNS = [
  [
    "Request",
    (each) => [
      h("code", `${each.method} ${each.host}:${each.port}${each.path ?? ""}`),
      each.reason && h("small", each.reason),
    ],
    "main",
  ],
  ["Outcome", ({ outcome }) => pill(words(outcome), TONES[outcome])],
  ["From", ({ purpose }) => (purpose === "mcp" ? "MCP" : words(purpose))],
  [
    "Credentials",
    ({ credential_ids: ids }) =>
      ids?.length ? h("span", { title: ids.join(", ") }, icon("lock"), ` ${plural(ids.length, "credential")}`) : "None",
  ],
  ["Time", ({ decided_at: time }) => recent(time), "end"],
];

export async function networkTab({ watch, signal, show }) {
  const nothing = empty(
    "globe",
    "Nothing has left the sandbox",
    "Each request to the outside is listed here, whether it was allowed or refused.",
  );
  const head = h(
    ".toolbar",
    h("span.muted", "Every request to the outside, oldest first."),
    h(
      ".actions",
      button("Refresh", () => show("network")),
    ),
  );
  return h(".sheet", head, h(".card", await listing(`${watch.path}/egress`, { limit: 200 }, COLUMNS, nothing, signal)));
}
