// A tool call, with its result.

import { compare, withoutDistantLines } from "../lib/diff.js";
import { h } from "../lib/dom.js";
import { duration, json, secondsBetween, textOf, when } from "../lib/format.js";
import { diff, output, source, tally } from "../ui/code.js";
import { icon } from "../ui/icons.js";
import { pill } from "../ui/parts.js";
import { attachments } from "./content.js";

const SIDES = { client: "A client", job: "Job", project: "Review" };
const FAMILIES = ["agent", "harness", ...Object.keys(SIDES)];

export const CALL_TYPES = [
  ...FAMILIES.map((family) => `${family}.tool_use`),
  "agent.mcp_tool_use",
  "agent.custom_tool_use",
];
export const RESULT_TYPES = [...FAMILIES, "user"]
  .map((family) => `${family}.tool_result`)
  .concat("agent.mcp_tool_result", "user.custom_tool_result");

// For each built-in tool: its icon, and the fields of its input that say most.
const TOOLS = new Map([
  ["bash", ["terminal", "command"]],
  ["job", ["terminal", "command"]],
  ["read", ["file", "file_path"]],
  ["write", ["pencil", "file_path"]],
  ["edit", ["pencil", "file_path"]],
  ["glob", ["search", "pattern"]],
  ["grep", ["search", "pattern"]],
  ["web_search", ["search", "query"]],
  ["web_fetch", ["globe", "url"]],
  ["browser", ["globe", "action", "url"]],
  ["wait", ["clock", "signal", "until"]],
  ["create_agent", ["agent", "agent"]],
]);
const MAX_GIST = 300;

export const answered = ({ data }) => data.tool_use_id ?? data.mcp_tool_use_id ?? data.custom_tool_use_id;
export const isCommand = (call) => toolOf(call)?.[1] === "command" || call.data.name === "provision";

const toolOf = (call) => (/mcp|custom/.test(call.type) ? undefined : TOOLS.get(call.data.name));
const isText = (value) => typeof value === "string";

/** A model can put anything in an input. Whatever has no form of its own here is in `rest`. */
export function describe(call) {
  const { name, input, mcp_server_name: server } = call.data;
  const [symbol, ...fields] = toolOf(call) ?? ["plug"];
  const shown = fields.filter((field) => isText(input[field]));
  const subject = shown.map((field) => input[field]).join(" ");
  let change, written;
  if (symbol === "pencil" && name === "edit" && isText(input.old_string) && isText(input.new_string)) {
    change = compare(input.old_string, input.new_string);
    shown.push("old_string", "new_string");
  } else if (symbol === "pencil" && name === "write" && isText(input.content) && input.content) {
    written = input.content;
    shown.push("content");
  }
  const rest = Object.fromEntries(Object.entries(input).filter(([field]) => !shown.includes(field)));
  return { symbol, name: server ? `${server}: ${name}` : name, subject, change, written, rest };
}

/** `lines` is how many to show before folding. */
export function inputOf({ subject, change, written, rest }, lines, withSubject) {
  return [
    withSubject && subject && h(".input", output(subject, lines)),
    Object.keys(rest).length > 0 && h(".input", output(json(rest), lines)),
    change && diff(withoutDistantLines(change), 2 * lines),
    written && source(written, lines),
  ];
}

export function resultOf(result, isQuiet) {
  const { content, is_error: isError } = result.data;
  const text = textOf(content);
  return [
    text.trim() && (isError || !isQuiet) && h(".result", { class: isError && "failed" }, output(text, 8)),
    attachments(content),
  ];
}

function outcome(call, result, state) {
  if (state === "denied") return pill("Denied", "bad");
  if (state === "awaiting") return pill("Needs you", "warn");
  if (!result)
    return (
      state === "open" && [
        h("span.spinner", { role: "img", "aria-label": "Running" }),
        when(call.processed_at, "elapsed"),
      ]
    );
  const seconds = secondsBetween(call.processed_at, result.processed_at);
  return [result.data.is_error && pill("Failed", "bad"), seconds > 0 && duration(seconds)];
}

/** `live` is the element that shows what it prints, while it runs. */
export function callCard(call, { result, state, live, wasOpen }) {
  const described = describe(call);
  const { symbol, name, subject, change, written, rest } = described;
  const side = SIDES[call.type.split(".")[0]];
  const hasPicture = result?.data.content?.some((block) => block.type === "image");
  const isTelling =
    state !== "awaiting" &&
    side !== SIDES.project &&
    (change || hasPicture || isCommand(call) || result?.data.is_error);
  const gist =
    call.data.label ??
    (subject ||
      Object.entries(rest)
        .map(([field, value]) => `${field}: ${isText(value) ? value : JSON.stringify(value)}`)
        .join(", "));
  // A subject of one line is shown whole in the summary, which then wraps.
  const isWhole = gist === subject && subject.length <= MAX_GIST && !subject.includes("\n");
  const card = h(
    "details.call",
    { open: Boolean(wasOpen || isTelling) },
    h(
      "summary",
      icon(symbol),
      side && pill(side),
      h("b", name),
      h("code.subject", { class: isWhole && "wraps" }, gist.slice(0, MAX_GIST)),
      change && tally(change),
      h("span.outcome", outcome(call, result, state)),
    ),
  );
  function unfold() {
    if (!card.open || card.children.length > 1) return;
    card.append(h(".call-body", inputOf(described, 12, !isWhole), result ? resultOf(result, change || written) : live));
  }
  card.addEventListener("toggle", unfold);
  card.firstChild.addEventListener("click", () => (card.dataset.chosen = ""));
  unfold();
  return card;
}
