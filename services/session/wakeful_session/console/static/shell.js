// What surrounds every page.

import { all, WORKSPACE } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { words } from "./lib/format.js";
import { me } from "./lib/me.js";
import { refresh } from "./lib/router.js";
import { sections } from "./sections.js";
import { showShortcuts } from "./shortcuts.js";
import { brand, signOut } from "./sign-in.js";
import { switchTheme } from "./theme.js";
import { icon } from "./ui/icons.js";
import { button, empty, page, select } from "./ui/parts.js";

async function workspaceChoice() {
  const workspaces = me.role === "operator" ? await all("/v1/wakeful/workspaces") : [];
  if (workspaces.length < 2) return h("span.workspace", { title: "Workspace" }, me.workspace.name);
  return select(
    "Workspace",
    workspaces.map(({ id, name }) => [id, name]),
    me.workspace.id,
    (id) => {
      sessionStorage.setItem(WORKSPACE, id);
      location.assign("/console");
    },
  );
}

function failure(error) {
  document.title = "Wakeful";
  const way = error.isPassing
    ? button("Try again", refresh)
    : h("a.button", { href: "/console" }, "Back to the sessions");
  return page(empty("warning", "This page cannot be shown", error.message, way));
}

/** Returns the function that shows a page, or the error that took its place. */
export async function openShell() {
  const main = h("main", { tabindex: -1 });
  const offline = h(".offline", { role: "status", hidden: true }, "The server cannot be reached. Trying again…");
  const links = sections().map(({ path, name, symbol }) =>
    h("a", { href: `/console/${path}`, "data-section": path }, icon(symbol), name),
  );
  const tool = (label, symbol, action) => button(label, action, { symbol, kind: "quiet", isIconOnly: true });
  const side = h(
    "aside.side",
    h("a.home", { href: "/console" }, brand()),
    h(".where", await workspaceChoice()),
    h("nav", { "aria-label": "Sections" }, links),
    h(
      ".account",
      h(".who", h("b", me.key.name), h("small", me.key.name === me.role ? "Full access" : words(me.role))),
      h("span.on-desks", tool("Keyboard shortcuts", "keyboard", showShortcuts)),
      tool("Switch between light and dark", "contrast", switchTheme),
      tool("Sign out", "leave", signOut),
    ),
  );
  fill(
    document.body,
    h(
      ".shell",
      button("Skip to the page", () => main.focus(), { kind: "skip" }),
      side,
      main,
      offline,
    ),
  );
  // On a phone, not all sections fit.
  const revealCurrent = () =>
    side.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
  new ResizeObserver(revealCurrent).observe(side);
  addEventListener("connection", ({ detail }) => (offline.hidden = detail));

  return (outcome, section) => {
    if (outcome instanceof Error && !("status" in outcome) && outcome.constructor !== Error) reportError(outcome);
    fill(main, outcome instanceof Error ? failure(outcome) : outcome).scrollTo(0, 0);
    for (const each of links) each.ariaCurrent = each.dataset.section === (section || "sessions") ? "page" : null;
    revealCurrent();
    if (!document.querySelector("dialog")) main.focus({ preventScroll: true });
  };
}
