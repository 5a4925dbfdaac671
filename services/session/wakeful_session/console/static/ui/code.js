// Output, files and differences. What is long shows its start, and the rest on request.

import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { button } from "./parts.js";

const STEP = 2000;

function inSteps(holder, items, first, draw) {
  let shown = 0;
  const more = button("", () => extend(STEP), { kind: "rest" });
  function extend(by) {
    holder.append(...draw(items.slice(shown, shown + by), shown));
    shown += by;
    if (shown >= items.length) return more.remove();
    more.textContent = `Show ${count(Math.min(STEP, items.length - shown))} more lines`;
  }
  const element = h(".code", holder, more);
  extend(items.length <= first + 3 ? items.length : first);
  return element;
}

export function output(text, first = 12) {
  return inSteps(h("pre.output"), text.trimEnd().split("\n"), first, (lines) => [h("span", `${lines.join("\n")}\n`)]);
}

export function source(text, first = STEP) {
  const draw = (lines, before) =>
    lines.map((line, index) =>
      h(".line", h("span.number", before + index + 1), h("span.text", line.replace(/\r$/, ""))),
    );
  return inSteps(h(".lines"), text.replace(/\n$/, "").split("\n"), first, draw);
}

export function diff(lines, first = STEP) {
  const isNumbered = lines.some((line) => "old" in line);
  const draw = (line) =>
    h(
      ".line",
      { "data-sign": line.sign },
      isNumbered && [h("span.number", line.old), h("span.number", line.new)],
      h("span.sign", line.sign.replace("@", " ")),
      h("span.text", line.text),
    );
  return inSteps(h(".lines.diff"), lines, first, (some) => some.map(draw));
}

export function tally(lines) {
  const [added, removed] = ["+", "-"].map((sign) => lines.filter((line) => line.sign === sign).length);
  return h("span.tally", added > 0 && h("ins", `+${added}`), removed > 0 && h("del", `−${removed}`));
}
