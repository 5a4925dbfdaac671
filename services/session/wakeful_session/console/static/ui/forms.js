// Forms and dialogs. They check nothing themselves: the API's own refusal is shown, and what was typed stays.

import { fill, h } from "../lib/dom.js";
import { json } from "../lib/format.js";
import { button, copyable, notice, select } from "./parts.js";

let serial = 0;

function control({ type = "text", label, value, options, rows, suggestions, required, placeholder, min, step }) {
  const common = { required, placeholder, autocomplete: "off", spellcheck: String(type === "area") };
  if (type === "select") return select(label, options, value);
  if (type === "checks") {
    const check = ([each, text]) =>
      h("label.check", h("input", { type: "checkbox", value: each, checked: value?.includes(each) }), text);
    return h(".checks", { role: "group", "aria-label": label }, options.map(check));
  }
  if (["area", "code", "json", "lines"].includes(type)) {
    const text = type === "json" ? json(value) : type === "lines" ? value?.join("\n") : value;
    return h("textarea", { ...common, rows: rows ?? 4, class: type !== "area" && "mono", value: text });
  }
  const list = suggestions && `suggestions-${++serial}`;
  const input = h("input", { ...common, type, value, list, min, step });
  return list
    ? h(
        "span.suggests",
        input,
        h(
          "datalist",
          { id: list },
          suggestions.map((each) => h("option", { value: each })),
        ),
      )
    : input;
}

function read({ type, label, value: original }, holder) {
  if (type === "checks") return [...holder.querySelectorAll(":checked")].map((box) => box.value);
  const { value } = holder.querySelector("input, select, textarea");
  if (type === "lines")
    return value
      .split("\n")
      .map((line) => line.trim())
      .filter(Boolean);
  if (type === "number") return value ? Number(value) : null;
  // A browser turns every line ending into LF.
  if (type === "code" || type === "area") return original?.includes("\r\n") ? value.replaceAll("\n", "\r\n") : value;
  if (type !== "json") return value.trim();
  try {
    return JSON.parse(value.trim() || "{}");
  } catch (error) {
    throw new Error(`${label}: ${error.message}`);
  }
}

function field(spec) {
  const input = control(spec);
  const labelled = h(spec.type === "checks" ? "div" : "label", h("span.name", spec.label), input);
  const body = [labelled, spec.hint && h("small", spec.hint)];
  return spec.isFolded
    ? h("details.field", h("summary", spec.label), body)
    : h(".field", { class: spec.isHalf && "half" }, body);
}

/** A field with `shownIf: [name, ...values]` is there only while that other field has one of those values. */
export function form(specs, submitLabel, submit, { kind = "primary", buttons } = {}) {
  const fields = specs.filter(Boolean).map((spec) => [spec, field(spec)]);
  const problem = h(".problem", { role: "alert" });
  const sender = h("button.button", { class: kind }, submitLabel);
  const valueOf = (name) => read(...fields.find(([spec]) => spec.name === name));

  function reveal() {
    for (const [{ shownIf }, holder] of fields.filter(([spec]) => spec.shownIf)) {
      holder.hidden = !shownIf.slice(1).includes(valueOf(shownIf[0]));
      holder.querySelectorAll("input, select, textarea").forEach((each) => (each.disabled = holder.hidden));
    }
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (sender.ariaBusy) return;
    sender.ariaBusy = "true";
    fill(problem);
    try {
      await submit(
        Object.fromEntries(
          fields.filter(([, holder]) => !holder.hidden).map(([spec, holder]) => [spec.name, read(spec, holder)]),
        ),
      );
    } catch (error) {
      fill(problem, notice("bad", error.message)).scrollIntoView({ block: "nearest" });
    }
    sender.ariaBusy = null;
  }

  const onkeydown = (event) =>
    event.key === "Enter" && (event.metaKey || event.ctrlKey) && event.currentTarget.requestSubmit();
  reveal();
  return h(
    "form.form",
    { onsubmit, onkeydown, onchange: reveal },
    fields.map(([, holder]) => holder),
    problem,
    h("footer", buttons, sender),
  );
}

/** `draw` is given the function that closes it. */
export function dialog(title, draw, isWide) {
  const element = h("dialog", { class: isWide && "wide", "aria-label": title, onclose: () => element.remove() });
  document.body.append(
    fill(
      element,
      h("h2", title),
      draw(() => element.close()),
    ),
  );
  element.showModal();
}

export function ask({ title, text, fields = [], submitLabel = "Save", kind, isWide }, submit) {
  const draw = (close) => [
    text && h("p.lead", text),
    form(fields, submitLabel, async (values) => (await submit(values), close()), {
      kind,
      buttons: button("Cancel", close),
    }),
  ];
  dialog(title, draw, isWide);
}

export const confirm = (verb, name, text, act) =>
  ask({ title: `${verb} ${name}?`, text, submitLabel: verb, kind: "danger" }, act);

export function showSecret(title, secret) {
  dialog(title, (close) => [
    h("p.lead", "Copy it now. It is not shown again."),
    h(".secret", copyable(secret)),
    h("footer", button("Done", close, { kind: "primary" })),
  ]);
}
