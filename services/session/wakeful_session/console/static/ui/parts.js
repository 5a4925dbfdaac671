// The small pieces that pages are made of.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { icon } from "./icons.js";
import { toast } from "./toast.js";

/** It is busy until `action` has ended. A failure becomes a toast, in main.js. */
export function button(label, action, { kind, symbol, isIconOnly, ...attributes } = {}) {
  async function onclick(event) {
    event.preventDefault();
    // The second half of a double click could approve whatever has taken the first call's place.
    if (element.ariaBusy || (kind === "primary" && event.detail > 1)) return;
    element.ariaBusy = "true";
    try {
      await action();
    } finally {
      element.ariaBusy = null;
    }
  }
  const named = isIconOnly && { "aria-label": label, title: label };
  const classes = [kind, isIconOnly && "square"].filter(Boolean).join(" ");
  const element = h(
    "button.button",
    { type: "button", class: classes, onclick, ...named, ...attributes },
    symbol && icon(symbol),
    !isIconOnly && label,
  );
  return element;
}

/** Items are `[label, action, kind]`. */
export function menu(items, label = "More actions") {
  const present = items.filter(Boolean);
  const choice = ([text, action, kind]) =>
    h("button", { type: "button", class: kind, onclick: () => (list.hidePopover(), action()) }, text);
  const list = h(".menu", { popover: "auto" }, present.map(choice));
  function place() {
    const { top, bottom, right } = opener.getBoundingClientRect();
    const isLow = bottom + 36 * present.length > innerHeight;
    list.style.inset = `${isLow ? "auto" : `${bottom + 4}px`} ${innerWidth - right}px ${isLow ? `${innerHeight - top + 4}px` : "auto"} auto`;
  }
  const opener = h(
    "button.button.square",
    { type: "button", "aria-label": label, title: label, onclick: place },
    icon("more"),
  );
  opener.popoverTargetElement = list;
  return present.length > 0 && h("span.menu-holder", opener, list);
}

export const pill = (label, tone = "plain") => h("span.pill", { "data-tone": tone }, label);
export const muted = (...content) => h("span.muted", content);
export const link = (href, ...content) => h("a", { href }, content);
export const notice = (tone, ...content) =>
  h(".notice", { "data-tone": tone }, icon(tone === "plain" ? "info" : "warning"), h("div", content));

export function meter(ratio, label, tone = "accent") {
  const share = Math.round(Math.min(1, ratio || 0) * 100);
  return h(
    ".meter",
    { role: "progressbar", "aria-label": label, "aria-valuenow": share, "data-tone": tone },
    h("i", { style: { width: `${share}%` } }),
  );
}

export function copyable(text) {
  const code = h("code", text);
  async function copy() {
    getSelection().selectAllChildren(code);
    await navigator.clipboard?.writeText(text); // There is none without HTTPS.
    toast(navigator.clipboard ? "Copied." : "Selected. Copy it with your keyboard.");
  }
  return h("span.copyable", code, button("Copy", copy, { symbol: "copy", kind: "quiet", isIconOnly: true }));
}

export function pageHead({ title, lead, back, badges }, ...actions) {
  document.title = `${title} · Wakeful`;
  return h(
    "header.page-head",
    h(
      ".titles",
      back && h("a.back", { href: back[0] }, back[1]),
      h(".title-line", h("h1", title), badges),
      lead && h("p.lead", lead),
    ),
    h(".actions", actions),
  );
}

export const page = (...content) => h(".page", content);
export const card = (title, content, ...actions) =>
  h("section.card", h("header", h("h2", title), h(".actions", actions)), content);
export const empty = (symbol, title, text, ...actions) =>
  h(".empty", icon(symbol), h("h3", title), text && h("p", text), actions);

/** Pairs of a name and a value. Those without a value are left out. */
export function facts(pairs) {
  return h(
    "dl.facts",
    pairs.filter((pair) => pair?.[1]).map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

function row(columns, item) {
  return h(
    "tr",
    columns.map(([name, cell, kind]) => h("td", { class: kind, "data-label": name }, cell(item))),
  );
}

/** Columns are `[heading, item => content, class]`. */
export function table(columns, items) {
  const headings = columns.map(([name, , kind]) => h("th", { class: kind }, name));
  return h(
    "table.table",
    h("thead", h("tr", headings)),
    h(
      "tbody",
      items.map((item) => row(columns, item)),
    ),
  );
}

/** The first page of a list, with a button for the next. */
export async function listing(path, query, columns, whenEmpty, signal) {
  let answer = await get(path, { limit: 50, ...query }, signal);
  if (!answer.data.length) return whenEmpty;
  const shown = table(columns, answer.data);
  async function extend() {
    answer = await get(path, { limit: 50, ...query, page: answer.next_page }, signal);
    shown.tBodies[0].append(...answer.data.map((item) => row(columns, item)));
    more.hidden = !answer.next_page;
  }
  const more = h(".more", { hidden: !answer.next_page }, button("Show more", extend));
  return h(".listing", shown, more);
}

/** Options are `[value, label]`. */
export function select(label, options, value, onchange) {
  const choices = options.map(([each, text]) => h("option", { value: each }, text));
  return h(
    "select",
    {
      "aria-label": label,
      value: value ?? options[0]?.[0],
      onchange: onchange && ((event) => onchange(event.target.value)),
    },
    choices,
  );
}

export function segments(label, options, value, onchange) {
  const choice = ([each, text]) =>
    h("button", { type: "button", "aria-pressed": String(each === value), onclick: () => onchange(each) }, text);
  return h(".segments", { role: "group", "aria-label": label }, options.map(choice));
}
