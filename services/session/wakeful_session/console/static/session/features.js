// The long-running harness's checklist, as of its last review: an agent's own claim is not shown as a pass.

import { get } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { plural, words } from "../lib/format.js";
import { icon } from "../ui/icons.js";
import { empty, meter, notice, pill } from "../ui/parts.js";

export function projectFolder({ agent, resources }) {
  const repositories = resources.filter(({ type }) => type === "github_repository");
  return agent.wakeful?.directory ?? (repositories.length === 1 ? repositories[0].mount_path : "/workspace");
}

function item(feature, progress, failed) {
  const id = String(feature.id);
  const trouble = progress.stuck[id] ?? failed[id];
  const isCurrent = progress.stage === "coding" && progress.feature?.id === id;
  const [symbol, tone, label] = feature.passes
    ? ["check", "good", "Passes"]
    : progress.stuck[id]
      ? ["warning", "bad", "Stuck"]
      : isCurrent
        ? ["play", "accent", "In progress"]
        : ["circle", "plain", "To do"];
  return h(
    "details.feature",
    { "data-tone": tone, open: Boolean(progress.stuck[id]) },
    h(
      "summary",
      { "data-row": true },
      icon(symbol),
      h("span.muted", id),
      h("span.description", feature.description),
      pill(label, tone),
    ),
    h(
      ".feature-body",
      trouble && !feature.passes && notice("warn", trouble),
      h(
        "ol",
        (feature.steps ?? []).map((step) => h("li", step)),
      ),
      feature.verify && h("p", "Checked by ", h("code", feature.verify)),
    ),
  );
}

export async function featuresTab({ watch, signal }) {
  const element = h(".sheet");
  let drawn;
  async function draw() {
    const { progress } = watch.session.wakeful;
    if (JSON.stringify(progress) === drawn) return;
    const [review] = (await get(`${watch.path}/log`, { start: -1, types: ["project.reviewed"] }, signal)).data;
    if (!progress?.total || !review)
      return fill(
        element,
        empty("layers", "No plan yet", "The features appear once the first review has accepted them."),
      );
    const features = await get(
      `${watch.path}/files/content`,
      { path: `${projectFolder(watch.session)}/feature_list.json`, event_id: review.id },
      signal,
    );
    fill(
      element,
      h(
        ".progress-head",
        h("h2", `${progress.passing} of ${plural(progress.total, "feature")} pass`),
        h("span.muted", `${words(progress.stage)}, after ${plural(progress.contexts, "context")}`),
      ),
      meter(progress.passing / progress.total, "Features that pass", "good"),
      h(
        ".card",
        features.map((feature) => item(feature, progress, review.data.failed)),
      ),
      progress.reports.length > 0 &&
        h(
          "div",
          h("h3", "The last review"),
          h(
            "ul.reports",
            progress.reports.map((report) => h("li", report)),
          ),
        ),
    );
    drawn = JSON.stringify(progress);
  }
  await draw();
  watch.whenGrown(signal, 1000, draw);
  return element;
}
