// What the pages of agents, environments and the like share.

import { post, remove } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { when } from "../lib/format.js";
import { mayWrite } from "../lib/me.js";
import { go, refresh } from "../lib/router.js";
import { confirm } from "../ui/forms.js";
import { button, empty, link, listing, page, pageHead, pill } from "../ui/parts.js";

export const archivedPill = (item) => item.archived_at && pill("Archived");
export const mayChange = (item) => mayWrite() && !item.archived_at;
export const timeColumn = (heading, field) => [heading, (item) => item[field] && when(item[field]), "end"];
export const choices = (items) => items.map((item) => [item.id, item.name ?? item.display_name]);

export function nameColumn(section) {
  const name = (item) => link(`/console/${section}/${item.id}`, item.name || item.display_name || item.url);
  return ["Name", (item) => [name(item), archivedPill(item), item.description && h("small", item.description)], "main"];
}

/** `past` names the list's archived items, where it can have any. */
export function listPage({ title, noun, symbol, lead, path, columns, create, past = "archived" }) {
  return async ({ query, signal }) => {
    const adder = (attributes) =>
      mayWrite() && button(`New ${noun}`, create, { kind: "primary", symbol: "plus", ...attributes });
    const nothing = empty(symbol, `No ${noun}s yet`, lead);
    const list = await listing(path, { include_archived: past && query.past }, columns, nothing, signal);
    const toggle =
      past &&
      h(
        "a.button.quiet",
        { href: location.pathname + (query.past ? "" : "?past=true") },
        `${query.past ? "Hide" : "Show"} ${past}`,
      );
    return page(
      pageHead({ title, lead: list !== nothing && lead }, toggle, adder({ "data-key": "n" })),
      h(".card", list),
    );
  };
}

export function archiveItem(path, name, consequence) {
  return [
    "Archive",
    () =>
      confirm("Archive", name, `${consequence} This cannot be undone.`, () => post(`${path}/archive`).then(refresh)),
    "danger",
  ];
}

export function deleteItem(path, name, consequence, thenShow) {
  const act = () => remove(path).then(() => (thenShow ? go(thenShow) : refresh()));
  return ["Delete", () => confirm("Delete", name, `${consequence} This cannot be undone.`, act), "danger"];
}

/** Creates or updates, and shows the result. */
export async function save(path, section, existing, body) {
  const { id } = await post(existing ? `${path}/${existing.id}` : path, body);
  await (existing ? refresh() : go(`/console/${section}/${id}`));
}
