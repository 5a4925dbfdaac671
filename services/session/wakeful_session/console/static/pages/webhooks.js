import { get, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural, when, words } from "../lib/format.js";
import { go, refresh } from "../lib/router.js";
import { ask, confirm, showSecret } from "../ui/forms.js";
import { button, card, copyable, facts, listing, menu, muted, notice, page, pageHead, pill } from "../ui/parts.js";
import { deleteItem, listPage, nameColumn, timeColumn } from "./resource.js";

const WEBHOOKS = "/v1/organizations/webhooks";
const COMMON_EVENTS = {
  "session.requires_action": "A session needs a person",
  "session.status_idled": "A session stops working",
  "session.budget_reached": "A session reaches its budget",
  "deployment_run.failed": "A scheduled run fails",
};
const TONES = { delivered: "good", pending: "warn", failed: "bad" };

const statePill = ({ state }) => pill(words(state), state === "enabled" ? "good" : "plain");

function editWebhook(endpoint) {
  const events = endpoint?.wakeful.enabled_events ?? ["session.requires_action"];
  const fields = [
    { name: "url", label: "URL", value: endpoint?.url, placeholder: "https://example.com/hooks", required: true },
    { name: "name", label: "Name", value: endpoint?.name },
    { name: "common", label: "Tell it when", type: "checks", options: Object.entries(COMMON_EVENTS), value: events },
    {
      name: "others",
      label: "Other events",
      type: "lines",
      rows: 2,
      value: events.filter((each) => !COMMON_EVENTS[each]),
      placeholder: "agent.updated",
      hint: "One on each line.",
    },
  ];
  const title = endpoint ? "Edit webhook" : "New webhook";
  ask({ title, fields, submitLabel: endpoint ? "Save" : "Create webhook" }, async ({ common, others, ...values }) => {
    const saved = await post(endpoint ? `${WEBHOOKS}/${endpoint.id}` : WEBHOOKS, {
      ...values,
      enabled_events: [...common, ...others],
    });
    await (endpoint ? refresh() : go(`/console/webhooks/${saved.id}`));
    if (!endpoint) showSecret("Signing secret", saved.signing_secret);
  });
}

export const webhooksPage = listPage({
  title: "Webhooks",
  noun: "webhook",
  symbol: "bolt",
  lead: "A webhook tells your own server when something changes here.",
  path: WEBHOOKS,
  past: null,
  create: () => editWebhook(),
  columns: [
    nameColumn("webhooks"),
    ["State", statePill],
    ["URL", ({ url }) => h("code", url)],
    ["Events", ({ wakeful }) => plural(wakeful.enabled_events.length, "event"), "end"],
  ],
});

function lastAttempt({ attempts, next_attempt_at: next }) {
  const last = attempts.at(-1);
  if (!last) return muted("Not tried yet");
  return [
    last.error ?? `HTTP ${last.status_code}`,
    h("small", plural(attempts.length, "attempt"), next && [", next ", when(next)]),
  ];
}

export async function webhookPage({ params: [id], signal }) {
  const path = `${WEBHOOKS}/${id}`;
  const endpoint = await get(path, {}, signal);
  const [name, isEnabled] = [endpoint.name || endpoint.url, endpoint.state === "enabled"];
  const columns = [
    ["Event", ({ event }) => h("code", event.data.type), "main"],
    ["Status", ({ status }) => pill(words(status), TONES[status])],
    ["Last attempt", lastAttempt],
    timeColumn("Queued", "created_at"),
    [
      "",
      (delivery) => button("Send again", () => post(`${path}/deliveries/${delivery.id}/redeliver`).then(refresh)),
      "tools",
    ],
  ];
  const regenerate = async () =>
    showSecret("Signing secret", (await post(`${path}/regenerate_signing_secret`)).signing_secret);
  return page(
    pageHead(
      { title: name, back: ["/console/webhooks", "Webhooks"], badges: statePill(endpoint) },
      button(isEnabled ? "Disable" : "Enable", () =>
        post(path, { state: isEnabled ? "disabled" : "enabled" }).then(refresh),
      ),
      button("Edit", () => editWebhook(endpoint)),
      menu([
        [
          "Replace the signing secret",
          () => confirm("Replace", "the signing secret", "The old one stops working at once.", regenerate),
        ],
        deleteItem(path, name, "What has not been delivered is dropped.", "/console/webhooks"),
      ]),
    ),
    endpoint.disabled_reason && notice("warn", endpoint.disabled_reason),
    h(
      ".card",
      facts([
        ["URL", h("code", endpoint.url)],
        ["Events", endpoint.wakeful.enabled_events.map((each) => h("div", h("code", each)))],
        ["ID", copyable(endpoint.id)],
      ]),
    ),
    card(
      "Deliveries",
      await listing(`${path}/deliveries`, {}, columns, h("p.inset.muted", "Nothing has been sent yet."), signal),
    ),
  );
}
