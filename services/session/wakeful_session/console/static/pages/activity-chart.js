// Model requests as bars, and the spend so far as a line.

import { fill, h, svg } from "../lib/dom.js";
import { clock, compact, count, dollars, plural } from "../lib/format.js";

const sum = (buckets, ...fields) =>
  buckets.reduce((total, bucket) => total + fields.reduce((part, field) => part + bucket[field], 0), 0);

export function activityChart({ data, bucket_seconds: seconds }) {
  const [spend, peak] = [sum(data, "cost_usd"), Math.max(1, ...data.map((bucket) => bucket.model_requests))];
  const day = (time) => new Date(time).toLocaleDateString([], { month: "short", day: "numeric" });
  const tickLabel = (time) => (data.length * seconds > 2 * 86_400 ? day(time) : clock(time, "short"));
  const readout = h("span.readout");
  const describe = (bucket) =>
    `${day(bucket.start)} ${clock(bucket.start, "short")}: ${plural(bucket.model_requests, "request")}, ${dollars(bucket.cost_usd)}`;
  const bar = (bucket) =>
    h(
      ".slot",
      { onpointerenter: () => fill(readout, describe(bucket)) },
      bucket.model_requests > 0 && h("i", { style: { height: `${(bucket.model_requests / peak) * 100}%` } }),
    );
  const points = data.map(
    (_, index) => `${index + 1},${100 - (sum(data.slice(0, index + 1), "cost_usd") / spend) * 100}`,
  );
  const line =
    spend > 0 &&
    svg(
      "svg",
      { viewBox: `0 0 ${data.length} 100`, preserveAspectRatio: "none" },
      svg("polyline", { points: `0,100 ${points.join(" ")}` }),
    );
  const figure = (value, name, kind) => h(".figure", h("b", value), h("span", { class: kind }, name));
  return [
    h(
      ".figures",
      figure(dollars(spend), "Spend", "legend spend"),
      figure(count(sum(data, "model_requests")), "Model requests", "legend requests"),
      figure(compact(sum(data, "input_tokens", "output_tokens")), "Tokens"),
    ),
    h(
      ".chart",
      { role: "img", "aria-label": "Model requests and spend over time", onpointerleave: () => fill(readout) },
      readout,
      h(".plot", data.map(bar), line),
      h(
        ".axis",
        [0, 0.25, 0.5, 0.75].map((share) => h("span", tickLabel(data[Math.floor(share * data.length)].start))),
        h("span", "now"),
      ),
    ),
  ];
}
