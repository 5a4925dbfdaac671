// The session's figures, beside its tabs.

import { h } from "../lib/dom.js";
import { compact, count, dollars, dollarsOfBudget, percent, when, words } from "../lib/format.js";
import { copyable, facts, link, meter, pill } from "../ui/parts.js";

const gauge = (name, value, whole, bar) =>
  h(".gauge", h("span.name", name), h("div", h("b", value), whole && h("span.muted", ` of ${whole}`)), bar);

export function summary(session, context) {
  const { agent, usage, wakeful } = session;
  const [budget, { progress, cost_usd: cost }] = [dollarsOfBudget(session.budget), wakeful];
  const read = usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation.ephemeral_5m_input_tokens;
  const hand = ({ name, running }) =>
    h("div", wakeful.hands.length > 1 && `${name}: `, running ? "Running" : "Stopped");
  return [
    h(
      ".gauges",
      progress?.total > 0 &&
        gauge(
          "Features that pass",
          progress.passing,
          progress.total,
          meter(progress.passing / progress.total, "Features that pass", "good"),
        ),
      gauge(
        "Spend",
        dollars(cost),
        budget && dollars(budget),
        budget && meter(cost / budget, "Budget spent", cost >= 0.8 * budget ? "warn" : "accent"),
      ),
      context &&
        gauge(
          "Context",
          compact(context.tokens),
          `${compact(context.compact_at)} tokens`,
          meter(context.tokens / context.compact_at, "Context, until it is summarised"),
        ),
      context &&
        gauge(
          "Cache hits",
          percent(context.cache_hit_ratio),
          null,
          meter(context.cache_hit_ratio, "Input read from the cache", "good"),
        ),
    ),
    facts([
      ["Monthly cap", ["near", "reached"].includes(wakeful.monthly_cap) && pill(words(wakeful.monthly_cap), "warn")],
      ["Outcome", session.outcome_evaluations.length && words(session.outcome_evaluations.at(-1).result)],
      ["Agent", link(`/console/agents/${agent.id}`, `${agent.name} v${agent.version}`)],
      ["Model", agent.model.id],
      [
        "Sandbox",
        link(
          `/console/environments/${session.environment_id}`,
          wakeful.hands.length ? wakeful.hands.map(hand) : "Self-hosted",
        ),
      ],
      ["Tokens", `${compact(read)} in, ${compact(usage.output_tokens)} out`],
      ["Events", count(wakeful.log_length)],
      ["Started", when(session.created_at)],
      ["Started by", session.deployment_id && link(`/console/deployments/${session.deployment_id}`, "A deployment")],
      [
        "Forked from",
        wakeful.forked_from &&
          link(
            `/console/sessions/${wakeful.forked_from.session_id}?at=${Math.max(0, wakeful.forked_from.log_length - 1)}`,
            "Its parent",
          ),
      ],
      [
        "Vaults",
        session.vault_ids.length &&
          session.vault_ids.map((id, index) => h("div", link(`/console/vaults/${id}`, `Vault ${index + 1}`))),
      ],
      ["Mounted", session.resources.length && session.resources.slice(0, 10).map((each) => h("div", each.mount_path))],
    ]),
    copyable(session.id),
  ];
}
