// A page takes part by giving an element `data-key`, or `data-row` for j and k. No single key approves or destroys.

import { h } from "./lib/dom.js";
import { go } from "./lib/router.js";
import { sections } from "./sections.js";
import { dialog } from "./ui/forms.js";
import { button } from "./ui/parts.js";

const HELP = [
  ["/", "Search, or write to the agent"],
  ["n", "New"],
  ["j k", "Next and previous row"],
  ["1 … 7", "A session's tabs"],
  ["Esc", "Leave a field or a dialog"],
  ["?", "This list"],
];

export function showShortcuts() {
  const all = [...HELP, ...sections().map(({ key, name }) => [`g ${key}`, name])];
  const line = ([keys, text]) =>
    h(
      "div",
      h(
        "dt",
        keys.split(" ").map((key) => (key === "…" ? key : h("kbd", key))),
      ),
      h("dd", text),
    );
  dialog("Keyboard shortcuts", (close) => [h("dl.shortcuts", all.map(line)), h("footer", button("Close", close))]);
}

const shown = (selector) => [...document.querySelectorAll(selector)].filter((element) => element.checkVisibility());

function step(by) {
  const rows = shown("main [data-row], main .table td:first-child > a");
  const at = rows.findIndex((row) => row.contains(document.activeElement));
  (at < 0 ? rows.at(by > 0 ? 0 : -1) : rows[at + by])?.focus();
}

export function listenForShortcuts() {
  let previous;
  addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.metaKey || event.ctrlKey || event.altKey || document.querySelector("dialog")) return;
    if (target.matches("input, textarea, select")) return key === "Escape" && target.blur();
    const section = previous === "g" && sections().find((each) => each.key === key);
    const element = shown("[data-key]").find((each) => each.dataset.key === key);
    previous = key;
    if (section) go(`/console/${section.path}`);
    else if (key === "?") showShortcuts();
    else if (key === "j" || key === "k") step(key === "j" ? 1 : -1);
    else if (element) (element.focus(), element.click());
    else return;
    event.preventDefault();
  });
}
