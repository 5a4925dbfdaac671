// A scrolling window on a log of any length. It holds a few hundred events, and fetches more as it nears an edge.

import { get } from "../lib/api.js";
import { h, keyed } from "../lib/dom.js";
import { button } from "../ui/parts.js";
import { unlessPassing } from "./watch.js";

const PAGE = 120;
const MAX_EVENTS = 5 * PAGE;
const EDGE_PIXELS = 500;
const END_PIXELS = 40;

export class LogWindow {
  events = [];
  isAtEnd = false; // whether it holds the latest event
  #earliest = null; // the event before which there may be more
  #next = 0;
  #isPinned = true;
  #top = 0;
  #work = Promise.resolve();
  #list = h(".rows");
  #drawRows = keyed(this.#list);

  /** `prepare` gets each batch before it is shown, and returns those to keep. `rowsOf` gives rows for `keyed`. */
  constructor({ watch, signal, types, prepare = (events) => events, rowsOf, label, tail }) {
    Object.assign(this, { watch, signal, types, prepare, rowsOf });
    this.tail = h(".tail", tail);
    const content = h(".window-content", this.#list, this.tail);
    this.scroller = h(
      ".window-scroller",
      { role: "region", "aria-label": label, tabindex: 0, onscroll: () => this.#scrolled() },
      content,
    );
    this.jump = button("Latest", () => this.open(), { symbol: "down", kind: "jump", hidden: true });
    this.element = h(".window", this.scroller, this.jump);
    // What the user unfolds must stay where it is.
    this.#list.addEventListener(
      "click",
      () => ((this.#isPinned = false), requestAnimationFrame(() => this.#scrolled())),
    );
    const sizes = new ResizeObserver(() => this.#settle());
    [content, this.scroller].forEach((each) => sizes.observe(each));
    signal.addEventListener("abort", () => sizes.disconnect());
  }

  /** Shows the events around a position, or the latest. */
  open(position) {
    return this.#inTurn(async () => {
      let page = position !== undefined && (await this.#read({ start: position, limit: PAGE }));
      const isLatest = !page?.data?.length;
      if (isLatest) page = await this.#read({ start: -PAGE });
      // Nothing changes until all has been fetched, or a failure would leave a gap.
      const events = await this.prepare(page.data);
      this.#isPinned = isLatest;
      this.#earliest = isLatest && page.data.length < PAGE && !page.has_more ? null : page.data[0];
      this.events = [];
      this.#append(page, events);
      if (isLatest) return;
      const target = this.#list.firstElementChild?.dataset.position;
      await this.#earlier();
      this.target = target;
      this.#settle();
    });
  }

  /** Takes in what has been logged since, unless the user is reading far above it. */
  grow() {
    return this.#inTurn(async () => {
      if (this.isAtEnd && !this.#isPinned && this.events.length >= MAX_EVENTS) this.isAtEnd = false;
      if (this.isAtEnd) await this.#later();
      this.draw();
    });
  }

  /** Keeps the row at the top of the view in its place. */
  draw() {
    const edge = this.scroller.getBoundingClientRect().top;
    const anchors = [...this.#list.children]
      .map((row) => [row, row.getBoundingClientRect().top])
      .filter(([, top]) => top >= edge);
    this.#drawRows(this.rowsOf(this.events));
    this.tail.hidden = !this.isAtEnd;
    const [row, top] = anchors.find(([each]) => each.isConnected) ?? [];
    if (row) this.scroller.scrollTop += row.getBoundingClientRect().top - top;
    this.#settle();
  }

  #settle() {
    const { scroller } = this;
    if (!scroller.clientHeight) return;
    const target = this.target && this.#list.querySelector(`[data-position="${this.target}"]`);
    this.target = null;
    target?.classList.add("target");
    if (target)
      scroller.scrollTop +=
        target.getBoundingClientRect().top - scroller.getBoundingClientRect().top - scroller.clientHeight / 4;
    else if (this.#isPinned) scroller.scrollTop = scroller.scrollHeight;
    this.#top = scroller.scrollTop;
    this.#scrolled();
  }

  #scrolled() {
    if (this.isAtEnd && this.#below() < END_PIXELS) this.#isPinned = true;
    else if (this.scroller.scrollTop < this.#top) this.#isPinned = false;
    this.#top = this.scroller.scrollTop;
    this.jump.hidden = this.#isPinned;
    if (this.#wanted()) this.#inTurn(async () => this.#wanted()?.call(this)).catch(unlessPassing);
  }

  #below = () => this.scroller.scrollHeight - this.scroller.scrollTop - this.scroller.clientHeight;

  #wanted() {
    if (!this.scroller.clientHeight || this.signal.aborted) return null;
    if (!this.isAtEnd && this.#below() < EDGE_PIXELS) return this.#later;
    return this.#earliest && this.scroller.scrollTop < EDGE_PIXELS ? this.#earlier : null;
  }

  async #later() {
    const isFarBehind = this.#isPinned && this.watch.session.wakeful.log_length - this.#next > 5 * MAX_EVENTS;
    if (isFarBehind && this.isAtEnd) return void this.open().catch(unlessPassing);
    const page = await this.#read({ start: this.#next, limit: PAGE });
    this.#append(page, await this.prepare(page.data));
  }

  #append(page, events) {
    this.events.push(...events);
    [this.#next, this.isAtEnd] = [page.next_start, !page.has_more];
    if (this.events.splice(0, this.events.length - MAX_EVENTS).length) this.#earliest = this.events[0];
    this.draw();
  }

  async #earlier() {
    const { id, position } = this.#earliest;
    let page = await this.#read({ around: id, before: PAGE, after: 0 });
    const found = page.data;
    while (page.has_more) found.push(...(page = await this.#read({ start: page.next_start, stop: page.stop })).data);
    const earlier = found.filter((event) => event.position < position);
    this.events.unshift(...(await this.prepare(earlier)));
    this.#earliest = earlier.length < PAGE ? null : earlier[0];
    const [dropped] = this.events.splice(MAX_EVENTS);
    if (dropped) [this.#next, this.isAtEnd, this.#isPinned] = [dropped.position, false, false];
    this.draw();
  }

  #read(query) {
    return get(`${this.watch.path}/log`, { ...query, types: this.types }, this.signal);
  }

  #inTurn(step) {
    const done = this.#work.then(step);
    this.#work = done.catch(() => {});
    return done;
  }
}
