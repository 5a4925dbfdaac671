import { svg } from "../lib/dom.js";

const RING = "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2z";
const PAGE = "M4 2h5l3.5 3.5V14H4zM9 2v3.5h3.5";
const PATHS = {
  pulse: "M1.5 8h3l2-5 3 10 2-5h3",
  agent: "M3 5.5h10v7.5H3zM8 2.5v3M6 8.5v1.5M10 8.5v1.5",
  box: "M8 1.8 13.5 5v6L8 14.2 2.5 11V5zM2.5 5 8 8l5.5-3M8 8v6",
  lock: "M3.5 7h9v6.5h-9zM5.5 7V5a2.5 2.5 0 0 1 5 0v2",
  book: "M3.5 12.5V3.5L5 2h7.5v9H5a1.5 1.5 0 0 0 0 3h7.5",
  clock: `${RING}M8 4.8V8l2.2 1.5`,
  bolt: "M9 1.8 3.5 9H8l-1 5.2L12.5 7H8z",
  key: "M5 8a3 3 0 1 0 0 6 3 3 0 0 0 0-6zM7.2 8.8l6-6M11 5l2 2",
  plus: "M8 3v10M3 8h10",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zM10.3 10.3 14 14",
  terminal: "m3 4.5 3.5 3.5L3 11.5M8.5 12H13",
  file: PAGE,
  folder: "M2 3.5h4.3l1.5 2H14V13H2z",
  pencil: "m3 13 .6-3L11 2.6 13.4 5 6 12.4z",
  globe: `${RING}M2 8h12M8 2c-3 3.5-3 8.5 0 12 3-3.5 3-8.5 0-12z`,
  plug: "M6 2v3M10 2v3M4 5h8v2.5a4 4 0 0 1-8 0zM8 11.5V14",
  fork: "M4.5 2.5v11M11.5 2.5V5c0 3-7 2.5-7 6M9.5 4.5l2-2 2 2",
  check: "m3 8.5 3.3 3.3L13 4.5",
  cross: "m4 4 8 8M12 4l-8 8",
  circle: RING,
  warning: "M8 2.2 14.3 13.3H1.7zM8 6.5v3M8 11.4v.1",
  info: `${RING}M8 7.5V11M8 5.2v.1`,
  stop: "M4 4h8v8H4z",
  play: "M5 3v10l8-5z",
  send: "M8 13V3M3.5 7.5 8 3l4.5 4.5",
  down: "M8 3v10M3.5 8.5 8 13l4.5-4.5",
  download: "M8 2.5v8M4.5 7 8 10.5 11.5 7M3 13.5h10",
  outward: "M7 3.5H3V13h9.5V9M9.5 2.5h4v4M13.5 2.5 7.5 8.5",
  more: "M3 7.6a.4.4 0 1 0 .01 0M8 7.6a.4.4 0 1 0 .01 0M13 7.6a.4.4 0 1 0 .01 0",
  copy: "M5.5 5.5h8v8h-8zM10.5 3V2.5h-8v8H3",
  contrast: `${RING}M8 2v12M8 5h3.5M8 8h5M8 11h3.5`,
  leave: "M6.5 2.5H3v11h3.5M7 8h7M11 5l3 3-3 3",
  keyboard: "M1.5 4h13v8h-13zM5 9.5h6M4.5 6.7v.1M8 6.7v.1M11.5 6.7v.1",
  layers: "M8 2.5 14 6 8 9.5 2 6zM2 10l6 3.5 6-3.5",
};

export const icon = (name) =>
  svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
