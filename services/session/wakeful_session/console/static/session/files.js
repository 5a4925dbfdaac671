// The saved files as they were at any event, and what changed between two.

import { download, get, request } from "../lib/api.js";
import { parseUnified } from "../lib/diff.js";
import { fill, h } from "../lib/dom.js";
import { bytes, recent } from "../lib/format.js";
import { mayWrite } from "../lib/me.js";
import { remember } from "../lib/router.js";
import { diff, source, tally } from "../ui/code.js";
import { icon } from "../ui/icons.js";
import { button, empty, muted, pill, segments, select } from "../ui/parts.js";
import { fork } from "./actions.js";
import { picture } from "./content.js";

const WORKSPACE = "/workspace";
const MAX_TEXT_BYTES = 1_000_000;
const MAX_IMAGE_BYTES = 10_000_000;
const RECENT_SAVES = 200;
// No SVG: that is a document, and is shown as its text.
const IMAGES = new Map(Object.entries({ png: "png", jpg: "jpeg", jpeg: "jpeg", gif: "gif", webp: "webp" }));
const TONES = { added: "good", modified: "warn", deleted: "bad" };

const baseName = (path) => path.slice(path.lastIndexOf("/") + 1);

function dataAddress(blob) {
  return new Promise((resolve) =>
    Object.assign(new FileReader(), { onload: (event) => resolve(event.target.result) }).readAsDataURL(blob),
  );
}

async function contentOf(route, query, file, signal) {
  const image = IMAGES.get(file.path.split(".").pop().toLowerCase());
  if (file.type === "symlink") return empty("file", "A link", `It points to ${file.target}`);
  if (!file.size) return empty("file", "This file is empty");
  if (file.size > (image ? MAX_IMAGE_BYTES : MAX_TEXT_BYTES))
    return empty("file", "Too large to show", "You can download it.");
  const blob = await (await request("GET", `${route}/content`, { query, signal })).blob();
  if (image) return picture(await dataAddress(new Blob([blob], { type: `image/${image}` })));
  const text = await blob.text();
  return text.includes("\0") ? empty("file", "Not a text file", "You can download it.") : source(text);
}

export async function filesTab({ watch, signal, options }) {
  const route = `${watch.path}/files`;
  const state = { view: options.since ? "changes" : "all", folder: WORKSPACE, ...options };
  const [bar, list, viewer] = [h(".toolbar"), h("nav.file-list", { "aria-label": "Files" }), h(".viewer")];
  const named = await Promise.all([state.event, state.since].filter(Boolean).map((id) => watch.event(id)));
  const saves = (await get(`${watch.path}/log`, { start: -RECENT_SAVES, types: ["sandbox.checkpoint"] }, signal)).data;
  const points = new Map(
    [...saves, ...named].sort((a, b) => b.position - a.position).map((event) => [event.id, event]),
  );
  const at = () => ({ event_id: state.event || null, hand: state.hand });
  const between = () => ({ ...at(), from_event_id: state.since || null });
  let turn;

  function change(changes) {
    remember(Object.assign(state, changes));
    turn?.abort();
    turn = new AbortController();
    return draw(AbortSignal.any([signal, turn.signal]));
  }

  function drawBar() {
    const moments = [...points.values()].map((event) => [
      event.id,
      `Event ${event.position}, ${recent(event.processed_at)}`,
    ]);
    const { hands } = watch.session.wakeful;
    const archive = () =>
      download(`${route}/archive`, { ...at(), path: state.folder }, `${baseName(state.folder) || "files"}.tar`);
    fill(
      bar,
      segments(
        "View",
        [
          ["all", "Browse"],
          ["changes", "Changes"],
        ],
        state.view,
        (view) => change({ view, file: null }),
      ),
      hands.length > 1 &&
        select(
          "Sandbox",
          hands.map(({ name }) => [name, name]),
          state.hand ?? "main",
          (hand) => change({ hand }),
        ),
      state.view === "changes" && [
        select("Since", [["", "The start"], ...moments], state.since || "", (since) => change({ since })),
        muted("to"),
      ],
      select("As of", [["", "Latest"], ...moments], state.event || "", (event) => change({ event })),
      h(
        ".actions",
        button("Download this folder", archive, { symbol: "download", isIconOnly: true }),
        mayWrite() &&
          button("Fork from here", () => fork(watch, points.get(state.event)), { symbol: "fork", isIconOnly: true }),
      ),
    );
  }

  function crumbs() {
    const names = state.folder.split("/").filter(Boolean);
    const crumb = (name, depth) =>
      h(
        "button",
        { type: "button", onclick: () => change({ folder: `/${names.slice(0, depth).join("/")}`, file: null }) },
        name,
      );
    return h(
      ".crumbs",
      crumb("/", 0),
      names.map((name, index) => [index > 0 && "/", crumb(name, index + 1)]),
    );
  }

  function item(file) {
    const isFolder = file.type === "directory";
    const onclick = () => change(isFolder ? { folder: file.path, file: null } : { file: file.path });
    const name = file.path.slice(state.folder.length).replace(/^\//, "");
    const side = file.change ? pill(file.change, TONES[file.change]) : !isFolder && h("small", bytes(file.size));
    return h(
      "button.file",
      { type: "button", "data-row": true, "aria-current": file.path === state.file && "true", title: name, onclick },
      icon(isFolder ? "folder" : "file"),
      h("span", name),
      side,
    );
  }

  async function view(file, within) {
    const query = { ...at(), path: file.path };
    const changed = file.change && (await get(`${route}/diff`, { ...between(), path: file.path }, within));
    const lines = changed?.diff && parseUnified(changed.diff);
    const why = changed?.is_binary
      ? "Not a text file"
      : changed?.is_too_large
        ? "Too large to compare"
        : "Its text has not changed";
    const body = lines ? diff(lines) : changed ? empty("file", why) : await contentOf(route, query, file, within);
    const saver =
      file.type === "file" &&
      file.change !== "deleted" &&
      button("Download", () => download(`${route}/content`, query, baseName(file.path)), {
        symbol: "download",
        kind: "quiet",
      });
    fill(viewer, h("header", h("code", file.path), lines && tally(lines), saver), h(".viewer-body", body));
  }

  async function draw(within) {
    const hadFocus = list.contains(document.activeElement);
    const isChanges = state.view === "changes";
    drawBar();
    const files = [];
    let page;
    // Git's own files would bury the work among the changes.
    const isWork = (file) => file.type !== "directory" && !file.path.slice(state.folder.length).includes("/.git/");
    async function more() {
      const answer = await get(
        isChanges ? `${route}/changes` : route,
        { ...(isChanges ? between() : at()), path: state.folder, page },
        within,
      );
      files.push(...answer.data.filter((file) => !isChanges || isWork(file)));
      if ((page = answer.next_page) && !files.length) return more();
      files.sort((a, b) => (b.type === "directory") - (a.type === "directory"));
      fill(list, crumbs(), files.map(item), page && button("Show more", more, { kind: "quiet" }));
    }
    try {
      await more();
    } catch (error) {
      if (error.status !== 404) throw error;
      fill(list, crumbs());
    }
    const chosen = files.find((file) => file.path === state.file) ?? files.find((file) => file.type === "file");
    list.querySelectorAll(".file")[files.indexOf(chosen)]?.setAttribute("aria-current", "true");
    if (hadFocus) list.querySelector("[aria-current], .file")?.focus();
    if (chosen) await view(chosen, within);
    else
      fill(
        viewer,
        files.length
          ? empty("folder", "Choose a folder")
          : empty(
              "folder",
              isChanges ? "Nothing changed here" : "No files here",
              "Files are saved after each call that writes any.",
            ),
      );
  }

  await change({});
  return h(".files", bar, h(".files-body", list, viewer));
}
