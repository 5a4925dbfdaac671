// Where the time went. Long pauses are drawn short, or a night's wait would leave no room for the work.

import { get } from "../lib/api.js";
import { fill, h, svg } from "../lib/dom.js";
import { count, duration, recent, secondsBetween, words } from "../lib/format.js";
import { coalesced } from "../lib/live.js";
import { icon } from "../ui/icons.js";
import { button } from "../ui/parts.js";
import { unlessPassing } from "./watch.js";

const RECENT_EVENTS = 5000;
const LANES = { model: "Model", tool: "Tools", waiting: "Waiting" };
const MARKS = {
  crash: ["bolt", "bad"],
  recovery: ["check", "good"],
  sandbox_lost: ["box", "bad"],
  error: ["warning", "bad"],
  retry: ["warning", "warn"],
  interrupt: ["stop", "warn"],
  compaction: ["layers", "plain"],
};
const PAUSES_SHARE = 0.4; // of the working time, for all long pauses together
const DRAG_PIXELS = 6;

/** Returns a function from a time to a percentage of the width. */
function scaleOf(spans) {
  const [start, end] = [Math.min(...spans.map((span) => span.from)), Math.max(...spans.map((span) => span.to))];
  const pauses = spans.filter(({ kind }) => kind === "idle" || kind === "waiting");
  const working = end - start - pauses.reduce((total, { from, to }) => total + to - from, 0);
  const longest = Math.max(1, (working * PAUSES_SHARE) / Math.max(3, pauses.length));
  const cut = pauses.filter((pause) => (pause.isCut = pause.to - pause.from > longest));
  const length = (time) =>
    cut.reduce(
      (rest, { from, to }) => rest - Math.min(Math.max(time - from, 0), to - from) * (1 - longest / (to - from)),
      time - start,
    );
  const whole = length(end) || 1;
  return (time) => Math.min(100, Math.max(0, (100 * length(time)) / whole));
}

/** `jumpTo` gets a position. `onContext` gets the context's size with each reading. */
export function timeline(watch, jumpTo, onContext) {
  const [chart, readout, tools] = [h(".timeline-chart"), h("span.readout"), h(".actions")];
  const element = h(
    "section.timeline",
    { "aria-label": "Timeline", hidden: true },
    chart,
    h(".timeline-foot", readout, tools),
  );
  let range, isDragging;

  const load = coalesced(1000, async () => {
    const isLong = watch.session.wakeful.log_length > RECENT_EVENTS;
    const asked = range;
    const answer = await get(
      `${watch.path}/timeline`,
      range ?? { start: isLong ? -RECENT_EVENTS : null },
      watch.signal,
    ).catch(unlessPassing);
    if (!answer || isDragging || asked !== range) return;
    if (range?.stop === undefined) onContext(answer.context);
    fill(
      tools,
      range
        ? button(isLong ? "Show the latest" : "Show all", () => zoom(), { kind: "quiet" })
        : isLong && button("Show all", () => zoom({}), { kind: "quiet" }),
    );
    draw(answer, !range && isLong ? `The last ${count(RECENT_EVENTS)} events. ` : "");
  });
  const zoom = (chosen) => ((range = chosen), load());

  function draw({ spans: given, marks, totals }, scope) {
    const isBusy = ({ kind }) => kind !== "idle";
    const spans = given
      .slice(Math.max(0, given.findIndex(isBusy)), given.findLastIndex(isBusy) + 1)
      .map((span) => ({ ...span, from: Date.parse(span.start), to: Date.parse(span.end) }));
    element.hidden = !spans.length && !range;
    if (!spans.length) return;
    const x = scaleOf(spans);
    const rest = () =>
      fill(
        readout,
        `${recent(spans[0].from)} to ${recent(Math.max(...spans.map((span) => span.to)))}. ${scope}`,
        h("span.on-desks", "Click to go there, or drag to zoom."),
      );
    const tell = (text) => ({ onpointerenter: () => fill(readout, h("b", text)), onpointerleave: rest });

    function bar(span) {
      const lane = Object.keys(LANES).indexOf(span.kind);
      const [y, height] = lane < 0 ? [0, 50] : [lane * 18 + 1, 12];
      const text = `${span.label} · ${duration(secondsBetween(span.start, span.end))} · ${recent(span.start)}${span.isCut ? " · drawn shorter" : ""}`;
      const width = `${Math.max(0.15, x(span.to) - x(span.from))}%`;
      return svg("rect", {
        class: `${span.kind}${span.isCut ? " cut" : ""}`,
        x: `${x(span.from)}%`,
        y,
        width,
        height,
        rx: 2,
        "data-at": span.position,
        ...tell(text),
      });
    }

    // Of the marks of a kind that would cover each other, the last is shown.
    const apart = new Map(marks.map((mark) => [`${mark.kind} ${Math.round(x(Date.parse(mark.at)) / 2)}`, mark]));
    function flag({ kind, text, at, position }) {
      const [symbol, tone] = MARKS[kind] ?? MARKS.compaction;
      const label = `${words(kind)}: ${text} · ${recent(at)}`;
      const place = { left: `${x(Date.parse(at))}%` };
      return h(
        "button.mark",
        {
          type: "button",
          "data-tone": tone,
          "data-kind": kind,
          "aria-label": label,
          style: place,
          onclick: () => jumpTo(position),
          ...tell(label),
        },
        icon(symbol),
      );
    }

    const lanes = svg(
      "svg",
      { height: 50, "aria-hidden": "true" },
      spans.filter(({ kind }) => kind === "idle").map(bar),
      spans.filter(isBusy).map(bar),
    );
    lanes.addEventListener("pointerdown", (down) => select(down, lanes, spans, x));
    const legend = Object.entries(LANES).map(([kind, name]) =>
      h("div", h("span.legend", { class: kind }, name), h("b", totals[kind] ? duration(totals[kind]) : "–")),
    );
    fill(chart, h(".lane-names", legend), h(".lanes", h(".marks", [...apart.values()].map(flag)), lanes));
    rest();
  }

  function select(down, lanes, spans, x) {
    const { left, width } = lanes.getBoundingClientRect();
    const ends = (event) =>
      [down.clientX, event.clientX]
        .map((each) => Math.min(100, Math.max(0, (100 * (each - left)) / width)))
        .sort((a, b) => a - b);
    const brush = lanes.appendChild(svg("rect.brush", { height: 50 }));
    const drag = new AbortController();
    function move(event) {
      const [from, to] = ends(event);
      brush.setAttribute("x", `${from}%`);
      brush.setAttribute("width", `${to - from}%`);
    }
    function release(event) {
      drag.abort();
      brush.remove();
      isDragging = false;
      const [from, to] = ends(event);
      const inside = spans.filter((span) => x(span.to) > from && x(span.from) < to);
      if (event.type === "pointercancel") return;
      if (Math.abs(event.clientX - down.clientX) < DRAG_PIXELS)
        return down.target.dataset.at && jumpTo(Number(down.target.dataset.at));
      const after = spans.find((span) => x(span.from) >= to);
      if (inside.length) zoom({ start: Math.min(...inside.map((span) => span.position)), stop: after?.position });
    }
    isDragging = true;
    for (const [name, listener] of Object.entries({ pointermove: move, pointerup: release, pointercancel: release }))
      addEventListener(name, listener, drag);
  }

  watch.whenGrown(watch.signal, 0, async () => void (range || load()));
  const ticking = setInterval(() => !document.hidden && !range && watch.standing.state === "running" && load(), 3000); // Open spans grow.
  watch.signal.addEventListener("abort", () => clearInterval(ticking));
  return element;
}
