// Numbers and times as people read them.

import { h } from "./dom.js";

export const count = (number) => number.toLocaleString("en");
export const compact = (number) => number.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
export const percent = (ratio) => `${Math.round(ratio * 100)}%`;
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const words = (name) => name.replaceAll("_", " ").replace(/^./, (first) => first.toUpperCase());
export const json = (value) => JSON.stringify(value, null, 2);
export const textOf = (content) =>
  (content ?? []).flatMap((block) => (block.type === "text" ? [block.text] : [])).join("\n");

export function dollars(amount) {
  return amount > 0 && amount < 0.005 ? "<$0.01" : amount.toLocaleString("en", { style: "currency", currency: "USD" });
}

export const dollarsOfBudget = (budget) => (budget ? budget.max_list_cost.amount / 100 : null);

export function budgetOfDollars(amount) {
  return amount
    ? { type: "limit", max_list_cost: { amount: String(Math.round(amount * 100)), currency: "USD" } }
    : null;
}

export function bytes(size) {
  const power = Math.min(3, Math.floor(Math.log10(size || 1) / 3));
  return `${(size / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB"][power]}`;
}

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(Math.max(0, seconds) * 1000)} ms`;
  if (seconds < 10) return `${seconds.toFixed(1)} s`;
  const whole = Math.floor(seconds);
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  if (whole < 86_400) return `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} min`;
  return `${Math.floor(whole / 86_400)} d ${Math.floor((whole % 86_400) / 3600)} h`;
}

export const secondsBetween = (start, end) => (new Date(end) - new Date(start)) / 1000;
export const moment = (time) =>
  new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });
export const clock = (time, timeStyle = "medium") =>
  new Date(time).toLocaleTimeString([], { timeStyle, hourCycle: "h23" });
/** With its date, unless it is today. */
export const recent = (time) =>
  new Date(time).toDateString() === new Date().toDateString() ? clock(time) : moment(time);

function roughly(seconds) {
  const [size, unit] = [
    [86_400, "d"],
    [3600, "h"],
    [60, "min"],
  ].find(([each]) => seconds >= each) ?? [1, "s"];
  return `${Math.floor(Math.max(0, seconds) / size)} ${unit}`;
}

const STYLES = {
  elapsed: roughly,
  relative: (age) => (Math.abs(age) < 10 ? "just now" : age > 0 ? `${roughly(age)} ago` : `in ${roughly(-age)}`),
};

function tick(element) {
  const text = STYLES[element.dataset.ticks](secondsBetween(element.dateTime, Date.now()));
  if (element.textContent !== text) element.textContent = text;
  return element;
}

/** A time that keeps itself up to date. */
export const when = (time, style = "relative") =>
  tick(h("time", { datetime: time, title: moment(time), "data-ticks": style }));

setInterval(() => document.querySelectorAll("time[data-ticks]").forEach(tick), 1000);
