// One session, kept up to date for all the parts of its page.

import { get, post } from "../lib/api.js";
import { coalesced, repeat } from "../lib/live.js";

const LONG_POLL_SECONDS = 25;

export class Watch extends EventTarget {
  static async open(id, signal) {
    const watch = Object.assign(new Watch(), { path: `/v1/sessions/${id}`, signal });
    watch.session = await get(watch.path, {}, signal);
    await watch.#readStanding();
    repeat(signal, 100, (within) => watch.#follow(within));
    return watch;
  }

  /** Calls `listener` now, and after each change. */
  subscribe(signal, listener) {
    this.addEventListener("change", () => listener(this.session, this.standing), { signal });
    listener(this.session, this.standing);
  }

  /** Like `subscribe`, for work that makes requests: it runs at most every `pause`, and once for each length of log. */
  whenGrown(signal, pause, work) {
    let done;
    const run = coalesced(pause, async () => {
      const length = this.session.wakeful.log_length;
      if (length === done || signal.aborted) return;
      await work().then(() => (done = length), unlessPassing);
    });
    this.subscribe(signal, run);
  }

  async refresh(signal = this.signal) {
    const session = await get(this.path, {}, signal);
    if (session.wakeful.log_length >= this.session.wakeful.log_length) this.session = session;
    this.dispatchEvent(new Event("change"));
    this.#restand();
  }

  /** Posts to one of the session's routes. */
  async act(route, body, headers) {
    const answer = await post(this.path + route, body, headers);
    await this.refresh().catch(unlessPassing);
    return answer;
  }

  send(event, headers) {
    return this.act("/log", { events: [event] }, headers);
  }

  async event(id) {
    return (await get(`${this.path}/log`, { around: id, before: 0, after: 0 }, this.signal)).data[0];
  }

  /** Its row in the fleet, which says in words what it is doing. */
  async #readStanding() {
    const { id, agent, archived_at: isArchived } = this.session;
    const { data } = await get(
      "/v1/fleet",
      { q: id, agent_id: agent.id, state: isArchived && "terminated" },
      this.signal,
    );
    this.standing = data.find((row) => row.id === id) ?? this.standing ?? { state: "idle", activity: {} };
    this.dispatchEvent(new Event("change"));
  }

  #restand = coalesced(500, () => this.#readStanding().catch(unlessPassing));

  async #follow(signal) {
    if (this.session.archived_at) return false;
    await get(
      `${this.path}/log`,
      { start: this.session.wakeful.log_length, limit: 1, wait: LONG_POLL_SECONDS },
      signal,
    );
    await this.refresh(signal);
  }
}

/** The watch reports an outage, and its next change has the work tried again. */
export function unlessPassing(error) {
  if (!error.isPassing) throw error;
}
