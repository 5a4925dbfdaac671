import { get, post } from "../lib/api.js";
import { compare, withoutDistantLines } from "../lib/diff.js";
import { h } from "../lib/dom.js";
import { bytes, words } from "../lib/format.js";
import { mayWrite } from "../lib/me.js";
import { go, refresh } from "../lib/router.js";
import { diff, source } from "../ui/code.js";
import { ask, confirm, dialog } from "../ui/forms.js";
import { button, card, copyable, empty, link, listing, menu, muted, page, pageHead } from "../ui/parts.js";
import {
  archivedPill,
  archiveItem,
  deleteItem,
  listPage,
  mayChange,
  nameColumn,
  save,
  timeColumn,
} from "./resource.js";

export const MEMORY_STORES = "/v1/memory_stores";

function editStore(store) {
  const fields = [
    { name: "name", label: "Name", value: store?.name, required: true },
    {
      name: "description",
      label: "Description",
      type: "area",
      rows: 3,
      value: store?.description,
      hint: "Agents read this to learn what the store is for.",
    },
  ];
  ask(
    { title: store ? `Edit ${store.name}` : "New memory store", fields, submitLabel: store ? "Save" : "Create store" },
    (values) => save(MEMORY_STORES, "memory", store, values),
  );
}

function editMemory(store, memory) {
  const fields = [
    { name: "path", label: "Path", value: memory?.path, placeholder: "/notes.md", required: true },
    { name: "content", label: "Content", type: "code", rows: 14, value: memory?.content },
  ];
  ask({ title: memory ? "Edit memory" : "New memory", fields, isWide: true }, async (values) => {
    // An agent may have written it since it was opened.
    const precondition = memory && { type: "content_sha256", content_sha256: memory.content_sha256 };
    const { id } = await post(`${MEMORY_STORES}/${store.id}/memories${memory ? `/${memory.id}` : ""}`, {
      ...values,
      precondition,
    });
    await go(`/console/memory/${store.id}?memory=${id}`);
  });
}

export const memoryStoresPage = listPage({
  title: "Memory",
  noun: "memory store",
  symbol: "book",
  lead: "A memory store is a folder of notes that outlasts sessions.",
  path: MEMORY_STORES,
  create: () => editStore(),
  columns: [nameColumn("memory"), ["ID", (store) => h("code", store.id)], timeColumn("Updated", "updated_at")],
});

function history(path, memory, signal) {
  async function compareWithNow(id) {
    const { content } = await get(`${path}/memory_versions/${id}`);
    const lines = withoutDistantLines(compare(content ?? "", memory.content));
    dialog("From that version to now", (close) => [diff(lines), h("footer", button("Close", close))], true);
  }
  const redact = (id) =>
    confirm("Redact", "this version", "Its content is erased for good.", () =>
      post(`${path}/memory_versions/${id}/redact`).then(refresh),
    );
  const isPast = (version) => version.id !== memory.memory_version_id && !version.redacted_at;
  const columns = [
    ["Change", (version) => [words(version.operation), version.redacted_at && muted(" (redacted)")], "main"],
    [
      "By",
      ({ created_by: by }) => (by?.session_id ? link(`/console/sessions/${by.session_id}`, "A session") : "An API key"),
    ],
    timeColumn("When", "created_at"),
    [
      "",
      (version) =>
        isPast(version) &&
        menu([
          ["Compare with now", () => compareWithNow(version.id)],
          mayWrite() && ["Redact", () => redact(version.id), "danger"],
        ]),
      "tools",
    ],
  ];
  return listing(`${path}/memory_versions`, { memory_id: memory.id }, columns, null, signal);
}

async function memoryPage(store, id, signal) {
  const [path, home] = [`${MEMORY_STORES}/${store.id}`, `/console/memory/${store.id}`];
  const own = `${path}/memories/${encodeURIComponent(id)}`;
  const memory = await get(own, {}, signal);
  return page(
    pageHead(
      { title: memory.path, back: [home, store.name] },
      mayChange(store) && button("Edit", () => editMemory(store, memory)),
      menu([mayWrite() && deleteItem(own, memory.path, "Its versions are kept.", home)]),
    ),
    card("Content", source(memory.content)),
    card("History", await history(path, memory, signal)),
  );
}

export async function memoryStorePage({ params: [id], query, signal }) {
  const path = `${MEMORY_STORES}/${id}`;
  const store = await get(path, {}, signal);
  if (query.memory) return memoryPage(store, query.memory, signal);
  const columns = [
    ["Path", (memory) => link(`/console/memory/${store.id}?memory=${memory.id}`, memory.path), "main"],
    ["Size", (memory) => bytes(memory.content_size_bytes), "end"],
    timeColumn("Updated", "updated_at"),
  ];
  const nothing = empty(
    "book",
    "No memories yet",
    "Write one here, or give the store to a session and let its agent keep notes.",
  );
  return page(
    pageHead(
      { title: store.name, lead: store.description, back: ["/console/memory", "Memory"], badges: archivedPill(store) },
      mayChange(store) &&
        button("New memory", () => editMemory(store), { kind: "primary", symbol: "plus", "data-key": "n" }),
      menu([
        mayChange(store) && ["Edit", () => editStore(store)],
        mayChange(store) && archiveItem(path, store.name, "It can still be read, but not written."),
        mayWrite() &&
          deleteItem(path, store.name, "Its memories and their versions are deleted too.", "/console/memory"),
      ]),
    ),
    card("Memories", await listing(`${path}/memories`, {}, columns, nothing, signal), copyable(store.id)),
  );
}
