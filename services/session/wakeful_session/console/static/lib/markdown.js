// Turns the server's tree of a Markdown text into elements.

import { post } from "./api.js";
import { h } from "./dom.js";

const MAX_CHARACTERS = 100_000; // of one request
const MAX_TEXTS = 1000;

/** A tree for each text. One that is too long has none. */
export async function parse(texts) {
  const batches = [];
  let room = -1;
  for (const text of new Set(texts.filter((each) => each && each.length <= MAX_CHARACTERS))) {
    if (text.length > room || batches.at(-1).length === MAX_TEXTS) ((room = MAX_CHARACTERS), batches.push([]));
    batches.at(-1).push(text);
    room -= text.length;
  }
  const trees = new Map();
  for (const batch of batches) {
    (await post("/console/markdown", { texts: batch })).trees.forEach((tree, index) => trees.set(batch[index], tree));
  }
  return texts.map((text) => trees.get(text));
}

function element(node) {
  if (typeof node === "string") return node;
  const [tag, attributes, ...children] = node;
  const outward = tag === "a" && { target: "_blank", rel: "noopener noreferrer", title: attributes.href };
  const built = h(tag, { ...attributes, ...outward }, children.map(element));
  return tag === "table" ? h(".scrolls", built) : built;
}

export const markdown = (tree, text) => (tree ? h(".markdown", tree.map(element)) : h(".plain", text));
