// Work that goes on for as long as its page is shown.

import { ApiError } from "./api.js";

const RETRY_MS = 2000;

export function sleep(milliseconds, signal) {
  return new Promise((resolve) => {
    const done = () => (clearTimeout(timer), signal?.removeEventListener("abort", done), resolve());
    const timer = setTimeout(done, signal?.aborted ? 0 : milliseconds);
    signal?.addEventListener("abort", done);
  });
}

const report = (name, detail) => dispatchEvent(new CustomEvent(name, { detail }));

/**
 * Calls `step(signal)` until it returns false, and through any outage. A hidden tab makes no requests, since a
 * browser gives all the tabs of one server only six connections.
 */
export async function repeat(signal, pause, step) {
  while (!signal.aborted) {
    const turn = new AbortController();
    const ended = AbortSignal.any([signal, turn.signal]);
    document.addEventListener("visibilitychange", () => turn.abort(), { signal: ended });
    try {
      if (document.hidden) await sleep(60_000, ended);
      else if ((await step(ended)) === false) return;
      else (report("connection", true), await sleep(pause, ended));
    } catch (error) {
      if (ended.aborted) continue;
      // A body that breaks off is a TypeError.
      if (error instanceof ApiError ? !error.isPassing : !/network|fetch|load|stream/i.test(error.message)) throw error;
      report("connection", false);
      await sleep(RETRY_MS, ended);
    } finally {
      turn.abort();
    }
  }
}

/** Returns a function that has `work` run soon, but never twice at once, nor more often than every `pause`. */
export function coalesced(pause, work) {
  let [isWanted, isBusy] = [false, false];
  return async () => {
    isWanted = true;
    if (isBusy) return;
    isBusy = true;
    try {
      while (isWanted) {
        isWanted = false;
        await work();
        await sleep(pause);
      }
    } finally {
      isBusy = false;
    }
  };
}
