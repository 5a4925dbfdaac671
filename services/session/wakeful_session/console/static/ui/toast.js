import { h } from "../lib/dom.js";

const shelf = h(".toasts", { role: "status" });

export function toast(message, tone = "plain") {
  const note = h(".toast", { "data-tone": tone, onclick: () => note.remove() }, message);
  if (!shelf.isConnected) document.body.append(shelf);
  shelf.append(note);
  setTimeout(() => note.remove(), tone === "bad" ? 10_000 : 3500);
}
